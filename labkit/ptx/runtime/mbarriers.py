"""mbarriers. The copies that signal one land when a thread finds its phase unfinished."""

from typing import NamedTuple

from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, I64, POINTER, Value
from labkit.ptx.runtime.copies import (
    Caller,
    Copy,
    Lines,
    Request,
    each_caller,
    field_of,
    for_warp,
    land,
    line_of,
    new_copy,
    queue_of,
    visitor,
)
from labkit.ptx.runtime.layout import Record, Worker
from labkit.ptx.runtime.watchdog import leave_on_fault

INIT, ARRIVE, TEST = "labkit_init_mbarrier", "labkit_arrive", "labkit_test_mbarrier"
ARRIVE_LATER = "labkit_arrive_after_copies"
_SETTLE = "settle"

COUNT_LIMIT = 2**20
PHASE_BIT = 63
_MARK_BIT, _MARK = 61, 0b01  # neither zeroed nor poisoned memory has these two bits


class _State(NamedTuple):
    """The 64 bits. An arrival returns them as they were before it."""

    pending: Value
    expected: Value
    bytes: Value  # still awaited. It is negative if they came before they were announced
    phase: Value

    @classmethod
    def at(cls, caller: Caller, place: Value) -> "_State":
        word = place.load(I64)
        caller.refuse_if((word >> _MARK_BIT & 3).ne(_MARK), Misuse.UNSET_MBARRIER)
        pending, expected = (word >> shift & COUNT_LIMIT - 1 for shift in (0, 20))
        return cls(pending, expected, (word << 3).signed_shift(43), word >> PHASE_BIT)

    def word(self) -> Value:
        counts = self.pending | self.expected << 20 | (self.bytes & 2 * COUNT_LIMIT - 1) << 40
        return counts | self.phase << PHASE_BIT | _MARK << _MARK_BIT


def _place(caller: Caller, barrier: Value) -> Value:
    return caller.reach(barrier, 8, 8, writes=True)


def _update(caller: Caller, place: Value, arrivals: Value, bytes_: Value, drops: Value) -> None:
    old = _State.at(caller, place)
    pending, expected, awaited = old.pending - arrivals, old.expected - drops, old.bytes + bytes_
    caller.refuse_if((pending | expected | abs(awaited)) >= COUNT_LIMIT, Misuse.MBARRIER_COUNT)
    is_done = (pending | awaited).eq(0)
    phase = old.phase ^ is_done.resize(64)
    place.store(_State(is_done.select(expected, pending), expected, awaited, phase).word())
    caller.worker["progress"] = 1


def _settle(caller: Caller, barrier: Value) -> None:
    leave_on_fault(barrier.code.call(I32, _SETTLE, caller.worker.pointer, barrier))


def _answer(request: Value, lane: Value, value: Value) -> None:
    request.offset(Request.value.offset).offset(lane * 8).store(value)


def define_mbarriers(unit: Unit) -> None:
    _define_settle(unit.function(_SETTLE, I32, POINTER, I64, inline=False))
    _define_init(unit)
    _define_arrive(unit)
    _define_arrive_later(unit)
    _define_test(unit)


def _define_init(unit: Unit) -> None:
    code, (request, invalidates) = for_warp(unit, INIT, POINTER, I32)
    with each_caller(code) as (caller, lane):
        place = _place(caller, field_of(request, "barrier", lane))
        count, zero = field_of(request, "value", lane), code.constant(I64, 0)
        caller.refuse_if(invalidates.eq(0) & (count - 1 >= COUNT_LIMIT - 1), Misuse.MBARRIER_COUNT)
        place.store(invalidates.eq(0).select(_State(count, count, zero, zero).word(), 0))


def _define_arrive(unit: Unit) -> None:
    """`value` counts the arrivals, and `awaited` is the change in the bytes that are awaited."""
    code, (request, drops) = for_warp(unit, ARRIVE, POINTER, I32)
    with each_caller(code) as (caller, lane):
        barrier, count = (field_of(request, name, lane) for name in ("barrier", "value"))
        place = _place(caller, barrier)
        with code.when(_State.at(caller, place).pending < count, rarely=True):
            _settle(caller, barrier)  # it is meant for the next phase
        _answer(request, lane, place.load(I64))
        bytes_ = field_of(request, "awaited", lane).resize(64, signed=True)
        _update(caller, place, count, bytes_, drops.ne(0).select(count, 0))


def _define_arrive_later(unit: Unit) -> None:
    """An arrival that follows the thread's earlier cp.async copies. It has no bytes of its own."""
    visit, worker, arrival, lands = visitor(unit, "visit_arrival")
    with visit.when(lands.ne(0)):
        line = line_of(queue_of(worker), arrival["thread"], Lines.SMALL)
        with visit.loop() as leave_if:
            leave_if(line["first"].eq(0))
            copy = Record(Copy, line["first"])
            leave_if((copy["serial"] - arrival["serial"]).compare("sgt", 0))
            copy["barrier"] = arrival["barrier"]
            land(worker, line, line.address("first"))
    visit.leave(0)

    code, (request, is_counted) = for_warp(unit, ARRIVE_LATER, POINTER, I32)
    with each_caller(code) as (caller, lane), new_copy(caller, Lines.SIGNALLING, visit) as copy:
        copy["barrier"], copy["arrivals"] = field_of(request, "barrier", lane), 1
        zero = code.constant(I64, 0)
        _update(caller, _place(caller, copy["barrier"]), is_counted.resize(64) - 1, zero, zero)


def _define_test(unit: Unit) -> None:
    """`value` is the parity of a phase. The answer is whether that phase is over."""
    code, (request,) = for_warp(unit, TEST, POINTER)
    settled = code.variable(I64, 0)
    with each_caller(code) as (caller, lane):
        barrier, parity = (field_of(request, name, lane) for name in ("barrier", "value"))
        place = _place(caller, barrier)
        with code.when(_State.at(caller, place).phase.eq(parity) & settled.get().ne(barrier)):
            _settle(caller, barrier)
            settled.set(barrier)
        _answer(request, lane, (place.load(I64) >> PHASE_BIT) ^ parity)


def _define_settle(code: Builder) -> None:
    """Land what signals a barrier, oldest first, until its phase ends."""
    worker, barrier = Record(Worker, code.arguments[0]), code.arguments[1]
    zero = code.constant(I64, 0)
    line = line_of(queue_of(worker), zero.resize(32), Lines.SIGNALLING)
    link = code.variable(POINTER, line.address("first"))
    with code.loop() as leave_if:
        copy = Record(Copy, link.get().load(POINTER))
        leave_if(copy.pointer.eq(0))
        signals_it = copy["barrier"].eq(barrier)
        with code.when(~signals_it):
            link.set(copy.address("next"))
        with code.when(signals_it):
            land(worker, line, link.get())
            caller = Caller.of(worker, copy)
            place = _place(caller, barrier)
            before = place.load(I64)
            _update(caller, place, copy["arrivals"].resize(64), -copy["size"].resize(64), zero)
            leave_if((before ^ place.load(I64)).has_sign())
    code.leave(0)
