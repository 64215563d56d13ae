"""Instructions for which the ISA gives special cases and an error bound, but no bits."""

import math
import struct

import numpy as np

from .case import Case, optional, spell
from .operands import FORMATS, type_of
from .rounding import flush, ulp

# float64 is some 2^29 times finer than any of these bounds.
FUNCTIONS = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
    "div": np.divide,
}


def ulps(count):
    return lambda exact, x: count * ulp(exact, FORMATS["f32"])


def relative(exponent):
    return lambda exact, x: abs(exact) * 2.0**exponent


def absolute(exponent):
    return lambda exact, x: 2.0**exponent


def _trigonometric(exact, x):
    if abs(x) > 100 * math.pi:
        return math.inf
    return 2.0**-20.5 if abs(x) <= 2 * math.pi else 2.0**-14.7


def _logarithmic(exact, x):
    return 2.0**-22 * (1 if 0.5 < x < 2 else abs(exact))


def _case(name, bound, sm=75):
    opcode, *modifiers = name.split(".")
    result = modifiers[-1]
    format = type_of(result).format

    def flushed(value):
        return flush(value, format) if "ftz" in modifiers else value

    def stored(value):
        return flushed(float(format.dtype(value)))

    def oracle(*values):
        values = [flushed(value) for value in values]
        if name.startswith("div.approx") and abs(values[1]) > 2.0**126:
            values[1] *= math.inf  # its reciprocal is flushed
        exact = float(FUNCTIONS[opcode](*values))
        special = not math.isfinite(exact) or any(v == 0 or math.isinf(v) for v in values)
        error = 0 if special else bound(exact, values[0])
        return (stored(exact - error), stored(exact + error)) if error else (stored(exact),) * 2

    operands = (result,) * (2 if opcode == "div" else 1)
    return Case(name, result, operands, oracle, sm=sm, approximate=True, any_nan=result == "f64")


def _upper_word(value):
    (bits,) = struct.unpack("<Q", struct.pack("<d", value))
    return struct.unpack("<d", struct.pack("<Q", bits >> 32 << 32))[0]


def _gross(opcode):
    """The float64 seeds, which read and write only upper words. The ISA gives them no bound."""
    format = FORMATS["f64"]

    def oracle(x):
        if math.isnan(x):
            return x, x
        exact = float(FUNCTIONS[opcode](flush(_upper_word(x), format)))
        ends = sorted([exact * (1 - 2.0**-19), exact * (1 + 2.0**-19)])
        return [flush(end, format) for end in ends]

    return Case(f"{opcode}.approx.ftz.f64", "f64", ("f64",), oracle, approximate=True)


def cases():
    single = {
        "rcp.approx": ulps(1),
        "div.approx": ulps(2),
        "div.full": ulps(2),
        "ex2.approx": ulps(2),
        "sqrt.approx": relative(-23),
        "rsqrt.approx": relative(-22.9),
        "sin.approx": _trigonometric,
        "cos.approx": _trigonometric,
        "lg2.approx": _logarithmic,
    }
    for stem, bound in single.items():
        yield from (_case(name, bound) for name in spell(stem, optional("ftz"), "f32"))
    yield _case("tanh.approx.f32", relative(-11))
    yield _case("rsqrt.approx.f64", relative(-50))  # no bound is published; CUDA's rsqrt has 1 ULP
    yield from map(_gross, ["rcp", "rsqrt"])
    for pair in ["", "x2"]:
        yield _case(f"ex2.approx.f16{pair}", relative(-9.9))
        yield _case(f"tanh.approx.f16{pair}", absolute(-10.987))
        yield _case(f"ex2.approx.ftz.bf16{pair}", relative(-7), 90)
        yield _case(f"tanh.approx.bf16{pair}", absolute(-8), 90)
