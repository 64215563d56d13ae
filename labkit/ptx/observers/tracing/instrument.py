"""Add, around each instruction of a kernel, the instructions that carry its causes along."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from labkit.ptx.codegen.access import SPACES
from labkit.ptx.codegen.formats import FLOAT_TYPES
from labkit.ptx.codegen.operation import immediate_bits
from labkit.ptx.observers.tracing.decisions import decisions
from labkit.ptx.observers.tracing.pseudo import UPPER_WORD, double_literal
from labkit.ptx.passes.fusion import literal_registers
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import registers_derived_from
from labkit.ptx.syntax.tree import (
    SINK,
    TYPE_BITS,
    Address,
    Group,
    Immediate,
    Instruction,
    Operand,
    Register,
    registers_in,
)

_ARITHMETIC = {
    *("add", "sub", "mul", "fma", "mad", "fused", "div", "rcp", "sqrt", "rsqrt"),
    *("ex2", "lg2", "sin", "cos", "tanh", "abs", "neg", "min", "max", "cvt", "setp", "set"),
}
_NONE = Immediate(0)
_MERGED = Register("%merged cause", "b32")

# Compilers also write these as integers: a half, a bfloat16, a float, and a double's upper word.
_SPECIAL_BITS = {
    16: {0x7C00: math.inf, 0x7F80: math.inf, 0x7E00: math.nan, 0x7FC0: math.nan, 0x7FFF: math.nan},
    32: {
        0x7F80_0000: math.inf,
        0x7FF0_0000: math.inf,
        0x7FC0_0000: math.nan,
        0x7FFF_FFFF: math.nan,
    },
    64: {0x7FF0 << 48: math.inf, 0x7FF8 << 48: math.nan},
}


def instrument(routine: Routine) -> Routine:
    return replace(routine, body=_Instrumenter(routine.body).run())


def _number(literal: Immediate, bits: int) -> float:
    """A literal as a float. An integer that spells no special value is merely ordinary."""
    if literal.float_bits and bits >= 32:
        stored = immediate_bits(literal, bits).to_bytes(bits // 8)
        return float(struct.unpack(">f" if bits == 32 else ">d", stored)[0])
    is_negative, magnitude = divmod(literal.value % 2**bits, 2 ** (bits - 1))
    special = _SPECIAL_BITS.get(bits, {}).get(magnitude, float(magnitude != 0))
    return -special if is_negative else special


def _is_arithmetic(instruction: Instruction) -> bool:
    return instruction.opcode in _ARITHMETIC and any(t in FLOAT_TYPES for t in instruction.types)


def _takes_special_literal(instruction: Instruction) -> bool:
    return instruction.opcode in ("mov", "selp") and any(
        isinstance(x, Immediate) and not math.isfinite(_number(x, TYPE_BITS[instruction.types[0]]))
        for x in instruction.sources
    )


def _makes_flag(selection: Instruction) -> bool:
    """Whether a selp only turns a predicate into a C boolean, as comparisons of halves do."""
    are_literals = all(isinstance(x, Immediate) for x in selection.sources[:2])
    return are_literals and selection.types[0] not in FLOAT_TYPES


def _exponent_set_by(instruction: Instruction) -> str | None:
    """The type in which an instruction turns a zero into an infinity by its bits, as pow does."""
    match instruction.name, instruction.sources:
        case (("or.b32" | "xor.b32"), (_, Immediate(bits))):
            return {0x7F80_0000: "f32", 0x7FF0_0000: UPPER_WORD}.get(bits)
    return None


def _may_have_cause(instruction: Instruction) -> bool:
    loads = instruction.opcode in ("ld", "ldu", "atom") and "param" not in instruction.modifiers
    return loads or _is_arithmetic(instruction) or _takes_special_literal(instruction)


def _upper_words(body: list[Instruction]) -> set[Register]:
    """The math library compares a double's upper word as a float, so a large one reads as NaN."""
    doubles = {r for i in body if "f64" in i.modifiers for r in (*i.reads(), *i.writes())}
    words: set[Register] = set()
    for instruction in body:
        reads, writes = instruction.reads(), instruction.writes()
        if instruction.name == "mov.b64" and len(writes) == 2 and not doubles.isdisjoint(reads):
            words.add(writes[1])
        elif instruction.opcode in ("mov", "abs") and not words.isdisjoint(reads):
            words.update(register for register in writes if register.bits == 32)
    return words


class _Instrumenter:
    def __init__(self, body: list[Instruction]) -> None:
        self.body = body
        self.literals = literal_registers(body)
        self.tracked = registers_derived_from(body, _may_have_cause)
        self.upper_words = _upper_words(body)
        self.half = "bf16" if any("bf16" in i.modifiers for i in body) else "f16"
        self.before: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.deciders: dict[Instruction, list[Operand]] = defaultdict(list)

    def run(self) -> list[Instruction]:
        self._follow_branches()
        return [new for old in self.body for new in (*self.before[old], *self._around(old))]

    def _follow_branches(self) -> None:
        """What a branch decides is owed to the cause of its predicate."""
        found = [d for d in decisions(self.body) if self.tracked & set(d.branch.reads())]
        outcomes = {register for decision in found for register in decision.outcomes}
        self.tracked = registers_derived_from(
            self.body, lambda i: _may_have_cause(i) or not outcomes.isdisjoint(i.writes())
        )
        starts = []
        for index, (branch, between, meeting, registers) in enumerate(found):
            at, decider = replace(branch, guard=None), Register(f"%decision{index}", "b32")
            starts.append(
                (branch, at.derive("max.u32", decider, decider, self._cause(branch.reads()[0])))
            )
            for instruction in between:
                self.deciders[instruction].append(decider)
            if meeting:
                for cause in map(self._cause, registers):
                    self.before[meeting].append(at.derive("max.u32", cause, cause, decider))
                self.before[meeting].append(at.derive("mov.b32", decider, _NONE))
        for branch, start in starts:
            self.before[branch].append(start)

    def _cause(self, operand: Operand) -> Operand:
        register = next(registers_in(operand), None)
        if register is None or register not in self.tracked or self.literals.get(register):
            return _NONE
        return Register(f"{register.name} cause", "b32")

    def _merge(self, at: Instruction, causes: Iterable[Operand]) -> list[Instruction]:
        merges = [at.derive("max.u32", _MERGED, _MERGED, c) for c in causes if c != _NONE]
        return [at.derive("mov.b32", _MERGED, _NONE), *merges]

    def _set(
        self, at: Instruction, registers: Iterable[Operand], cause: Operand
    ) -> list[Instruction]:
        targets = (target for target in map(self._cause, registers) if target != _NONE)
        return [at.derive("mov.b32", target, cause) for target in targets]

    def _around(self, i: Instruction) -> list[Instruction]:
        if i.opcode in ("ld", "ldu", "st") and "param" not in i.modifiers:
            return [*self._access(i), i]
        if i.opcode in ("atom", "red"):
            return self._atomic(i)
        if all(self._cause(register) == _NONE for register in i.writes()):
            return [i]
        if _takes_special_literal(i) or (i.opcode == "selp" and not _makes_flag(i)):
            return [*self._selection(i), i]
        if exponent := _exponent_set_by(i):
            no_operands = Group(())
            name = f"blame.arithmetic.{exponent}.{exponent}"
            blame = i.derive(name, _MERGED, i.operands[0], SINK, no_operands, no_operands)
            return [i, blame, *self._set(i, i.writes(), _MERGED)]
        if _is_arithmetic(i) and self.upper_words.isdisjoint(i.reads()):
            return self._arithmetic(i)
        causes = self._merge(i, map(self._cause, i.sources if i.opcode == "shfl" else i.reads()))
        if i.opcode == "shfl":
            causes.append(replace(i, operands=(_MERGED, _MERGED, *i.operands[2:])))
        elif i.opcode in ("redux", "vote"):
            causes.append(i.derive("redux.sync.max.u32", _MERGED, _MERGED, i.operands[-1]))
        return [*causes, *self._set(i, i.writes(), _MERGED), i]

    def _value(self, operand: Operand, type_: str) -> Operand:
        """An operand as `blame` takes it: a register, or a literal as a double."""
        literal = self.literals.get(operand) or operand
        if isinstance(literal, Immediate):
            return double_literal(_number(literal, TYPE_BITS[type_]))
        return operand if isinstance(operand, Register) else SINK

    def _selection(self, i: Instruction) -> list[Instruction]:
        type_ = i.types[0]
        first, second, predicate = (
            i.sources if i.opcode == "selp" else (*i.sources * 2, Immediate(1))
        )
        values = Group((self._value(first, type_), self._value(second, type_), predicate))
        causes = Group(tuple(map(self._cause, (first, second, predicate))))
        type_ = {"b16": self.half, "b32": "f32", "b64": "f64"}.get(type_, type_)
        blame = i.derive(f"blame.selection.{type_}.{type_}", _MERGED, SINK, SINK, values, causes)
        return [blame, *self._set(i, i.writes(), _MERGED)]

    def _arithmetic(self, i: Instruction) -> list[Instruction]:
        """Work the result out once more beforehand, while the operands are still as they were."""
        operand_type, compares = i.types[-1], i.opcode in ("setp", "set")
        result_type = "pred" if i.opcode == "setp" else i.types[0].replace("tf32", "f32")
        result, unflushed = (
            Register(f"%{n} {result_type}", result_type) for n in ("result", "exact")
        )
        code = [replace(i, operands=(result, *i.sources))]
        can_flush = ("ftz" in i.modifiers and operand_type != "f64") or {"ftz", "f32"} <= set(
            i.modifiers
        )
        if can_flush:
            modifiers = tuple(modifier for modifier in i.modifiers if modifier != "ftz")
            code.append(replace(i, modifiers=modifiers, operands=(unflushed, *i.sources)))
        numbers = i.sources[: 2 if compares else 3]
        values = Group(tuple(self._value(x, operand_type) for x in numbers))
        causes = Group(tuple(map(self._cause, i.sources[:3])))
        name = f"blame.{'comparison' if compares else 'arithmetic'}.{result_type}.{operand_type}"
        code.append(
            i.derive(name, _MERGED, result, unflushed if can_flush else SINK, values, causes)
        )
        return [*code, *self._set(i, i.writes(), _MERGED), i]

    def _shadow(self, i: Instruction, move: str, index: int, cause: Operand) -> Instruction:
        """Move the cause of an access's element."""
        type_, address = i.types[0], next(x for x in i.operands if isinstance(x, Address))
        place = Address(address.base, address.offset + index * TYPE_BITS[type_] // 8)
        name = ".".join(["shadow", move, type_, *(m for m in i.modifiers if m in SPACES)])
        return i.derive(name, *((cause, place) if move == "load" else (place, cause)))

    def _elements(self, i: Instruction, operand: Operand) -> list[tuple[int, Operand]]:
        is_vector = isinstance(operand, Group) and not {"v2", "v4", "v8"}.isdisjoint(i.modifiers)
        return list(
            enumerate(operand.items if isinstance(operand, Group) and is_vector else [operand])
        )

    def _access(self, i: Instruction) -> list[Instruction]:
        code = []
        for index, item in self._elements(i, i.operands[i.opcode == "st"]):
            if i.opcode != "st":
                code.append(self._shadow(i, "load", index, _MERGED))
                code += self._set(i, registers_in(item), _MERGED)
                continue
            causes = [*map(self._cause, registers_in(item)), *self.deciders[i]]
            value = self._value(item, i.types[0])
            if isinstance(
                value, Immediate
            ):  # a constant NaN or infinity is born where it is stored
                stored = Register("%stored", "b32")
                blame, *_ = self._selection(i.derive(f"mov.{i.types[0]}", stored, item))
                code += [blame, i.derive("mov.b32", stored, _MERGED)]
                causes.append(stored)
            code += [*self._merge(i, causes), self._shadow(i, "store", index, _MERGED)]
        return code

    def _atomic(self, i: Instruction) -> list[Instruction]:
        type_, has_result = i.types[0], i.opcode == "atom"
        address, *sources = i.operands[has_result:]
        elements = self._elements(i, sources[0])
        old, total = (Register(f"%{name} {type_}", type_) for name in ("old", "total"))
        self.tracked |= {old, total}
        code = [self._shadow(i, "load", 0, self._cause(old))]
        if type_ not in FLOAT_TYPES or "add" not in i.modifiers or len(elements) > 1:
            for index, item in elements:
                code += self._merge(i, map(self._cause, [item, *sources[1:]]))
                code.append(self._shadow(i, "merge", index, _MERGED))
            return [*code, *self._set(i, i.writes(), self._cause(old)), i]
        flushes = type_ == "f32" and not any(m.startswith("shared") for m in i.modifiers)
        code.append(replace(i, opcode="atom", operands=(old, address, *sources)))
        code += self._arithmetic(
            i.derive(f"add.rn{'.ftz' * flushes}.{type_}", total, old, sources[0])
        )
        code.append(self._shadow(i, "merge", 0, self._cause(total)))
        if has_result:
            code += self._set(i, i.writes(), self._cause(old))
            code.append(i.derive(f"mov.{type_}", i.operands[0], old))
        return code
