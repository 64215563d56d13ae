"""The addresses that a kernel sees.

Every allocation and variable sits in the middle of a slot of its own, far from any other, so that
an overrun faults and never lands in a neighbour. The top bits of an address are its slot, which
indexes a table of Regions. Shared, local and constant memory have narrow slots below 2^32, since
PTX may hold their addresses in 32 bits. Their generic addresses are WINDOW higher, and the wide
slots follow. That leaves all below WINDOW to the host's own addresses, which users put in tables.
"""

import ctypes
from collections import Counter
from dataclasses import dataclass

from labkit.errors import ExecutorLimit
from labkit.ptx.limits import MAX_BYTES, check_bytes
from labkit.ptx.llvm.values import I64, POINTER, Value
from labkit.ptx.passes.link import Routine
from labkit.ptx.runtime.layout import Record, Region
from labkit.ptx.syntax.tree import Variable

WINDOW = 2**48
NARROW_SHIFT, WIDE_SHIFT = 23, 40
NARROW_SLOTS = {"shared": range(1, 128), "local": range(128, 384), "const": range(384, 511)}
PARAMETER_SLOT = 511
WINDOW_SLOT = 512  # the first wide slot, whose addresses the narrow ones have
_FIRST_FUNCTION = 0x1000  # an address that can be called, and never read
_SWIZZLE_ALIGNMENT = 1024
HEAP = Variable("the device heap", "global", "b8", 8 * 2**20, 16)


def start_of(slot: int) -> int:
    """The generic address of a slot's first byte."""
    index, shift = (slot, NARROW_SHIFT) if slot < WINDOW_SLOT else (slot - WINDOW_SLOT, WIDE_SHIFT)
    return WINDOW + (index << shift) + (1 << shift - 1)


def slot_of(address: int) -> int:
    moved = address - WINDOW
    return moved >> NARROW_SHIFT if moved < 2**32 else WINDOW_SLOT + (moved >> WIDE_SHIFT)


def _symbol_for(slot: int) -> int:
    return start_of(slot) - WINDOW * (slot < WINDOW_SLOT)


def is_narrow(address: Value) -> Value:
    """Whether a generic address is of shared, local, constant or parameter memory."""
    return address - WINDOW < 2**32


def through_window(address: Value, leaves: bool) -> Value:
    """From a narrow address to a generic one, or back."""
    return address & ~WINDOW if leaves else address | WINDOW


def _region(worker: Record, number: Value) -> Record:
    return Record(Region, worker["regions"].offset(number * ctypes.sizeof(Region)))


def region_at(worker: Record, address: Value, is_global: bool = False) -> Record:
    """The Region of an address's slot. The table ends with an empty one, for other addresses."""
    if address.bits == 32:
        return _region(worker, (address >> NARROW_SHIFT).resize(64))
    moved = address - WINDOW
    slot = ((moved >> WIDE_SHIFT) + WINDOW_SLOT).min(worker["last_slot"])
    if not is_global:
        slot = is_narrow(address).select(moved >> NARROW_SHIFT, slot)
    return _region(worker, slot)


def region_holding(worker: Record, address: Value) -> tuple[Record, Value]:
    """The Region of a generic address, and the offset in it: out of bounds if there is none.

    A slot leads only to the first of an allocation's buffers. The others are searched for, and so
    are host addresses.
    """
    code, likely = address.code, region_at(worker, address)
    region = code.variable(POINTER, likely.pointer)
    offset = code.variable(I64, address - likely["start"])
    is_elsewhere = offset.get() >= likely["readable"]
    with (
        code.when(is_elsewhere, rarely=True),
        code.count(worker["last_slot"], worker["first_argument"]) as number,
    ):
        other = _region(worker, number)
        host = other.address("host").load(I64)
        distance = address - (address < WINDOW).select(host, other["start"])
        with code.when(distance < other["readable"]):
            region.set(other.pointer)
            offset.set(distance)
    return Record(Region, region.get()), offset.get()


def holds(region: Record, limit: str, offset: Value, size: Value | int) -> Value:
    """Whether `size` bytes from `offset` are within one of a region's limits."""
    length = region[limit]
    return (offset < length) & (length - offset >= size)


@dataclass(frozen=True)
class AddressMap:
    symbols: dict[str, int]  # each in its own state space
    variables: dict[int, Variable]  # by slot
    starts: dict[int, int]  # their generic addresses
    parameter_offsets: dict[str, int]
    parameter_bytes: int
    first_argument_slot: int

    def generic(self, symbol: str) -> int:
        address = self.symbols[symbol]
        return address | WINDOW if address >> NARROW_SHIFT else address  # not a function's


def assign_addresses(routine: Routine, heap: bool) -> AddressMap:
    symbols = {name: _FIRST_FUNCTION + 16 * i for i, name in enumerate(routine.functions)}
    offsets, end = {}, 0
    for parameter in routine.params:
        offsets[parameter.name] = end + -end % parameter.align
        end = offsets[parameter.name] + parameter.size
        symbols[parameter.name] = _symbol_for(PARAMETER_SLOT) + offsets[parameter.name]
    check_bytes("param", end)

    free = {space: iter(slots) for space, slots in NARROW_SLOTS.items()}
    free["global"] = iter(range(WINDOW_SLOT + 1, 2**20))
    dynamic_slot = next(free["shared"])  # every extern __shared__ array is the same memory
    variables: dict[int, Variable] = {}
    starts, shared = {}, _shared_offsets(routine)
    sizes: Counter[str] = Counter()
    for name, variable in (routine.variables | ({HEAP.name: HEAP} if heap else {})).items():
        is_dynamic = variable.space == "shared" and variable.size == 0
        slot = dynamic_slot if is_dynamic else next(free[variable.space], None)
        if slot is None:
            raise ExecutorLimit(
                f"The kernel has more {variable.space} variables than the CPU executor's limit of "
                f"{len(NARROW_SLOTS[variable.space]) - 1}. Gather them in a struct."
            )
        variables[slot], symbols[name] = variable, _symbol_for(slot) + shared.get(name, 0)
        starts[slot] = symbols[name] | WINDOW
        sizes[variable.space] += variable.size
    for space, size in sizes.items():
        check_bytes(space, size)
    return AddressMap(symbols, variables, starts, offsets, end, next(free["global"]))


def _shared_offsets(routine: Routine) -> dict[str, int]:
    """Where each shared array would lie in a block's memory on a GPU, the dynamic one last.

    These are the low 18 bits of its address, which are all that a wgmma descriptor keeps.
    """
    shared = {name: v for name, v in routine.variables.items() if v.space == "shared"}
    has_room = len(shared) * _SWIZZLE_ALIGNMENT <= 2**18 - MAX_BYTES["shared"]
    offsets, end = {}, 0
    for name, variable in sorted(shared.items(), key=lambda item: item[1].size == 0):
        end += -end % (
            _SWIZZLE_ALIGNMENT if has_room or not variable.size else max(variable.align, 16)
        )
        offsets[name] = end
        end += variable.size
    return offsets
