"""Triton's own functions, through its own compiler. They run wherever labkit's kernels do."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import arrays
from labkit.devices import context
from labkit.errors import Unsupported
from labkit.frontends import emulation
from labkit.vendors.base import Op, Vendor, why_not_importable
from labkit.vendors.rows import by_rows

_TILE, _LONGEST_ROW, _PRODUCT_TILE = 256, 2048, 16
_ELEMENTWISE = {"abs", "ceil", "cos", "erf", "exp", "exp2", "floor", "fma", "log", "log2"}
_ELEMENTWISE |= {"maximum", "minimum", "rsqrt", "sigmoid", "sin", "sqrt", "divide"}
_PRODUCTS = ("matmul", "matmul_tf32")
# Each function of a row, and the value that fills the rest of its tile.
_ALONG_ROWS = {
    **{name: (name, None) for name in ("max", "min", "argmax", "argmin")},
    "sum": ("sum", -0.0),
    "cumulative_sum": ("cumsum", -0.0),
    "softmax": ("softmax", -math.inf),
}


class Triton(Vendor):
    name = "triton"
    container = "numpy"
    is_slow = True

    def unavailable(self) -> str | None:
        remedy = "pip install 'numerics-labkit[triton]'"
        return why_not_importable("triton", remedy) or why_not_importable("torch", remedy)

    def version(self) -> str:
        import triton

        return str(triton.__version__)

    def has(self, op: Op) -> bool:
        return op.name in {*_ELEMENTWISE, *_ALONG_ROWS, *_PRODUCTS, "astype"} and not op.blends

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        if not self.has(op) or op.settings.get("saturate"):
            raise Unsupported(f"triton has no such {op.name}")
        if op.name in _ALONG_ROWS:
            return functools.partial(by_rows, functools.partial(_rows, op.name), **op.settings)
        if op.name in _PRODUCTS:
            return _matmul
        return functools.partial(
            _each, op.name, arrays.dtype_named(op.settings.get("dtype", dtype))
        )


def _each(name: str, dtype: np.dtype, *args: np.ndarray) -> np.ndarray:
    import triton.language as tl

    from labkit.vendors.triton import kernels

    function = {"astype": kernels.same, "divide": kernels.divide}.get(name) or getattr(tl, name)
    x, y, z = (list(np.broadcast_arrays(*args)) * 3)[:3]  # it reads as many as it is told
    settings = x.size, function, len(args), _TILE
    return _launch(name, "elementwise", (-(-x.size // _TILE),), (x, y, z), x.shape, dtype, settings)


def _rows(name: str, x: np.ndarray) -> np.ndarray:
    import triton.language as tl

    rows, length = x.shape
    if length > _LONGEST_ROW:
        raise Unsupported(f"triton is tried on one tile, of at most {_LONGEST_ROW:,} elements")
    spelling, padding = _ALONG_ROWS[name]
    shape = x.shape if name in ("cumulative_sum", "softmax") else (rows,)
    dtype = np.dtype(np.int64) if name.startswith("arg") else x.dtype
    settings = length, getattr(tl, spelling), padding, _LONGEST_ROW
    got = _launch(name, "along_rows", (rows,), (x,), shape, dtype, settings)
    # Past the row's end, the tile repeats its last element.
    return np.minimum(got, length - 1) if name.startswith("arg") else got


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    import triton.language as tl

    if a.ndim != 2 or b.ndim != 2:
        raise Unsupported("tl.dot is tried on two matrices, not vectors or batches")
    shape = len(a), b.shape[1]
    grid = tuple(-(-side // _PRODUCT_TILE) for side in shape)
    settings = *shape, len(b), _PRODUCT_TILE, tl.float64 if a.itemsize == 8 else tl.float32
    return _launch("matmul", "product", grid, (a, b), shape, a.dtype, settings)


def _launch(
    op: str,
    kernel: str,
    grid: tuple[int, ...],
    inputs: tuple[np.ndarray, ...],
    shape: tuple[int, ...],
    dtype: np.dtype,
    settings: tuple[Any, ...],
) -> np.ndarray:
    from triton.compiler.errors import CompilationError

    from labkit.vendors.triton import kernels

    on_gpu = context.resolve() == "gpu" and not context.current().observers
    place = "torch-cuda" if on_gpu else "torch"
    plain = (np.array(x, order="C") for x in (*inputs, np.zeros(shape, dtype)))
    tensors = [arrays.from_numpy(x, place) for x in plain]
    try:
        # Triton 3.9 announces a future default to whoever compiles first.
        with emulation.if_needed(), warnings.catch_warnings(action="ignore", category=UserWarning):
            getattr(kernels, kernel)[grid](*tensors, *settings)
    except CompilationError as error:  # its maths takes only float32 and float64
        raise Unsupported(f"triton has no {inputs[0].dtype} {op}") from error
    return arrays.to_numpy(tensors[-1])


VENDORS = (Triton(),)
