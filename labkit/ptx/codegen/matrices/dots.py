"""Dot products as tensor cores take them, many side by side in vectors of any length."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from labkit.ptx.codegen.formats import BF16, E4M3, E5M2, F16, F32, F64, TF32, Format, narrow, widen
from labkit.ptx.codegen.rounding import rounded
from labkit.ptx.isa.matrices import ELEMENT_BITS, elements_in_register
from labkit.ptx.isa.tensor_cores import Adder
from labkit.ptx.llvm.values import DOUBLE, I32, Value, integer

# An element, taken apart once for all its uses. A narrow float is a significand and an exponent.
Factor = tuple[Value, ...]
Pair = tuple[Factor, Factor]

_FORMATS = {"f32": F32, "tf32": TF32, "f16": F16, "bf16": BF16, "e4m3": E4M3, "e5m2": E5M2}
# The exponents of zero, and of infinity and NaN. A product with one of these stays as far out.
_OF_ZERO, _OF_SPECIAL = -(2**12), 2**16
_SUMMED_IN_32_BITS = 16  # terms, each below 2^27


@dataclass(frozen=True)
class Dot:
    """One kind of c + the sum of a[k] * b[k]."""

    a: str
    b: str
    accumulator: str
    adder: Adder | None = None  # for narrow floats
    option: str | None = None  # float64's rounding, "satfinite", "and", "xor", or "negated"

    def factors(self, words: Value, type_: str) -> list[Factor]:
        """The elements of some registers, from the lowest bits up. Single bits stay together."""
        if type_ in ("f64", "b1"):
            return [(words,)]
        bits = ELEMENT_BITS[type_]
        fields = [(words >> bits * i).resize(bits) for i in range(elements_in_register(type_))]
        if self.adder is None:
            return [(field.resize(32, signed=type_[0] == "s"),) for field in fields]
        format_ = F16 if self.adder.through_halves else _FORMATS[type_]
        return [_taken_apart(_number(field, type_), format_) for field in fields]

    def __call__(self, c: Value, pairs: Sequence[Pair]) -> Value:
        """The accumulator comes and goes as its bits, in integers of at least 32."""
        if self.adder:
            return self._of_narrow_floats(self.adder, c, pairs)
        plain = [(a, b) for (a,), (b,) in pairs]
        if self.a == "f64":
            total = c.as_float()
            for a, b in plain:
                total = rounded("fma", self.option or "rn", a.as_float(), b.as_float(), total)
            return total.is_nan().select(F64.nan, total.as_int())
        if self.a == "b1":
            return c + _sum(a.binary(str(self.option), b).intrinsic("ctpop") for a, b in plain)
        total = _sum(a * b for a, b in plain)
        return c.intrinsic("sadd.sat", total) if self.option else c + total

    def _of_narrow_floats(self, adder: Adder, c: Value, pairs: Sequence[Pair]) -> Value:
        format_ = _FORMATS[self.accumulator]
        start = widen(c.resize(format_.bits), format_)
        products = [(a[0] * b[0], a[1] + b[1]) for a, b in pairs]
        if self.option:
            products = [(-significand, exponent) for significand, exponent in products]
        if adder.through_halves:
            total = start.like(0)
            for pair in (0, 1):
                block = [product for k, product in enumerate(products) if k // 2 % 2 == pair]
                total = _block(adder, format_, total, block)
            total += start
        else:
            total = start
            for first in range(0, len(products), adder.terms):
                total = _block(adder, format_, total, products[first : first + adder.terms])
        if format_ == F16:
            return narrow(total, F16).resize(32)
        return total.is_nan().select(F32.nan, total.as_int())


def _sum(values: Iterable[Value]) -> Value:
    return reduce(Value.__add__, values)


def _number(bits: Value, type_: str) -> Value:
    if type_ == "tf32":
        return (bits & -(1 << F32.bits - TF32.bits)).as_float()
    return widen(bits, _FORMATS[type_])


def _power_of_two(exponent: Value) -> Value:
    format_ = F64 if exponent.bits == 64 else F32
    return ((exponent + format_.bias) << format_.fraction_bits).as_float()


def _taken_apart(number: Value, format_: Format) -> tuple[Value, Value]:
    """Twice the significand, since 2^-127 is no normal float; and the exponent."""
    field = abs(number).as_int() >> F32.fraction_bits
    exponent = field.max(F32.bias + 1 - format_.bias).min(2 * F32.bias) - F32.bias
    marked = number.eq(0).select(_OF_ZERO, (field > 2 * F32.bias).select(_OF_SPECIAL, exponent))
    return number * _power_of_two(1 - exponent), marked


def _block(adder: Adder, format_: Format, c: Value, products: list[tuple[Value, Value]]) -> Value:
    """Cut each term at one place, add them exactly, and round once."""
    code, (significand, exponent) = c.code, _taken_apart(c, format_)
    terms = [*products, (significand * 2, exponent)]  # each four times its true significand
    largest = reduce(lambda x, y: x.max(y, True), (e for _, e in terms), exponent.like(adder.floor))
    negligible, offset = largest - 40, adder.fraction_bits - 2 - largest
    cut = [
        (s * _power_of_two(e.max(negligible, True) + offset)).convert("fptosi", I32).freeze()
        for s, e in terms
    ]
    total = _sum(
        _sum(cut[first : first + _SUMMED_IN_32_BITS]).convert("sitofp", DOUBLE)
        for first in range(0, len(cut), _SUMMED_IN_32_BITS)
    )
    exact = total * _power_of_two((largest - adder.fraction_bits).resize(64, signed=True))
    finite = _to_half(exact) if format_ == F16 else _to_single(exact, adder.result_bits)
    result = code.variable(c.type, finite + 0.0)  # a zero is positive
    is_special = largest.compare("sgt", _OF_SPECIAL // 2)
    with code.when(is_special.bitcast(integer(c.type.lanes)).ne(0), rarely=True):
        result.set(is_special.select(_sum(s for s, _ in terms), result.get()))
    return result.get()


def _to_half(exact: Value) -> Value:
    return widen(narrow(exact, F16), F16)


def _to_single(exact: Value, fraction_bits: int) -> Value:
    """Toward zero, except that 2^128 and above is infinity."""
    nearest = exact.resize(32)
    is_beyond = (abs(nearest.resize(64)) > abs(exact)) & (abs(exact) < 2.0**128)
    bits = nearest.as_int() - is_beyond.resize(32)
    return (bits & -(1 << F32.fraction_bits - fraction_bits)).as_float()
