import numpy as np
import pytest

from labkit import LabkitError, floats
from labkit.floats import FLOATS, assert_same_bits

FORMATS = (*FLOATS, "float8_e4m3fn", "float8_e5m2")


@pytest.mark.parametrize("dtype", FLOATS)
def test_ordinals_count_neighbours_through_both_zeros(dtype):
    tiny = floats.format_of(dtype).smallest_subnormal
    x = floats.round_to([-tiny, -0.0, 0.0, tiny], dtype)
    assert floats.ordinal(x).tolist() == [-2, -1, 0, 1]
    specials = floats.special_values(dtype)
    back = floats.from_ordinal(floats.ordinal(specials), dtype)
    assert (floats.to_bits(back) == floats.to_bits(specials)).all()


@pytest.mark.parametrize("dtype", FORMATS)
def test_rounding_happens_once(dtype):
    form = floats.format_of(dtype)
    u, hair = form.wide.type(form.unit_roundoff), np.finfo(form.wide).eps
    got = floats.round_to([1 + u, 1 + u + hair, 1 + 3 * u - hair, 1 + 3 * u], dtype)
    assert floats.widen(got).tolist() == [1, 1 + 2 * u, 1 + 2 * u, 1 + 4 * u]


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_overflows_half_a_step_past_the_largest_value(dtype):
    form = floats.format_of(dtype)
    step = form.wide.type(floats.ulp_of(form.max, dtype))
    got = floats.round_to([form.max + 0.49 * step, form.max + 0.5 * step], dtype)
    assert floats.widen(got).tolist() == [form.max, np.inf]


def test_ulp_is_that_of_the_exact_value():
    assert floats.ulp_error(np.float32(1), 1 - 2.0**-25) == 0.5
    assert floats.ulp_error(np.float32(1 - 2.0**-24), 1.0) == 0.5
    assert floats.ulp_error(np.float32(2.0**-149), 0.0) == 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_flushing_keeps_signs_and_normal_values(dtype):
    normal = floats.format_of(dtype).smallest_normal
    x = floats.round_to([-normal / 2, normal / 2, normal, np.nan], dtype)
    assert_same_bits(floats.flush(x), floats.round_to([-0.0, 0.0, normal, np.nan], dtype))


@pytest.mark.parametrize(
    "value, text",
    [
        (np.float32(-0.0), "-0.0 (0x80000000)"),
        (np.float32(0.1), "0.1 (0x3dcccccd)"),
        (np.float16(65504), "65504.0 (0x7bff)"),
        (floats.round_to(0.1, "bfloat16"), "0.1 (0x3dcd)"),
        (np.float64(5e-324), "5e-324 (0x0000000000000001)"),
        (np.int64(3), "3"),
    ],
)
def test_a_value_reads_in_decimal_and_bits(value, text):
    assert floats.describe(value) == text


@pytest.mark.parametrize("dtype", FLOATS)
def test_decimal_text_reads_back_as_the_same_value(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(800), floats.dtype_of(dtype))
    assert_same_bits(floats.round_to([float(floats.decimal(value)) for value in x], dtype), x)


def test_assert_same_bits_names_the_first_difference():
    assert_same_bits(np.float32([np.nan]), np.float32([-np.nan]))
    with pytest.raises(AssertionError, match=r"At \[1\]: got 0.0 \(0x00000000\), want -0.0"):
        assert_same_bits(np.float32([1, 0.0]), np.float32([1, -0.0]))
    with pytest.raises(AssertionError, match="dtype float64"):
        assert_same_bits(np.float64([1]), np.float32([1]))


@pytest.mark.parametrize("dtype", ["int32", "float33", None, 3])
def test_an_unknown_dtype_is_refused_with_the_choices(dtype):
    with pytest.raises(LabkitError, match="float16, bfloat16, float32, float64"):
        floats.dtype_of(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_spacing_doubles_at_a_power_of_two_and_no_sooner(dtype):
    form = floats.format_of(dtype)
    below = np.nextafter(np.longdouble(2), 0)  # float64 would round it up
    exact = np.array([-below, 2, 0, np.nan, np.inf], np.longdouble)
    exponents = np.array([0, 1, form.min_exponent, form.min_exponent, form.max_exponent])
    assert (
        floats.ulp_of(exact, dtype).tolist() == (2.0 ** (exponents + 1 - form.precision)).tolist()
    )
