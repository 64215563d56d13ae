"""The GPU libraries on a GPU. OpenBLAS goes through the same tests, and so checks the tests."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops, vendors
from labkit.errors import Unsupported

gpu = pytest.mark.gpu
FULL = ["float32", "float64"]
# An error of layout or of argument order is far larger than these.
TOLERANCES = {"float16": 2e-2, "bfloat16": 2e-1, "float32": 1e-4, "float64": 1e-10}
POISONS = pytest.mark.parametrize("poison", [np.nan, np.inf])
LAYERS = ["relu", "tanh", "sigmoid", "softmax", "log_softmax"]

# No two sides are equal, so a transposition cannot go unseen. The old output comes last.
BLAS_SHAPES = {
    "gemm": [
        [(2, 3), (3, 5), (2, 5)],
        [(1, 7), (7, 3), (1, 3)],
        [(136, 72), (72, 200), (136, 200)],
    ],
    "gemv": [[(2, 3), (3,), (2,)], [(1, 7), (7,), (1,)], [(300, 70), (70,), (300,)]],
    "geam": [[(2, 3)] * 2, [(7, 1)] * 2, [(300, 70)] * 2],
}


def blends():
    for name, shapes in BLAS_SHAPES.items():
        for dtype in ["float16", *FULL] if name == "gemm" else FULL:
            yield pytest.param(
                "cublas", name, dtype, shapes, marks=gpu, id=f"cublas-{name}-{dtype}"
            )
        if name != "geam":
            yield pytest.param("openblas", name, "float32", shapes, id=f"openblas-{name}")
    for name in [*LAYERS, *(f"{layer}_backward" for layer in LAYERS)]:
        shapes = [[shape] * (ops.get(name).arity + 1) for shape in [(1,), (3, 5), (4, 1031)]]
        for dtype in ["float16", *FULL]:
            yield pytest.param("cudnn", name, dtype, shapes, marks=gpu, id=f"cudnn-{name}-{dtype}")


each_blend = pytest.mark.parametrize("library, name, dtype, all_shapes", list(blends()))


def available(library):
    if reason := vendors.get(library).unavailable():
        pytest.skip(reason)
    return vendors.get(library)


def ordinary(shapes, dtype):
    rng = np.random.default_rng(0)
    return [floats.round_to(rng.uniform(-2, 2, shape), dtype) for shape in shapes]


def assert_right(library, op, args):
    dtype = args[0].dtype
    got = available(library).function(op, dtype)(*args)
    want = op.expect(args).want
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    want = want.astype(np.float64)
    tolerance = TOLERANCES[dtype.name] * np.abs(want).max(initial=1)
    np.testing.assert_allclose(got.astype(np.float64), want, 0, tolerance, equal_nan=False)


@each_blend
@POISONS
def test_beta_zero_does_not_read_the_output(library, name, dtype, all_shapes, poison):
    for shapes in all_shapes:
        *inputs, old = ordinary(shapes, dtype)
        op = ops.get(name, {"alpha": 0.5, "beta": 0})
        assert_right(library, op, [*inputs, np.full_like(old, poison)])


@each_blend
def test_another_beta_scales_the_output(library, name, dtype, all_shapes):
    for shapes in all_shapes:
        assert_right(library, ops.get(name, {"alpha": 0.5, "beta": -3}), ordinary(shapes, dtype))


def plain_calls():
    blas = [
        ("gemm", {"beta": 1}, BLAS_SHAPES["gemm"][0]),
        ("gemv", {"beta": 1}, BLAS_SHAPES["gemv"][0]),
        ("matmul", {}, [(2, 3), (3, 5)]),
        ("scal", {"alpha": 3}, [(7,)]),
        ("axpy", {"alpha": 3}, [(7,), (7,)]),
        ("vector_norm", {}, [(7,)]),
    ]
    layers = [
        *((name, {}, [(3, 50)]) for name in [*LAYERS, "relu6"]),
        ("elu", {"alpha": 0.25}, [(50,)]),
        ("relu6_backward", {}, [(50,)] * 2),
        *(("softmax", {"axis": axis}, [(2, 3, 5)]) for axis in (0, 1)),
        ("softmax_backward", {"axis": 0}, [(3, 5)] * 2),
    ]
    for library, calls in {"openblas": blas, "cublas": blas, "cudnn": layers}.items():
        for name, params, shapes in calls:
            marks = [] if library == "openblas" else [gpu]
            yield pytest.param(library, name, params, shapes, marks=marks, id=f"{library}-{name}")


@pytest.mark.parametrize("library, name, params, shapes", list(plain_calls()))
@pytest.mark.parametrize("dtype", FULL)
def test_contiguous_and_strided_arguments_give_the_right_answer(
    library, name, params, shapes, dtype
):
    op, args = ops.get(name, params), ordinary(shapes, dtype)
    assert_right(library, op, args)
    assert_right(library, op, [np.repeat(x, 2, axis=-1)[..., ::2] for x in args])
    assert_right(library, op, [np.asfortranarray(x) for x in args])


@gpu
@pytest.mark.parametrize("library, name", [("cublas", "matmul"), ("cudnn", "softmax")])
def test_bfloat16_is_right_where_the_library_has_it(library, name):
    op = ops.get(name)
    try:
        assert_right(library, op, ordinary([(8, 16), (16, 24)][: op.arity], "bfloat16"))
    except Unsupported as reason:
        pytest.skip(str(reason))


@gpu
@pytest.mark.parametrize("name", ["relu", "relu6"])
def test_cudnn_keeps_nan_when_asked_to(name):
    x = np.float32([np.nan, -1, 2, 7] * 16)
    keeping, dropping = (
        available(library).function(ops.get(name), x.dtype)(x)
        for library in ("cudnn", "cudnn-drop-nan")
    )
    assert np.array_equal(keeping, ops.get(name).expect([x]).want, equal_nan=True)
    assert np.array_equal(dropping[~np.isnan(x)], keeping[~np.isnan(x)])


@gpu
@pytest.mark.parametrize("library, name", [("cublas", "matmul"), ("cudnn", "softmax")])
def test_a_library_follows_cupys_stream(library, name):
    import cupy

    op = ops.get(name)
    args = ordinary([(512, 512)] * op.arity, "float32")
    function = available(library).function(op, args[0].dtype)
    want = function(*args)
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_allclose(function(*args), want, rtol=1e-4, atol=1e-4)


def catalogue():
    for name in ops.names():
        for vendor in map(vendors.get, vendors.names()):
            if vendor.on_gpu and vendor.has(ops.get(name)):
                yield vendor.name, name


@gpu
@pytest.mark.parametrize("library, name", list(catalogue()))
def test_every_op_runs_on_its_default_cases(library, name):
    """Its numbers are the library's affair. An exception or a wrong shape would be labkit's."""
    available(library)
    found = lk.survey(name, library)
    assert found.grid.loc[name, library] != "skipped"
    broken = found.divergences.query("kind in ['raised', 'wrong_shape', 'wrong_container']")
    assert broken.empty, broken.to_string()
