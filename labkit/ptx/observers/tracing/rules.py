"""The machine code that decides what each floating-point result is owed to."""

import ctypes
import math
from functools import reduce
from typing import NamedTuple

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import DOUBLE, I32, I64, LANES, POINTER, Value
from labkit.ptx.observers.tracing.causes import (
    MAX_EVENTS,
    OPERANDS,
    PARENTS,
    REACH_BITS,
    RECORD,
    Kind,
    Reach,
    Rule,
)
from labkit.ptx.runtime.layout import Record, Worker
from labkit.ptx.runtime.transfers import SIZES, checked_place

BLAME = "labkit_blame"
SHADOW_MOVES = ("load", "store", "merge")


class Step(ctypes.Structure):
    """What a kernel tells the rules about one instruction. The answer replaces `causes[0]`."""

    _fields_ = (
        ("result", ctypes.c_double * LANES),
        ("operands", ctypes.c_double * LANES * OPERANDS),
        ("causes", ctypes.c_uint32 * LANES * OPERANDS),
        ("tiny", ctypes.c_double),  # below this a flushed subnormal still matters
        ("rule", ctypes.c_uint32),
        ("literals", ctypes.c_uint32),  # a bit for each operand
        ("flushed", ctypes.c_uint32),  # the lanes whose result .ftz changed
        ("chose_first", ctypes.c_uint32),  # the lanes in which a selection took its first operand
    )


def shadow_name(move: str, size: int) -> str:
    return f"labkit_shadow_{move}{size}"


def define_rules(unit: Unit) -> None:
    _Rules(unit.function(BLAME, I32, POINTER, I32, I32, I32, POINTER)).define()
    for move in SHADOW_MOVES:
        for size in SIZES[:-1]:
            name = shadow_name(move, size)
            _define_move(
                unit.function(name, I32, POINTER, I32, I32, I32, POINTER, POINTER), move, size
            )


def _define_move(code: Builder, move: str, size: int) -> None:
    worker, site, first_thread, mask, addresses, data = code.arguments
    with code.each_lane(mask) as lane:
        address, thread = addresses.offset(lane * 8).load(I64), first_thread + lane
        region, offset = checked_place(
            Record(Worker, worker), address, size, move != "load", site, thread
        )
        shadow, register = region["shadow"].offset(offset * 4), data.offset(lane * 4)
        held = [shadow.offset(4 * byte).load(I32) for byte in range(size)]
        latest = reduce(Value.max, held)
        if move == "load":
            register.store(latest)
        else:
            cause = register.load(I32).max(latest) if move == "merge" else register.load(I32)
            # Pages that are never written take no memory.
            with code.when((cause | latest).ne(0)):
                for byte in range(size):
                    shadow.offset(4 * byte).store(cause)
    code.leave(0)


class _Operand(NamedTuple):
    value: Value
    cause: Value
    is_literal: Value

    @property
    def is_nan(self) -> Value:
        return self.value.is_nan() & ~self.is_literal

    @property
    def is_inf(self) -> Value:
        return abs(self.value).eq(math.inf) & ~self.is_literal


def _reach(cause: Value) -> Value:
    return cause & (2**REACH_BITS - 1)


def _with_reach(cause: Value, reach: Value | int) -> Value:
    return cause.ne(0).select(cause - _reach(cause) + reach, 0)


def _any(conditions: list[Value]) -> Value:
    return reduce(Value.__or__, conditions)


class _Rules:
    """Emits labkit_blame(worker, site, first thread, mask, step)."""

    def __init__(self, code: Builder) -> None:
        self.code = code
        self.worker, self.site = Record(Worker, code.arguments[0]), code.arguments[1]
        self.mask, self.step = code.arguments[3], Record(Step, code.arguments[4])

    def define(self) -> None:
        code, step = self.code, self.step
        with code.when(self._is_ordinary()):
            code.leave(0)
        with code.each_lane(self.mask) as lane:
            result = step.address("result").offset(lane * 8).load(DOUBLE)
            self.operands = [
                _Operand(
                    step.address("operands").offset((lane + i * LANES) * 8).load(DOUBLE),
                    step.address("causes").offset((lane + i * LANES) * 4).load(I32),
                    (step["literals"] >> i & 1).ne(0),
                )
                for i in range(OPERANDS)
            ]
            answer, selects = (
                step.address("causes").offset(lane * 4),
                step["rule"].eq(Rule.SELECTION),
            )
            with code.when(selects):
                answer.store(self._selection((step["chose_first"] >> lane & 1).ne(0)))
            with code.when(~selects):
                answer.store(self._arithmetic(result, (step["flushed"] >> lane & 1).ne(0)))
        code.leave(0)

    def _is_ordinary(self) -> Value:
        """Nearly always every value is finite and has no cause, and the answer of 0 is in place."""
        step = self.step
        lanes = step["flushed"]
        for i in range(1 + OPERANDS):
            values = step.address("result").offset(8 * LANES * i).load(DOUBLE.vector())
            lanes |= (~(abs(values) < math.inf)).ballot()
        for i in range(OPERANDS):
            lanes |= step.address("causes").offset(4 * LANES * i).load(I32.vector()).ne(0).ballot()
        return (lanes & self.mask).eq(0)

    def _arithmetic(self, result: Value, was_flushed: Value) -> Value:
        operands, compares = self.operands, self.step["rule"].eq(Rule.COMPARISON)
        is_nan, is_inf = result.is_nan(), abs(result).eq(math.inf)
        is_tiny = abs(result) < self.step.address("tiny").load(DOUBLE)
        had_nan, had_inf = _any([x.is_nan for x in operands]), _any([x.is_inf for x in operands])
        is_born = ~had_nan & (is_nan | (is_inf & ~had_inf))
        # An infinity that came with the input would have been here whatever else happened.
        inf_was_given = is_inf & _any([x.is_inf & x.cause.eq(0) for x in operands])

        parents = []
        for operand in operands:
            reach = _reach(operand.cause)
            still_matters = (reach >= Reach.LASTING) | (reach.eq(Reach.TINY) & (is_tiny | compares))
            still_matters |= operand.is_inf & (compares | (is_inf & ~inf_was_given))
            carries = operand.is_nan | is_born | (still_matters & ~is_nan)
            parents.append(carries.select(operand.cause, 0))
        flush = self._log(was_flushed.select(self._number(Kind.FLUSHED), 0), [])
        parents.append(_with_reach(flush, is_tiny.select(self._number(Reach.TINY), Reach.LASTING)))

        is_lost = had_nan & ~is_nan
        born = is_nan.select(self._number(Kind.NAN_BORN), Kind.INF_BORN)
        lost = compares.select(self._number(Kind.COMPARED), Kind.NAN_LOST)
        # A select that this decides may pass the infinity on, in the shape of a constant.
        saw_inf = compares & had_inf & ~had_nan
        otherwise = is_lost.select(lost, saw_inf.select(self._number(Kind.JOINED), 0))
        cause = self._log(is_born.select(born, otherwise), parents)
        reach = reduce(Value.max, map(_reach, parents)).min(Reach.LASTING)
        reach = (compares | is_lost).select(Reach.LASTING, reach)
        reach = (is_born | saw_inf).select(Reach.SPECIAL, reach)
        return _with_reach(cause, (is_lost & compares).select(Reach.COMPARED, reach))

    def _selection(self, chose_first: Value) -> Value:
        first, second, predicate = self.operands
        chosen = _Operand(*(chose_first.select(a, b) for a, b in zip(first, second, strict=True)))
        is_nan, by_nan = chosen.value.is_nan(), _reach(predicate.cause).eq(Reach.COMPARED)
        by_inf = _reach(predicate.cause).eq(Reach.SPECIAL)
        is_special_literal = chosen.is_literal & ~(abs(chosen.value) < math.inf)
        is_born = is_special_literal & ~by_nan & (is_nan | ~by_inf)
        is_moot = (chosen.is_nan & ~by_nan) | (by_inf & ~is_special_literal)
        born = is_nan.select(self._number(Kind.NAN_BORN), Kind.INF_BORN)
        decided = is_nan.select(self._number(Kind.RESTORED), Kind.NAN_LOST)
        parents = [chosen.cause, is_moot.select(0, predicate.cause)]
        cause = self._log(is_born.select(born, by_nan.select(decided, 0)), parents)
        reach = _reach(parents[0]).max(_reach(parents[1])).min(Reach.LASTING)
        return _with_reach(cause, (is_born | is_nan).select(Reach.SPECIAL, reach))

    def _number(self, number: int) -> Value:
        return self.code.constant(I32, number)

    def _log(self, kind: Value, parents: list[Value]) -> Value:
        """The cause for a new event. With no kind it is the one parent, or a join of several."""
        code, indices = self.code, [parent >> REACH_BITS for parent in parents]
        indices += [self._number(0)] * (PARENTS - len(indices))
        latest = reduce(Value.max, indices)
        are_several = _any([index.ne(0) & index.ne(latest) for index in indices])
        kind = (kind.eq(0) & are_several).select(Kind.JOINED, kind)
        event = code.variable(I32, latest)
        with code.when(kind.ne(0)):
            log = self.worker["log"]
            count = log.load(I32) + 1  # kept in record 0, which is no event
            log.store(count.min(MAX_EVENTS))
            event.set(
                (count < MAX_EVENTS).select(count, self.site * (max(Kind) + 1) + kind + MAX_EVENTS)
            )
            place = log.offset(event.get().resize(64) * RECORD.itemsize)
            for field in [self.site, kind, *indices, *(operand.value for operand in self.operands)]:
                place.store(field)
                place = place.offset(field.bits // 8)
        return event.get() << REACH_BITS
