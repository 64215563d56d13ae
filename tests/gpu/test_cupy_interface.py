"""cuBLAS through CuPy, as far as it goes with no driver.

A real CuPy array can be made over an address that is never read. A call on one gets through
CuPy's own checks of names, keywords, shapes and dtypes, and stops when it asks for a handle.
"""

import inspect
import re

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops, vendors
from labkit.devices.choice import why_no_gpu
from labkit.errors import Unsupported
from labkit.vendors import cublas

from . import headers

cupy = pytest.importorskip("cupy")
without_a_gpu = pytest.mark.skipif(not why_no_gpu(), reason="shows what happens without a GPU")

BLAS_SHAPES = {
    "gemm": [(2, 3), (3, 5), (2, 5)],
    "gemv": [(2, 3), (3,), (2,)],
    "geam": [(2, 3), (2, 3)],
    "scal": [(2, 3)],
    "axpy": [(2, 3), (2, 3)],
    "matmul": [(2, 3), (3, 5)],
    "vector_norm": [(2, 3)],
}


@pytest.fixture(scope="module")
def header():
    return headers.text_of("cublas", "cublas_api.h", "library_types.h")


def unbacked(shape, dtype):
    memory = cupy.cuda.UnownedMemory(4096, 2**20, owner=None, device_id=0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


class AskedForAHandle(Exception):
    pass


def ask_for_a_handle():
    raise AskedForAHandle


@without_a_gpu
@pytest.mark.parametrize("name", BLAS_SHAPES)
@pytest.mark.parametrize("dtype", floats.FLOATS)
def test_cublas_takes_the_call_or_lacks_the_dtype(header, monkeypatch, name, dtype):
    monkeypatch.setattr(cupy.cuda.device, "get_cublas_handle", ask_for_a_handle)
    monkeypatch.setattr(cupy, "empty", unbacked)
    monkeypatch.setattr(type(lk.out(1)), "allocate", lambda out, *_: unbacked(out.shape, dtype))
    if dtype in ("float32", "float64") or name in ("gemm", "matmul"):
        function = vendors.get("cublas").native(ops.get(name), floats.dtype_of(dtype))
        with pytest.raises(AskedForAHandle):
            function(*(unbacked(shape, dtype) for shape in BLAS_SHAPES[name]))
    else:
        with pytest.raises(Unsupported, match=f"cublas has no {dtype} {name}"):
            vendors.get("cublas").native(ops.get(name), floats.dtype_of(dtype))


@without_a_gpu
@pytest.mark.parametrize("library, name", [("cublas", "scal"), ("cudnn", "relu")])
def test_an_empty_array_is_refused_before_the_library_sees_it(header, library, name):
    function = vendors.get(library).native(ops.get(name), np.dtype(np.float32))
    with pytest.raises(Unsupported):
        function(unbacked((0,), np.float32))


@pytest.mark.parametrize(
    "name, parameters",
    [
        ("gemm", "transa transb a b out alpha beta"),
        ("gemv", "transa alpha a x beta y"),
        ("geam", "transa transb alpha a beta b out"),
        ("scal", "a x"),
        ("axpy", "a x y"),
        ("nrm2", "x out"),
    ],
)
def test_cupys_wrappers_take_their_arguments_in_the_order_relied_on(header, name, parameters):
    import cupy.cublas

    assert list(inspect.signature(getattr(cupy.cublas, name)).parameters) == parameters.split()


def test_cupys_gemm_ex_is_the_headers(header):
    from cupy_backends.cuda.libs import cublas as binding

    declared = [name for _, name in headers.prototype(header, "cublasGemmEx")[1]]
    assert re.findall(r"(\w+)[,)]", binding.gemmEx.__doc__.splitlines()[0]) == declared
    for name in ("CUBLAS_OP_N", "CUBLAS_COMPUTE_32F", "CUBLAS_GEMM_DEFAULT"):
        assert getattr(binding, name) == headers.constant(header, name)


def test_a_half_product_reduces_in_float32_and_leaves_the_handle_as_it_was(header, monkeypatch):
    from cupy_backends.cuda.libs import cublas as binding

    modes, during = [1], []
    monkeypatch.setattr(cupy.cuda.device, "get_cublas_handle", lambda: 0)
    monkeypatch.setattr(binding, "getMathMode", lambda handle: modes[-1])
    monkeypatch.setattr(binding, "setMathMode", lambda handle, mode: modes.append(mode))
    monkeypatch.setattr(binding, "gemmEx", lambda *args: during.append(modes[-1]))
    gemm = vendors.get("cublas").native(ops.get("gemm"), np.dtype(np.float16))
    gemm(*(unbacked(shape, np.float16) for shape in BLAS_SHAPES["gemm"]))
    flag = headers.constant(header, "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION")
    assert (during, modes[-1]) == ([1 | flag], 1)


def test_the_constants_and_the_version_are_the_headers(header):
    def constants(*names):
        return tuple(headers.constant(header, name) for name in names)

    assert tuple(cublas.HALF_TYPES.values()) == constants("CUDA_R_16F", "CUDA_R_16BF")
    assert (
        constants("CUBLAS_STATUS_ARCH_MISMATCH", "CUBLAS_STATUS_NOT_SUPPORTED") == cublas.REFUSALS
    )
    version = re.findall(r"#define CUBLAS_VER_(?:MAJOR|MINOR|PATCH) (\d+)", header)
    assert vendors.get("cublas").version() == ".".join(version)


@pytest.mark.parametrize("rows, inner, columns", [(2, 3, 5), (1, 4, 3), (4, 1, 1)])
def test_the_column_major_sizes_give_the_row_major_product(rows, inner, columns):
    def column_major(x, shape, leading):
        assert leading >= shape[0]
        return np.ndarray(shape, x.dtype, x, strides=(x.itemsize, leading * x.itemsize))

    rng = np.random.default_rng(0)
    a, b = rng.integers(9, size=(rows, inner)), rng.integers(9, size=(inner, columns))
    got = np.zeros((rows, columns), a.dtype)
    m, n, k, ld_first, ld_second, ld_result = cublas.Product.of(a, b)
    product = column_major(b, (m, k), ld_first) @ column_major(a, (k, n), ld_second)
    column_major(got, (m, n), ld_result)[...] = product
    assert np.array_equal(got, a @ b)


@without_a_gpu
@pytest.mark.parametrize("library, op", [("cublas", "scal"), ("cudnn", "relu")])
def test_a_gpu_library_is_a_skipped_row_with_its_reason(library, op):
    skipped = lk.compare(op, {}, against=[library], inputs=[([1.5],)]).skipped
    assert skipped.to_dict("records") == [{"impl": library, "reason": why_no_gpu()}]
