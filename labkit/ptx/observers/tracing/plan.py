"""Put a check after each floating-point operation of a kernel, and follow what branches decide."""

import ctypes
import math
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

from labkit.ptx.codegen.formats import E4M3, E5M2, F64, FLOAT_TYPES, Format
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I32, I64, LANES, Value, split
from labkit.ptx.observers.decisions import decisions
from labkit.ptx.observers.marks.engine import Move
from labkit.ptx.observers.marks.flow import Flow
from labkit.ptx.observers.marks.products import Operands
from labkit.ptx.observers.probes import lanes_running, probe, replay, touches_memory
from labkit.ptx.observers.tracing.causes import OPERANDS, Check, Coding, Rule
from labkit.ptx.observers.tracing.numbers import (
    UPPER_WORD,
    FloatRegisters,
    number_in,
    operand_types,
    result_type,
)
from labkit.ptx.observers.tracing.rules import CauseEngine
from labkit.ptx.passes import meanings
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.meanings import Byte, Formula, bytes_of, size_of
from labkit.ptx.syntax.tree import TYPE_BITS, Group, Immediate, Instruction, Operand, Register

_FORMATS = {**FLOAT_TYPES, "tf32": FLOAT_TYPES["f32"], UPPER_WORD: (Format(11, 20), 1)}
_MATRIX_FORMATS = {"e4m3": E4M3, "e5m2": E5M2} | {
    type_: _FORMATS[type_][0] for type_ in ("f16", "bf16", "tf32", "f32", "f64")
}
_EXPONENTS = {0x7F80_0000: "f32", 0x7FF0_0000: UPPER_WORD}


class Number(NamedTuple):
    """A result or an operand, as a check sees it. With no format it is no float."""

    format: Format | None = None
    read: Callable[[Operation], Value] | None = None
    slots: Sequence[int] = ()
    literal: float | None = None


class Checked(NamedTuple):
    """What a report says of a check."""

    instruction: Instruction
    operands: int  # how many to show
    format: Format | None


class CausePlan(Flow):
    engine = CauseEngine

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.sites: list[Checked] = []
        self._checks: list[Check] = []
        self.floats = FloatRegisters(self.body)
        self._deciders: dict[Instruction, list[int]] = defaultdict(list)
        self._on_arrival: dict[Instruction, list[tuple[int, int, int]]] = defaultdict(list)
        self._predicates: dict[object, list[Register]] = defaultdict(list)
        self._follow_branches()
        self.follow_all()

    @staticmethod
    def define(unit: Unit) -> None:
        CauseEngine.define(unit)

    @cached_property
    def checks(self) -> "ctypes.Array[Check]":
        return (Check * len(self._checks))(*self._checks)

    def _may_have_cause(self, i: Instruction) -> bool:
        if any(self.literals.get(register) for register in i.writes()):
            return False
        computes = i.does(Effect.ARITHMETIC, Effect.MATRIX_PRODUCT)
        return computes or touches_memory(i) or bool(self._special_literals(i))

    def _follow_branches(self) -> None:
        """What a branch decides is owed to the cause of its predicate."""
        self.track(self._may_have_cause, ())
        found = [d for d in decisions(self.body) if self.tracked & set(d.branch.reads())]
        outcomes = (r for decision in found for r in decision.outcomes if not self.literals.get(r))
        self.track(self._may_have_cause, outcomes)
        starts = []
        for slot in self.slots_of(*self.unset):
            self.join(slot, [])
        for branch, between, meeting, registers in found:
            decider = self.join(self.new_slot(), [])
            starts += [(branch, (Move.JOIN, decider, s)) for s in self.slots_of(*branch.reads())]
            for decided in (*between, *registers):
                self._predicates[decided][:0] = branch.reads()
            for instruction in between:
                self._deciders[instruction].append(decider)
            if meeting:
                joins = [(Move.JOIN, slot, decider) for slot in self.slots_of(*registers)]
                self._on_arrival[meeting] += [*joins, (Move.SET, decider, 0)]
        for branch, step in starts:
            self._on_arrival[branch].append(step)

    def follow(self, i: Instruction) -> None:
        for step in self._on_arrival.get(i, ()):
            self.step(*step)
        if self.tracked.isdisjoint(i.writes()) or touches_memory(i):
            super().follow(i)
        elif self._special_literals(i) or (i.does(Effect.SELECT) and not _makes_flag(i)):
            self._selection(i)
        elif exponent := _EXPONENTS.get(meanings.bits_set_by(i) or 0):
            # pow turns a zero into an infinity by its bits.
            result, source = (self._numbers(x, exponent)[0] for x in i.operands[:2])
            self.give_all(i, [self._check(i, Rule.ARITHMETIC, result, [source])])
        elif self.floats.tests_parity(i):
            self.give_all(i, [])
        elif i.does(Effect.ARITHMETIC) and self.floats.upper_words.isdisjoint(i.reads()):
            self.give(i, self._arithmetic(i, i))
        else:
            super().follow(i)

    def stored_with(self, i: Instruction) -> list[int]:
        return [*self._deciders.get(i, ()), *(self.slots_of(i.guard) if i.guard else ())]

    def stored(self, i: Instruction, item: Operand, size: int) -> list[list[int]]:
        """A constant NaN or infinity is born where it is stored."""
        literal = self.literals.get(item) or item
        if not isinstance(literal, Immediate) or math.isfinite(number_in(literal, 8 * size)):
            return super().stored(i, item, size)
        number = Number(F64, literal=number_in(literal, 8 * size))
        return [[self._choice(i, number, number, [], self.floats.chosen_type(i))]] * size

    def atomic(self, i: Instruction) -> None:
        type_, staged = i.types[0], self.fetch(i)
        count, size = meanings.vector_length(i), TYPE_BITS[type_] // 8
        value = i.sources[1]
        if type_ not in FLOAT_TYPES or not meanings.adds(i):
            new = self.join(self.spare(), self.slots_of(*i.sources[1:]))
            self.give_all(i, staged)
            return self.put(i, [[new]] * len(staged), merges=not meanings.overwrites(i))
        olds = [Register(f"%old{n} {type_}", f"b{8 * size}") for n in range(count)]
        old = Group(tuple(olds)) if count > 1 else olds[0]
        self.instead[i] = meanings.returning(i, old)
        total = Register(f"%total {type_}", olds[0].type)
        self.track_bytes(*olds, total)
        marks = dict(zip(bytes_of(old, size * count), staged, strict=True))
        self.give(i, {byte: [slot] for byte, slot in marks.items() if byte})
        sums: list[list[int]] = []
        for held, item in zip(
            olds, value.items if isinstance(value, Group) else [value], strict=True
        ):
            flow = self._arithmetic(meanings.sum_within(i, total, held, item), i)
            sums += [flow[total, byte] for byte in range(size)]
        self.put(i, sums, merges=True, afterwards=True)
        if i.writes():
            self.give_all(i, self.slots_of(old))
            self.after[i].append(meanings.moving(i, i.operands[0], old))
        return None

    def multiply(self, i: Instruction, operands: Operands) -> None:
        """One call judges all of a product's elements, which keeps the kernel's code short."""
        if operands.product.d.type not in _MATRIX_FORMATS:
            return super().multiply(i, operands)
        a, b, c, d = (Number(_MATRIX_FORMATS[operands.layout(role).type]) for role in "abcd")
        terms, site, flow = self.terms(i, operands), len(self.sites), dict[Byte, list[int]]()
        for element, slots in terms:
            answer, tables = self.spare(), map(self.table, (element.row, element.column))
            codings = tuple(map(_coding, (a, b, c), slots))
            self._checks.append(Check(Rule.PRODUCT, 0, 0, *tables, _coding(d, answer), codings))
            self.sites.append(Checked(i, OPERANDS, d.format))
            flow |= {byte: [answer] for byte in element.bytes if byte}
        steps, held = self.take_waiting(), operands.registers
        arguments = (
            site,
            len(terms),
            self.tables_from(operands.lines()),
            len(held["a"]),
            len(held["b"]),
        )

        def read(op: Operation, role: str) -> list[Value]:
            layout = operands.layout(role)
            words = [op.read(item, layout.register_bits) for item in held[role]]
            count = layout.rows.shape[-1] if role in "cd" else 1
            return [part for word in words for part in split(word, count)]

        def judge(before: Operation, op: Operation) -> None:
            assert d.format
            inputs = {role: read(before, role) for role in "abc"}
            results, adds = read(op, "d"), operands.lanes_that_add_c(before).as_lanes()
            largest = reduce(Value.max, (result & d.format.sign - 1 for result in results))
            odd = (largest > d.format.largest).ballot() | self.state(op)["marked"]
            with op.code.when(odd.ne(0) & lanes_running(op, i).ne(0), rarely=True):
                pairs = zip(results, (adds.select(x, 0) for x in inputs["c"]), strict=True)
                words = [*inputs["a"], *inputs["b"], *(word for pair in pairs for word in pair)]
                buffer = op.context.scratch(8 * LANES * len(words))
                for index, word in enumerate(words):
                    buffer.offset(8 * LANES * index).store(word.resize(64))
                self.call(op, "product", steps, *arguments, buffer)

        self.around(i, judge)
        return self.give(i, flow)

    def _special_literals(self, i: Instruction) -> list[float]:
        if not i.does(Effect.MOVE, Effect.SELECT) or isinstance(i.operands[0], Group):
            return []
        sources = (self.literals.get(x) or x for x in i.sources[:2])
        numbers = (number_in(x, TYPE_BITS[i.types[0]]) for x in sources if isinstance(x, Immediate))
        return [number for number in numbers if not math.isfinite(number)]

    def _numbers(self, operand: Operand, type_: str) -> list[Number]:
        """The one number in an operand, or its two."""
        format_, count = _FORMATS.get(type_, (None, 1))
        bits = TYPE_BITS.get(type_, 32)
        literal = self.literals.get(operand) or operand
        if isinstance(literal, Immediate) and (format_ is None or bits // count >= 32):
            return [Number(F64, literal=number_in(literal, bits))] * count

        def element(index: int) -> Number:
            size = max(bits // 8 // count, 1)
            slots = [self.slot(b) for b in bytes_of(operand, size * count)[index * size :][:size]]
            is_literal = 0.0 if isinstance(literal, Immediate) else None
            if format_ is None:
                return Number(slots=slots)
            return Number(
                format_, lambda op: split(op.read(operand, bits), count)[index], slots, is_literal
            )

        return [element(index) for index in range(count)]

    def _selection(self, i: Instruction) -> None:
        type_, result = self.floats.chosen_type(i), i.operands[0]
        first, second, *predicate = i.sources if i.does(Effect.SELECT) else i.sources * 2
        pairs = zip(self._numbers(first, type_), self._numbers(second, type_), strict=True)
        self.give(i, _spread(result, [self._choice(i, a, b, predicate, type_) for a, b in pairs]))

    def _choice(
        self, i: Instruction, first: Number, second: Number, predicate: list[Operand], type_: str
    ) -> int:
        """A constant NaN or infinity is an event, unless the number that was tested is one too.

        An infinity that no float decides on is meant, as a mask is, and is no event either.
        """
        special = [x.literal for x in (first, second) if not math.isfinite(x.literal or 0)]
        deciders = [r for x in (i, *i.writes()) for r in self._predicates.get(x, ())]
        guards = [r for r in i.reads() if r.type == "pred"]
        tested = self.floats.tested_by([*guards, *deciders]) if special else []
        if not tested:
            first, second = (
                x._replace(literal=1.0) if math.isinf(x.literal or 0) else x
                for x in (first, second)
            )
        witness = Number(slots=self.slots_of(*predicate))
        if tested:
            format_ = FLOAT_TYPES[self.floats.types[tested[0]]][0]

            def oddest(op: Operation) -> Value:
                return reduce(Value.max, (op.read(r, r.bits) & format_.sign - 1 for r in tested))

            witness = witness._replace(format=format_, read=oddest)

        def chose_first(op: Operation) -> Value:
            return op.predicate(predicate[0]).ballot() if predicate else op.code.constant(I32, -1)

        result = Number(_FORMATS.get(type_, (None,))[0])
        numbers = [first, second, witness]
        return self._check(i, Rule.SELECTION, result, numbers, chose_first, [*i.reads(), *tested])

    def _arithmetic(self, i: Instruction, at: Instruction) -> dict[Byte, list[int]]:
        """`at` is the instruction itself, or the atomic that does the same."""
        types, type_, target = operand_types(i), result_type(i), i.operands[0]
        columns = [self._numbers(x, t) for x, t in zip(i.sources, types, strict=False)]
        results = self._numbers(target, type_)
        if len(results) == 2 and len(columns[0]) == 1:  # the upper half comes from the first
            columns = [[column[0] for column in columns[1::-1]]]
        count = len(columns[0])
        rule = Rule.COMPARISON if i.does(Effect.COMPARE) else Rule.ARITHMETIC
        extra = [Number(slots=self.slots_of(*i.sources[2:]))] if rule == Rule.COMPARISON else []
        unflushed = meanings.without_flushing(i)
        can_flush = unflushed.name != i.name and (types[0] != "f64" or type_ == "f32")

        def flushed(op: Operation) -> Value:
            one, other = (replay(op, twin)[i.writes()[0]] for twin in (i, unflushed))
            return one.ne(other).ballot()

        marks = []
        for index, result in enumerate(results if len(results) == count else [Number()] * count):
            operands = [*(column[index] for column in columns), *extra]
            marks.append(
                self._check(i, rule, result, operands, flushed if can_flush else None, at=at)
            )
        return _spread(target, marks)

    def _check(
        self,
        i: Instruction,
        rule: Rule,
        result: Number,
        operands: list[Number],
        flag: Callable[[Operation], Value] | None = None,
        reads: list[Register] | None = None,
        at: Instruction | None = None,
    ) -> int:
        """Have the rules judge one result. Returns the slot that their answer goes to."""
        formula, negated = meanings.formula(i) if rule == Rule.ARITHMETIC else (Formula.OTHER, 0)
        answer, site = self.spare(), len(self.sites)
        codings = [_coding(x, self.joined(x.slots)) for x in operands]
        codings += [Coding()] * (OPERANDS - len(codings))
        self._checks.append(
            Check(rule, formula, negated, 0, 0, _coding(result, answer), tuple(codings))
        )
        shown = {Rule.ARITHMETIC: len(operands), Rule.COMPARISON: 2}.get(
            rule, 1 + i.does(Effect.SELECT)
        )
        self.sites.append(
            Checked(i, shown, operands[0].format if operands[0].read else result.format)
        )
        steps = self.take_waiting()

        def judge(before: Operation, op: Operation) -> None:
            raws = [_bits(op, result), *(_bits(before, x) for x in operands)]
            lanes = lanes_running(before, i)
            flagged = flag(before) if flag else op.code.constant(I32, 0)
            odd = _odd_lanes(rule, [result, *operands], raws, flagged)
            with op.code.when((odd & lanes | self.state(op)["marked"]).ne(0), rarely=True):
                buffer = op.context.scratch(8 * LANES * (1 + OPERANDS))
                for index, raw in enumerate(raws):
                    if raw is not None:
                        buffer.offset(8 * LANES * index).store(raw.resize(64))
                self.call(op, "blame", steps, lanes, site, buffer, odd, flagged)

        def judge_twin(op: Operation) -> None:
            judge(op, Operation(op.instruction, op.context, replay(op, i), op.mask))

        if at and at is not i:
            self.after[at].append(probe(i, judge_twin))
        else:
            self.around(i, judge, reads)
        return answer


def _makes_flag(selection: Instruction) -> bool:
    """Whether a selp only turns a predicate into a C boolean, as comparisons of halves do."""
    are_literals = all(isinstance(x, Immediate) for x in selection.sources[:2])
    return are_literals and selection.types[0] not in FLOAT_TYPES


def _spread(result: Operand, marks: list[int]) -> dict[Byte, list[int]]:
    """One mark for each element of a result."""
    registers = result.items if isinstance(result, Group) else (result,)
    places = [(r, byte) for r in registers if isinstance(r, Register) for byte in range(size_of(r))]
    if len(places) < len(marks):
        return dict.fromkeys(places, marks)
    return {byte: [marks[n * len(marks) // len(places)]] for n, byte in enumerate(places)}


def _coding(number: Number, slot: int) -> Coding:
    if (format_ := number.format) is None:
        return Coding(slot=slot)
    fields = (format_.exponent_bits, format_.fraction_bits, number.literal is not None)
    return Coding(format_.largest, *fields, slot)


def _bits(op: Operation, number: Number) -> Value | None:
    if number.read or number.literal is None:
        return number.read(op) if number.read else None
    return op.code.constant(I64.vector(), int.from_bytes(struct.pack(">d", number.literal)))


def _odd_lanes(
    rule: Rule, numbers: list[Number], raws: list[Value | None], flagged: Value
) -> Value:
    """Where an event may happen although no operand is marked."""
    if rule == Rule.SELECTION:
        first, second = (-(not math.isfinite(x.literal or 0)) for x in numbers[1:3])
        return flagged & first | ~flagged & second
    for number, raw in zip(numbers, raws, strict=True):
        if number.format and raw is not None and number.literal is None:
            flagged |= (raw & number.format.sign - 1 > number.format.largest).ballot()
    return flagged
