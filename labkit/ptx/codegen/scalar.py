"""A faster way for index arithmetic: done once for the warp, when its operands are ramps.

Nothing depends on it. Whatever is not recognised here goes to its ordinary handler.
"""

import re
from dataclasses import replace

from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.ramps import LAST_LANE, Ramp
from labkit.ptx.codegen.special import special_ramp
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.values import I32, LANES, Value
from labkit.ptx.runtime.addresses import through_window
from labkit.ptx.syntax.tree import (
    Immediate,
    Instruction,
    Operand,
    Register,
    Special,
    Symbol,
)

_FORMS = re.compile(
    r"""(?: mov | cvta(?:\.to)?\.(?:global|shared|local|const) | cvt\.[su](?:32|64)
          | add | sub | neg | not | shl | shr | div | rem
          | (?:mul|mad)\.(?:lo|wide) | and | or | xor | min | max
          | setp\.(?:eq|ne|lt|le|gt|ge)
        ) \.[bsu](?:32|64)""",
    re.VERBOSE,
)
_MIRROR = str.maketrans("lg", "gl")


def _is_known(instruction: Instruction) -> bool:
    return not instruction.guard and _FORMS.fullmatch(instruction.name) is not None


def may_be_scalar(instruction: Instruction, varying: set[Register]) -> bool:
    if instruction.does(Effect.LOAD) and not instruction.guard:
        return varying.isdisjoint(instruction.writes())
    return _is_known(instruction)


def lower_as_scalar(op: Operation) -> bool:
    """Whether the instruction could be lowered this way, and has been."""
    instruction = op.instruction
    if not _is_known(instruction) or not instruction.has_result:
        return False
    target = instruction.operands[0]
    result = _compute(op, instruction.sources) if isinstance(target, Register) else None
    if not isinstance(target, Register) or result is None:
        return False
    if target.bits != (result.base if isinstance(result, Ramp) else result).bits:
        return False
    op.registers[target] = result
    return True


def as_ramp(op: Operation, operand: Operand, bits: int) -> Ramp | None:
    found = None
    match operand:
        case Immediate(value, None):
            found = Ramp.constant(op.code, bits, value)
        case Symbol(name, offset) if name in op.context.addresses.symbols:
            found = Ramp.constant(op.code, bits, op.context.addresses.symbols[name] + offset)
        case Special(name):
            found = special_ramp(op.context, name)
        case Register() if isinstance(held := op.registers.held(operand), Ramp):
            found = held
    return found.resized(bits) if found and found.base.bits >= bits else None


def _compute(op: Operation, sources: tuple[Operand, ...]) -> Ramp | Value | None:
    modifiers = op.instruction.modifiers
    bits, signed = int(modifiers[-1][1:]), modifiers[-1][0] == "s"
    wide = 2 * bits if "wide" in modifiers else bits
    widths = (bits, 32 if op.opcode in ("shl", "shr") else bits, wide)
    ramps = [as_ramp(op, source, width) for source, width in zip(sources, widths, strict=False)]
    if None in ramps or len(ramps) != len(sources) or wide > 64:
        return None
    match op.opcode, [ramp for ramp in ramps if ramp], sources:
        case "cvta", [a], _ if "global" not in modifiers:
            return replace(a, base=through_window(a.base, leaves="to" in modifiers), clear=0)
        case (("mov" | "cvta"), [a], _):
            return a
        case "cvt", [a], _:
            return a.resized(int(modifiers[0][1:]), signed)
        case "add", [a, b], _:
            return a.plus(b)
        case "sub", [a, b], _:
            return a.plus(b.scaled(-1))
        case "shl", [a, _], [_, Immediate(count)] if 0 <= count < bits:
            return a.scaled(2**count)
        case "mul", [a, b], _:
            return _product(a, b, sources[1], wide, signed)
        case "mad", [a, b, c], _:
            product = _product(a, b, sources[1], wide, signed)
            return product and product.plus(c)
        case "neg", [a], _:
            return a.scaled(-1)
        case "not", [a], _:
            return a.scaled(-1).moved(-1)
        case "shr", [a, _], [_, Immediate(count)] if 0 <= count < bits:
            return a.shifted_right(count, signed)
        case (("and" | "or" | "xor"), [a, b], _) if a.is_uniform or b.is_uniform:
            a, b = (a, b) if b.is_uniform else (b, a)
            return a.masked(b) if op.opcode == "and" else a.merged(op.opcode, b)
        case (("div" | "rem"), [a, b], _) if a.is_uniform and b.is_uniform:
            return Ramp(_divide(op.opcode, a.base, b.base, signed))
        case (("min" | "max"), [a, b], _) if a.is_uniform and b.is_uniform:
            return Ramp((a.base.min if op.opcode == "min" else a.base.max)(b.base, signed))
        case "setp", [a, b], _ if b.is_uniform:
            return _compare(a, b.base, modifiers[0], signed)
        case "setp", [a, b], _ if a.is_uniform:
            return _compare(b, a.base, modifiers[0].translate(_MIRROR), signed)
    return None


def _divide(name: str, a: Value, b: Value, signed: bool) -> Value:
    """By zero gives all ones. By -1 is kept from the host, which would trap on the least number."""
    a, b = a.freeze(), b.freeze()
    negates = b.eq(-1) & signed
    result = a.binary("su"[not signed] + name, (b.eq(0) | negates).select(1, b))
    return b.eq(0).select(-1, negates.select(-result, result))


def _product(a: Ramp, b: Ramp, factor: Operand, bits: int, signed: bool) -> Ramp | None:
    widened = a.resized(bits, signed)
    if widened and isinstance(factor, Immediate):
        lowest = -(2 ** (a.base.bits - 1)) * signed
        return widened.scaled((factor.value - lowest) % 2**a.base.bits + lowest)
    if a.is_uniform and b.is_uniform:
        return Ramp(a.base.resize(bits, signed) * b.base.resize(bits, signed))
    return None


def _compare(a: Ramp, b: Value, test: str, signed: bool) -> Value | None:
    """A ramp that does not wrap is on one side of a bound if both of its ends are."""
    code, sign = b.code, "s" if signed else "u"
    predicate = test if test in ("eq", "ne") else sign + test
    first = a.base.compare(predicate, b)
    if a.is_uniform:
        return first.resize(32, signed=True).as_lanes()
    if a.step == 1 and not a.jump and a.clear & LAST_LANE == LAST_LANE:  # it cannot wrap
        return _lanes_that_pass(a.base, b, test, sign).as_lanes()
    if test in ("eq", "ne") or not 0 < a.step < 2**20:
        return None
    end = a.base + LAST_LANE * a.step
    is_even = a.base.compare(f"{sign}lt", end) & a.last_even_lane.eq(LAST_LANE)
    lanes = code.variable(I32, first.resize(32, signed=True))
    with code.when(~(is_even & first.eq(end.compare(predicate, b))).freeze(), rarely=True):
        lanes.set(a.spread().compare(predicate, b).ballot())
    return lanes.get().as_lanes()


def _lanes_that_pass(base: Value, bound: Value, test: str, sign: str) -> Value:
    """The mask, where lane i holds base + i."""
    if base.bits == 32 and test not in ("eq", "ne"):  # in 64 bits, nothing can wrap
        low, high = (x.resize(64, signed=sign == "s") for x in (base, bound))
        count = high - low + int(test in ("le", "gt"))
        beyond = -1 << count.max(0, signed=True).min(LANES)
        return (beyond if test in ("ge", "gt") else ~beyond).resize(32)
    distance = (bound - base).min(LANES).resize(64)
    at = base.compare(f"{sign}le", bound).select(1 << distance, 0)
    below = at.eq(0).select(at, at - 1)
    lanes = {"eq": at, "ne": ~at, "lt": below, "ge": ~below, "le": below | at, "gt": ~(below | at)}
    return lanes[test].resize(32)
