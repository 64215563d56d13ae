"""CuPy, CUB and Triton from their own source, on the CPU executor and beside the real thing."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops, vendors
from labkit.devices import context
from labkit.devices.choice import why_no_gpu
from labkit.errors import Unsupported
from labkit.vendors import cupy as cupy_adapters

without_a_gpu = pytest.mark.skipif(not why_no_gpu(), reason="shows what happens without a GPU")
LIBRARIES = ["cupy", "cub", "triton"]
TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-5, "float64": 1e-12}


def on_cpu(library, op, *args):
    vendor = vendors.get(library).on_cpu or vendors.get(library)
    if reason := vendor.unavailable():
        pytest.skip(reason)
    with context.using("cpu"):
        return vendor.function(op, args[0].dtype)(*args)


def ordinary(op, dtype, shape=(5, 5)):
    """Within every function's domain, and exact in each dtype and in TF32."""
    rng = np.random.default_rng(0)
    shift = op.name == "acosh"
    return [(rng.integers(8, 56, shape) / 64 + shift).astype(dtype) for _ in range(op.arity)]


def assert_right(library, op, args):
    got, want = on_cpu(library, op, *args), op.expect(args).want
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    tolerance = TOLERANCES[args[0].dtype.name]
    np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, tolerance)


def catalogue():
    for library in LIBRARIES:
        for name in ops.names():
            if vendors.get(library).has(ops.get(name)):
                yield pytest.param(library, name, marks=pytest.mark.xdist_group(library))


@pytest.mark.parametrize("library, name", list(catalogue()))
def test_each_op_gives_the_right_answer_on_ordinary_numbers(library, name):
    op = ops.get(name)
    if library == "cupy" and name in (*cupy_adapters._COMES_COMPILED, "matmul"):
        with pytest.raises(Unsupported, match="machine code"):
            on_cpu(library, op, *ordinary(op, "float32"))
    else:
        args = ordinary(op, "float32")
        assert_right(library, op, sorted(args, key=np.sum) if name == "clip" else args)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_other_dtypes_and_axes(library, dtype):
    for name, params in [("max", {"axis": (0, 2), "keepdims": True}), ("sum", {"axis": 1})]:
        op = ops.get(name, params)
        assert_right(library, op, ordinary(op, dtype, (2, 3, 300)))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_scan_carries_from_tile_to_tile(library):
    x = np.arange(2 * 1500, dtype=np.float32).reshape(1500, 2) % 7
    got = on_cpu(library, ops.get("cumulative_sum", {"axis": 0}), x)
    assert np.array_equal(got, np.cumsum(x, axis=0))


def test_each_library_has_its_own_way_with_a_nan():
    x, op = np.float32([1, np.nan, 2]), ops.get("max")
    assert np.isnan(on_cpu("cupy", op, x))
    assert on_cpu("cub", op, x) == on_cpu("triton", op, x) == 2


@pytest.mark.parametrize(
    "library, op, args", [("cub", "sort", ([1.0, -np.nan],)), ("triton", "maximum", (1.0, np.nan))]
)
def test_a_documented_way_with_a_nan_is_a_convention(library, op, args):
    conventions = lk.compare(op, {}, [library], inputs=[args]).divergences["convention"]
    assert len(conventions) and all(conventions)


def test_a_dtype_that_cupy_lacks_is_a_skip():
    with pytest.raises(Unsupported, match="cupy has no float8_e4m3fn astype"):
        on_cpu("cupy", ops.get("astype", {"dtype": "float8_e4m3fn"}), np.float32([1]))


def test_an_index_stays_inside_the_row():
    assert on_cpu("triton", ops.get("argmax"), np.float32([np.nan])) == 0


@without_a_gpu
def test_cupy_flushes_as_its_own_flags_make_it():
    r = lk.compare("multiply", {}, ["cupy", "numpy"], inputs=[([1e-20], [1e-20])])
    assert r.divergences[["impl", "kind"]].to_numpy().tolist() == [["cupy", "flushed"]]
    row = r.summary.set_index("impl").loc["cupy"]
    assert (row.ran_on, row.version) == ("cpu", cupy_adapters._installed_version())


@without_a_gpu
def test_a_row_says_that_a_gpu_would_reduce_through_cub():
    assert "without CUB" in str(lk.compare("sum", {}, ["cupy"], inputs=[([1.0, 2.0],)]))


@without_a_gpu
def test_a_requirement_still_means_a_gpu():
    r = lk.compare("abs", np.abs, [], inputs=[([1.0],)], require=["cupy"])
    assert not r.ok
    assert r.skipped.to_dict("records") == [{"impl": "cupy", "reason": why_no_gpu()}]


@without_a_gpu
def test_an_unknown_cupy_is_a_skipped_row(monkeypatch):
    monkeypatch.setattr(cupy_adapters.CuPyOnCpu, "version", lambda self: "99.0.0")
    (reason,) = lk.compare("abs", {}, ["cupy"], inputs=[([1.0],)]).skipped["reason"]
    assert reason.startswith("cupy 99.0.0 needs a GPU")


@pytest.mark.parametrize(
    "library, file",
    [("cupy", "cupy_kernel.cu"), ("cub", "warp_reduce_shfl.cuh"), ("triton", "standard.py")],
)
def test_a_trace_names_the_librarys_own_line(library, file):
    name, args = (
        ("multiply", [[np.inf], [0]]) if library == "cupy" else ("sum", [[np.inf, -np.inf]])
    )
    with lk.trace() as t:
        on_cpu(library, ops.get(name), *map(np.float32, args))
    assert t.events.event.tolist() == ["nan_born"]
    assert f"{file} line" in repr(t) and t.events.source[0] != t.events.instruction[0]


@pytest.mark.parametrize("shapes", [[(3,), (3,)], [(1, 3), (3, 1)], [(1, 3), (3,)]])
def test_cupys_product_of_two_vectors_needs_no_cublas(shapes):
    a, b = (np.float32([1, 2, 3]).reshape(shape) for shape in shapes)
    floats.assert_same_bits(on_cpu("cupy", ops.get("matmul"), a, b), np.asarray(a @ b))


def test_cupy_takes_its_own_branch_for_each_input_of_one_shape():
    """Its logsumexp asks the device whether the maximum is finite."""
    rows = np.float32([[0, 0], [-np.inf, -np.inf], [np.inf, 1], [1000, 1000], [0, 0]])
    got = [on_cpu("cupy", ops.get("logsumexp"), row) for row in rows]
    np.testing.assert_allclose(got, [np.log(2), -np.inf, np.inf, 1000 + np.log(2), np.log(2)], 1e-6)


def test_cupy_starts_again_after_a_launch_is_stopped(monkeypatch):
    from labkit.vendors.cupy import host

    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(host.cpu, "launch", interrupt)
        on_cpu("cupy", ops.get("abs"), np.float32([-1]))
    assert on_cpu("cupy", ops.get("abs"), np.float32([-1])) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("library, name", list(catalogue()))
def test_the_cpu_row_is_the_real_librarys(library, name):
    """In every bit, unless it is modelled or a GPU takes another path. Then both must be right."""
    op, vendor = ops.get(name), vendors.get(library)
    if library == "cupy" and name in cupy_adapters._COMES_COMPILED:
        pytest.skip("it has no row on the CPU")
    special = np.resize(floats.special_values("float32"), (5, 5))
    for args in (ordinary(op, "float32"), [np.roll(special, n) for n in range(op.arity)]):
        if (library, name) == ("cupy", "matmul"):  # only vectors go without cuBLAS
            args = [args[0][0], args[1][:, 0]]
        with context.watch() as log:
            here = on_cpu(library, op, *args)
        with context.using("gpu"):
            there = vendor.function(op, args[0].dtype)(*args)
        if context.ran_on(log) == "cpu" and (op.elementwise or library != "cupy"):
            assert floats.same_bits(there, here).all()
        elif op.elementwise or np.isfinite(args).all():
            np.testing.assert_allclose(there, here, rtol=1e-5, atol=1e-6)
