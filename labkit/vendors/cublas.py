"""cuBLAS, through CuPy's wrappers, which own the handle and set its stream on every call."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from labkit.arrays import module_of, plain
from labkit.devices.buffers import out
from labkit.devices.choice import why_no_gpu
from labkit.errors import Unsupported
from labkit.vendors.base import Op, Vendor

# cudaDataType, in library_types.h.
HALF_TYPES = {"float16": 2, "bfloat16": 14}
# CUBLAS_STATUS_ARCH_MISMATCH and CUBLAS_STATUS_NOT_SUPPORTED, in cublas_api.h.
REFUSALS = (8, 15)
# Without this math mode, the partial sums of a split product are added in the 16-bit type.
DISALLOW_REDUCED_PRECISION_REDUCTION = 16


class Product(NamedTuple):
    """The sizes that a column-major gemm is given to compute a row-major `a @ b`.

    Read as column-major, a row-major matrix is its own transpose, and (a @ b).T is b.T @ a.T.
    So `b` goes first and neither is transposed.
    """

    m: int
    n: int
    k: int
    ld_first: int
    ld_second: int
    ld_result: int

    @classmethod
    def of(cls, a: Any, b: Any) -> "Product":
        (rows, inner), columns = a.shape, b.shape[1]
        return cls(columns, rows, inner, ld_first=columns, ld_second=inner, ld_result=columns)


def _wrappers() -> Any:
    import cupy.cublas

    return cupy.cublas


def _gemm(a: Any, b: Any, c: Any, alpha: float = 1, beta: float = 0) -> Any:
    if a.dtype.name in HALF_TYPES:
        return _half_gemm(a, b, c, alpha, beta)
    return _wrappers().gemm("N", "N", a, b, out=c, alpha=alpha, beta=beta)


def _half_gemm(a: Any, b: Any, c: Any, alpha: float, beta: float) -> Any:
    """Accumulates in float32, so alpha and beta are host pointers to float."""
    from cupy.cuda import device
    from cupy_backends.cuda.libs import cublas

    size, half = Product.of(a, b), HALF_TYPES[a.dtype.name]
    host_alpha, host_beta = ctypes.c_float(alpha), ctypes.c_float(beta)
    handle = device.get_cublas_handle()
    mode = cublas.getMathMode(handle)
    cublas.setMathMode(handle, mode | DISALLOW_REDUCED_PRECISION_REDUCTION)
    try:
        cublas.gemmEx(
            handle,
            *(cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_N, size.m, size.n, size.k),
            ctypes.addressof(host_alpha),
            *(b.data.ptr, half, size.ld_first),
            *(a.data.ptr, half, size.ld_second),
            ctypes.addressof(host_beta),
            *(c.data.ptr, half, size.ld_result),
            *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
        )
    finally:
        cublas.setMathMode(handle, mode)  # the handle is CuPy's
    return c


def _gemv(a: Any, x: Any, y: Any, alpha: float = 1, beta: float = 0) -> Any:
    _wrappers().gemv("N", alpha, a, x, beta, y)
    return y


def _geam(a: Any, b: Any, alpha: float = 1, beta: float = 0) -> Any:
    if a.ndim != 2:
        raise Unsupported("cublas's geam adds two matrices")
    return _wrappers().geam("N", "N", alpha, a, beta, b, out=b)


def _scal(x: Any, alpha: float = 1) -> Any:
    _wrappers().scal(alpha, x.reshape(-1))
    return x


def _axpy(x: Any, y: Any, alpha: float = 1) -> Any:
    _wrappers().axpy(alpha, x.reshape(-1), y.reshape(-1))
    return y


def _matmul(a: Any, b: Any) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise Unsupported("BLAS multiplies two matrices, not vectors or batches")
    return _gemm(a, b, out((len(a), b.shape[1])).allocate(a.dtype, module_of(a)))


def _vector_norm(x: Any, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    if axis is not None or keepdims or ord != 2:
        raise Unsupported("BLAS takes the 2-norm of a whole vector, with no axis or keepdims")
    return _wrappers().nrm2(x.reshape(-1))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "gemm": _gemm,
    "gemv": _gemv,
    "geam": _geam,
    "scal": _scal,
    "axpy": _axpy,
    "matmul": _matmul,
    "vector_norm": _vector_norm,
}
_ALSO_IN_HALF = ("gemm", "matmul")


def why_not_loadable() -> str | None:
    try:
        _wrappers()
    except ImportError:
        return "cuBLAS is not installed: pip install 'numerics-labkit[cublas]'"
    return None


class CuBlas(Vendor):
    name = "cublas"
    container = "cupy"
    on_gpu = True

    def unavailable(self) -> str | None:
        return why_no_gpu() or why_not_loadable()

    def version(self) -> str:
        from cupy_backends.cuda.libs import cublas

        number = cublas.getVersion(0)  # needs no handle
        return f"{number // 10_000}.{number // 100 % 100}.{number % 100}"

    def has(self, op: Op) -> bool:
        return op.name in _FUNCTIONS

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        in_half = dtype.name in HALF_TYPES and op.name in _ALSO_IN_HALF
        if not self.has(op) or not (in_half or dtype in (np.float32, np.float64)):
            raise Unsupported(f"cublas has no {dtype} {op.name}")

        def call(*arrays: Any) -> Any:
            from cupy_backends.cuda.libs.cublas import CUBLASError

            if any(x.size == 0 or x.dtype != dtype for x in arrays):
                raise Unsupported("cublas takes arrays of one dtype that are not empty")
            try:
                # CuPy passes a stride of 1 whatever the vector's is, so strided ones are copied.
                return _FUNCTIONS[op.name](*map(plain, arrays), **op.settings)
            except CUBLASError as error:
                if error.status in REFUSALS:
                    raise Unsupported(f"cublas has no {dtype} {op.name} on this card") from error
                raise

        return call


VENDORS = (CuBlas(),)
