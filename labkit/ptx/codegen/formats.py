"""Floating-point formats, and conversion between them in every rounding mode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from labkit.ptx.llvm.builder import outlined_without
from labkit.ptx.llvm.values import I16, Value

ROUNDINGS = ("rn", "rz", "rm", "rp")


@dataclass(frozen=True)
class Format:
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True
    has_nan: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def storage(self) -> int:
        """The bits that one number takes up in a register."""
        return 1 << (self.bits - 1).bit_length()

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def nan(self) -> int:
        """What NVIDIA's hardware gives for a new NaN: the largest number, if there is none."""
        return 0xFFF8 << 48 if self.bits == 64 else self.sign - 1

    @property
    def largest(self) -> int:
        return self.sign - 1 - (1 << self.fraction_bits if self.has_infinity else self.has_nan)

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


F64, F32, TF32 = Format(11, 52), Format(8, 23), Format(8, 10)
F16, BF16 = Format(5, 10), Format(8, 7)
E5M2, E4M3 = Format(5, 2), Format(4, 3, has_infinity=False)
E3M2, E2M3, E2M1 = (
    Format(*fields, has_infinity=False, has_nan=False) for fields in ((3, 2), (2, 3), (2, 1))
)

# Each PTX type's format, and how many numbers a register of it holds.
FLOAT_TYPES = {
    "f64": (F64, 1),
    "f32": (F32, 1),
    "f16": (F16, 1),
    "bf16": (BF16, 1),
    "f32x2": (F32, 2),
    "f16x2": (F16, 2),
    "bf16x2": (BF16, 2),
    "e5m2x2": (E5M2, 2),
    "e4m3x2": (E4M3, 2),
    "e3m2x2": (E3M2, 2),
    "e2m3x2": (E2M3, 2),
    "e2m1x2": (E2M1, 2),
}


def format_of(number: Value) -> Format:
    return F64 if number.bits == 64 else F32


def flush(number: Value, format_: Format) -> Value:
    """A zero of the same sign in place of whatever is subnormal in `format_`."""
    zero = (number.as_int() & format_of(number).sign).as_float()
    return (abs(number) < format_.smallest_normal).select(zero, number)


def settle_nan(number: Value, inputs: Sequence[Value] = ()) -> Value:
    """The bits of a result, with the GPU's NaN in place of the host's.

    A float64 NaN keeps the payload of the first input that is NaN.
    """
    bits = number.as_int()
    nan = bits.like(format_of(number).nan)
    if number.bits < 64 or not inputs:
        return number.is_nan().select(nan, bits)
    settled = number.code.variable(bits.type, bits)
    with number.code.when(_any_nan(number), rarely=True):
        for source in reversed(inputs):
            nan = source.is_nan().select(source.as_int() | 1 << 51, nan)
        settled.set(number.is_nan().select(nan, bits))
    return settled.get()


def _any_nan(number: Value) -> Value:
    """One unordered comparison tests two numbers, so half as many will do."""
    if not number.type.lanes:
        return number.is_nan()
    low, high = (number.shuffle(list(range(start, start + 16))) for start in (0, 16))
    return low.compare("uno", high).freeze().bitcast(I16).ne(0)


def widen(bits: Value, format_: Format) -> Value:
    """The float or double that holds exactly this value."""
    if format_ in (F32, F64):
        return bits.as_float()
    if format_ == BF16:
        return (bits.resize(32) << 16).as_float()
    if format_ == F16 and bits.code.unit.target.has("f16c"):
        return bits.as_float().resize(32)
    bits = bits.resize(32)
    magnitude = bits & (format_.sign - 1)
    moved = magnitude << (F32.fraction_bits - format_.fraction_bits)
    finite = (moved.as_float() * 2.0 ** (F32.bias - format_.bias)).as_int()
    value = (magnitude > format_.largest).select(moved | (F32.largest + 1), finite)
    return (value | (bits & format_.sign) << (32 - format_.bits)).as_float()


def rounds_away(negative: Value, mode: str) -> Value:
    """Whether a directed mode takes an inexact value of this sign away from zero."""
    return negative if mode == "rm" else ~negative if mode == "rp" else negative.like(0)


def shift_rounding(magnitude: Value, shift: Value, mode: str, negative: Value) -> Value:
    """magnitude / 2^shift, rounded to an integer."""
    kept, unit = magnitude >> shift, 1 << shift
    twice_rest = (magnitude & (unit - 1)) << 1
    if mode == "rn":
        goes_up = twice_rest + (kept & 1) > unit
    elif mode == "rna":
        goes_up = twice_rest >= unit
    else:
        goes_up = twice_rest.ne(0) & rounds_away(negative, mode)
    return kept + goes_up.resize(kept.bits)


def narrow(number: Value, format_: Format, mode: str = "rn", saturate: bool = False) -> Value:
    """The bits of a float or a double in a smaller format, rounded once."""
    is_plain_half = (format_of(number), format_, mode, saturate) == (F32, F16, "rn", False)
    if is_plain_half and number.code.unit.target.has("f16c"):
        return number.is_nan().select(F16.nan, number.resize(16).as_int())
    name = f"narrow.{format_.exponent_bits}.{format_.fraction_bits}.{mode}.{saturate}"
    return outlined_without("avx512f", name, partial(_narrow, format_, mode, saturate), number)


def _narrow(format_: Format, mode: str, saturate: bool, number: Value) -> Value:
    source = format_of(number)
    negative, magnitude = number.has_sign(), number.as_int() & (source.sign - 1)
    shift = magnitude.like(source.fraction_bits - format_.fraction_bits)
    significand = magnitude
    if rebias := source.bias - format_.bias:
        # Lower the exponent field as far as it can go. What is left of the rebias is a shift.
        lowered = ((magnitude >> source.fraction_bits).max(1) - 1).min(rebias)
        significand = magnitude - (lowered << source.fraction_bits)
        shift = (shift + (rebias - lowered)).min(source.fraction_bits + 2)
    rounded = shift_rounding(significand, shift, mode, negative)

    limit = magnitude.like(format_.largest + (not saturate))
    if mode in ("rz", "rm", "rp") and not saturate:
        stays_finite = (magnitude <= source.largest) & ~rounds_away(negative, mode)
        limit = stays_finite.select(format_.largest, limit)
    signed = rounded.min(limit) | negative.resize(source.bits) << (format_.bits - 1)
    return number.is_nan().select(format_.nan, signed).resize(format_.storage)
