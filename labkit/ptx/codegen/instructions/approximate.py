"""The approximate instructions, whose last bits the ISA leaves to the hardware.

Each is modelled as its function computed in double and rounded, with the ISA's special cases.
A GPU differs from this within the ISA's bounds, so a result that depends on one is labelled.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from labkit.ptx.codegen.formats import F32, F64, flush
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.numbers import HALVES, WIDE, Numbers
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.rounding import fma
from labkit.ptx.llvm.builder import outlined
from labkit.ptx.llvm.values import DOUBLE, Value, join, split
from labkit.ptx.syntax.tree import Instruction

_LN2 = math.log(2)
_ROUNDER = 1.5 * 2**52  # adding it rounds a double to an integer, and leaves that in the low bits
_HALF_PI_REST = math.cos(math.pi / 2)  # what the double pi/2 lacks of the real one
_LARGEST_REDUCED_ANGLE = 2.0**20
_UPPER_EXPONENT = 0x7FF0_0000

# Taylor series, long enough for double precision on each reduced range.
_EXP2_TERMS = [_LN2**n / math.factorial(n) for n in range(1, 14)]
_LOG2_TERMS = [2 / _LN2 / n for n in range(1, 22, 2)]
_SIN_TERMS = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
_COS_TERMS = [(-1) ** n / math.factorial(2 * n) for n in range(9)]


def is_approximate(instruction: Instruction) -> bool:
    return "approx" in instruction.modifiers or "full" in instruction.modifiers


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """The even and the odd terms apart: two short chains, which a processor runs side by side."""
    square = x * x
    even, odd = (
        reduce(lambda total, term: fma(total, square, term), reversed(half[:-1]), x.like(half[-1]))
        for half in (terms[::2], terms[1::2])
    )
    return fma(odd, x, even)


def _clamp(x: Value, limit: float) -> Value:
    """To [-limit, limit], and NaN stays."""
    x = (x > limit).select(limit, x)
    return (x < -limit).select(-limit, x)


def _exp2_parts(x: Value) -> tuple[Value, Value]:
    """2^n and 2^f - 1, where x = n + f."""
    shifted = x + _ROUNDER
    fraction = x - (shifted - _ROUNDER)
    power = ((shifted.as_int() + F64.bias) << F64.fraction_bits).as_float()
    return power, fraction * _polynomial(fraction, _EXP2_TERMS)


def _ex2(x: Value) -> Value:
    power, rest = _exp2_parts(_clamp(x, 200).resize(64))
    return fma(power, rest, power)


def _tanh(x: Value) -> Value:
    power, rest = _exp2_parts(abs(_clamp(x, 20)).resize(64) * (2 / _LN2))
    expm1 = fma(power, rest, power - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x.resize(64))


def _lg2(x: Value) -> Value:
    x = x.resize(64)
    root_half = x.like(math.sqrt(0.5)).as_int()
    exponent = (x.as_int() - root_half).signed_shift(F64.fraction_bits)
    mantissa = (x.as_int() - (exponent << F64.fraction_bits)).as_float()
    ratio = (mantissa - 1) / (mantissa + 1)
    whole = exponent.resize(32).convert("sitofp", DOUBLE)
    logarithm = fma(ratio, _polynomial(ratio * ratio, _LOG2_TERMS), whole)
    special = x.eq(0).select(-math.inf, (x > 0).select(x, math.nan))
    return ((x > 0) & (x < math.inf)).select(logarithm, special)


def _sine(x: Value, quarter_turns: int, library: Callable[[Value], Value]) -> Value:
    code, x = x.code, x.resize(64)
    shifted = fma(x, 2 / math.pi, _ROUNDER)
    turns = shifted - _ROUNDER
    angle = fma(turns, -_HALF_PI_REST, fma(turns, -math.pi / 2, x))
    square, quadrant = angle * angle, shifted.as_int() + quarter_turns
    sine, cosine = angle * _polynomial(square, _SIN_TERMS), _polynomial(square, _COS_TERMS)
    value = (quadrant & 1).eq(0).select(sine, cosine)
    result = code.variable(x.type, (quadrant & 2).eq(0).select(value, -value))
    is_huge = (abs(x) > _LARGEST_REDUCED_ANGLE).freeze()
    with code.when(is_huge.ballot().ne(0), rarely=True):
        result.set(is_huge.select(library(x), result.get()))
    return result.get()


@outlined
def _library_sin(x: Value) -> Value:
    return x.intrinsic("sin")


@outlined
def _library_cos(x: Value) -> Value:
    return x.intrinsic("cos")


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "ex2": _ex2,
    "lg2": _lg2,
    "tanh": _tanh,
    "sin": lambda x: _sine(x, 0, _library_sin),
    "cos": lambda x: _sine(x, 1, _library_cos),
    "rcp": lambda x: 1 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.resize(64).intrinsic("sqrt"),
}
_TYPES = {"ex2": ("f32", *HALVES), "tanh": ("f32", *HALVES), "rcp": WIDE, "rsqrt": WIDE}


@instruction("ex2", "lg2", "tanh", "sin", "cos", "rsqrt")
def lower(op: Operation) -> None:
    numbers = Numbers.claim(op, _TYPES.get(op.opcode, ("f32",)))
    if op.opcode == "div":
        return _divide(op, numbers)
    op.choice(("approx",))
    function = _FUNCTIONS[op.opcode]
    if numbers.format == F64 and numbers.ftz:
        return _on_upper_word(op, function)
    if numbers.is_narrow:
        return numbers.apply(function, 1)
    return numbers.apply(lambda x: function(x).resize(x.bits), 1)


def _on_upper_word(op: Operation, function: Callable[[Value], Value]) -> None:
    """The double forms that seed an iteration read and write only 20 bits of the fraction."""

    def flushed(upper: Value) -> Value:
        return (upper & _UPPER_EXPONENT).eq(0).select(upper & F32.sign, upper)

    (x,) = Numbers(op, "f64", ftz=False).read(op.operands(2)[1])
    zero = op.constant(32, 0)
    result = function(join([zero, flushed(split(x.as_int(), 2)[1])]).as_float())
    rounded = flushed(split(result.as_int() + (1 << 31), 2)[1])
    op.result(join([zero, x.compare("uno", result).select(F32.nan, rounded)]))


def _divide(op: Operation, numbers: Numbers) -> None:
    """a * rcp(b), scaled as ptxas does. The fusion pass asks for the two factors apart."""
    has_full_range = op.choice(("approx", "full")) == "full"
    factor = op.option(("dividend", "reciprocal"))

    def compute(a: Value, b: Value) -> Value:
        scale = b.like(1)
        if not numbers.ftz:
            scale = (abs(b) < F32.smallest_normal).select(2.0**24, scale)
        if has_full_range:
            scale = (abs(b) > 1 / F32.smallest_normal).select(0.25, scale)
        dividend, reciprocal = a * scale, flush(1 / (b * scale), F32)
        if factor:
            return dividend if factor == "dividend" else reciprocal
        return dividend * reciprocal

    numbers.apply(compute, 2)
