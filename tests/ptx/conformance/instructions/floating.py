"""Floating-point arithmetic whose every bit is fixed."""

import math
from functools import reduce

from .case import Case, optional, spell
from .operands import type_of
from .rounding import MODES, finish, flush, mode_of, rounded

ARITY = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3, "mad": 3, "min": 2, "max": 2}
BASIC = ["add", "sub", "mul"]
HALF, BRAIN = ["f16", "f16x2"], ["bf16", "bf16x2"]
FTZ, SAT = optional("ftz"), optional("sat")


def _extreme(opcode, modifiers, values):
    sign = math.copysign(1, values[0]) * math.copysign(1, values[1])
    if "abs" in modifiers:
        values = [abs(value) for value in values]

    def choose(x, y):
        if math.isnan(x) or math.isnan(y):
            return math.nan if "NaN" in modifiers else y if math.isnan(x) else x
        pick = min if opcode == "min" else max
        return pick(x, y, key=lambda value: (value, math.copysign(1, value)))

    result = reduce(choose, values)
    return math.copysign(result, sign) if "xorsign" in modifiers else result


def _operation(opcode, modifiers, scalar):
    how = scalar, mode_of(modifiers), scalar == "f32" and "ftz" in modifiers
    operations = {
        "abs": abs,
        "neg": lambda x: -x,
        "min": lambda *values: _extreme("min", modifiers, values),
        "max": lambda *values: _extreme("max", modifiers, values),
        "rcp": lambda x: rounded("div", *how)(1, x),
        "mad": lambda *values: rounded("fma", *how)(*values),
    }
    return operations.get(opcode, lambda *values: rounded(opcode, *how)(*values))


def _case(name, sm=75, arity=None, operands=None):
    opcode, *modifiers = name.split(".")
    result = "f32" if operands else modifiers[-1]
    scalar, format = type_of(result).scalar, type_of(result).format
    operation = _operation(opcode, modifiers, scalar)

    def oracle(*values):
        if "ftz" not in modifiers:
            return finish(operation(*values), format, modifiers)
        value = operation(*[flush(value, format) for value in values])
        return finish(flush(value, format), format, modifiers)

    operands = operands or (result,) * (arity or ARITY.get(opcode, 1))
    if arity:
        label, code = f"{name} of three", f"{name} d, a, b, c;"
        return Case(label, result, operands, oracle, code, sm)
    return Case(name, result, operands, oracle, sm=sm, any_nan=scalar == "f64")


def _copysign(scalar):
    sign = 1 << type_of(scalar).width - 1

    def oracle(a, b):
        return a & sign | b & ~sign

    return Case(f"copysign.{scalar}", scalar, (scalar, scalar), oracle, on_bits=True)


def cases():
    extremes, signs = ["min", "max"], ["abs", "neg"]
    nan_and_sign = ["NaN", "xorsign.abs", "NaN.xorsign.abs"]
    everywhere = [
        *spell(BASIC, optional(*MODES), FTZ, SAT, "f32"),
        *spell(BASIC, optional(*MODES), "f64"),
        *spell("fma", MODES, FTZ, SAT, "f32"),
        *spell(["fma", "mad"], MODES, "f64"),
        *spell("mad", MODES, optional("ftz.sat"), "f32"),
        *spell(["div", "rcp", "sqrt"], MODES, ["f32", "ftz.f32", "f64"]),
        *spell(signs + extremes, ["f32", "ftz.f32", "f64"]),
        *spell([*BASIC, *spell([*BASIC, "fma"], "rn")], FTZ, SAT, HALF),
        *spell(signs, FTZ, HALF),
    ]
    on_sm90 = [
        *spell(extremes, FTZ, nan_and_sign, "f32"),
        *spell(extremes, FTZ, optional(*nan_and_sign), HALF),
        *spell(extremes, optional(*nan_and_sign), BRAIN),
        *spell("fma.rn", FTZ, "relu", HALF),
        *spell("fma.rn", optional("relu"), BRAIN),
        *spell(BASIC, optional("rn"), BRAIN),
        *spell(signs, BRAIN),
    ]
    yield from map(_case, everywhere)
    yield from map(_copysign, ["f32", "f64"])
    yield from (_case(name, 90) for name in on_sm90)
    yield from (_case(name, 100) for name in spell([*BASIC, "fma"], MODES, FTZ, "f32x2"))
    for name in spell(extremes, FTZ, optional("NaN"), optional("abs"), "f32"):
        yield _case(name, 100, arity=3)
    for narrow in ["f16", "bf16"]:
        for name in spell(["add", "sub", "fma"], [*MODES, "rn.sat"], "f32", narrow):
            yield _case(name, 100, operands=(narrow,) * (ARITY[name[:3]] - 1) + ("f32",))
