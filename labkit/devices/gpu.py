"""Launch on a GPU, through CuPy.

CuPy's own compiler adds -ftz=true to every kernel, so it is handed finished code only.
"""

import functools
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.api import driver

from labkit.devices.arguments import Argument
from labkit.devices.mirrors import Mirrors
from labkit.devices.parameters import Parameter
from labkit.errors import CompileError, KernelFault, LimitExceeded

_MAX_DYNAMIC_SHARED_SIZE = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CUDA_ERRORS = (driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError)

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
        reachable: Sequence[Any] = (),
    ) -> None:
        """Run to the end. NumPy arrays are copied to the device and back."""
        mirrors = Mirrors([*args, *reachable], cupy)
        try:
            self.enqueue(grid, block, mirrors.args[: len(args)], shared)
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
        parameters = [*parameters, *(one for one in parameters if one.rank is not None)]
        for index in mirrors.copy_back([parameter.is_const for parameter in parameters]):
            raise KernelFault(f"{self.label} wrote to {parameters[index].name}, a read-only array.")


@functools.lru_cache(maxsize=1024)
def load(image: bytes, symbol: str, label: str, card: int) -> LoadedKernel:
    """Load once for each card, which must be the current one."""
    return LoadedKernel(image, symbol, label)


def current_card() -> int:
    return cupy.cuda.runtime.getDevice()


def driver_version() -> int:
    return cupy.cuda.runtime.driverGetVersion()


def _by_value(arg: Any) -> Any:
    """CuPy passes the bytes of a one-element NumPy array by value, whatever its dtype."""
    return np.frombuffer(arg, dtype=f"V{len(arg)}") if isinstance(arg, bytes) else arg
