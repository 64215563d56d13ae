"""The machine code that notes where unset values come from, and where they are used."""

import ctypes
from ctypes import c_uint32, c_uint64, c_void_p

from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I8, I32, I64, POINTER, Value
from labkit.ptx.observers.marks.engine import MARKED, Engine, Move
from labkit.ptx.observers.shadows import Span, entry, span_at
from labkit.ptx.runtime.addresses import NARROW_SLOTS
from labkit.ptx.runtime.layout import Record

UNWRITTEN = 1  # the mark of memory. When it is loaded it becomes the number of an origin
NO_REGION = 2**32 - 1
USE, ORIGINATE = Move.OWN, Move.OWN + 1
_MARKS = 256


class Origin(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("site", "region", "thread", "is_used", "use", "user")),
        *((name, c_uint64) for name in ("offset", "block", "used_in")),
    )


class Origins(ctypes.Structure):
    """By mark. If there are more than fit, the last stands for the rest."""

    _fields_ = (("count", c_uint32), ("entries", Origin * _MARKS))


class Book(ctypes.Structure):
    _fields_ = (("origins", c_void_p), ("block_marks", c_void_p))


class UnsetEngine(Engine):
    name, field, mark = "labkit_unset", "watch1", I8

    @classmethod
    def define(cls, unit: Unit) -> None:
        super().define(unit)
        cls(cls.function(unit, "begin"))._begin()
        cls(cls.function(unit, "allocated", I32, POINTER, POINTER))._allocated()

    @property
    def _origins(self) -> Record:
        return Record(Origins, Record(Book, self.state["own"])["origins"])

    def _entry(self, mark: Value) -> Record:
        return entry(Origin, self._origins.address("entries"), mark)

    def _begin(self) -> None:
        """Each block starts with shared and local memory that hold nothing."""
        code, state, worker = self.code, self.state, self.worker
        with code.when(state["block"].ne(worker["block"])):
            state["block"] = worker["block"]
            code.fill(Record(Book, state["own"])["block_marks"], UNWRITTEN, worker["block_bytes"])
            code.fill(state["flags"], MARKED, code.constant(I64, NARROW_SLOTS["local"].stop))
        code.leave()

    def _allocated(self) -> None:
        code = self.code
        lanes, addresses, sizes = code.arguments[4:]
        with code.each_lane(lanes) as lane:
            address, size = (table.offset(lane * 8).load(I64) for table in (addresses, sizes))
            span = span_at(self.worker, address, size)
            with code.when(span.is_sound):
                code.fill(self.shadow(span, self.thread), UNWRITTEN, size)
                self.flags(span).store(code.constant(I8, MARKED))
        code.leave()

    def loaded(self, mark: Value, span: Span, thread: Value, site: Value) -> Value:
        result = self.code.variable(I8, mark)
        with self.code.when(mark.eq(UNWRITTEN)):
            result.set(self._origin(site, span.number, thread, span.offset))
        return result.get()

    def _origin(self, site: Value, region: Value, thread: Value, offset: Value | int) -> Value:
        code, origins = self.code, self._origins
        mark, end = code.variable(I32, UNWRITTEN + 1), origins["count"] + UNWRITTEN + 1
        with code.loop() as leave_if:
            origin = self._entry(mark.get())
            with code.when(mark.get().eq(end)):
                origins["count"] += 1
                origin["site"], origin["region"], origin["thread"] = site, region, thread
                origin["offset"], origin["block"] = offset, self.worker["block"]
            is_it = origin["site"].eq(site) & origin["region"].eq(region)
            leave_if(is_it | mark.get().eq(_MARKS - 1))
            mark.set(mark.get() + 1)
        return mark.get().resize(8)

    def own_step(self, step: Record, lanes: Value) -> None:
        """USE notes the marks of `source` as used at site `to`. ORIGINATE marks `to` anew."""
        code = self.code
        with code.when(step["move"].eq(USE)):
            marked = self.slot(step["source"]).load(I8.vector()).ne(0).ballot()
            with code.each_lane(marked & lanes) as lane:
                origin = self._entry(self.slot(step["source"], lane).load(I8))
                with code.when(origin["is_used"].eq(0)):
                    origin["is_used"], origin["use"] = 1, step["to"]
                    origin["user"], origin["used_in"] = self.thread + lane, self.worker["block"]
        with code.when(step["move"].eq(ORIGINATE) & lanes.ne(0)):
            thread = self.thread + lanes.count_zeros(leading=False)
            mark = self._origin(step["source"], lanes.like(NO_REGION), thread, 0)
            self.slot(step["to"]).store(lanes.as_lanes().select(mark.splat(), 0))
