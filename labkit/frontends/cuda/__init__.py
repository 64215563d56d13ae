"""CUDA kernels that run on a GPU when there is one, and on the CPU when there is not."""

from labkit.devices.buffers import out
from labkit.frontends.cuda.expression import Elementwise, elementwise
from labkit.frontends.cuda.kernel import BoundKernel, Kernel

__all__ = ["BoundKernel", "Elementwise", "Kernel", "elementwise", "out"]
