"""Nothing that was seen to be wrong is dropped, and nothing unjudged counts as right."""

import numpy as np
import pytest

import labkit as lk
from tests.study.compare.faulty import SPECIALS, check, each, kinds, relu, relu_dropping_nan

NEGATE = """__global__ void negate(const float* x, float* y, int n) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) { BODY }
}"""
STRIDED = """__global__ void add(const float* a, const float* b, float* y, int n, int sa, int sb) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) y[i] = a[i * sa] + b[i * STEP];
}"""


def softmax(x, axis=-1):
    e = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    return (e / e.sum(axis, keepdims=True)).astype(x.dtype)


@pytest.mark.parametrize(
    "kind, function",
    [
        ("lost_nan", lambda x: relu(x) if x.ndim == 1 else relu_dropping_nan(x)),
        ("inaccurate", lambda x: relu(x.ravel("K")).reshape(x.shape)),
        ("inaccurate", lambda x: relu(x) if x.ndim == 1 else relu(x[[0] * len(x)])),
    ],
    ids=["on a path of its own", "when transposed", "with no row offset"],
)
def test_an_elementwise_function_that_is_wrong_for_a_matrix_fails(kind, function):
    (x,) = check("relu", function).divergences.set_index("kind").loc[kind, "input"]
    assert x.ndim == 2 and x.size <= 64


def test_a_function_that_refuses_matrices_passes_and_is_said_to():
    def unpacking(x):
        (length,) = x.shape
        return relu(x[:length])

    result = check("relu", unpacking)
    assert result.ok and "not tried: batches" in repr(result) and "ValueError" in repr(result)


def test_a_row_op_that_is_right_on_one_batch_gets_them_all():
    def first_256_rows(x):
        y = softmax(x)
        y.reshape(-1, x.shape[-1])[256:] = 0
        return y

    result = check("softmax", first_256_rows)
    assert not result.ok and result.divergences["input"][0][0].shape[0] == 257


def test_a_row_op_that_gives_every_row_the_first_one_s_answer_fails():
    assert not check("softmax", lambda x: np.broadcast_to(softmax(np.atleast_2d(x))[0], x.shape)).ok


def test_a_row_op_that_sums_over_the_whole_batch_fails():
    assert not check("softmax", lambda x: softmax(x) / np.float32(x.size // x.shape[-1])).ok


def test_a_row_op_for_one_row_passes_and_is_said_to():
    result = check("softmax", lambda x: softmax(x, None))
    assert result.ok and "as if for one long row" in repr(result)


def test_a_function_that_takes_only_matrices_is_given_each_row_as_one():
    def by_rows(x):
        rows, _ = x.shape
        return np.fmax.reduce(x[:rows], axis=1)

    assert kinds(check("max", by_rows, inputs=SPECIALS)) == {"lost_nan"}


def test_a_grid_that_is_capped_fails():
    negate = lk.Kernel(NEGATE.replace("BODY", "y[i] = -x[i];")).bind(
        lambda x: dict(
            grid=min(-(-x.size // 256), 1024), block=256, args=(x, lk.out(x.shape), x.size)
        )
    )
    assert kinds(check("negative", negate)) == {"spurious_nan"}


def test_a_changed_input_is_named():
    scribbling = each(NEGATE.replace("BODY", "y[i] = -x[i]; ((float*)x)[i] = 0;"))
    result = lk.compare("negative", {"mine": scribbling, "tidy": np.negative}, [], inputs=SPECIALS)
    assert result.ok and result.notes == ["mine: changed its input x."]
    assert result.summary["changed_input"].tolist() == [True, False]


def test_no_candidates_is_not_ok():
    assert not lk.compare("relu", {}, ["numpy"], inputs=SPECIALS).ok


@pytest.mark.parametrize("shortest", [0, 2], ids=["every case", "some cases"])
def test_a_candidate_that_is_skipped_does_not_pass(shortest, tmp_path):
    def mine(x):
        if x.size > shortest:
            raise lk.DeviceUnavailable("There is no GPU.")
        return relu(x)

    result = lk.compare("relu", [mine, relu], [], inputs=[[1], [1, 2, 3]])
    assert not result.ok and result.divergences.empty
    assert repr(result).startswith("relu in float32: relu passes. mine was skipped: There is no")
    with pytest.raises(AssertionError, match="mine was skipped"):
        result.assert_ok(known=tmp_path / "known.json", update=True)


def test_a_kernel_that_the_executor_refuses_is_skipped_with_the_reason():
    texture = 'asm("tex.1d.v4.f32.s32 {%0,%0,%0,%0}, [%1, {%2}];" : "=f"(y[i]) : "l"(x), "r"(i));'
    result = check("negative", each(NEGATE.replace("BODY", texture)), device="cpu")
    assert not result.ok and result.divergences.empty and "tex" in result.skipped["reason"][0]


def test_a_kernel_that_never_ends_is_reported_with_its_input():
    halving = "float v = fabsf(x[i]), e = 0; while (v >= 2) { v *= 0.5f; e++; } y[i] = e;"
    result = check("logb", each(NEGATE.replace("BODY", halving)), device="cpu")
    row = result.divergences.set_index("kind").loc["raised"]
    assert row["got"].startswith("EndlessKernel") and np.isinf(row["input"][0]).tolist() == [True]
    with pytest.raises(lk.KernelFault):
        exec(result.script(len(result.divergences) - 1), {})


def test_to_refuse_a_view_is_no_fault():
    def fussy(x):
        assert x.flags.c_contiguous
        return relu(x)

    result = check("relu", fussy)
    assert result.ok and "not tried: strides (it raises AssertionError)" in repr(result)


@pytest.mark.parametrize("step, ok", [("sb", True), ("sa", False)])
def test_a_strided_kernel_must_follow_each_argument_s_own_strides(step, ok):
    def plan(a, b):
        (n,), (sa,), (sb,) = a.shape, a.strides, b.strides
        return dict(grid=-(-n // 256), block=256, args=(a, b, lk.out(n), n, sa // 4, sb // 4))

    add = lk.Kernel(STRIDED.replace("STEP", step)).bind(plan, strided=True)
    assert check("add", add).ok == ok


def test_a_function_for_one_row_passes_though_the_first_batches_do_not_tell():
    def first_200(x):
        return np.where(np.arange(x.shape[-1]) < 200, x, 0)

    result = check(first_200, lambda x: first_200(x.ravel()).reshape(x.shape))
    assert result.ok and "as if for one long row" in repr(result)
