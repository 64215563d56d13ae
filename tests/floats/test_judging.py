import numpy as np
import pytest

from labkit.floats import Answer, Expected, Kind

NAN, INF = np.nan, np.inf
MAX, TINY, STEP = float(np.finfo(np.float32).max), 2.0**-149, 2.0**-23


def judge(got, exact, ulps=2.0, max_ulp=None, **leeway):
    expected = Expected.of(Answer(np.float64([exact]), **leeway), "float32", ulps)
    return expected.judge(np.float32([got]), max_ulp)


@pytest.mark.parametrize(
    "got, exact, kind",
    [
        (NAN, -NAN, "ok"),
        (NAN, 1, "spurious_nan"),
        (NAN, INF, "spurious_nan"),
        (INF, NAN, "lost_nan"),
        (INF, 1, "spurious_inf"),
        (-INF, INF, "spurious_inf"),
        (MAX, INF, "lost_inf"),
        (MAX, 2 * MAX, "lost_inf"),
        (INF, 2 * MAX, "ok"),
        pytest.param(INF, MAX, "ok", id="overflow within the budget"),
        pytest.param(MAX, 2.0**128, "ok", id="no overflow within the budget"),
        (0.0, -0.0, "zero_sign"),
        (0.0, -TINY / 8, "zero_sign"),
        pytest.param(0, TINY, "ok", id="underflow within the budget"),
        (0, 3 * TINY, "flushed"),
        (2.0**-126, TINY, "flushed"),
        (0, 2.0**-126, "inaccurate"),
        (1 + 2 * STEP, 1, "ok"),
        (1 + 3 * STEP, 1, "inaccurate"),
    ],
)
def test_kinds(got, exact, kind):
    assert Kind(judge(got, exact).kind[0]).label == kind


def test_ulp_is_measured_from_the_exact_value_and_only_where_both_are_finite():
    assert judge(1, 1 + 0.25 * STEP).ulp[0] == 0.25
    assert np.isnan(judge(INF, 1).ulp[0])


def test_correct_rounding_breaks_ties_to_even():
    assert judge(1, 1 + STEP / 2, ulps=0.5).ok
    assert not judge(1 + STEP, 1 + STEP / 2, ulps=0.5).ok


def test_max_ulp_replaces_the_budget_but_does_not_excuse_flushing():
    assert judge(1.5, 1, slack=1.0).ok
    assert not judge(1.5, 1, slack=1.0, max_ulp=10).ok
    assert judge(1.5, 1, max_ulp=1e7).ok
    assert judge(1, 1 + STEP / 4, max_ulp=0).ok
    assert judge(0, 100 * TINY, max_ulp=1e7).kind[0] == Kind.FLUSHED


def test_leeway_accepts_only_what_it_names():
    assert judge(-0.0, 0.0, any_zero=True).ok
    assert judge(NAN, 1, also=((True, NAN),)).ok
    assert not judge(INF, 1, also=((True, NAN),)).ok
    assert not judge(NAN, 1, slack=INF).ok
    assert judge(1.5, 1, slack=0.1, bias=0.5).ok
    assert not judge(0.75, 1, slack=0.1, bias=0.5).ok
    assert judge(0.75, 1, slack=0.1, bias=-0.5).ok
    assert judge(NAN, 1, undefined=True).ok


def test_a_result_can_be_wrong_as_a_whole():
    expected = Expected.exactly(np.float32([1, 2]))
    assert expected.judge(np.float64([1, 2])).whole is Kind.WRONG_DTYPE
    assert expected.judge(np.float32([[1, 2]])).whole is Kind.WRONG_SHAPE
    assert expected.judge(None).whole is Kind.WRONG_DTYPE


def test_a_python_float_takes_the_dtype_that_is_wanted():
    assert Expected.exactly(np.asarray(np.float32(0.1))).judge(0.1).ok


def test_the_extremes_of_float64_do_not_overflow_the_measure():
    largest = np.finfo(np.float64).max
    verdict = Expected.exactly(np.float64([largest])).judge(np.float64([-largest]))
    assert verdict.ulp[0] == 2 * (2.0**53 - 1)


def test_slack_around_a_float64_zero_is_not_unlimited():
    expected = Expected.of(Answer(np.zeros(3, np.longdouble), slack=1e-6), "float64")
    kinds = expected.judge(np.float64([1e-7, 1e-5, INF])).kind
    assert kinds.tolist() == [Kind.OK, Kind.INACCURATE, Kind.SPURIOUS_INF]
