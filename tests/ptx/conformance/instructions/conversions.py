"""cvt between every pair of types, with each rounding mode and modifier."""

import itertools
import math

from .case import Case, optional, spell
from .operands import FORMATS, clamp, type_of
from .rounding import MODES, finish, flush, mode_of, round_to, rounded

INTEGERS = [f"{sign}{width}" for sign in "us" for width in (8, 16, 32, 64)]
FLOATS = ["f16", "bf16", "f32", "f64"]
TO_INTEGER = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
SINGLE = FORMATS["f32"]


def _oracle(modifiers, result, source):
    to_integer = next((TO_INTEGER[m] for m in modifiers if m in TO_INTEGER), None)
    mode, target = mode_of(modifiers), type_of(result)

    def to_float(value):
        if to_integer and math.isfinite(value):
            value = math.copysign(to_integer(value), value)
        if "ftz" in modifiers and result == "f32":
            value = flush(rounded("mul", "f32", mode, unbounded=True)(value, 1), SINGLE)
        else:
            value = round_to(value, target.scalar, mode)
        return finish(value, target.format, modifiers)

    def to_whole(value):
        if source in INTEGERS:
            return clamp(value, result) if "sat" in modifiers else value
        if math.isnan(value):
            return 1 << target.width - 1 if source == "f64" or target.width == 64 else 0
        return clamp(to_integer(value) if math.isfinite(value) else value, result)

    convert = to_float if target.format else to_whole
    if "ftz" in modifiers and source == "f32":
        return lambda value: convert(flush(value, SINGLE))
    return convert


def _not_subnormal(value):
    return not 0 < abs(value) < SINGLE.tiny


def _not_nan(value):
    return not math.isnan(value)


def _case(name, sm=75):
    *modifiers, result, source = name.split(".")[1:]
    packs = result.endswith("x2") and not source.endswith("x2")
    canonical = (source == "f32" and result not in ("f64", "tf32")) or name == "cvt.f32.f16"
    defined = _not_nan if "rna" in modifiers else None  # test_facts has what it does to a NaN
    return Case(
        name,
        result,
        (source,) * (2 if packs else 1),
        _oracle(modifiers, result, source),
        sm=max(sm, 90) if "bf16" in name else sm,
        any_nan=type_of(result).format is not None and not canonical,
        # The ISA flushes the input here, but ptxas 13.0 drops the .ftz.
        defined=_not_subnormal if name.endswith("ftz.f16.f32") else defined,
    )


def _between_integers():
    for result, source in itertools.product(INTEGERS, repeat=2):
        yield f"cvt.{result}.{source}"
        if any(clamp(limit, result) != limit for limit in type_of(source).limits):
            yield f"cvt.sat.{result}.{source}"


def _between_floats():
    for result, source in itertools.product(FLOATS, repeat=2):
        if result == source:
            modes = list(TO_INTEGER)
        elif type_of(result).width > type_of(source).width:
            modes = [""]
        else:
            modes = MODES
        ftz = optional("ftz") if "f32" in (result, source) else ""
        yield from spell("cvt", modes, ftz, result, source)
        if "bf16" not in (result, source):
            yield from spell("cvt", modes[0], "sat", result, source)
    yield from ["cvt.ftz.f32.f32", "cvt.sat.f32.f32", "cvt.ftz.sat.f32.f32", "cvt.sat.f64.f64"]


def _in_wider_registers():
    """A narrow result is extended to its register, and a narrow source is cut from its own."""
    for narrow, register in itertools.product(["s8", "u8", "s16", "u16"], ["s32", "s64"]):
        name = f"cvt.rzi.{narrow}.f32"
        oracle = _oracle(["rzi"], narrow, "f32")
        yield Case(f"{name} into {register}", register, ("f32",), oracle, f"{name} d, a;")

        def cut(value, narrow=narrow):
            least, greatest = type_of(narrow).limits
            return (value - least) % (greatest - least + 1) + least

        name = f"cvt.s64.{narrow}"
        yield Case(f"{name} from {register}", "s64", (register,), cut, f"{name} d, a;")


def _pack(narrow):
    width = int(narrow[1:])

    def oracle(a, b, rest=0):
        a, b = (clamp(value, narrow) % (1 << width) for value in (a, b))
        return (rest << width | a) << width | b

    if width == 16:
        return Case(f"cvt.pack.sat.{narrow}.s32", "u32", ("s32", "s32"), oracle)
    return Case(f"cvt.pack.sat.{narrow}.s32.b32", "u32", ("s32", "s32", "u32"), oracle)


def cases():
    relu, satfinite, float8 = optional("relu"), optional("satfinite"), ["e4m3x2", "e5m2x2"]
    everywhere = [
        *_between_integers(),
        *_between_floats(),
        *spell("cvt", MODES, FLOATS, INTEGERS),
        *spell("cvt", list(TO_INTEGER), INTEGERS, FLOATS),
        *spell("cvt", list(TO_INTEGER), "ftz", ["s32", "u64"], "f32"),
        *spell("cvt.rn.sat", ["f16", "f32", "f64"], "s32"),
        *spell("cvt.rzi.sat", ["s16", "u32"], "f32"),
    ]
    on_sm90 = [
        *spell(
            "cvt", ["rn", "rz"], ["relu", "satfinite", "relu.satfinite"], ["f16", "bf16"], "f32"
        ),
        *spell("cvt", ["rn", "rz"], relu, satfinite, ["f16x2", "bf16x2"], "f32"),
        *spell("cvt.rna", satfinite, "tf32.f32"),
        *spell("cvt", ["rn", "rz"], relu, "tf32.f32"),
        *spell("cvt.rn.satfinite", relu, float8, ["f32", "f16x2"]),
        *spell("cvt.rn", relu, "f16x2", float8),
    ]
    yield from map(_case, everywhere)
    yield from _in_wider_registers()
    yield from map(_pack, [f"{sign}{width}" for sign in "us" for width in (2, 4, 8, 16)])
    yield from (_case(name, 90) for name in on_sm90)
    for name in spell("cvt", ["rn", "rz"], "satfinite", relu, "tf32.f32"):
        yield _case(name, 100)
