"""The machine code that moves marks.

A slot holds a mark for each lane of a warp. Slot 0 stays empty, and the next STAGE slots are for
bytes on their way to and from memory.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_uint32, c_uint64, c_void_p
from enum import IntEnum

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I1, I8, I16, I32, I64, LANES, POINTER, VOID, Type, Value, integer
from labkit.ptx.observers.marks.products import POOL
from labkit.ptx.observers.shadows import Span, each_region, entry, piece_hook, span_at
from labkit.ptx.runtime.layout import Record, Worker

STAGE = 128
PIECE_BYTES = 16  # of a product's factor
BLOCK_LANES, ALL_LANES = 0, 1  # the first two of a program's masks
MARKED, READ = 1, 2  # the flags of a region: it may hold marks, and one of them was loaded


class Move(IntEnum):
    END = 0
    SET = 1
    JOIN = 2  # the larger mark stays
    MEET = 3  # the smaller
    GATHER = 4  # a JOIN from the lane that a table names. Past 31, that is in a later slot
    SCATTER = 5  # a JOIN to it
    OWN = 6  # from here on they are the observer's


class Step(ctypes.Structure):
    _fields_ = tuple((name, c_uint32) for name in ("move", "to", "source", "mask", "table"))


class State(ctypes.Structure):
    """One for each resident block."""

    _fields_ = (
        *((name, c_void_p) for name in ("program", "masks", "tables", "slots")),
        *((name, c_void_p) for name in ("shadows", "flags")),  # for each region
        *((name, c_void_p) for name in ("own", "earlier_hook")),
        ("block", c_uint64),
        ("slot_count", c_uint32),
        # Of the product that is being issued. Its lines in shared memory come as pieces, b's first.
        *((name, c_uint32) for name in ("pieces", "columns", "transposes")),
        ("marked", c_uint32),  # until this is set every slot is empty, and no step need run
    )


class Engine:
    """Emits one function. Each begins (worker, first thread, the block's lanes, steps to run)."""

    name: str
    field: str  # of the Worker
    mark: Type

    def __init__(self, code: Builder, thread: Value | None = None) -> None:
        self.code, self.worker = code, Record(Worker, code.arguments[0])
        self.thread = code.arguments[1] if thread is None else thread
        self.state = Record(State, self.worker[self.field])
        self.width = self.mark.bits // 8
        before = (self.thread // LANES * self.state["slot_count"]).resize(64)
        self.slots = self.state["slots"].offset(before * (LANES * self.width))

    @classmethod
    def function(cls, unit: Unit, name: str, *parameters: Type) -> Builder:
        code = unit.function(f"{cls.name}_{name}", VOID, POINTER, I32, I32, I32, *parameters)
        if name != "run":
            with code.when(cls(code).state["marked"].ne(0)):
                code.call(VOID, f"{cls.name}_run", *code.arguments[:4])
        return code

    @classmethod
    def define(cls, unit: Unit) -> None:
        cls(cls.function(unit, "run"))._run()
        cls(cls.function(unit, "fetch", I32, POINTER, I32, I32, I32))._fetch()
        cls(cls.function(unit, "put", I32, POINTER, I32, POINTER, I32))._put()
        cls(cls.function(unit, "open_product", I32, I32))._open_product()
        with piece_hook(unit, f"{cls.name}_piece", State, cls.field) as (code, piece):
            engine = cls(code, piece.thread)
            with code.when(~piece.has_landed & piece.to.eq(0)):
                engine._pool(piece.source, ~piece.site)
            with code.when(piece.has_landed & piece.to.ne(0)):
                # The observer's own numbers for instructions are not negative.
                engine._copy(
                    piece.to, piece.source, piece.size, piece.valid, piece.reduces, ~piece.site
                )

    def own_step(self, step: Record, lanes: Value) -> None:
        """Make a move that is OWN or later."""

    def loaded(self, mark: Value, span: Span, thread: Value, site: Value) -> Value:
        """What a mark becomes when it leaves memory."""
        return mark

    def note_piece(self, number: Value, span: Span) -> None:
        """See where a line of a product's factor lies in shared memory."""

    def slot(self, number: Value | int, lane: Value | int = 0) -> Value:
        index = number * LANES
        return self.slots.offset((lane + index if isinstance(lane, Value) else index) * self.width)

    def shadow(self, span: Span, thread: Value) -> Value:
        """The marks of a span."""
        return self._shadow(span).offset(self._copy_of(span, span.offset, thread))

    def flags(self, span: Span) -> Value:
        return self.state["flags"].offset(span.number)

    def _shadow(self, span: Span) -> Value:
        return self.state["shadows"].offset(span.number * 8).load(POINTER)

    def _copy_of(self, span: Span, offset: Value, thread: Value) -> Value:
        return (offset + span.region["stride"] * thread.resize(64)) * self.width

    def _run(self) -> None:
        code, state = self.code, self.state
        state["masks"].store(code.arguments[2])
        index = code.variable(I32, code.arguments[3])
        with code.loop() as leave_if:
            step = entry(Step, state["program"], index.get())
            move = step["move"]
            leave_if(move.eq(Move.END))
            index.set(index.get() + 1)
            lanes = state["masks"].offset(step["mask"] * 4).load(I32)
            with code.when(move <= Move.MEET):
                to = self.slot(step["to"])
                old, new = (p.load(self.mark.vector()) for p in (to, self.slot(step["source"])))
                mixed = move.eq(Move.JOIN).select(old.max(new), old.min(new))
                to.store(lanes.as_lanes().select(move.eq(Move.SET).select(new, mixed), old))
            with code.when(move.eq(Move.GATHER) | move.eq(Move.SCATTER)):
                self._cross(step, lanes, move.eq(Move.GATHER))
            with code.when(move >= Move.OWN):
                self.own_step(step, lanes)
        code.leave()

    def _cross(self, step: Record, lanes: Value, gathers: Value) -> None:
        table = self.state["tables"].offset(step["table"] * (2 * LANES))
        to, source = step["to"], step["source"]
        with self.code.each_lane(lanes) as lane:
            other = self._index(table, lane)
            place = self.slot(to, gathers.select(lane, other))
            mark = self.slot(source, gathers.select(other, lane)).load(self.mark)
            place.store(place.load(self.mark).max(mark))

    def _index(self, table: Value, position: Value) -> Value:
        return table.offset(position * 2).load(I16).resize(32).min((STAGE - 2) * LANES)

    @contextmanager
    def _each_access(
        self,
        lanes: Value,
        addresses: Value,
        size: Value,
        brings_marks: Value,
        at_once: Callable[[Value], Value | int],
        writes: bool = False,
    ) -> Iterator[tuple[Span, Value, Value]]:
        """For each lane whose access may move a mark: its span, the lane, and the span's marks.

        A whole warp's consecutive bytes go to `at_once` first, which gives the lanes left to do.
        """
        code = self.code
        with each_region(self.worker, code, lanes, addresses, size) as (span, there, origin):
            shadow, flags = self._shadow(span), self.flags(span).load(I8)
            with code.when((flags.ne(0) | brings_marks) & shadow.ne(0)):
                everyone = addresses.load(I64.vector()) - origin
                even = everyone.eq(code.lane_ids(I64) * size.resize(64) + span.offset)
                is_whole = there.eq(-1) & even.ballot().eq(-1) & span.region["stride"].eq(0)
                left = code.variable(I32, there)
                with code.when(is_whole & ~brings_marks):
                    left.set(at_once(shadow.offset(span.offset * self.width)))
                if not writes:  # lanes that share a few elements mostly find no mark near them
                    is_near = (everyone - span.offset < size.resize(64) * (LANES - 1)).ballot()
                    has_room = span.region["readable"] - span.offset >= size.resize(64) * LANES
                    is_close = (there & ~is_near).eq(0) & span.region["stride"].eq(0) & has_room
                    with code.when(is_close & ~is_whole):
                        left.set(there & at_once(shadow.offset(span.offset * self.width)))
                with code.each_lane(left.get()) as lane:
                    offset = addresses.offset(lane * 8).load(I64) - origin
                    marks = shadow.offset(self._copy_of(span, offset, self.thread + lane))
                    yield span._replace(offset=offset), lane, marks

    def _any(self, slots: Value, count: Value) -> Value:
        """The lanes that are marked in some consecutive slots."""
        union = self.code.variable(self.mark.vector(), 0)
        with self.code.count(count) as index:
            union.set(union.get() | slots.offset(index * (LANES * self.width)).load(union.type))
        return union.get().ne(0).ballot()

    def _fetch(self) -> None:
        """The marks of `size` bytes in each lane, into the slots from `stage` on."""
        code, state = self.code, self.state
        lanes, addresses, size, stage, site = code.arguments[4:]
        with code.when(state["marked"].ne(0)):
            code.fill(self.slot(stage), 0, (size * (LANES * self.width)).resize(64))

        def at_once(marks: Value) -> Value:
            return self._any(marks, size).ne(0).resize(32, signed=True)

        never = code.constant(I1, 0)
        with (
            self._each_access(lanes, addresses, size, never, at_once) as (span, lane, marks),
            code.when(self._has_marks(marks, size)),
            code.count(size) as byte,
        ):
            mark = marks.offset(byte * self.width).load(self.mark)
            self.slot(stage + byte, lane).store(self.loaded(mark, span, self.thread + lane, site))
            self.flags(span).store(code.constant(I8, MARKED | READ))
            state["marked"] = 1
        code.leave()

    def _has_marks(self, marks: Value, size: Value) -> Value:
        code, found = self.code, self.code.variable(I1, 0)
        fours = integer(4 * self.mark.bits)
        with code.count(size // 4) as index:
            found.set(found.get() | marks.offset(index * (4 * self.width)).load(fours).ne(0))
        with code.count(size, size & -4) as index:
            found.set(found.get() | marks.offset(index * self.width).load(self.mark).ne(0))
        return found.get()

    def _put(self) -> None:
        """The opposite. `pairs`, if not null, says where in the stage each two bytes are."""
        code = self.code
        lanes, addresses, size, pairs, merges = code.arguments[4:]
        has_marks = code.variable(I32, 0)
        with code.when(self.state["marked"].ne(0)):
            staged = pairs.ne(0).select(size.like(STAGE), size)
            has_marks.set(self._any(self.slot(1), staged))
        is_marked = has_marks.get().ne(0)
        lanes = (merges.ne(0) & ~is_marked).select(0, lanes)

        def at_once(marks: Value) -> int:
            code.fill(marks, 0, (size * (LANES * self.width)).resize(64))
            return 0

        with self._each_access(lanes, addresses, size, is_marked, at_once, True) as (
            span,
            lane,
            marks,
        ):
            with code.when(~is_marked):
                code.fill(marks, 0, (size * self.width).resize(64))
            with code.when(is_marked), code.count(size) as byte:
                staged_at = code.variable(I32, byte * LANES + lane)
                with code.when(pairs.ne(0)):
                    pair = self._index(pairs, (lane * size + byte) // 2)
                    staged_at.set(pair + byte % 2 * LANES)
                mark = self.slot(1, staged_at.get()).load(self.mark)
                self._leave(span, marks.offset(byte * self.width), mark, merges.ne(0))
        code.leave()

    def _leave(self, span: Span, place: Value, mark: Value, merges: Value) -> None:
        old = place.load(self.mark)
        new = merges.select(old.max(mark), mark)
        with self.code.when(new.ne(old)):  # pages that are never written take no memory
            place.store(new)
            self.flags(span).store(self.flags(span).load(I8) | MARKED)

    def _open_product(self) -> None:
        code, state = self.code, self.state
        state["pieces"], (state["columns"], state["transposes"]) = 0, code.arguments[4:]
        code.fill(self.slot(1), 0, code.constant(I64, POOL * self.width))
        code.leave()

    def line_of(self, piece: Value, byte: Value) -> Value:
        """The place in the pool of a byte of a piece. Eight lines come as two lots of eight."""
        first = piece // 16 * 8
        side = (first >= self.state["columns"]).resize(32)
        is_transposed = (self.state["transposes"] >> side & 1).ne(0)
        return first + is_transposed.select(byte // 2, piece % 8)

    def _pool(self, source: Value, site: Value) -> None:
        code, state, size = self.code, self.state, site.like(PIECE_BYTES)
        span, number = span_at(self.worker, source, size), state["pieces"]
        state["pieces"] = number + 1
        self.note_piece(number, span)
        with code.when(self.flags(span).load(I8).ne(0)):
            marks = self.shadow(span, self.thread)
            with code.each_lane(
                marks.load(self.mark.vector(PIECE_BYTES)).ne(0).bitcast(I16).resize(32)
            ) as byte:
                mark = marks.offset(byte * self.width).load(self.mark)
                mark = self.loaded(
                    mark, span._replace(offset=span.offset + byte.resize(64)), self.thread, site
                )
                place = self.slot(1, self.line_of(number, byte))
                place.store(place.load(self.mark).max(mark))
                state["marked"] = 1

    def _copy(
        self, to: Value, source: Value, size: Value, valid: Value, merges: Value, site: Value
    ) -> None:
        code = self.code
        target, origin = span_at(self.worker, to, size), span_at(self.worker, source, valid)
        is_marked = origin.is_sound & self.flags(origin).load(I8).ne(0)
        with code.when(target.is_sound & self._shadow(target).ne(0)), code.count(size) as byte:
            mark, distance = code.variable(self.mark, 0), byte * self.width
            with code.when(is_marked & (byte < valid)):
                found = self.shadow(origin, self.thread).offset(distance).load(self.mark)
                mark.set(self.loaded(found, origin, self.thread, site))
            self._leave(
                target, self.shadow(target, self.thread).offset(distance), mark.get(), merges
            )
