"""A CUDA expression as a function on arrays."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from labkit import arrays
from labkit.devices.context import resolve
from labkit.errors import ArgumentError, CompileError
from labkit.frontends.cuda.cxx import tokens
from labkit.frontends.cuda.kernel import Kernel
from labkit.frontends.cuda.source import Source

CXX_TYPES = {
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
_VARIABLES = "xyz"
_BLOCK = 256

# One element a thread, at consecutive addresses: a warp's accesses are then one vector on the CPU.
_KERNEL = """\
{includes}typedef {cxx_type} T;

__global__ void elementwise({pointers}, T* out, size_t n) {{
  size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (i >= n) return;
  const {operand_type} {loads};
  out[i] = {expression};
}}
"""


class Elementwise:
    """The function that `elementwise` makes. It broadcasts, and takes `device=` and `seed=`."""

    def __init__(self, expression: str, dtype: np.dtype, arity: int, kernel: Kernel) -> None:
        self.expression = self.__name__ = expression
        self.dtype = dtype
        self.arity = arity
        self.kernel = kernel

    def __repr__(self) -> str:
        flags = f", flags={list(self.kernel.flags)}" if self.kernel.flags else ""
        return f"elementwise({self.expression!r}, {self.dtype.name!r}{flags})"

    def __call__(
        self, *args: Any, device: str | None = None, seed: int | None = None
    ) -> arrays.Array:
        if len(args) != self.arity:
            raise ArgumentError(
                f"{self!r} takes ({', '.join(_VARIABLES[: self.arity])}), "
                f"and got {len(args)} argument{'s' * (len(args) != 1)}."
            )
        operands = [self._operand(name, arg) for name, arg in zip(_VARIABLES, args, strict=False)]
        try:
            shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        except ValueError:
            shapes = " and ".join(str(operand.shape) for operand in operands)
            raise ArgumentError(f"The shapes {shapes} do not broadcast together.") from None
        module = next((arrays.module_of(x) for x in operands if arrays.is_cupy(x)), np)
        result = module.empty(shape, self.dtype)  # needs no poison: every element is written
        if result.size == 0:
            resolve(device)
            return result
        # CuPy uploads a 0-d array by value, and loses the sign of a zero.
        moved = (module.asarray(x if x.ndim else x.reshape(1)) for x in operands)
        spread = (x if x.size == result.size else module.broadcast_to(x, shape) for x in moved)
        self.write([arrays.plain(x) for x in spread], result, seed=seed, device=device)
        return result

    def write(self, inputs: list[arrays.Array], result: arrays.Array, **options: Any) -> None:
        """Compute into `result`, from contiguous arrays of its size and dtype."""
        grid = -(-result.size // _BLOCK)
        self.kernel.launch(grid, _BLOCK, (*inputs, result, result.size), **options)

    def _operand(self, name: str, value: Any) -> arrays.Array:
        """Numbers and lists are rounded, as literals are. An array must lose nothing."""
        view = arrays.view(value)
        array: arrays.Array = view
        if array is None:
            try:
                array = np.asarray(value)
            except ValueError:
                raise ArgumentError(f"{name} is ragged. Pass an array of numbers.") from None
        if isinstance(array, np.ma.MaskedArray):
            raise ArgumentError(f"{name} has a mask, which a kernel cannot see. Use .filled().")
        if array.dtype.kind not in "biu" and not arrays.is_float(array.dtype):
            raise ArgumentError(f"{name} holds {array.dtype.name}. Pass real numbers.")
        if array.dtype == self.dtype:
            return array
        if arrays.is_cupy(array):  # CuPy's own conversions flush subnormals
            converted = self._operand(name, array.get())
            return arrays.module_of(array).asarray(converted.reshape(-1)).reshape(array.shape)
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype)
            restored = converted.astype(array.dtype)
            if view is not None and ((restored != array) & (array == array)).any():
                raise ArgumentError(
                    f"{name} is {array.dtype.name}, with values that {self!r} would have to round. "
                    f'Round them yourself with .astype("{self.dtype.name}"), or build the function '
                    "for a wider dtype."
                )
        return converted


def elementwise(
    expression: str,
    dtype: Any = "float32",
    flags: Iterable[str] = (),
    arch: str | None = None,
) -> Elementwise:
    """Make a function on arrays from a CUDA C++ expression in `x`, `y` and `z`.

    The variables have the dtype's C++ type, also named `T`. C++ cannot mix the 16-bit types with
    plain numbers, so an expression that does is computed in float, and rounded once.
    """
    if not isinstance(expression, str) or not expression.strip():
        raise ArgumentError(f'expression is {expression!r}. Pass one such as "powf(x, y)".')
    dtype = _float_dtype(dtype)
    code = tokens.on_one_line(expression).rstrip("; ")
    used = re.findall(rf"(?<![\w.])[{_VARIABLES}]\b", tokens.bare_code(code))
    arity = _VARIABLES.index(max(used, default="x")) + 1
    flags = flags if isinstance(flags, str) or not np.iterable(flags) else list(flags)
    try:
        kernel = Kernel(_source(code, dtype.name, arity, "T"), "elementwise", flags, arch)
    except CompileError:
        if dtype.itemsize > 2:
            raise
        kernel = Kernel(_source(code, dtype.name, arity, "float"), "elementwise", flags, arch)
    return Elementwise(code, dtype, arity, kernel)


def _source(expression: str, dtype: str, arity: int, operand_type: str) -> Source:
    cxx_type, variables = CXX_TYPES[dtype], _VARIABLES[:arity]
    headers = {"cuda_fp16.h": r"half|\bh[a-z]+\d*\(", "cuda_bf16.h": "bfloat", "cuda_fp8.h": "fp8"}
    needed = [name for name, sign in headers.items() if re.search(sign, f"{cxx_type} {expression}")]
    text = _KERNEL.format(
        includes="".join(f"#include <{name}>\n" for name in needed),
        cxx_type=cxx_type,
        pointers=", ".join(f"const T* {name}s" for name in variables),
        operand_type=operand_type,
        loads=", ".join(f"{name} = {name}s[i]" for name in variables),
        expression=expression,
    )
    return Source("elementwise.cu", text, Path.cwd())


def _float_dtype(dtype: Any) -> np.dtype:
    try:
        found = arrays.dtype_named(dtype)
    except TypeError:
        found = None
    if dtype is None or found is None or found.name not in CXX_TYPES:
        raise ArgumentError(f"dtype is {dtype!r}. Use one of: {', '.join(CXX_TYPES)}.")
    return found.newbyteorder("=")
