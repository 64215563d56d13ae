"""The machine code that holds each access against the earlier ones at its address.

A cell keeps the last plain write, and two each of the reads and of the strong writes since: the
latest, and the one whose thread is furthest from it. Whoever conflicts with any of them conflicts
with one of those two, as long as only whole blocks and whole warps synchronise.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I1, I8, I32, I64, LANES, POINTER, VOID, Value, integer
from labkit.ptx.observers.races.layout import (
    FIELD,
    HASHED,
    MAX_RACES,
    NO_REGION,
    Access,
    Cell,
    Covers,
    Crowd,
    Distance,
    Level,
    Race,
    Role,
    Shadow,
    State,
)
from labkit.ptx.observers.races.order import PREFIX, Order
from labkit.ptx.observers.shadows import Piece, Span, each_region, entry, piece_hook, span_at
from labkit.ptx.runtime.layout import Record

PIECE_HOOK = PREFIX + "piece"
_KEPT_ROLES = 2 * int(Role.STALE) - 1
# Where such accesses are kept: first in a Cell, and then in its Crowd.
_READS, _WRITES = ("read", "far_read"), ("write", "repeat", "update", "far_update")


def define_cells(unit: Unit) -> None:
    _Cells(Order.function(unit, "judge", I64, I64, I32, I64)).define_judge()
    _Cells(Order.function(unit, "visit", I64, I32, I32, I64, I32, POINTER, I32)).define_visit()
    _Cells(Order.probe(unit, "access", I32, POINTER, I32, I32, I32, POINTER)).define_access()
    _Cells(Order.probe(unit, "allocated", I32, POINTER, POINTER)).define_allocated()
    _Cells(Order.probe(unit, "too_early", I32, I32)).define_too_early()
    with piece_hook(unit, PIECE_HOOK, State, FIELD) as (code, piece):
        cells = _Cells(code, piece.thread)
        with code.when(~cells.is_full()):
            cells.follow(piece)


def _has(roles: Value, flags: Role) -> Value:
    return (roles & int(flags)).ne(0)


def _is(access: Access[Value], flags: Role) -> Value:
    return access.role(flags).ne(0)


class _Cells(Order):
    # Accesses

    def _access(self, time: Value, roles: Value | int, site: Value) -> Access[Value]:
        low = (self.thread << Access.THREAD - Access.ROLE | roles & _KEPT_ROLES).resize(64)
        site = site.min(2**Access.ROLE - 1).resize(64)
        return Access(time.resize(64) << Access.TIME | low << Access.ROLE | site)

    def _shadow(self, region: Value) -> Record:
        return entry(Shadow, self.state["shadows"], region)

    def _block_of(self, access: Access[Value]) -> Value:
        return self.node(access.time)["block"]

    def _distance(self, earlier: Access[Value]) -> Value:
        """ORDERED only if that is plain without a search."""
        apart = earlier.thread.resize(32) ^ self.thread
        is_past = apart.eq(0) | (earlier.time.resize(32) < self.met)
        is_past &= ~_is(earlier, Role.IN_FLIGHT | Role.DETACHED)
        near = (apart < LANES).select(self.number(Distance.LANES), Distance.WARPS)
        near = is_past.select(Distance.ORDERED, near)
        return self._block_of(earlier).eq(self.block).select(near, Distance.BLOCKS)

    def define_access(self) -> None:
        """Of a warp's lanes. `data`, if not null, is what they store."""
        code, first = self.code, self.thread
        lanes, addresses, size, site, roles, data = code.arguments[2:]
        with (
            each_region(self.worker, code, lanes, addresses, size) as (span, there, origin),
            code.when(self._shadow(span.number)["cells"].ne(0)),
        ):
            self._open(span.number)
            time, region, width = self.now(), span.number, self.width.resize(32)
            is_plain = ~_has(roles, Role.STRONG) & (span.region["readable"] <= self.extent)
            is_plain &= data.ne(0) | ~_has(roles, Role.WRITES)
            with code.each_lane(there) as lane:
                self.thread = first + lane
                self.mine = mine = self._access(time, roles, site)
                offset, stored = (
                    addresses.offset(lane * 8).load(I64) - origin,
                    data.offset(lane * size),
                )
                done = code.variable(I32, 0)
                with code.when(is_plain), code.loop() as leave_if:
                    leave_if(done.get() >= size)
                    self._select_cell(offset + done.get().resize(64) >> self.shift)
                    leave_if(~self._passes_quickly(stored.offset(done.get())))
                    done.set(done.get() + width)
                with code.when(done.get() < size):
                    start, rest = offset + done.get().resize(64), size - done.get()
                    values = stored.offset(done.get()), data.ne(0).select(rest, 0)
                    self.call(VOID, "visit", mine.bits, roles, region, start, rest, *values)
        code.leave()

    def _passes_quickly(self, data: Value) -> Value:
        """Make the commonest accesses without a call: those that meet no other thread's."""
        code, cell, writes = self.code, self.cell, _is(self.mine, Role.WRITES)
        stamp = cell["is_crowded"]
        passes = code.variable(
            I1, ~writes & (stamp.eq(self._stamp(False)) | stamp.eq(self._stamp(True)))
        )
        with code.when(~passes.get() & (stamp.eq(0))):
            write, read = self._held(cell, "write"), self._held(cell, "read")
            passes.set(~self._may_race(write) & ~self._may_race(read))
            with code.when(passes.get() & ~writes):
                cell["read"] = self.mine.bits
            with code.when(passes.get() & writes):
                cell["write"], cell["value"] = self.mine.bits, self._value(data)
                cell["read"] = self._stale(read)
        return passes.get()

    def _stamp(self, for_any_warp: Value | bool) -> Value:
        """Marks a cell to which more reads at this time, by this warp or by any, add nothing."""
        warp = self.thread // LANES + 1
        scope = (
            for_any_warp.select(0, warp)
            if isinstance(for_any_warp, Value)
            else warp * (not for_any_warp)
        )
        return self.mine.time.resize(32) * (2 * LANES) + scope

    def _open(self, region: Value) -> None:
        self.shadow = shadow = self._shadow(region)
        self.region, self.is_shared, self.shift = region, shadow["is_shared"].ne(0), shadow["shift"]
        self.width, self.extent = 1 << self.shift, shadow["count"] << self.shift
        self.cells, self.crowds = shadow["cells"], shadow["crowds"]
        # Shared memory's cells still hold what earlier blocks did.
        self.floor = self.is_shared.select(self.state["began"], 1).resize(64)

    def _select_cell(self, index: Value) -> None:
        self.offset = index << self.shift
        self.cell, self.crowd = entry(Cell, self.cells, index), entry(Crowd, self.crowds, index)

    def _value(self, data: Value) -> Value:
        """One cell's bytes."""
        value = self.code.variable(I32, data.load(I8).resize(32))
        for size in (2, 4):
            with self.code.when(self.width.eq(size)):
                value.set(data.load(integer(8 * size)).resize(32))
        return value.get()

    @contextmanager
    def _each_cell(self, region: Value, offset: Value, size: Value) -> Iterator[Value]:
        """Sets `cell` and `crowd`, and gives the cell's distance from `offset`."""
        self._open(region)
        end = offset + size.resize(64)
        with self.code.when(end > self.extent, rarely=True):
            self.shadow["overran"] = 1
        first, stop = offset >> self.shift, end.min(self.extent) + self.width - 1 >> self.shift
        with self.code.count(stop, first) as index:
            self._select_cell(index)
            yield index - first << self.shift

    def define_visit(self) -> None:
        """One thread's access. A plain write stores `valid` bytes of `data`, and then zeros."""
        code = self.code
        bits, roles, region, offset, size, data, valid = code.arguments[2:]
        self.mine = mine = Access(bits)
        with self._each_cell(region, offset, size) as distance:
            writes, is_strong = _is(mine, Role.WRITES), _is(mine, Role.STRONG)
            with code.when(~writes):
                self._read()
            with code.when(writes & ~is_strong):
                value = code.variable(I32, 0)
                with code.when(distance < valid.resize(64)):
                    value.set(self._value(data.offset(distance)))
                self._write(value.get())
            with code.when(is_strong):
                self._signal(roles, distance.eq(0))
        code.leave()

    # One cell

    def _held(self, record: Record, field: str) -> Access[Value]:
        """An access of 0 is none."""
        bits = record[field]
        return Access((Access(bits).time < self.floor).select(0, bits))

    def _may_race(self, earlier: Access[Value]) -> Value:
        return earlier.bits.ne(0) & self._distance(earlier).ne(Distance.ORDERED)

    def _judge(self, earlier: Access[Value], condition: Value | int = 1) -> None:
        with self.code.when(earlier.bits.ne(0) & condition):
            self.call(VOID, "judge", earlier.bits, self.mine.bits, self.region, self.offset)

    def _reads(self) -> list[Access[Value]]:
        return [self._held(self.cell, "read"), self._held(self.crowd, "far_read")]

    def _judge_updates(self) -> None:
        for field in ("update", "far_update"):
            self._judge(self._held(self.crowd, field))

    def _keep(self, record: Record, field: str, far_field: str) -> None:
        """An access in flight outranks all others, for even its own thread races with it."""

        def rank(access: Access[Value]) -> Value:
            rank = _is(access, Role.IN_FLIGHT).select(Distance.BLOCKS + 1, self._distance(access))
            return (access.bits.eq(0) | _is(access, Role.STALE)).select(0, rank)

        latest = self._held(record, field)
        latests_rank = rank(latest)
        with self.code.when(latests_rank.ne(0)):
            self.cell["is_crowded"] = 1
            with self.code.when(latests_rank >= rank(self._held(self.crowd, far_field))):
                self.crowd[far_field] = latest.bits
        record[field] = self.mine.bits

    def _is_of_my_warp(self, access: Access[Value]) -> Value:
        is_near = (access.thread.resize(32) ^ self.thread) < LANES
        return access.bits.ne(0) & is_near & self._block_of(access).eq(self.block)

    def _read(self) -> None:
        code, cell = self.code, self.cell
        write, is_crowded = self._held(cell, "write"), cell["is_crowded"].ne(0)
        with code.when(self._may_race(write)):
            # It is enough to come after any one of the threads that wrote this value.
            is_excused = code.variable(I1, 0)
            with (
                code.when(is_crowded),
                code.when((repeat := self._held(self.crowd, "repeat")).bits.ne(0)),
            ):
                is_own = (self.crowd["repeaters"] >> self.thread % LANES & 1).ne(0)
                is_own &= self._is_of_my_warp(repeat) & ~_is(repeat, Role.IN_FLIGHT)
                is_excused.set(is_own | self.is_ordered(repeat))
            self._judge(write, ~is_excused.get())
        with code.when(is_crowded):
            self._judge_updates()
        self._keep(cell, "read", "far_read")
        with code.when(cell["is_crowded"].ne(0)):
            far, crowd = Access(self.crowd["far_read"]), self.crowd
            is_special = _is(
                Access(far.bits | self.mine.bits),
                Role.STRONG | Role.IN_FLIGHT | Role.STALE | Role.DETACHED,
            )
            is_settled = write.bits.eq(0) | (write.time.resize(32) < self.met)
            is_settled &= ~self._may_race(write) & self._held(crowd, "update").bits.eq(0)
            apart = far.thread.resize(32) ^ self.thread
            with code.when(is_settled & ~is_special & far.time.eq(self.mine.time) & apart.ne(0)):
                cell["is_crowded"] = self._stamp(apart >= LANES)

    def _write(self, value: Value) -> None:
        code, cell, crowd = self.code, self.cell, self.crowd
        write, repeats = self._held(cell, "write"), code.variable(I1, 0)
        with code.when(write.bits.ne(0) & cell["value"].eq(value)):
            with code.when(self._may_race(write)):
                repeats.set(~self.is_ordered(write))
            with code.when(cell["is_crowded"].ne(0) & ~repeats.get()):
                repeat = self._held(crowd, "repeat")
                with code.when(repeat.bits.ne(0)):
                    repeats.set(~self.is_ordered(repeat))
        with code.when(repeats.get()):
            self._repeat()
        with code.when(~repeats.get()):
            self._judge(write, self._may_race(write))
            self._retire(cell, "read")
            with code.when(cell["is_crowded"].ne(0)):
                cell["is_crowded"] = 1
                self._retire(crowd, "far_read")
                self._judge(self._held(crowd, "repeat"))
                self._judge_updates()
                for field in ("repeat", "update", "far_update", "for_block", "for_grid"):
                    crowd[field] = 0
            cell["write"], cell["value"] = self.mine.bits, value

    def _retire(self, record: Record, field: str) -> None:
        """A read of the old value is kept for one more write, whose repeats may race with it."""
        read = self._held(record, field)
        self._judge(read, ~_is(read, Role.STALE) & self._may_race(read))
        record[field] = self._stale(read)

    def _stale(self, read: Access[Value]) -> Value:
        is_live = read.bits.ne(0) & ~_is(read, Role.STALE)
        return is_live.select(read.bits | int(Role.STALE) << Access.ROLE, 0)

    def _repeat(self) -> None:
        """Unordered writes of one value leave the same in any order."""
        crowd = self.crowd
        for read in self._reads():
            self._judge(read, _is(read, Role.STALE))
        self._judge_updates()
        others = self._is_of_my_warp(self._held(crowd, "repeat")).select(crowd["repeaters"], 0)
        crowd["repeat"], crowd["repeaters"] = self.mine.bits, others | 1 << self.thread % LANES
        self.cell["is_crowded"] = 1

    def _signal(self, roles: Value, is_first_cell: Value) -> None:
        code, crowd, writes = self.code, self.crowd, _is(self.mine, Role.WRITES)
        self.cell["is_crowded"] = 1
        with code.when(writes):
            write = self._held(self.cell, "write")
            self._judge(write, self._may_race(write))
            self._judge(self._held(crowd, "repeat"))
            for read in self._reads():
                self._judge(read, ~_is(read, Role.STALE))
            self._judge_updates()
        with code.when(_has(roles, Role.TESTS)):
            crowd["update"] = crowd["far_update"] = 0
        with code.when(writes):
            self._keep(crowd, "update", "far_update")
        with code.when(is_first_cell):
            is_wide = ~self.is_shared & ~_is(self.mine, Role.NARROW)
            for_block = self._released_for_block()
            with code.when(_has(roles, Role.ACQUIRES)):
                released = self.join(for_block, is_wide.select(crowd["for_grid"], 0))
                self.join_into(self.heads(Level.KNOWN, self.thread), released)
            with code.when(writes):
                self._release(for_block, is_wide)

    def _released_for_block(self) -> Value:
        node = self.crowd["for_block"]
        is_ours = self.node(node)["block"].eq(self.block) & (node >= self.state["began"])
        return is_ours.select(node, 0)

    def _release(self, for_block: Value, is_wide: Value) -> None:
        fenced = self.heads(Level.FOR_BLOCK, self.thread).load(I32)
        node, here = self.node(fenced), self.crowd.pointer.convert("ptrtoint", I64).resize(32)
        # A thread that spins on an atomic has nothing new to release.
        with self.code.when(fenced.ne(0) & (node["published_at"].ne(here) | for_block.eq(0))):
            node["published_at"] = here
            self.crowd["for_block"] = self.join(for_block, fenced)
            with self.code.when(is_wide):
                for_grid = self.heads(Level.FOR_GRID, self.thread).load(I32)
                self.join_into(self.crowd.address("for_grid"), for_grid)

    # Reports

    def define_judge(self) -> None:
        """Note a race, unless the two are ordered. A pair of sites keeps its furthest threads."""
        code, book = self.code, self.book
        earlier, later = map(Access, code.arguments[2:4])
        region, offset = code.arguments[4:]
        distance = self._distance(earlier)
        are_strong = _is(Access(earlier.bits & later.bits), Role.STRONG)
        is_narrow = _is(Access(earlier.bits | later.bits), Role.NARROW)
        with code.when(distance.eq(0) | (are_strong & ~(is_narrow & distance.eq(Distance.BLOCKS)))):
            code.leave()
        key = earlier.site.min(later.site) * 1031 + earlier.site.max(later.site)
        reported = book.address("reported").offset(key % HASHED)

        def race() -> Record:
            return entry(Race, book.address("races"), reported.load(I8))

        with code.when(race()["distance"] >= distance):
            code.leave()
        with code.when(self.is_ordered(earlier)):
            code.leave()
        with code.when(reported.load(I8).eq(0)):
            book["race_count"] = (book["race_count"] + 1).min(MAX_RACES)
            reported.store(book["race_count"].resize(8))
        found = race()
        found["earlier"], found["later"], found["offset"] = earlier.bits, later.bits, offset
        found["earlier_block"], found["later_block"] = self._block_of(earlier), self.block
        found["region"], found["distance"] = region, distance
        code.leave()

    def define_allocated(self) -> None:
        """What malloc hands out again has no history."""
        code, (lanes, addresses, sizes) = self.code, self.code.arguments[2:]
        with code.each_lane(lanes) as lane:
            address, size = (table.offset(lane * 8).load(I64) for table in (addresses, sizes))
            with (
                self._watched(address, size) as span,
                self._each_cell(span.number, span.offset, size),
            ):
                for record in (self.cell, self.crowd):
                    code.fill(record.pointer, 0, size.like(ctypes.sizeof(record.structure)))
        code.leave()

    # Asynchronous copies and products

    def define_too_early(self) -> None:
        """A read of an accumulator, whose product is in flight."""
        (product, reader), time = self.code.arguments[2:], self.now()
        earlier = self._access(time, int(Role.WRITES | Role.IN_FLIGHT), product)
        later = self._access(time, 0, reader)
        self.call(VOID, "judge", earlier.bits, later.bits, NO_REGION, self.code.constant(I64, 0))
        self.code.leave()

    @contextmanager
    def _watched(self, address: Value, size: Value) -> Iterator[Span]:
        with self.code.when(address.ne(0) & size.ne(0)):
            span = span_at(self.worker, address, size)
            with self.code.when(span.is_sound & self._shadow(span.number)["cells"].ne(0)):
                yield span

    def follow(self, piece: Piece) -> None:
        code, site = self.code, piece.site + self.book["first_copy_site"]
        sides = (piece.source, piece.valid), (piece.to, piece.size)
        with code.when(~piece.has_landed):
            origin = span_at(self.worker, piece.source, piece.valid)
            data = origin.region["host"].offset(origin.offset), piece.valid
            signals = piece.barrier.ne(0).select(self.number(Role.IN_FLIGHT), 0)
            writes = piece.reduces.select(signals | Role.STRONG, Role.IN_FLIGHT) | Role.WRITES
            for (address, size), roles in zip(
                sides, (self.number(Role.IN_FLIGHT), writes), strict=True
            ):
                with self._watched(address, size) as span:
                    mine = self._access(self.now(), roles, site)
                    self.call(
                        VOID, "visit", mine.bits, roles, span.number, span.offset, size, *data
                    )
        with code.when(piece.has_landed):
            time, detached = code.variable(I32, self.now()), code.variable(I32, 0)
            with self._watched(piece.barrier, self.number(1)) as span:
                with self._each_cell(span.number, span.offset, self.number(1)):
                    time.set(self._landing())
                detached.set(Role.DETACHED)
            for (address, size), role in zip(sides, (Role.READS, Role.WRITES), strict=True):
                landed = self._access(time.get(), detached.get() | int(role), site)
                with (
                    self._watched(address, size) as span,
                    self._each_cell(span.number, span.offset, size),
                ):
                    self._land(landed, *_WRITES if role else _READS)

    def _landing(self) -> Value:
        """The node that whoever waits at the present cell's mbarrier will acquire."""
        released = self._released_for_block()
        is_fresh = released.eq(self.book["latest"])
        is_fresh &= (self.node(released)["who"] % LANES).eq(Covers.LANDING)
        with self.code.when(~is_fresh):
            self.crowd["for_block"] = self.add(Covers.LANDING, 0, released)
            self.cell["is_crowded"] = 1
        return self.crowd["for_block"]

    def _land(self, landed: Access[Value], field: str, *crowds_fields: str) -> None:
        def restamp(record: Record, field: str) -> None:
            held = self._held(record, field)
            is_mine = held.thread.eq(landed.thread) & self._block_of(held).eq(self.block)
            with self.code.when(is_mine & _is(held, Role.IN_FLIGHT)):
                record[field] = landed.bits | held.role(Role.STALE | Role.STRONG)

        restamp(self.cell, field)
        with self.code.when(self.cell["is_crowded"].ne(0)):
            for crowds_field in crowds_fields:
                restamp(self.crowd, crowds_field)
