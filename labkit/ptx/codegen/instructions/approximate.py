"""The approximate instructions, whose last bits the ISA leaves to the hardware.

Each is what ptxas puts around the special function unit, and a model of that unit. The model has
the ISA's special cases, and an error of the kind and size that the ISA documents: a kinder one
would pass kernels that fail on a GPU. Its bits are not a GPU's, so a result is labelled.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from labkit.ptx.codegen.context import Computed
from labkit.ptx.codegen.formats import F16, F32, F64, flush
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.numbers import HALVES, WIDE, Numbers
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.rounding import fma, rounded, whole
from labkit.ptx.llvm.values import DOUBLE, FLOAT, Value, join, split

_LN2 = math.log(2)
_UPPER_EXPONENT = 0x7FF0_0000

# The unit works in fixed point. These are its steps, from which the absolute errors come.
_TURN_STEP = 2.0**-25  # with the product before it, the ISA's 2^-20.5 over one turn
_EXPONENT_STEP = 2.0**-24  # with one bit fewer, erfcf would pass its published bound
_LOGARITHM_STEP = 2.0**-23
_DRIFT = -(2.0**-25)  # with the rounding after it, up to 1 ULP

# Taylor series, long enough for each reduced range.
_EXP2_TERMS = [_LN2**n / math.factorial(n) for n in range(1, 11)]
_LOG2_TERMS = [2 / _LN2 / n for n in range(1, 16, 2)]
_SIN_TERMS = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(8)]


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    return reduce(lambda total, term: fma(total, x, term), reversed(terms[:-1]), x.like(terms[-1]))


def _rounder(x: Value) -> float:
    """Adding it rounds a small number to an integer, and leaves that in the low bits."""
    return 1.5 * 2 ** (F64 if x.bits == 64 else F32).fraction_bits


def _cut(x: Value, step: float) -> Value:
    """Toward zero, to a multiple of a power of two."""
    return whole(x * (1 / step), "rzi") * step


def _ex2(x: Value) -> Value:
    limited = (x < 128).select(x, 128)
    shifted = limited + _rounder(x)
    fraction = _cut(limited - (shifted - _rounder(x)), _EXPONENT_STEP)
    power = _polynomial(fraction, [1, *_EXP2_TERMS[:7]])
    scaled = (power.as_int() + (shifted.as_int() << F32.fraction_bits)).as_float()
    return (x >= -126).select(scaled, x.is_nan().select(x, 0))


def _ex2_with_subnormals(x: Value) -> Value:
    is_low = x < -126
    power = _ex2(is_low.select(x * 0.5, x))
    return power * is_low.select(power, 1)


def _tanh(x: Value) -> Value:
    doubled = (abs(x) > 20).select(20, abs(x)).resize(64) * (2 / _LN2)
    shifted = doubled + _rounder(doubled)
    fraction = doubled - (shifted - _rounder(doubled))
    power = ((shifted.as_int() + F64.bias) << F64.fraction_bits).as_float()
    expm1 = fma(power, fraction * _polynomial(fraction, _EXP2_TERMS), power - 1)
    return (expm1 / (expm1 + 2)).resize(32).intrinsic("copysign", x)


def _coarse_tanh(x: Value) -> Value:
    """Rounded to 11 bits, which errs by the ISA's 2^-11. A subnormal passes through."""
    dropped = 2 ** (F32.fraction_bits - F16.fraction_bits)
    coarse = ((_tanh(x).as_int() + dropped // 2) & -dropped).as_float()
    return (abs(x) >= F32.smallest_normal).select(coarse, x)


def _lg2(x: Value) -> Value:
    """Cut to fixed point, and then to float32. Near 1, few digits are left."""
    wide = x.resize(64)
    root_half = wide.like(math.sqrt(0.5)).as_int()
    exponent = (wide.as_int() - root_half).signed_shift(F64.fraction_bits)
    mantissa = (wide.as_int() - (exponent << F64.fraction_bits)).as_float()
    ratio = (mantissa - 1) / (mantissa + 1)
    integral = exponent.resize(32).convert("sitofp", DOUBLE)
    fixed = _cut(fma(ratio, _polynomial(ratio * ratio, _LOG2_TERMS), integral), _LOGARITHM_STEP)
    logarithm = (fixed.as_int() & -(2 ** (F64.fraction_bits - F32.fraction_bits))).as_float()
    special = x.eq(0).select(-math.inf, (x > 0).select(x, math.nan))
    return ((x > 0) & (x < math.inf)).select(logarithm.resize(32), special)


def _turns(angle: Value) -> Value:
    """What is left of an angle, from -1/2 to 1/2 of a turn.

    ptxas multiplies by 1/2π in float32, rounding toward zero. So the error grows with the angle.
    """
    turns = rounded("mul", "rz", abs(angle), angle.like(1 / math.tau))
    return _cut(turns - whole(turns, "rni"), _TURN_STEP)


def _sine_of_turns(turns: Value) -> Value:
    """For up to a quarter of a turn either way."""
    turns = turns.resize(64)
    return (turns * _polynomial(turns * turns, _SIN_TERMS)).resize(32)


def _sin(x: Value) -> Value:
    turns = _turns(x)
    mirrored = turns.like(0.5).intrinsic("copysign", turns) - turns
    sine = _sine_of_turns((abs(turns) > 0.25).select(mirrored, turns))
    return x.has_sign().select(-sine, sine)


def _cos(x: Value) -> Value:
    return _sine_of_turns(0.25 - abs(_turns(x)))


def _drift(x: Value) -> Value:
    """A relative error. The unit interpolates in a table of 128 points, and strays between them."""
    return (x.as_int() << 16).convert("sitofp", FLOAT) * (_DRIFT / 2**31)


def _rcp(x: Value) -> Value:
    nearest = 1 / x
    correction = fma(-x, nearest, 1) + _drift(x)
    return (abs(correction) < 1).select(fma(nearest, correction, nearest), nearest)


def _root(x: Value) -> Value:
    return x.resize(64).intrinsic("sqrt")


def _strayed(exact: Value, x: Value) -> Value:
    return (exact * (_drift(x).resize(64) + 1)).resize(32)


_SINGLE: dict[str, Callable[[Value], Value]] = {
    "ex2": _ex2_with_subnormals,
    "lg2": _lg2,
    "tanh": _coarse_tanh,
    "sin": _sin,
    "cos": _cos,
    "rcp": _rcp,
    "sqrt": lambda x: _strayed(_root(x), x),
    "rsqrt": lambda x: _strayed(1 / _root(x), x),
}
_HALF: dict[str, Callable[[Value], Value]] = {"ex2": _ex2_with_subnormals, "tanh": _tanh}
_DOUBLE: dict[str, Callable[[Value], Value]] = {
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / _root(x),
}


@instruction("ex2", "lg2", "tanh", "sin", "cos", "rsqrt")
def lower(op: Operation) -> None:
    numbers = Numbers.claim(op, (*WIDE, *HALVES))
    if op.opcode == "div":
        return _divide(op, numbers)
    op.choice(("approx",))
    if numbers.is_narrow:
        # The ISA's bounds for these are a whole unit of the last place: the result is cut.
        kept = -(2 ** (F32.fraction_bits - numbers.format.fraction_bits))
        return numbers.apply(lambda x: (_HALF[op.opcode](x).as_int() & kept).as_float(), 1)
    if (op.opcode, numbers.format, numbers.ftz) == ("ex2", F32, True):
        # It has nothing to flush: a subnormal gives 1 as zero does, and no result is subnormal.
        (x,) = Numbers(op, "f32", ftz=False).read(op.operands(2)[1])
        return op.result(Computed(_ex2(x), flushed=True))
    if numbers.format == F32:
        return numbers.apply(_SINGLE[op.opcode], 1)
    if numbers.ftz:
        return _on_upper_word(op, _DOUBLE[op.opcode])
    return numbers.apply(_DOUBLE[op.opcode], 1)


def _on_upper_word(op: Operation, function: Callable[[Value], Value]) -> None:
    """The double forms that seed an iteration read and write only 20 bits of the fraction."""

    def flushed(upper: Value) -> Value:
        return (upper & _UPPER_EXPONENT).eq(0).select(upper & F32.sign, upper)

    (x,) = Numbers(op, "f64", ftz=False).read(op.operands(2)[1])
    zero = op.constant(32, 0)
    result = function(join([zero, flushed(split(x.as_int(), 2)[1])]).as_float())
    nearest = flushed(split(result.as_int() + (1 << 31), 2)[1])
    op.result(join([zero, x.compare("uno", result).select(F32.nan, nearest)]))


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
        dividend, reciprocal = a * scale, flush(_rcp(b * scale), F32)
        if factor:
            return dividend if factor == "dividend" else reciprocal
        return rounded("mul", "rn", dividend, reciprocal, ftz=numbers.ftz)

    numbers.apply(compute, 2)
