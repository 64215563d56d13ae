"""What executor.py times in Numba's CUDA simulator, in a process of its own."""

import math

import numpy as np
from numba import cuda

from benchmarks.measure import best


@cuda.jit
def log(x: np.ndarray, y: np.ndarray) -> None:
    i = cuda.grid(1)
    y[i] = math.log(x[i])


@cuda.jit
def empty(x: np.ndarray, y: np.ndarray, n: int) -> None:
    pass


def seconds() -> tuple[float, float]:
    """For one logarithm, and for an empty launch."""
    x = np.linspace(0.1, 10, 4096, dtype=np.float32)
    y = np.empty_like(x)
    return best(lambda: log[16, 256](x, y), 2) / x.size, best(lambda: empty[1, 32](x, y, 0))
