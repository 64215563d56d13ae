"""What the instructions of one kernel share while they are lowered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from labkit.ptx.codegen.formats import settle_nan
from labkit.ptx.codegen.ramps import Ramp
from labkit.ptx.llvm.builder import Builder
from labkit.ptx.llvm.values import LANES, Value
from labkit.ptx.runtime.addresses import AddressMap
from labkit.ptx.runtime.layout import FRAME_OFFSET, Record
from labkit.ptx.syntax.tree import Instruction, Register

DATA_BYTES = 64  # for each lane: enough for any access, or the arguments of assert


@dataclass(eq=False)
class Computed:
    """A float or double result whose NaN, if it is one, still has the host's bits.

    Further arithmetic does not care, so the GPU's bits are put in only when something looks.
    """

    number: Value
    inputs: tuple[Value, ...] = ()  # where a float64 NaN's payload would come from
    flushed: bool = False

    @cached_property
    def bits(self) -> Value:
        return settle_nan(self.number, self.inputs)


Held = Value | Computed | Ramp


class Registers:
    """The registers' values in the present block. Predicates are i1, and all others integers."""

    def __init__(self, load: Callable[[Register], Held]) -> None:
        self._load = load
        self._values: dict[Register, Held] = {}
        self.written: dict[Register, None] = {}  # a set that keeps its order

    def held(self, register: Register) -> Held:
        if register not in self._values:
            self._values[register] = self._load(register)
        return self._values[register]

    def __getitem__(self, register: Register) -> Value:
        held = self.held(register)
        return held if isinstance(held, Value) else held.bits

    def __setitem__(self, register: Register, value: Held) -> None:
        self._values[register] = value
        self.written[register] = None


@dataclass
class Context:
    code: Builder
    worker: Record
    warp: Record
    waking: Value  # the lanes that this call starts or wakes
    addresses: AddressMap
    whole_rows: bool  # no warp spans two rows of its block, so %tid.x rises across it
    is_long: bool  # so that the time to compile it matters more than the time to run it
    is_plain: bool  # warps wait only for the whole block, so grid.py schedules them
    sleeps: bool  # the kernel has a barrier, or yields
    may_miss: bool  # a warp's collective may run while some of its lanes are elsewhere
    is_apart: bool = False  # some lanes may be elsewhere while the present block runs
    sites: list[Instruction] = field(default_factory=list)  # what faults refer to, by index
    copy_bytes: int = 0  # for the block's queue of asynchronous copies
    warp_bytes: int = FRAME_OFFSET
    _reserved: dict[object, int] = field(default_factory=dict)
    _buffers: dict[int, Value] = field(default_factory=dict)

    def lanes_alive(self) -> Value:
        """Those that had not finished when this call began."""
        return self.waking | self.warp["sleeping"] if self.sleeps else self.waking

    def reserve(self, key: object, size: int) -> Value:
        """A place in the warp's frame, which outlasts barriers. One key has one place."""
        if key not in self._reserved:
            self._reserved[key] = self.warp_bytes + -self.warp_bytes % min(size & -size, 64)
            self.warp_bytes = self._reserved[key] + size
        return self.warp.pointer.offset(self._reserved[key])

    def scratch(self, size: int) -> Value:
        """A buffer on the stack. Instructions that ask for the same size share it."""
        if size not in self._buffers:
            self._buffers[size] = self.code.buffer(size)
        return self._buffers[size]

    @property
    def address_buffer(self) -> Value:
        return self.scratch(8 * LANES)

    @property
    def data_buffer(self) -> Value:
        return self.scratch(DATA_BYTES * LANES)
