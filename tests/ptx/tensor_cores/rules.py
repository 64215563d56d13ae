"""The rules of docs/tensor-cores.md in exact arithmetic, for one dot product of finite numbers."""

import math
from fractions import Fraction

import numpy as np

_SMALLEST_EXPONENT = {"f32": -126, "tf32": -126, "bf16": -126, "f16": -14, "e5m2": -14, "e4m3": -6}


def _exponent(x, type_):
    return max(math.frexp(x)[1] - 1, _SMALLEST_EXPONENT[type_])


def _cut(x, exponent):
    return math.trunc(Fraction(x) / Fraction(2) ** exponent) * Fraction(2) ** exponent


def _block(pairs, c, types, fraction_bits, floor):
    if not math.isfinite(c):
        return c
    d, a, b = types
    exponents = [_exponent(x, a) + _exponent(y, b) for x, y in pairs if x and y]
    place = max([floor, *exponents, *[_exponent(c, d)] * bool(c)]) - fraction_bits
    total = float(sum(_cut(term, place) for term in [c, *(x * y for x, y in pairs)]))
    if d == "f16":
        with np.errstate(over="ignore"):
            return float(np.float16(total)) + 0.0
    if abs(total) >= 2.0**128:
        return total * math.inf
    return float(_cut(total, _exponent(total, d) - (13 if fraction_bits == 13 else 23)))


def dot(form, a, b, c):
    d, factors, _ = types = form.types
    if factors == "tf32":
        a, b = ((x.view(np.uint32) >> 13 << 13).view(np.float32) for x in (a, b))
    pairs, c = [(float(x), float(y)) for x, y in zip(a, b, strict=True)], float(c)
    is_hopper = form.sm >= 90
    terms, bits = (16, 25) if is_hopper else (8, 24)
    floor = (-20 if d == "f16" else -132) - is_hopper
    if factors[0] == "e" and form.sm in (90, 100) and not form.is_wgmma:
        total = 0.0
        for half in (0, 1):
            block = [pair for k, pair in enumerate(pairs) if k % 4 // 2 == half]
            total = _block(block, total, (d, "f16", "f16"), bits, floor)
        return total + c
    if factors == "tf32":
        terms //= 2
    elif factors[0] == "e":
        terms, bits = 2 * terms, 13 if form.sm <= 90 else bits
    for first in range(0, len(pairs), terms):
        c = _block(pairs[first : first + terms], c, types, bits, floor)
    return c
