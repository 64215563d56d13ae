"""Launch on a GPU, through CuPy.

CuPy's own compiler adds -ftz=true to every kernel, so it is handed finished code only.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.api import driver

from labkit.devices.arguments import Argument
from labkit.devices.parameters import Parameter
from labkit.errors import CompileError, KernelFault, LimitExceeded

_MAX_DYNAMIC_SHARED_SIZE = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CUDA_ERRORS = (driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError)
_ALIGNMENT = 256  # of every allocation on the device

Dim3 = tuple[int, int, int]


class LoadedKernel:
    """A kernel in the current card's memory. `image` is a cubin, or PTX that ends in a NUL."""

    def __init__(self, image: bytes, symbol: str, label: str) -> None:
        self.label = label
        module = cupy.cuda.Module()
        try:
            module.load(image)
            self.function = module.get_function(symbol)  # which keeps the module alive
        except _CUDA_ERRORS as error:
            raise CompileError(
                f"The driver cannot load {label}: {error}. PTX must be no newer than the driver "
                'and the card. Build it for this card, or launch it with device="cpu".'
            ) from None

    def enqueue(self, grid: Dim3, block: Dim3, args: Sequence[Any], shared: int = 0) -> None:
        """Start the kernel and return at once. Pointers among `args` are on the device."""
        if shared:  # needed past 48 KB of static and dynamic together, and harmless below
            driver.funcSetAttribute(self.function.ptr, _MAX_DYNAMIC_SHARED_SIZE, shared)
        self.function(grid, block, tuple(map(_by_value, args)), shared)

    def run(
        self,
        grid: Dim3,
        block: Dim3,
        args: Sequence[Argument],
        shared: int,
        parameters: Sequence[Parameter],
    ) -> None:
        """Run to the end. NumPy arrays are copied to the device and back."""
        mirrors = _mirrors([arg for arg in args if isinstance(arg, np.ndarray)])
        pointers = [_locate(arg, mirrors) if isinstance(arg, np.ndarray) else arg for arg in args]
        if mirrors:
            cupy.cuda.runtime.deviceSynchronize()  # the copies went by the default stream
        try:
            self.enqueue(grid, block, pointers, shared)
        except _CUDA_ERRORS as error:
            raise LimitExceeded(
                f"The GPU refuses to launch {self.label} with block {block} and {shared:,} bytes "
                f"of dynamic shared memory: {error}. Try a smaller block, or less shared memory."
            ) from None
        try:
            cupy.cuda.get_current_stream().synchronize()
        except _CUDA_ERRORS as error:
            raise KernelFault(
                f"{self.label} failed on the GPU: {error}. CUDA stays unusable until Python "
                'restarts. Launch it with device="cpu" to learn the line, thread and buffer.'
            ) from None
        for parameter, arg, pointer in zip(parameters, args, pointers, strict=True):
            if isinstance(arg, np.ndarray) and not parameter.is_const:
                self._copy_back(pointer, arg, parameter)

    def _copy_back(self, pointer: Any, array: np.ndarray, parameter: Parameter) -> None:
        target = array if array.flags.writeable else np.empty_like(array)
        pointer.copy_to_host(target.ctypes.data, target.nbytes)
        if target is not array and target.tobytes() != array.tobytes():
            raise KernelFault(f"{self.label} wrote to {parameter.name}, a read-only array.")


@functools.lru_cache(maxsize=1024)
def load(image: bytes, symbol: str, label: str, card: int) -> LoadedKernel:
    """Load once for each card, which must be the current one."""
    return LoadedKernel(image, symbol, label)


def current_card() -> int:
    return cupy.cuda.runtime.getDevice()


@dataclass
class _Mirror:
    """A range of host memory, and its copy on the device."""

    start: int
    end: int
    pointer: Any = None


def _mirrors(host_arrays: Sequence[np.ndarray]) -> list[_Mirror]:
    """Upload the arrays. Those that overlap on the host do so on the device too."""
    mirrors: list[_Mirror] = []
    for start, size in sorted((array.ctypes.data, array.nbytes) for array in host_arrays):
        if mirrors and start < mirrors[-1].end:
            mirrors[-1].end = max(mirrors[-1].end, start + size)
        else:
            mirrors.append(_Mirror(start, start + size))
    for mirror in mirrors:
        size = mirror.end - mirror.start
        offset = mirror.start % _ALIGNMENT  # so that a misaligned view stays misaligned
        mirror.pointer = cupy.cuda.alloc(size + _ALIGNMENT) + offset
        mirror.pointer.copy_from_host(mirror.start, size)
    return mirrors


def _locate(array: np.ndarray, mirrors: Sequence[_Mirror]) -> Any:
    address = array.ctypes.data
    mirror = next(m for m in mirrors if m.start <= address and address + array.nbytes <= m.end)
    return mirror.pointer + (address - mirror.start)


def _by_value(arg: Any) -> Any:
    """CuPy passes the bytes of a one-element NumPy array by value, whatever its dtype."""
    return np.frombuffer(arg, dtype=f"V{len(arg)}") if isinstance(arg, bytes) else arg
