"""OpenBLAS, through SciPy's BLAS wrappers."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from labkit.errors import Unsupported
from labkit.vendors.base import Op, Vendor


def _routine(name: str, x: np.ndarray) -> Callable[..., Any]:
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs(name, dtype=x.dtype)


def _gemm(a: np.ndarray, b: np.ndarray, c: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    return _routine("gemm", a)(alpha, a, b, beta=beta, c=c)


def _gemv(a: np.ndarray, x: np.ndarray, y: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    return _routine("gemv", a)(alpha, a, x, beta=beta, y=y)


def _scal(x: np.ndarray, alpha: float) -> np.ndarray:
    return _routine("scal", x)(alpha, x.ravel()).reshape(x.shape)


def _axpy(x: np.ndarray, y: np.ndarray, alpha: float) -> np.ndarray:
    return _routine("axpy", x)(x.ravel(), y.ravel(), a=alpha).reshape(y.shape)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim != 2 or b.ndim != 2:
        raise Unsupported("BLAS multiplies two matrices, not vectors or batches")
    return _routine("gemm", a)(1, a, b)


def _vector_norm(x: np.ndarray, axis: Any, keepdims: bool, ord: float) -> np.ndarray:
    if axis is not None or keepdims or ord != 2:
        raise Unsupported("BLAS has only the 2-norm of a whole vector")
    return np.asarray(_routine("nrm2", x)(x.ravel()), x.dtype)


_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "gemm": _gemm,
    "gemv": _gemv,
    "scal": _scal,
    "axpy": _axpy,
    "matmul": _matmul,
    "vector_norm": _vector_norm,
}


@cache
def _configuration() -> str | None:
    """What the BLAS that SciPy has loaded says of itself, if it is OpenBLAS."""
    from scipy.linalg import cython_blas

    library = ctypes.CDLL(cython_blas.__file__)
    # SciPy's wheels add a prefix to the symbols of the copy that they carry.
    for symbol in ("scipy_openblas_get_config", "openblas_get_config"):
        if get_config := getattr(library, symbol, None):
            get_config.restype = ctypes.c_char_p
            return get_config().decode()
    return None


class OpenBlas(Vendor):
    name = "openblas"
    container = "numpy"

    def unavailable(self) -> str | None:
        try:
            configuration = _configuration()
        except ModuleNotFoundError:
            return "scipy is not installed: pip install scipy"
        return None if configuration else "this SciPy uses another BLAS: install SciPy from PyPI"

    def version(self) -> str:
        return str(_configuration()).split()[1]

    def has(self, op: Op) -> bool:
        return op.name in _FUNCTIONS

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        if not self.has(op) or dtype not in (np.float32, np.float64):
            raise Unsupported(f"openblas has no {dtype} {op.name}")
        return partial(_FUNCTIONS[op.name], **op.settings)


VENDORS = (OpenBlas(),)
