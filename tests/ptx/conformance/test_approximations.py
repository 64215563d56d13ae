"""The model of the approximate instructions errs as much as the ISA says that a GPU may.

test_instructions holds it within those bounds. Here it must not be much kinder than they are.
"""

import numpy as np
import pytest
from scipy import special

import labkit as lk


def errors(expression, reference, low, high, relative=False):
    x = np.linspace(low, high, 2**16, dtype=np.float32)
    want = reference(x.astype(np.float64))
    error = abs(lk.elementwise(expression)(x, device="cpu") - want)
    return error / abs(want) if relative else error


@pytest.mark.parametrize(
    "expression, reference, low, high, relative, exponent",
    [
        ("__sinf(x)", np.sin, -2 * np.pi, 2 * np.pi, False, -20.5),
        ("__sinf(x)", np.sin, -np.pi, np.pi, False, -21.41),
        ("__sinf(x)", np.sin, -1e-5, 1e-5, False, -21.41),
        ("__cosf(x)", np.cos, -np.pi, np.pi, False, -21.19),
        ("__cosf(x)", np.cos, -100 * np.pi, 100 * np.pi, False, -14.7),
        ("__log2f(x)", np.log2, 0.999, 1.001, False, -22),
        ("__tanhf(x)", np.tanh, 1e-3, 4, True, -11),
        ("exp2f(x)", np.exp2, -1, 1, True, -22),
        ("__fdividef(1, x)", np.reciprocal, 1, 2, True, -23),
        ("rsqrtf(x)", lambda x: x**-0.5, 1, 4, True, -22.9),
    ],
)
def test_the_worst_error_is_near_its_bound(expression, reference, low, high, relative, exponent):
    worst = errors(expression, reference, low, high, relative).max()
    assert 0.35 * 2**exponent < worst <= 2**exponent


def test_the_fast_cosine_loses_a_large_angle():
    """A card gave 1e-2 for a rotary embedding at position 131,071."""
    assert 5e-3 < errors("__cosf(x)", np.cos, 120_000, 131_071).max() < 2e-2


@pytest.mark.parametrize(
    "op, fast", [("sin", "__sinf"), ("cos", "__cosf"), ("log", "__logf"), ("tanh", "__tanhf")]
)
def test_an_intrinsic_does_not_pass_for_the_function(op, fast):
    assert lk.sweep(op, lk.elementwise(f"{fast}(x)"), samples=2**16).counts["inaccurate"] > 0


def test_erfinv_keeps_its_bound_where_it_leans_on_lg2():
    x = np.arange(*np.float32([0.99, 1]).view(np.uint32), dtype=np.uint32).view(np.float32)
    want = special.erfinv(x.astype(np.float64)).astype(np.float32)
    got = lk.elementwise("erfinvf(x)")(x, device="cpu")
    assert abs(got.view(np.int32) - want.view(np.int32)).max() <= 2
