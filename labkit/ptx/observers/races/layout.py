"""The structures that Python and machine code share when looking for races."""

import ctypes
from ctypes import c_uint8, c_uint32, c_uint64, c_void_p
from enum import IntEnum, IntFlag
from typing import Any, Generic, TypeVar

from labkit.ptx.limits import MAX_THREADS
from labkit.ptx.llvm.values import LANES
from labkit.ptx.runtime.layout import BARRIERS

MAX_NODES = 2**23
MAX_CELLS = 2**23  # of one array
MAX_RACES = 63
HASHED = 2**12  # entries in each of the Book's caches
FIELD = "watch2"  # of the Worker
NO_REGION = 2**32 - 1


class Role(IntFlag):
    """What an access does. Up to STALE, these stay with it in a cell."""

    READS = 0
    WRITES = 1
    STRONG = 2  # it is meant to meet other strong accesses: an atomic, or a flag's
    NARROW = 4  # but only those of its own block
    IN_FLIGHT = 8  # asynchronous, and not yet waited for
    DETACHED = 16  # it has landed at an mbarrier, and so belongs to no thread
    STALE = 32  # a read of the value before the present one
    ACQUIRES = 64
    TESTS = 128  # the thread acts on what it finds, and so knows of the atomics that came first


class Level(IntEnum):
    """What is ordered before a thread: all of it, and the parts that fences let it pass on."""

    KNOWN = 0
    FOR_BLOCK = 1
    FOR_GRID = 2


class Covers(IntEnum):
    """Which earlier accesses a node stands for, besides those of its parents."""

    NOTHING = 0
    READS = 1  # of some lanes
    LANES = 2
    BLOCK = 3
    LANDING = 4  # the DETACHED ones that bear its own number


class Distance(IntEnum):
    ORDERED = 0
    LANES = 1
    WARPS = 2
    BLOCKS = 3


Number = TypeVar("Number", bound=Any)


class Access(Generic[Number]):
    """64 bits, of an int or of a Value. Its time is the number of the latest node."""

    ROLE, THREAD, TIME = 18, 24, 34

    def __init__(self, bits: Number) -> None:
        self.bits = bits

    @property
    def site(self) -> Number:
        return self.bits & 2**self.ROLE - 1  # type: ignore[no-any-return]

    @property
    def thread(self) -> Number:
        return self.bits >> self.THREAD & MAX_THREADS - 1  # type: ignore[no-any-return]

    @property
    def time(self) -> Number:
        return self.bits >> self.TIME  # type: ignore[no-any-return]

    def role(self, flags: Role) -> Number:
        return self.bits & int(flags) << self.ROLE  # type: ignore[no-any-return]


def _fields(type_: type, names: str) -> list[tuple[str, type]]:
    return [(name, type_) for name in names.split()]


class Node(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "older newer"),  # its parents
        *_fields(c_uint32, "block who lanes"),  # who: a warp's first thread, plus Covers
        *_fields(c_uint32, "search reached_from published_at"),  # these only save work
    )


class Cell(ctypes.Structure):
    """The history of up to four bytes. Most never need their Crowd, whose page stays untouched.

    `is_crowded` is 0, 1, or a stamp that says for whom the cell has seen enough reads.
    """

    _fields_ = (*_fields(c_uint64, "write read"), *_fields(c_uint32, "value is_crowded"))


class Crowd(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint64, "far_read update far_update"),  # an update is a strong write
        ("repeat", c_uint64),  # the latest write of the same value that raced with the Cell's
        ("repeaters", c_uint32),  # the lanes of that warp which made one
        *_fields(c_uint32, "for_block for_grid padding"),  # the nodes that were released here
    )


class Shadow(ctypes.Structure):
    """One for each region. It has no cells if the kernel cannot write there."""

    _fields_ = (
        *_fields(c_void_p, "cells crowds"),
        *_fields(c_uint64, "shift count"),  # a cell stands for 2^shift bytes
        *_fields(c_uint32, "is_shared overran"),
    )


class Race(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint64, "earlier later offset"),
        *_fields(c_uint32, "earlier_block later_block region distance"),
    )


class Book(ctypes.Structure):
    """One for each launch."""

    _fields_ = (
        *_fields(c_void_p, "nodes stack"),
        *_fields(c_uint32, "latest searches is_full race_count first_copy_site"),
        ("joins", c_uint32 * HASHED),  # by their parents
        ("finds", c_uint32 * HASHED),  # nodes that a search came by, by whom they cover
        ("reported", c_uint8 * HASHED),  # numbers of races, by their two sites
        ("races", Race * (MAX_RACES + 1)),  # from 1
    )


class State(ctypes.Structure):
    """One for each resident block."""

    _fields_ = (
        *_fields(c_void_p, "book shadows earlier_hook"),
        ("block", c_uint64),
        *_fields(c_uint32, "began met"),  # the times of its start, and of its last whole barrier
        ("gathered", c_uint32 * len(Level) * BARRIERS),
        ("waiting", c_uint32 * BARRIERS),  # masks of warps
        ("received", c_uint32 * len(Level) * LANES),  # by warp
        ("heads", c_uint32 * len(Level) * MAX_THREADS),  # by warp, then level, then lane
    )
