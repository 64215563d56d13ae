"""A block's asynchronous work, which is checked when it is issued and lands only when waited for.

Each piece of work is a Copy in a line. A thread has a line for each kind of group, and the block
has one for all that signals an mbarrier. A Copy brings the function that visits its bytes.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import NamedTuple

from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.isa.tensor_maps import MAX_RANK
from labkit.ptx.limits import MAX_COPIES, MAX_THREADS
from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I1, I8, I32, I64, LANES, POINTER, VOID, Type, Value
from labkit.ptx.runtime.addresses import holds, region_holding
from labkit.ptx.runtime.layout import Fault, Record, Worker, fail
from labkit.ptx.runtime.watchdog import leave_on_fault

START, COMMIT, WAIT = "labkit_start_copies", "labkit_commit_copies", "labkit_wait_for_copies"
PIECE = "labkit_piece_of_copy"
BULK_ALIGNMENT = 16


class Lines(IntEnum):
    SMALL = 0  # cp.async
    BULK = 1
    PRODUCTS = 2  # the operands of wgmma, which are in use until its wait
    SIGNALLING = 3


class Request(ctypes.Structure):
    """What each lane asks for. An instruction sets only the fields that it has."""

    _fields_ = (
        *((name, c_uint64 * LANES) for name in ("to", "source", "barrier", "value")),
        *((name, c_uint32 * LANES) for name in ("awaited", "valid")),
        *((f"corner{axis}", c_uint32 * LANES) for axis in range(MAX_RANK)),
    )


class Copy(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("next", "visit")),  # visit(worker, copy, lands)
        ("combine", c_void_p),  # combine(to, source, size, element) takes a plain copy's place
        *((name, c_uint64) for name in ("to", "source", "barrier")),
        *((name, c_uint32) for name in ("size", "valid")),  # the bytes written, and those read
        *((name, c_uint32) for name in ("site", "thread", "group", "serial", "arrivals")),
        *((name, c_uint32) for name in ("alignment", "filler", "element", "reduces")),
        ("details", c_uint64 * 20),  # whatever else `visit` needs
    )


class Line(ctypes.Structure):
    _fields_ = (("first", c_void_p), ("last", c_void_p), ("commits", c_uint32))


class Queue(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("is_ready", "issued", "used")),
        ("free", c_void_p),
        ("lines", Line * (1 + Lines.SIGNALLING * MAX_THREADS)),
    )


QUEUE_BYTES = ctypes.sizeof(Queue) + MAX_COPIES * ctypes.sizeof(Copy)


class Caller(NamedTuple):
    """The thread on whose behalf machine code acts, and whose fault it is if something is wrong."""

    worker: Record
    site: Value
    thread: Value

    @classmethod
    def of(cls, worker: Record, copy: Record) -> "Caller":
        return cls(worker, copy["site"], copy["thread"])

    def fail_if(self, condition: Value, fault: Fault, **details: Value | int) -> None:
        with condition.code.when(condition, rarely=True):
            fail(self.worker, fault, site=self.site, thread=self.thread, **details)

    def refuse_if(self, condition: Value, misuse: Misuse) -> None:
        self.fail_if(condition, Fault.MISUSE, size=misuse)

    def reach(
        self, address: Value, size: Value | int, alignment: Value | int, writes: bool
    ) -> Value:
        """The host's pointer to some bytes. A bad access faults."""
        code, fault = address.code, Fault.WRITE if writes else Fault.READ
        size, alignment = self.site.like(size), self.site.like(alignment)
        region, offset = region_holding(self.worker, address)
        is_inside = holds(region, "readable", offset, size.resize(64))
        self.fail_if(~is_inside, fault, address=address, size=size)
        is_skew = (address.resize(32) & (alignment - 1)).ne(0)
        self.fail_if(is_skew, fault, address=address, size=alignment)
        if writes:
            with code.when(region["writable"].eq(0), rarely=True):
                self.fail_if(region["permits"].eq(0), fault, address=address, size=alignment)
                with code.count(size.resize(64)) as byte:
                    is_barred = region["permits"].offset(offset + byte).load(I8).eq(0)
                    self.fail_if(is_barred, fault, address=address + byte, size=1)
        return region["host"].offset(offset)


def queue_of(worker: Record) -> Record:
    """The scheduler clears only its first word for each block."""
    code, queue = worker.pointer.code, Record(Queue, worker["copies"])
    with code.when(queue["is_ready"].eq(0), rarely=True):
        lines = worker["threads"].resize(64) * Lines.SIGNALLING + 1
        code.fill(queue.pointer, 0, lines * ctypes.sizeof(Line) + Queue.lines.offset)
        queue["is_ready"] = 1
    return queue


def line_of(queue: Record, thread: Value, kind: Value | Lines) -> Record:
    kind = thread.like(kind)
    index = kind.eq(Lines.SIGNALLING).select(0, thread * Lines.SIGNALLING + kind + 1)
    return Record(Line, queue.address("lines").offset(index * ctypes.sizeof(Line)))


def field_of(request: Value, name: str, lane: Value) -> Value:
    field = getattr(Request, name)
    size = field.size // LANES
    return request.offset(field.offset).offset(lane * size).load(I64 if size == 8 else I32)


def function_pointer(function: Builder) -> Value:
    return Value(function, POINTER, f"@{function.name}")


def for_warp(unit: Unit, name: str, *parameters: Type) -> tuple[Builder, list[Value]]:
    """A function as `Operation.call_checked` calls it, and its own arguments."""
    code = unit.function(name, I32, POINTER, I32, I32, I32, *parameters)
    return code, code.arguments[4:]


@contextmanager
def each_caller(code: Builder) -> Iterator[tuple[Caller, Value]]:
    """The whole body of such a function: what it does for each lane that runs."""
    worker, site, first_thread, mask = code.arguments[:4]
    with code.each_lane(mask) as lane:
        yield Caller(Record(Worker, worker), site, first_thread + lane), lane
    code.leave(0)


def visitor(unit: Unit, name: str) -> tuple[Builder, Record, Record, Value]:
    """A function that calls `piece` for each run of a Copy's bytes, with its arguments."""
    code = unit.function(name, I32, POINTER, POINTER, I32, inline=False)
    worker, copy, lands = code.arguments
    return code, Record(Worker, worker), Record(Copy, copy), lands


def piece(visit: Builder, to: Value, source: Value, size: Value, valid: Value) -> None:
    """`valid` of the bytes are read, and the rest are filled."""
    leave_on_fault(visit.call(I32, PIECE, *visit.arguments, to, source, size, valid))


@contextmanager
def new_copy(caller: Caller, kind: Value | Lines, visit: Builder) -> Iterator[Record]:
    """The body fills a Copy in. It is then checked, and joins its line."""
    code, queue = caller.site.code, queue_of(caller.worker)
    with code.when(queue["free"].eq(0)):
        caller.refuse_if(queue["used"].eq(MAX_COPIES), Misuse.TOO_MANY_COPIES)
        queue["free"] = queue.pointer.offset(
            queue["used"] * ctypes.sizeof(Copy) + ctypes.sizeof(Queue)
        )
        queue["free"].store(code.constant(I64, 0))
        queue["used"] += 1
    copy, line = Record(Copy, queue["free"]), line_of(queue, caller.thread, kind)
    queue["free"] = copy["next"]
    code.fill(copy.pointer, 0, code.constant(I64, Copy.details.offset))
    copy["site"], copy["thread"] = caller.site, caller.thread
    copy["visit"] = function_pointer(visit)
    copy["group"], copy["serial"] = line["commits"], queue["issued"]
    queue["issued"] += 1
    yield copy
    arguments = caller.worker.pointer, copy.pointer, code.constant(I32, 0)
    leave_on_fault(code.call(I32, visit.name, *arguments))
    line["first"].eq(0).select(line.address("first"), line["last"]).store(copy.pointer)
    line["last"] = copy.pointer


def land(worker: Record, line: Record, link: Value) -> Record:
    """Land the Copy that a link of a line points to. Its fields last until the next is issued."""
    code, queue, copy = link.code, Record(Queue, worker["copies"]), Record(Copy, link.load(POINTER))
    link.store(copy["next"])
    with code.when(copy["next"].eq(0)):
        line["last"] = link  # a Copy starts with its link
    copy["next"], queue["free"] = queue["free"], copy.pointer
    worker["progress"] = 1
    leave_on_fault(
        code.call(I32, copy["visit"], worker.pointer, copy.pointer, code.constant(I32, 1))
    )
    return copy


def define_copies(unit: Unit) -> None:
    _define_piece(unit.function(PIECE, I32, POINTER, POINTER, I32, I64, I64, I32, I32))
    _define_start(unit)
    _define_groups(unit)


def _define_piece(code: Builder) -> None:
    pointer, record, lands, to, source, size, valid = code.arguments
    worker, copy = Record(Worker, pointer), Record(Copy, record)
    caller, origin = Caller.of(worker, copy), code.variable(POINTER, record)
    with code.when(valid.ne(0)):
        origin.set(caller.reach(source, valid, copy["alignment"], writes=False))
    with code.when(copy["size"].ne(0)):
        target = caller.reach(to, size, copy["alignment"], writes=True)
        with code.when(lands.ne(0)):
            _move(copy, target, origin.get(), size, valid)
    with code.when(worker["watch_async"].ne(0), rarely=True):
        event, who = lands | copy["reduces"] << 1, (caller.site, caller.thread)
        rest = to, source, size, valid, copy["barrier"], code.constant(POINTER, 0)
        code.call(I32, worker["watch_async"], pointer, event, *who, *rest)
    code.leave(0)


def _move(copy: Record, target: Value, origin: Value, size: Value, valid: Value) -> None:
    code, is_plain = target.code, copy["combine"].eq(0)
    with code.when(is_plain & valid.eq(BULK_ALIGNMENT)):
        target.store(origin.load(I8.vector(BULK_ALIGNMENT)))
    with code.when(is_plain & valid.ne(BULK_ALIGNMENT)):
        length, volatile = valid.resize(64), code.constant(I1, 0)
        code.call(VOID, "llvm.memmove.p0.p0.i64", target, origin, length, volatile)
    with code.when(~is_plain):
        code.call(VOID, copy["combine"], target, origin, valid, copy["element"])
    with code.count(size, valid) as byte:
        target.offset(byte).store((copy["filler"] >> (byte & 3) * 8).resize(8))


def _define_start(unit: Unit) -> None:
    """cp.async and the bulk copies, which are one run of bytes each."""
    visit, _, copy, _ = visitor(unit, "visit_run")
    with visit.when(copy["size"].ne(0)):
        piece(visit, copy["to"], copy["source"], copy["size"], copy["valid"])
    visit.leave(0)

    code, (request, kind, alignment, combine) = for_warp(unit, START, POINTER, I32, I32, POINTER)
    with each_caller(code) as (caller, lane), new_copy(caller, kind, visit) as copy:
        for name in ("to", "source", "valid"):
            copy[name] = field_of(request, name, lane)
        copy["size"] = size = kind.eq(Lines.SMALL).select(alignment, copy["valid"])
        with code.when(kind.eq(Lines.SIGNALLING)):
            copy["barrier"] = field_of(request, "barrier", lane)
        copy["alignment"], copy["combine"] = alignment, combine
        copy["reduces"] = combine.ne(0).resize(32)
        is_odd = (size & (alignment - 1)).ne(0)
        caller.refuse_if(is_odd | (copy["valid"] > size), Misuse.COPY_SIZE)


def _define_groups(unit: Unit) -> None:
    code, (kind,) = for_warp(unit, COMMIT, I32)
    with each_caller(code) as (caller, _):
        line_of(queue_of(caller.worker), caller.thread, kind)["commits"] += 1

    code, (kind, spared) = for_warp(unit, WAIT, I32, I32)
    with each_caller(code) as (caller, _):
        line = line_of(queue_of(caller.worker), caller.thread, kind)
        with code.loop() as leave_if:
            leave_if(line["first"].eq(0))
            leave_if(line["commits"] - Record(Copy, line["first"])["group"] <= spared)
            land(caller.worker, line, line.address("first"))
