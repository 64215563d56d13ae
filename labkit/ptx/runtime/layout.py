"""The structures that Python and machine code share."""

import ctypes
from ctypes import c_uint32, c_uint64, c_void_p
from enum import IntEnum

from labkit.ptx.llvm.values import I32, I64, LANES, POINTER, Type, Value

BARRIERS = 24  # PTX's 16, and one for each warpgroup


class Fault(IntEnum):
    NONE = 0
    STOPPED = 1  # by Ctrl-C
    READ = 2
    WRITE = 3
    TRAP = 4
    DEADLOCK = 5
    BAD_BARRIER = 6
    MISSED = 7  # lanes that a collective names went to a barrier
    HOST_CALL = 8  # such as a failed assert
    MISUSE = 9  # `fault_size` is its number
    REPEATS = 10
    OVERDUE = 11  # `fault_address` is the number of turns
    OVERDUE_ROUNDS = 12
    OVERFLOW = 13  # `fault_address` is the index, and `fault_size` whether it was read as signed


def _fields(type_: type, names: str) -> list[tuple[str, type]]:
    return [(name, type_) for name in names.split()]


class Region(ctypes.Structure):
    """One buffer or variable, and where a kernel's addresses for it begin."""

    _fields_ = (
        ("host", c_void_p),
        *_fields(c_uint64, "start readable writable"),
        # Local memory has a copy for each thread, `stride` apart. A warp cannot reach those with
        # one vector access, so there the two spans are 0. Elsewhere they repeat the sizes.
        *_fields(c_uint64, "stride read_span write_span"),
        ("permits", c_void_p),  # where only some bytes may be written: 1 for each of those
        ("fold", c_uint64),  # a mask of the offset: a sampled launch touches little of a huge array
    )


class Control(ctypes.Structure):
    """What the workers of one launch share. Its fields are on cache lines of their own."""

    _fields_ = (("next_block", c_uint64), ("padding", c_uint64 * 15), ("stop", c_uint32))


class Worker(ctypes.Structure):
    """What runs one block at a time."""

    _fields_ = (
        *_fields(c_void_p, "control run_block run_warp host_call parameters thread_ids regions"),
        *_fields(c_void_p, "warps block_memory block_order python_thread"),
        *_fields(c_void_p, "watch0 watch1 watch2 watch3 watch_async"),  # for observers
        ("copies", c_void_p),  # the block's queue of asynchronous copies
        *_fields(c_uint64, "blocks chunk first_argument last_slot warp_bytes block_bytes"),
        *_fields(c_uint64, "random block clock"),
        # Steps are warp instructions, roughly counted.
        *_fields(c_uint64, "steps steps_before_block block_steps next_listen rounds"),
        *_fields(c_uint64, "max_steps max_turns largest_index"),
        # A block gets fresh poison if the last one may have written to shared or local memory.
        *_fields(c_uint32, "needs_poison has_shared"),
        *_fields(c_uint32, "outgrew_s32 outgrew_u32"),  # 1 + the first site where an index did
        *_fields(c_uint32, "threads warp_count dynamic_shared hears_signals"),
        *_fields(c_uint32, "ntid_x ntid_y ntid_z nctaid_x nctaid_y nctaid_z"),
        *_fields(c_uint32, "ctaid_x ctaid_y ctaid_z"),
        *_fields(c_uint32, "fault fault_site fault_thread fault_size"),
        ("fault_address", c_uint64),
        ("order", c_void_p * LANES),  # of the warps in a round
        # The rest is scheduler.py's. `whole` is the latest barrier that waits for the whole block.
        *_fields(c_uint32, "unfinished whole progress has_moved may_park is_parked"),
        ("arrivals", c_uint32 * (BARRIERS + 1)),  # the last stands for no barrier
    )


class Warp(ctypes.Structure):
    """A warp's state between calls. Its frame follows, from FRAME_OFFSET on."""

    _fields_ = (
        *_fields(c_uint32, "first_thread resume"),  # resume: 0 until it has slept
        *_fields(c_uint32, "lanes waking sleeping yielded idle"),  # masks; sleeping: at a barrier
        *_fields(c_uint32, "barrier barrier_site expected passes"),  # passes: bar.arrive
        *_fields(c_uint32, "missed missed_by missed_site"),  # lanes that a collective went without
        *_fields(c_uint32, "votes tally voters"),  # bar.red: its own votes, all votes, and of whom
        ("spins", c_uint32),
        ("places", c_uint32 * LANES),  # the site at which each lane last yielded
    )


FRAME_OFFSET = ctypes.sizeof(Warp)

_TYPES: dict[type, Type] = {c_void_p: POINTER, c_uint64: I64, c_uint32: I32}


class Record:
    """The fields of one of these structures, as machine code sees them."""

    def __init__(self, structure: type[ctypes.Structure], pointer: Value) -> None:
        self.structure, self.pointer = structure, pointer

    def _type(self, name: str) -> Type:
        return next(_TYPES[field[1]] for field in self.structure._fields_ if field[0] == name)

    def address(self, name: str) -> Value:
        return self.pointer.offset(getattr(self.structure, name).offset)

    def __getitem__(self, name: str) -> Value:
        return self.address(name).load(self._type(name))

    def __setitem__(self, name: str, value: Value | int) -> None:
        if not isinstance(value, Value):
            value = self.pointer.code.constant(self._type(name), value)
        self.address(name).store(value)


def fail(worker: Record, fault: Fault, **details: Value | int) -> None:
    """Note a fault, and leave the present function with a result of 1."""
    worker["fault"] = fault
    for name, value in details.items():
        worker[f"fault_{name}"] = value
    worker.pointer.code.leave(1)
