"""Arithmetic that cannot overflow, on a sign and a logarithm. It tells what an infinity hides."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from labkit.ptx.llvm.values import DOUBLE, I1, Value
from labkit.ptx.passes.meanings import Formula


def _libm(name: str, number: Value) -> Value:
    return number.code.call(DOUBLE, name, number)


class Real(NamedTuple):
    is_negative: Value
    log: Value  # to base 2, of the magnitude

    @classmethod
    def of(cls, number: Value) -> Real:
        return cls(number.has_sign(), _libm("log2", abs(number)))

    def number(self, scale: Value | float = 0) -> Value:
        """As a double, divided by 2^scale."""
        magnitude = _libm("exp2", self.log - scale)
        return self.is_negative.select(-magnitude, magnitude)

    def negated(self, condition: Value | int = 1) -> Real:
        return Real(self.is_negative ^ condition, self.log)

    def times(self, other: Real) -> Real:
        return Real(self.is_negative ^ other.is_negative, self.log + other.log)

    def power(self, exponent: float) -> Real:
        return Real(self.is_negative, self.log * exponent)

    def plus(self, other: Real) -> Real:
        larger = choose(self.log < other.log, other, self)
        total = Real.of(self.number(larger.log) + other.number(larger.log))
        return choose(
            abs(larger.log).eq(math.inf), larger, total._replace(log=total.log + larger.log)
        )

    def is_below(self, other: Real) -> Value:
        difference = self.plus(other.negated())
        return difference.is_negative & (difference.log > -math.inf)

    def differs_from(self, other: Real, tolerance: Value) -> Value:
        """False where either is NaN, for then nothing is known."""
        is_opposite = (self.is_negative ^ other.is_negative) & (self.log + other.log > -math.inf)
        return is_opposite | (abs(self.log - other.log) > tolerance)


def choose(condition: Value, yes: Real, no: Real) -> Real:
    return Real(*(condition.select(a, b) for a, b in zip(yes, no, strict=True)))


_FORMULAS: dict[Formula, Callable[[Real, Real, Real], Real]] = {
    Formula.SAME: lambda a, b, c: a,
    Formula.MAGNITUDE: lambda a, b, c: a.negated(a.is_negative),
    Formula.SUM: lambda a, b, c: a.plus(b),
    Formula.PRODUCT: lambda a, b, c: a.times(b),
    Formula.PRODUCT_AND_SUM: lambda a, b, c: a.times(b).plus(c),
    Formula.QUOTIENT: lambda a, b, c: a.times(b.power(-1)),
    Formula.RECIPROCAL: lambda a, b, c: a.power(-1),
    Formula.ROOT: lambda a, b, c: a.power(0.5),
    Formula.RECIPROCAL_ROOT: lambda a, b, c: a.power(-0.5),
    Formula.POWER_OF_TWO: lambda a, b, c: Real(a.is_negative.like(0), a.number()),
    Formula.LOGARITHM: lambda a, b, c: Real.of(a.log),
    Formula.TANH: lambda a, b, c: Real.of(_libm("tanh", a.number())),
    Formula.LESSER: lambda a, b, c: choose(a.is_below(b), a, b),
    Formula.GREATER: lambda a, b, c: choose(a.is_below(b), b, a),
}


def evaluate(formula: Value, operands: list[Real]) -> Real:
    """The logarithm is NaN for a formula that is not known."""
    code = formula.code
    sign, log = code.variable(I1, 0), code.variable(DOUBLE, code.constant(DOUBLE, math.nan))
    for number, compute in _FORMULAS.items():
        with code.when(formula.eq(number)):
            result = compute(*operands)
            sign.set(result.is_negative)
            log.set(result.log)
    return Real(sign.get(), log.get())
