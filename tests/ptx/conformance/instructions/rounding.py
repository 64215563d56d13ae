"""Correct rounding by MPFR, and the modifiers that act on a rounded result."""

import math
from functools import cache

from .operands import FORMATS

MODES = ["rn", "rz", "rm", "rp"]


def mpfr_context(scalar, mode, unbounded=False):
    import gmpy2  # here, so that the cases load and compare two devices without it

    format = FORMATS[scalar]
    directions = {
        "rn": gmpy2.RoundToNearest,
        "rz": gmpy2.RoundToZero,
        "rm": gmpy2.RoundDown,
        "rp": gmpy2.RoundUp,
    }
    return gmpy2.context(
        precision=format.precision,
        emin=-(2**20) if unbounded else format.min_exponent - format.precision + 2,
        emax=math.frexp(format.largest)[1],
        subnormalize=True,
        round=directions[mode],
    )


@cache
def rounded(operation, scalar, mode, unbounded=False):
    """An MPFR operation, as a function on Python numbers that rounds once to a format.

    `unbounded` lifts the lower limit of the exponent, as float32's .ftz does before it flushes.
    """
    import gmpy2

    function = getattr(mpfr_context(scalar, mode, unbounded), operation)
    return lambda *values: float(function(*[gmpy2.mpfr(value, 64) for value in values]))


def round_to(value, scalar, mode):
    if mode != "rna":
        return rounded("mul", scalar, mode)(value, 1)
    toward_zero = round_to(value, scalar, "rz")
    format = FORMATS[scalar]
    step = math.copysign(ulp(value, format), value)
    away = abs(value - toward_zero) >= abs(step) / 2
    return round_to(toward_zero + step, scalar, "rn") if away else toward_zero


def ulp(value, format):
    return math.ldexp(1, math.frexp(max(abs(value), format.tiny))[1] - format.precision)


def flush(value, format):
    return math.copysign(0.0, value) if abs(value) < format.tiny else value


def finish(value, format, modifiers):
    """Applies .sat, .relu and .satfinite."""
    if "sat" in modifiers:
        return min(value, 1.0) if value > 0 else 0.0
    if "relu" in modifiers and value <= 0:
        return 0.0
    if "satfinite" in modifiers and abs(value) > format.largest:
        return math.copysign(format.largest, value)
    return value


def mode_of(modifiers):
    return next((mode for mode in [*MODES, "rna"] if mode in modifiers), "rn")
