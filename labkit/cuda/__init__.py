"""The listing of the bundled CUDA kernels."""

from labkit.cuda import variants

__all__ = ["variants"]
