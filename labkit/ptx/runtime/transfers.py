"""Checked loads and stores, a lane at a time: for any access that is not one plain vector."""

from functools import partial

from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I1, I8, I32, I64, LANES, POINTER, Value, integer
from labkit.ptx.runtime.addresses import holds, region_holding
from labkit.ptx.runtime.layout import Fault, Record, Worker, fail

SIZES = (1, 2, 4, 8, 16, 32)


def transfer_name(size: int, writes: bool) -> str:
    return f"labkit_{'store' if writes else 'load'}{size}"


def checked_place(
    worker: Record, address: Value, size: int, writes: bool, site: Value | int, thread: Value
) -> tuple[Record, Value]:
    """The region of one thread's access, and its offset on the host. A bad access faults."""
    code, (region, offset) = address.code, region_holding(worker, address)
    is_inside = holds(region, "readable", offset, size)
    is_allowed = code.variable(I1, is_inside)
    if writes:
        with code.when(is_inside & region["writable"].eq(0), rarely=True):
            is_allowed.set(0)
            with code.when(region["permits"].ne(0)):
                permits = region["permits"].offset(offset).load(integer(8 * size))
                is_allowed.set(permits.eq(int.from_bytes(b"\1" * size)))
    with code.when(~is_allowed.get() | (address & (size - 1)).ne(0), rarely=True):
        fault = Fault.WRITE if writes else Fault.READ
        fail(worker, fault, site=site, thread=thread, address=address, size=size)
    return region, (offset & region["fold"]) + region["stride"] * thread.resize(64)


def _define(unit: Unit, size: int, writes: bool) -> None:
    code = unit.function(transfer_name(size, writes), I32, POINTER, I32, I32, I32, POINTER, POINTER)
    pointer, site, first_thread, mask, addresses, data = code.arguments
    worker, type_ = Record(Worker, pointer), I8.vector(size)

    def move(lane: Value, memory: Value) -> None:
        register = data.offset(lane * size)
        source, target = (register, memory) if writes else (memory, register)
        target.store(source.load(type_))

    # Nearly always the lanes stay inside one buffer, and one check serves them all.
    first = addresses.offset((mask.count_zeros(leading=False) & 31) * 8).load(I64)
    (region, offset), everyone = region_holding(worker, first), addresses.load(I64.vector())
    start, stride = first - offset, region["stride"]
    length = region["writable" if writes else "readable"]
    is_bad = (everyone - start > length - size) | (everyone & (size - 1)).ne(0)
    with code.when((is_bad.ballot() & mask).eq(0) & (length >= size) & region["fold"].eq(-1)):
        origin = region["host"].offset(stride * first_thread.resize(64) - start)
        with code.when((everyone.ne(first).ballot() & mask).eq(0) & stride.eq(0) & (not writes)):
            data.store(origin.offset(first).load(type_).shuffle(list(range(size)) * LANES))
            code.leave(0)
        with code.each_lane(mask) as lane:
            move(
                lane, origin.offset(addresses.offset(lane * 8).load(I64) + stride * lane.resize(64))
            )
        code.leave(0)

    with code.each_lane(mask) as lane:
        address = addresses.offset(lane * 8).load(I64)
        region, offset = checked_place(worker, address, size, writes, site, first_thread + lane)
        move(lane, region["host"].offset(offset))
    code.leave(0)


# By name. Each is compiled when a kernel first needs it, which saves a first result some time.
TRANSFERS = {
    transfer_name(size, writes): partial(_define, size=size, writes=writes)
    for size in SIZES
    for writes in (False, True)
}
