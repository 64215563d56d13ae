"""An expression as a function on arrays."""

import ml_dtypes
import numpy as np
import pytest

import labkit as lk

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "expression, want", [("x * y", [-6, 12]), ("x > 0 ? sqrt(x) : y; // mixed", [3, 2])]
)
def test_each_dtype_is_kept(device, dtype, expression, want):
    got = lk.elementwise(expression, dtype)(np.array([-2, 4], dtype), 3)
    assert got.dtype == dtype and got.tolist() == want


def test_half_arithmetic_rounds_at_each_step(device):
    assert lk.elementwise("(x + y) - x", "float16")(2048, 1) == 0
    assert lk.elementwise("hsqrt(x)", "float16")(4) == 2


GRID = np.arange(600, dtype=np.float32).reshape(20, 30)


@pytest.mark.parametrize(
    "x, y",
    [
        pytest.param(GRID[:, :1], GRID[0], id="broadcast"),
        pytest.param(GRID.T[::-1, ::3], 0.5, id="strided"),
        pytest.param(GRID.astype(">f4"), np.arange(30), id="byte-swapped and integers"),
        pytest.param(0.1, 2, id="scalars"),
        pytest.param([1, 2.5], [3], id="lists"),
        pytest.param(GRID[:0], 1, id="empty"),
    ],
)
def test_arguments_broadcast_as_in_numpy(device, x, y):
    want = np.asarray(np.float32(x) - np.float32(y))
    np.testing.assert_array_equal(lk.elementwise("x - y")(x, y), want, strict=True)


def test_the_last_variable_sets_the_arity():
    assert lk.elementwise("fmaf(x, y, z)")(2, 3, 4) == 10
    assert lk.elementwise("make_float2(x, 0x1p1f).y /* not z */").arity == 1


def test_subnormals_are_flushed_only_on_request(device):
    assert lk.elementwise("x * y")(2.0**-140, 1) == 2.0**-140
    assert lk.elementwise("x * y", flags=["--ftz=true"])(2.0**-140, 1) == 0


@pytest.mark.parametrize(
    "args, message",
    [
        ((1,), r"takes \(x, y\), and got 1 argument\."),
        (([1, 2], [1, 2, 3]), "do not broadcast"),
        ((1j, 1), "real numbers"),
        (("1", 1), "real numbers"),
        ((1, np.array([1e-50])), "y is float64.*astype"),
    ],
)
def test_bad_arguments_are_refused(args, message):
    with pytest.raises(lk.ArgumentError, match=message):
        lk.elementwise("x - y")(*args)


def test_an_error_shows_the_expression():
    with pytest.raises(lk.CompileError, match=r'"lgo" is undefined\n.*lgo\(x\)'):
        lk.elementwise("lgo(x)", "float16")
    with pytest.raises(lk.ArgumentError, match="bfloat16, float32"):
        lk.elementwise("x", "int32")


@pytest.mark.parametrize(
    "expression, want",
    [
        ('isnan(nanf("")) * x', 2),
        ('x * sizeof("y  // z") /* "y */', 16),
        ("x * ('z' - 'y') + ('\"' == 34) // \"", 3),
        ('[&] { T r; asm("neg.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }()', -2),
    ],
)
def test_literals_are_kept_as_they_are(expression, want):
    assert lk.elementwise(expression)(2) == want
