"""What is known of a kernel before it is compiled, and what lasts from launch to launch."""

import struct

import numpy as np

from labkit.errors import InvalidPtx
from labkit.ptx.passes.cooperation import with_workspace
from labkit.ptx.passes.flow import Loop, build_blocks, schedule
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.recursion import callee_of
from labkit.ptx.passes.traits import blocks_communicate, order_matters, parameters_stored
from labkit.ptx.passes.waiting import allow_waiting
from labkit.ptx.runtime.addresses import HEAP, AddressMap, assign_addresses
from labkit.ptx.runtime.host_calls import Heap
from labkit.ptx.syntax.tree import TYPE_BITS, Immediate, Symbol, Variable

_STRUCT_CODES = {16: ">e", 32: ">f", 64: ">d"}


class Image:
    def __init__(self, routine: Routine, origin: str) -> None:
        self.routine = routine = allow_waiting(with_workspace(routine))
        body = routine.body
        self.calls = {name for i in body if (name := callee_of(i))}
        self.addresses = assign_addresses(routine, heap="malloc" in self.calls)
        self.contents = initial_contents(self.addresses, origin)
        self.heap = Heap(self.addresses.symbols.get(HEAP.name, 0), HEAP.size)
        self.static_shared = sum(v.size for v in routine.variables.values() if v.space == "shared")
        self.loops = any(isinstance(node, Loop) for node in schedule(build_blocks(body)))
        self.is_serial = blocks_communicate(body)
        self.order_matters = order_matters(body)
        self.parameters_stored = parameters_stored(routine)


def immediate_bits(immediate: Immediate, bits: int) -> int:
    """A literal's bits in a type of this width. A float literal is rounded to that width."""
    if immediate.float_bits in (None, bits) or bits not in _STRUCT_CODES:
        return immediate.value % 2**bits
    stored = immediate.value.to_bytes(immediate.float_bits // 8)
    (number,) = struct.unpack(_STRUCT_CODES[immediate.float_bits], stored)
    try:
        return int.from_bytes(struct.pack(_STRUCT_CODES[bits], number))
    except OverflowError:
        return int.from_bytes(struct.pack(_STRUCT_CODES[bits], number * float("inf")))


def initial_contents(addresses: AddressMap, origin: str) -> dict[int, np.ndarray]:
    """The __device__ and __constant__ variables, by slot."""
    contents = {}
    for slot, variable in addresses.variables.items():
        if variable.space in ("global", "const"):
            contents[slot] = np.zeros(variable.size, np.uint8)
            data = _initialiser(variable, addresses, origin)
            contents[slot][: len(data)] = np.frombuffer(data, np.uint8)
    return contents


def _initialiser(variable: Variable, addresses: AddressMap, origin: str) -> bytes:
    bits, data = TYPE_BITS[variable.type], bytearray()
    for item in variable.initial:
        if isinstance(item, Symbol) and item.name in addresses.symbols:
            item = Immediate(addresses.generic(item.name) + item.offset >> item.shift)
        elif isinstance(item, Symbol):
            item = Immediate(0)  # a function from outside, as in a table of virtual functions
        if not isinstance(item, Immediate):
            raise InvalidPtx(
                f"{origin} line {variable.line}: {variable.name} needs constant values."
            )
        data += immediate_bits(item, bits).to_bytes(bits // 8, "little")
    return bytes(data)
