"""A kernel that Triton has compiled, and its launch on the CPU."""

import linecache
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from labkit import arrays, ptx
from labkit.devices import context, cpu
from labkit.devices.arguments import Argument
from labkit.errors import ArgumentError, UnsupportedInstruction
from labkit.ptx.isa import tensor_maps

_FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_WITHOUT_TCGEN05 = 'Emulate "H100", or set DISABLE_MMA_V5=1 to make Triton use mma.sync.'
_LOWEST_ADDRESS = 2**16  # that Linux maps


class Passed(NamedTuple):
    """One parameter of the PTX."""

    name: str
    kind: str  # as Triton spells it: "*fp16", "i32", "fp32"...
    value: Any
    refers_to: Any = None  # the tensor whose address a tensor map holds


def tensor_map(
    name: str,
    tensor: Any,
    element: int | str,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    fills_with_nan: bool,
) -> Passed:
    """`swizzle`, and an `element` that is a number, are the hardware's codes. Strides are bytes."""
    if isinstance(element, int):
        element = list(tensor_maps.ELEMENT_BYTES)[element]
    span = tensor_maps.SWIZZLES[swizzle]
    encoded = tensor_maps.encode(
        tensor.data_ptr(), element, shape, strides, box, span, fills_with_nan
    )
    return Passed(name, "map", encoded, tensor)


class CompiledKernel:
    def __init__(self, text: str, symbol: str) -> None:
        self.name = symbol
        module = ptx.parse(text, origin=f"the PTX of {symbol}")
        # A notebook's cells are on no disk.
        sources = {path: "".join(linecache.getlines(path)) for path in module.files.values()}
        self._program = ptx.Program(module, symbol, sources=sources)

    def launch(self, grid: cpu.Dim3, threads: int, shared: int, passed: list[Passed]) -> None:
        sizes = [parameter.size for parameter in self._program.function.params]
        passed += [Passed("the profiler's memory", "*i8", None)] * (len(sizes) - len(passed))
        args = [self._argument(one, size) for one, size in zip(passed, sizes, strict=True)]
        reachable = [arrays.view(one.refers_to) for one in passed if one.refers_to is not None]
        unwritten = []
        if tensors := sys.modules.get("labkit.frontends.triton.tensors"):
            reachable += tensors.holding(_possible_addresses(args))
            if context.current().observers:
                unwritten = [i for i, one in enumerate(passed) if tensors.is_unwritten(one.value)]
        names = [one.name for one in passed]
        launch = self._program, self.name, grid, (threads, 1, 1), args, shared, names
        try:
            cpu.launch(*launch, strided=True, unwritten=unwritten, reachable=reachable)
        except UnsupportedInstruction as error:  # a Triton launch has no `device`
            remedy = _WITHOUT_TCGEN05 if "tcgen05" in str(error) else "Run it on a GPU."
            error.args = (str(error).replace('Launch it with device="gpu".', remedy),)
            raise

    def _argument(self, passed: Passed, size: int) -> Argument:
        name, kind, value, _ = passed
        if value is None or isinstance(value, bytes):
            return value
        if kind in _FLOATS:
            with np.errstate(over="ignore"):
                return np.array(float(value)).astype(arrays.dtype_named(_FLOATS[kind])).tobytes()
        if not kind.startswith("*") or isinstance(value, int):
            return (int(value) % (1 << 8 * size)).to_bytes(size, "little")
        if (array := arrays.view(value)) is None:
            raise ArgumentError(
                f"In {self.name}, {name} is a {type(value).__name__}, whose extent is not known. "
                "Pass a tensor."
            )
        return array


def _possible_addresses(args: Sequence[Argument]) -> np.ndarray:
    """The 64-bit integers among the arguments and in them: a pointer may travel as one."""
    words = [
        np.frombuffer(arg, np.int64) if isinstance(arg, bytes) else arg.reshape(-1).view(np.int64)
        for arg in args
        if (isinstance(arg, bytes) and len(arg) == 8)
        or (isinstance(arg, np.ndarray) and arg.dtype in (np.int64, np.uint64))
    ]
    found = np.concatenate(words) if words else np.zeros(0, np.int64)
    return found[found >= _LOWEST_ADDRESS]
