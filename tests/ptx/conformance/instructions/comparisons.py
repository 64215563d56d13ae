"""setp, set, testp, selp and slct."""

import math
import operator

from .case import Case, spell
from .operands import FORMATS, type_of
from .rounding import flush

ORDERED = {name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]}
UNSIGNED = {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
FLOATING = [*ORDERED, *(f"{name}u" for name in ORDERED), "num", "nan"]
BOOLEAN = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _comparison(name):
    _, relation, *modifiers = name.split(".")
    format = type_of(modifiers[-1]).format

    def compare(a, b):
        if format is None:
            return (ORDERED | UNSIGNED)[relation](a, b)
        if "ftz" in modifiers:
            a, b = flush(a, format), flush(b, format)
        if math.isnan(a) or math.isnan(b):
            return relation == "nan" or relation.endswith("u")
        return relation == "num" or (relation != "nan" and ORDERED[relation[:2]](a, b))

    return compare


def _sm(name):
    return 90 if "bf16" in name else 75


def _both_predicates(name, operands):
    """PTX that leaves the two destinations of a setp in the halves of d."""
    return (
        f".reg .pred p, q; .reg .b16 low, high; {name} p|q, {operands}; "
        "selp.b16 low, 1, 0, p; selp.b16 high, 1, 0, q; mov.b32 d, {low, high};"
    )


def _setp(name):
    source = name.rpartition(".")[2]
    if source.endswith("x2"):
        code = _both_predicates(name, "a, b")
        return Case(name, "u16x2", (source, source), _comparison(name), code, _sm(name))
    return Case(name, "pred", (source, source), _comparison(name), sm=_sm(name))


def _setp_combined(name, negate):
    compare, combine = _comparison(name), BOOLEAN[name.split(".")[2]]
    source = name.rpartition(".")[2]

    def oracle(a, b, c):
        holds, other = compare(a, b), c != negate
        return combine(holds, other) | combine(not holds, other) << 16

    operands = "a, b, !c" if negate else "a, b, c"
    code = _both_predicates(name, operands)
    return Case(f"{name} p|q, {operands}", "u32", (source, source, "pred"), oracle, code)


def _set(name):
    *_, modifier, result, source = name.split(".")
    compare = _comparison(name)
    true, false = (1.0, 0.0) if type_of(result).format else (-1, 0)
    if source.endswith("x2") and not result.endswith("x2"):
        result = "u16x2"

    def oracle(a, b, *other):
        holds = BOOLEAN[modifier](compare(a, b), *other) if other else compare(a, b)
        return true if holds else false

    operands = (source, source, "pred") if modifier in BOOLEAN else (source, source)
    return Case(name, result, operands, oracle, sm=_sm(name))


def _testp(scalar):
    tiny = FORMATS[scalar].tiny
    properties = {
        "finite": math.isfinite,
        "infinite": math.isinf,
        "number": lambda x: not math.isnan(x),
        "notanumber": math.isnan,
        "normal": lambda x: x == 0 or tiny <= abs(x) < math.inf,
        "subnormal": lambda x: 0 < abs(x) < tiny,
    }
    for name, holds in properties.items():
        yield Case(f"testp.{name}.{scalar}", "pred", (scalar,), holds)


def _selections(scalar):
    """These copy bits, so a NaN keeps its payload and a subnormal survives .ftz."""
    sign, infinity, tiny = 1 << 31, 0x7F800000, 0x00800000
    takes_first = {
        f"selp.{scalar}": ("pred", bool),
        f"slct.{scalar}.s32": ("s32", lambda c: c < sign),
        f"slct.{scalar}.f32": ("f32", lambda c: c <= infinity or c == sign),
        f"slct.ftz.{scalar}.f32": ("f32", lambda c: c <= infinity or sign <= c < sign + tiny),
    }
    for name, (selector, test) in takes_first.items():

        def oracle(a, b, c, test=test):
            return a if test(c) else b

        yield Case(name, scalar, (scalar, scalar, selector), oracle, on_bits=True)


def cases():
    some = ["lt", "ne", "geu"]
    pairs = ["f16x2", "ftz.f16x2", "bf16x2"]
    predicates = [
        *spell("setp", FLOATING, ["f32", "ftz.f32", "f64", "f16", "bf16", "f16x2"]),
        *spell("setp", some, ["ftz.f16", *pairs[1:]]),
        *spell("setp", list(ORDERED), ["s16", "s32", "s64", "u16", "u32", "u64"]),
        *spell("setp", list(UNSIGNED), "u32"),
        *spell("setp", ["eq", "ne"], ["b16", "b32", "b64"]),
    ]
    values = [
        *spell("set", FLOATING, ["u32.f32", "f16x2.f16x2"]),
        *spell(
            "set", some, ["f32.f32", "ftz.s32.f32", "f32.f64", "f16.f32", "bf16.f32", "bf16.bf16"]
        ),
        *spell("set", some, ["f16.f16", "ftz.f16.f16", "u16.f16", "s32.f16", "u32.bf16"]),
        *spell("set", some, ["u32.f16x2", "ftz.f16x2.f16x2", "bf16x2.bf16x2", "s32.bf16x2"]),
        *spell("set.lt", ["u32", "f32", "f16"], ["s16", "u32", "s64"]),
        *spell("set.le", list(BOOLEAN), ["u32.s32", "f32.f32", "f16x2.f16x2"]),
    ]
    yield from map(_setp, predicates)
    yield from map(_set, values)
    for name in spell("setp.lt", list(BOOLEAN), ["f32", "s32"]):
        yield from (_setp_combined(name, negate) for negate in (False, True))
    for scalar in ["f32", "f64"]:
        yield from _testp(scalar)
    for scalar in ["b16", "f32", "f64"]:
        yield from _selections(scalar)
