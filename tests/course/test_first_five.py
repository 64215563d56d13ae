"""The first five lessons' kernels give the reports' answers, and are called as their ops are."""

import numpy as np
import pytest

import labkit as lk
from labkit.course.variants import named
from labkit.floats import assert_same_bits

DTYPES = ["float16", "float32", "float64"]

# From https://github.com/denizyuret/Knet.jl/issues/108.
REPORTED_X = [1.74326, -2.52771, 2.1774, 0.47341]
REPORTED_SQUARES = [3.03896, np.nan, 4.74106, 0.224117]

# The calls of the test in https://github.com/pytorch/pytorch/pull/8033.
PYTORCH_CALLS = [
    *[("relu_less", {}), ("relu_less", {"inplace": True}), ("relu6_x_last", {})],
    *[
        ("elu_plain", {}),
        ("selu_plain", {}),
        ("rrelu_plain", {}),
        ("rrelu_plain", {"inplace": True}),
    ],
    *[("hardtanh_x_last", {}), ("tanh_plain", {}), ("sigmoid_plain", {}), ("logsigmoid_plain", {})],
    *[("hardshrink_inside", {}), ("tanhshrink_plain", {}), ("softsign_plain", {})],
    *[(f"{op}_plain", {"axis": 0}) for op in ("softmin", "softmax", "log_softmax")],
    ("leaky_relu_plain", {"negative_slope": 0.2}),
]


def test_fast_math_gives_the_reported_squares_and_the_plain_kernel_gives_no_nan(device):
    kernels, x = lk.variants("pow", "float32"), np.float32(REPORTED_X)
    got = kernels["pow_fast_math"](x, 2)
    np.testing.assert_allclose(got, REPORTED_SQUARES, rtol=1e-5, equal_nan=True)
    np.testing.assert_allclose(kernels["pow_plain"](x, 2), x * x, rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_all_18_calls_of_pytorchs_test_keep_nan(device, dtype):
    assert len(PYTORCH_CALLS) == 18
    for name, params in PYTORCH_CALLS:
        kernel = named(name).of(dtype)
        assert kernel.role == "repaired"
        for shape in [(1,), (64,), (1, 1), (1, 64), (8, 8)]:
            nans = np.full(shape, np.nan, dtype)
            assert_same_bits(kernel(nans.copy(), **params), nans)


@pytest.mark.parametrize(
    "name, params, wrong",
    [
        ("relu_greater", {}, 0),
        ("clip_in_range", {"min": -3}, -3),
        ("clip_in_range", {"max": 3}, 3),
        ("hardtanh_bound_last", {}, 1),
        ("relu6_bound_last", {}, 6),
        ("hardshrink_outside", {}, 0),
    ],
)
def test_a_faulty_activation_turns_nan_into_its_last_branch(device, name, params, wrong):
    assert_same_bits(named(name)(np.float32([np.nan]), **params), np.float32([wrong]))


def test_a_repaired_blend_still_blends_and_leaves_the_old_output_alone(device):
    x, old = np.float32([-1, 3]), np.float32([10, 20])
    assert_same_bits(named("relu_overwrites")(x, old, alpha=2, beta=0.5), np.float32([5, 16]))
    assert_same_bits(old, np.float32([10, 20]))


def test_in_place_writes_through_a_strided_view(device):
    x = np.float32([-1, -2, -3, 4])
    named("relu_less")(x[::2], inplace=True)
    assert_same_bits(x, np.float32([0, -2, 0, 4]))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_joins_any_number_of_parts_along_any_axis(device, axis):
    whole = np.arange(125, dtype="float32").reshape(5, 5, 5)
    parts = np.split(whole, [1, 1, 3], axis)
    assert_same_bits(named("concat_by_rows")(*parts, axis=axis), whole)


@pytest.mark.parametrize(
    "name, want",
    [("relu_less", []), ("softmax_plain", []), ("sum_serial", 0), ("sum_parallel_guarded", 0)],
)
def test_an_empty_array_is_no_special_case(device, name, want):
    assert_same_bits(named(name)(np.float32([])), np.float32(want))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: lk.variants("summ"), "Did you mean 'sum'"),
        (lambda: lk.variants("sum", "int32"), "no int32 kernel"),
        (lambda: lk.variants("sum", "flaot"), "not a dtype"),
        (lambda: named("relu_les"), "Did you mean 'relu_less'"),
        (lambda: named("relu_less").of("float32")(np.ones(2)), "was given float64"),
        (lambda: named("relu_less")([1], slope=2), "slope"),
        (lambda: named("sum_serial")([1], dim=0), "dim"),
        (lambda: named("sum_serial")([1], axis=1), "axis=1"),
        (lambda: named("pow_plain")([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: named("concat_by_rows")([[1, 2]], [[1]]), "Cannot join"),
        (lambda: named("gemm_overwrites")([[1, 2]], [[1]], [[1]]), "gemm needs shapes"),
    ],
)
def test_misuse_is_refused_with_its_cause(call, message):
    with pytest.raises(lk.ArgumentError, match=message):
        call()
