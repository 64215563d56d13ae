"""Memory that observers keep beside a kernel's own, and how machine code finds it."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
import numpy.typing as npt

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, I64, POINTER, Value
from labkit.ptx.runtime.addresses import holds, region_holding
from labkit.ptx.runtime.layout import Record, Region, Worker

_MAPPED_FROM = 2**17  # bytes
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE


def untouched(count: int, dtype: npt.DTypeLike) -> np.ndarray:
    """Zeros that take memory a small page at a time, and only where they are written."""
    size = count * np.dtype(dtype).itemsize
    if size < _MAPPED_FROM:
        return np.zeros(count, dtype)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    return np.frombuffer(mmap.mmap(-1, size, flags), dtype)


def entry(structure: type[ctypes.Structure], table: Value, index: Value) -> Record:
    return Record(structure, table.offset(index.resize(64) * ctypes.sizeof(structure)))


class Span(NamedTuple):
    """Where an access lies."""

    region: Record
    number: Value  # the region's
    offset: Value
    is_sound: Value  # if not, the kernel itself is about to fault


def span_at(worker: Record, address: Value, size: Value) -> Span:
    region, offset = region_holding(worker, address)
    table = worker["regions"]
    distance = region.pointer.convert("ptrtoint", I64) - table.convert("ptrtoint", I64)
    is_sound = holds(region, "readable", offset, size.resize(64))
    return Span(region, (distance // ctypes.sizeof(Region)).resize(32), offset, is_sound)


@contextmanager
def each_region(
    worker: Record, code: Builder, mask: Value, addresses: Value, size: Value
) -> Iterator[tuple[Span, Value, Value]]:
    """Run the body for each region that a warp's access touches, and nearly always that is one.

    It gets the first lane's span, the lanes that are in bounds there, and the region's address.
    """
    remaining, everyone = code.variable(I32, mask), addresses.load(I64.vector())
    with code.loop() as leave_if:
        pending = remaining.get()
        leave_if(pending.eq(0))
        first = addresses.offset(pending.count_zeros(leading=False) * 8).load(I64)
        span = span_at(worker, first, size)
        leave_if(~span.is_sound)
        origin, last = first - span.offset, span.region["readable"] - size.resize(64)
        lanes = (everyone - origin <= last).ballot() & pending
        remaining.set(pending & ~lanes)
        yield span, lanes, origin


class Piece(NamedTuple):
    """Some bytes of an asynchronous copy or product, as it is issued or has just landed."""

    worker: Record
    has_landed: Value
    reduces: Value
    site: Value  # among the executable's
    thread: Value
    to: Value  # 0 if nothing is written
    source: Value
    size: Value
    valid: Value  # the bytes that are read
    barrier: Value  # 0 if it lands by its own thread's wait


@contextmanager
def piece_hook(
    unit: Unit, name: str, state: type[ctypes.Structure], field: str
) -> Iterator[tuple[Builder, Piece]]:
    """Define a `watch_async`. It ends by calling the one that was there before it."""
    types = (POINTER, I32, I32, I32, I64, I64, I32, I32, I64, POINTER)
    code = unit.function(name, I32, *types)
    pointer, event, *rest, _ = code.arguments
    worker = Record(Worker, pointer)
    yield code, Piece(worker, (event & 1).ne(0), (event & 2).ne(0), *rest)
    earlier = Record(state, worker[field])["earlier_hook"]
    with code.when(earlier.ne(0)):
        code.call(I32, earlier, *code.arguments)
    code.leave(0)


def install(worker: Worker, field: str, state: ctypes.Structure, hook: str) -> None:
    setattr(worker, field, ctypes.addressof(state))
    state.earlier_hook, worker.watch_async = worker.watch_async, llvm.address_of_symbol(hook)
