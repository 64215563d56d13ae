import tracemalloc

import numpy as np
import pytest

from labkit.floats import assert_same_bits
from tests.study.compare.faulty import check, kinds, relu_dropping_nan


def witness(result):
    assert len(result.divergences) == 1
    return result.divergences["input"][0]


def test_a_million_divergences_are_one_row_and_leave_little_behind():
    x = np.random.default_rng(0).uniform(-9, -1, 10**6).astype(np.float32)
    calls = []

    def through_logs(x):
        calls.append(x.size)
        return np.exp2(2 * np.log2(x))

    check("square", np.square, inputs=[[1]])  # so that imports are not counted
    tracemalloc.start()
    result = check("square", through_logs, inputs=[(x,)])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.divergences["count"].tolist() == [10**6]
    assert witness(result)[0].tolist() == [-1]
    assert kept < 4 * x.nbytes and peak < 50 * x.nbytes
    assert sum(calls) < 3 * x.size and len(repr(result)) < 1000


@pytest.mark.parametrize("threshold", [16, 100, 4097])
def test_a_fault_past_a_length_shrinks_to_that_length(threshold):
    result = check("negative", lambda x: -x if x.size < threshold else x * np.float32(np.nan))
    assert witness(result)[0].shape == (threshold,)


def test_a_reduction_shrinks_to_the_few_elements_that_matter():
    result = check("max", np.fmax.reduce)
    assert sorted(witness(result)[0].astype(str)) == ["0.0", "nan"]


def test_a_value_shrinks_to_a_round_number_that_still_fails():
    result = check("softplus", lambda x: np.log1p(np.exp(x)))
    assert witness(result)[0].tolist() in ([90], [100])


def test_a_gross_error_is_not_shown_by_an_input_that_is_barely_over_budget():
    rows = check("expm1", lambda x: np.exp(x) - 1).divergences.set_index("kind")
    assert rows.loc["inaccurate", "ulp"] > 1000


def test_an_ordinary_witness_does_not_shrink_to_a_special_one():
    result = check("pow", lambda x, y: np.exp2(y * np.log2(x)))
    x, y = result.divergences.set_index("kind").loc["spurious_nan", "input"]
    assert x[0] < 0 and y[0] != 0


def test_a_fault_that_needs_strides_keeps_them():
    def ignoring_strides(x):
        return np.abs(np.lib.stride_tricks.as_strided(x, strides=(abs(x.strides[0]) // 2,)))

    x = np.arange(1, 101, dtype=np.float32)[::2]
    result = check(
        "abs", lambda x: abs(x) if x.flags.contiguous else ignoring_strides(x), inputs=[x]
    )
    (small,) = witness(result)
    assert small.size == 2 and not small.flags.contiguous


def test_a_short_input_keeps_the_values_that_its_author_typed():
    result = check("square", lambda x: x * np.abs(x), inputs=[[1.74326, -2.52771, 2.1774]])
    assert_same_bits(witness(result)[0], np.float32([-2.52771]))


def test_an_error_does_not_shrink_into_another_error():
    def fussy(x):
        raise (KeyError if x.size > 40 else IndexError)(x.size)

    result = check("abs", fussy, inputs=[np.ones(64)])
    assert witness(result)[0].size == 41


@pytest.mark.parametrize(
    "op, function, dtype",
    [
        ("relu", relu_dropping_nan, "bfloat16"),
        ("sum", lambda x: np.cumsum(x)[-1], "float16"),
        ("softmax", lambda x: np.exp(x) / np.exp(x).sum(), "float32"),
        ("matmul", lambda a, b: a[:, :32] @ b[:32], "float32"),
    ],
)
def test_every_witness_fails_again_in_the_same_way(op, function, dtype):
    rows = check(op, function, dtype=dtype).divergences
    assert len(rows)
    for args, kind in zip(rows["input"], rows["kind"], strict=True):
        assert kind in kinds(check(op, function, dtype=dtype, inputs=[args]))
