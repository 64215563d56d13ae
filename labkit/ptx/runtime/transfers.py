"""Checked loads and stores at any addresses: for each access that is not one plain vector."""

from collections.abc import Callable
from typing import NamedTuple

from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.lanes import permute
from labkit.ptx.llvm.values import (
    I1,
    I32,
    LANES,
    POINTER,
    Value,
    concatenate,
    deinterleave,
    integer,
    interleave,
)
from labkit.ptx.runtime.addresses import WINDOW, holds, region_at, region_holding
from labkit.ptx.runtime.layout import Fault, Record, Worker, fail

SIZES = (1, 2, 4, 8, 16, 32)


def checked_place(
    worker: Record, address: Value, size: int, writes: bool, site: Value | int, thread: Value
) -> tuple[Record, Value]:
    """The region of one thread's access, and its offset on the host. A bad access faults."""
    code, (region, offset) = address.code, region_holding(worker, address)
    is_inside = holds(region, "readable", offset, size)
    is_allowed = code.variable(I1, is_inside)
    if writes:
        worker["needs_poison"] = 1
        with code.when(is_inside & region["writable"].eq(0), rarely=True):
            is_allowed.set(0)
            with code.when(region["permits"].ne(0)):
                permits = region["permits"].offset(offset).load(integer(8 * size))
                is_allowed.set(permits.eq(int.from_bytes(b"\1" * size)))
    with code.when(~is_allowed.get() | (address & (size - 1)).ne(0), rarely=True):
        fault = Fault.WRITE if writes else Fault.READ
        fail(worker, fault, site=site, thread=thread, address=address, size=size)
    return region, (offset & region["fold"]) + region["stride"] * thread.resize(64)


class Transfer(NamedTuple):
    """function(worker, site, the warp's first thread, mask, addresses, data), compiled when needed.

    Each lane moves `count` integers. In `data` they lie as in memory, or else `in_columns`.
    """

    writes: bool
    bits: int
    count: int  # type: ignore[assignment]
    in_columns: bool
    address_bits: int

    @property
    def name(self) -> str:
        return "labkit_transfer_" + "_".join(str(int(field)) for field in self)

    def __call__(self, unit: Unit) -> None:
        code = unit.function(self.name, I32, POINTER, I32, I32, I32, POINTER, POINTER)
        _Definition(self, *code.arguments).define()


class _Definition:
    def __init__(
        self,
        transfer: Transfer,
        worker: Value,
        site: Value,
        first_thread: Value,
        mask: Value,
        addresses: Value,
        data: Value,
    ) -> None:
        self.transfer, self.code, self.worker = transfer, worker.code, Record(Worker, worker)
        self.site, self.first_thread, self.mask = site, first_thread, mask
        self.addresses, self.data = addresses, data
        self.size = transfer.bits * transfer.count // 8
        self.own = integer(transfer.bits).vector(transfer.count)  # what one lane moves
        self.all = self.own.vector(transfer.count * LANES)
        self.staged = self.code.buffer(self.size * LANES) if transfer.in_columns else data

    def define(self) -> None:
        code, transfer, mask, size = self.code, self.transfer, self.mask, self.size
        with code.when(mask.eq(0)):
            code.leave(0)
        # Nearly always the lanes stay inside one buffer, and one check serves them all.
        first = self._address(mask.count_zeros(leading=False))
        if first.bits == 32:
            region = region_at(self.worker, first)
            offset = first - region["start"].resize(32)
        else:
            region, offset = region_holding(self.worker, first)
        offsets = self.addresses.load(first.type.vector()).freeze() - (first - offset)
        length = region["writable" if transfer.writes else "readable"].resize(first.bits)
        is_bad = (offsets > length - size) | ((offsets + (first - offset)) & (size - 1)).ne(0)
        with code.usually((is_bad.ballot() & mask).eq(0) & (length >= size)) as otherwise:
            self._inside(region, offsets, offset)
            otherwise()
            self._each_lane(self._checked)
        code.leave(0)

    def _address(self, lane: Value) -> Value:
        bits = self.transfer.address_bits
        return self.addresses.offset(lane * (bits // 8)).load(integer(bits))

    def _inside(self, region: Record, offsets: Value, first: Value) -> None:
        code, mask, size, host = self.code, self.mask, self.size, region["host"]
        lanes, stride = code.lane_ids(first.type), region["stride"]
        is_even = (offsets.ne(lanes * size + first).ballot() | ~mask).eq(0)
        with code.when(is_even & stride.eq(0)):
            memory = host.offset(first.resize(64) & region["fold"])
            if self.transfer.writes:
                memory.store(self._given())
            else:
                self._give(memory.load(self.all))
            code.leave(0)
        if self.transfer[:3] == (False, 32, 1) and code.unit.target.has("avx512f"):
            self._from_window(region, offsets, first)
        if first.bits == 64:
            offsets &= region["fold"]
        table = code.buffer(8 * LANES)
        table.store(offsets)
        with code.when(stride.ne(0)):
            if self.transfer.writes:
                self.worker["needs_poison"] = 1
            table.store(
                offsets + (lanes + self.first_thread.resize(first.bits)) * stride.resize(first.bits)
            )

        def place(lane: Value | int) -> Value:
            # Volatile, or LLVM would take the offsets out of a vector one by one.
            return host.offset(
                table.offset(lane * (first.bits // 8)).load(first.type, volatile=True)
            )

        if not self.transfer.writes:
            with code.when(mask.eq(-1)):
                self._give(concatenate([place(lane).load(self.own) for lane in range(LANES)]))
                code.leave(0)
        self._each_lane(place)

    def _from_window(self, region: Record, offsets: Value, first: Value) -> None:
        """Words that lie within 128 bytes, as those of a tile's row do, take one permutation."""
        code, span = self.code, region["read_span"].resize(first.bits)
        start = first.min(span - 4 * LANES) & -4
        near = offsets - start
        with code.when(((near >= 4 * LANES).ballot() & self.mask).eq(0) & (span >= 4 * LANES)):
            self._give(permute(region["host"].offset(start).load(self.all), near.resize(32) >> 2))
            code.leave(0)

    def _checked(self, lane: Value) -> Value:
        address = self._address(lane)
        generic = address if address.bits == 64 else address.resize(64) | WINDOW
        thread, writes = self.first_thread + lane, self.transfer.writes
        region, offset = checked_place(self.worker, generic, self.size, writes, self.site, thread)
        return region["host"].offset(offset)

    def _each_lane(self, place: Callable[[Value], Value]) -> None:
        writes, in_columns = self.transfer.writes, self.transfer.in_columns
        if writes and in_columns:
            self.staged.store(self._given())
        with self.code.each_lane(self.mask) as lane:
            memory, register = place(lane), self.staged.offset(lane * self.size)
            source, target = (register, memory) if writes else (memory, register)
            target.store(source.load(self.own))
        if in_columns and not writes:
            self._give(self.staged.load(self.all))

    def _columns(self) -> list[Value]:
        return [
            self.data.offset(n * self.size * LANES // self.transfer.count)
            for n in range(self.transfer.count)
        ]

    def _given(self) -> Value:
        if not self.transfer.in_columns:
            return self.data.load(self.all)
        return interleave([column.load(self.own.vector()) for column in self._columns()])

    def _give(self, loaded: Value) -> None:
        if not self.transfer.in_columns:
            return self.data.store(loaded)
        for column, value in zip(self._columns(), deinterleave(loaded), strict=True):
            column.store(value)
        return None
