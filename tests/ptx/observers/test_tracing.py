"""Overflows that turn finite again, and causes that go from one launch to the next."""

import numpy as np
import pytest
from numpy import inf

import labkit as lk
from labkit import ptx
from labkit.devices import context
from tests.ptx.observers.support import observe


def events_of(work):
    observer = ptx.Causes()
    with context.using(observers=[observer]):
        work()
    return observer.findings


@pytest.mark.parametrize(
    "expression, dtype, x",
    [
        ("x * rsqrtf(x * x + 1e-6f)", "float32", 3e19),
        ("x / sqrt(x * x + 1)", "float64", 1e200),
        ("x * hrsqrt(x * x + half(1))", "float16", 300),
        ("1e30f / expf(x)", "float32", 90),
    ],
)
def test_an_overflow_that_gives_a_wrong_finite_result_is_reported(expression, dtype, x):
    (found,) = events_of(lambda: lk.elementwise(expression, dtype)([1, x]))
    assert found.event == "inf_born"
    assert found.message.startswith("The infinity turns finite again, and element 1 of")


@pytest.mark.parametrize(
    "expression, x",
    [
        ("1 / (1 + expf(-x)) + x / (1 + expf(-x))", [-89, -100, -1e30]),
        ("1 - 2 / (expf(2 * x) + 1) + expf(-x * x) + fminf(x * x, 6)", [50, 1e30]),
        ("coshf(x) + fabsf(sinhf(x))", [inf, -inf]),
    ],
)
def test_an_infinity_that_does_no_harm_is_not(expression, x):
    assert events_of(lambda: lk.elementwise(expression)(x)) == []


def test_an_infinity_in_an_array_of_bits_is_reported():
    (found,) = observe(ptx.Causes(), "c[t] = __float_as_int(x[t] / y[t]);")
    assert found.event == "inf_born"


def test_a_nan_in_a_comparison_that_decides_nothing_is_not_lost():
    body = "y[t] = (t < c[0]) & (x[t] < 1) ? x[64] : x[65];"
    x = np.float32([np.nan] * 64 + [1, 2])
    assert observe(ptx.Causes(), body, x=x) == []


SQUARE, CENTRE = lk.elementwise("x * x"), lk.elementwise("x - x")
RELU, INVERSE = lk.elementwise("fmaxf(x, 0.f)"), lk.elementwise("y * rsqrtf(x)")


def test_causes_carry_from_one_launch_to_the_next():
    found = events_of(lambda: RELU(CENTRE(SQUARE([1e30]))))
    assert [one.event for one in found] == ["inf_born", "nan_born", "nan_lost"]


def test_an_overflow_that_a_later_launch_turns_finite_keeps_its_size():
    (found,) = events_of(lambda: INVERSE(SQUARE([1e30]), [1e30]))
    assert "turns finite again" in found.message


def test_a_value_that_the_host_has_replaced_carries_no_cause():
    def work():
        y = SQUARE([1e30])
        y[0] = 2
        INVERSE(y, [1e30])

    assert [one.message for one in events_of(work)] == [""]


def test_what_a_later_launch_repairs_in_place_is_withdrawn():
    clamp = lk.Kernel("__global__ void k(float* x) { *x = fminf(*x, 6); }")
    assert events_of(lambda: clamp.launch(1, 1, [SQUARE([1e30])])) == []
