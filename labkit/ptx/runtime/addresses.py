"""The addresses that a kernel sees.

Every buffer and variable sits in the middle of a slot of its own, far from any other, so that an
overrun faults and never lands in a neighbour. The top bits of an address are its slot, which
indexes a table of Regions. Shared, local and constant memory have narrow slots below 2^32, since
PTX may hold their addresses in 32 bits. A generic address is the same number, so cvta is a move.
"""

import ctypes
from collections import Counter
from dataclasses import dataclass

from labkit.errors import LimitExceeded
from labkit.ptx.limits import check_bytes
from labkit.ptx.llvm.values import Value
from labkit.ptx.passes.link import Routine
from labkit.ptx.runtime.layout import Record, Region
from labkit.ptx.syntax.tree import Variable

NARROW_SHIFT, WIDE_SHIFT = 23, 40
NARROW_SLOTS = {"shared": range(1, 128), "local": range(128, 384), "const": range(384, 511)}
PARAMETER_SLOT = 511
NULL_SLOT = 512  # the first wide slot
_FIRST_FUNCTION = 0x1000  # in the null slot: an address that can be called, and never read
HEAP = Variable("the device heap", "global", "b8", 8 * 2**20, 16)


def start_of(slot: int) -> int:
    index, shift = (slot, NARROW_SHIFT) if slot < NULL_SLOT else (slot - NULL_SLOT, WIDE_SHIFT)
    return (index << shift) + (1 << shift - 1)


def slot_of(address: int) -> int:
    return address >> NARROW_SHIFT if address < 2**32 else NULL_SLOT + (address >> WIDE_SHIFT)


def region_at(worker: Record, address: Value) -> Record:
    """The Region of an address's slot. The table ends with an empty one, for wild addresses."""
    if address.bits == 32:
        slot = (address >> NARROW_SHIFT).resize(64)
    else:
        wide = ((address >> WIDE_SHIFT) + NULL_SLOT).min(worker["last_slot"])
        slot = (address < 2**32).select(address >> NARROW_SHIFT, wide)
    return Record(Region, worker["regions"].offset(slot * ctypes.sizeof(Region)))


def holds(region: Record, limit: str, offset: Value, size: Value | int) -> Value:
    """Whether `size` bytes from `offset` are within one of a region's limits."""
    length = region[limit]
    return (offset < length) & (length - offset >= size)


@dataclass(frozen=True)
class AddressMap:
    symbols: dict[str, int]
    variables: dict[int, Variable]  # by slot
    parameter_offsets: dict[str, int]
    parameter_bytes: int
    first_argument_slot: int


def assign_addresses(routine: Routine, heap: bool) -> AddressMap:
    symbols = {name: _FIRST_FUNCTION + 16 * i for i, name in enumerate(routine.functions)}
    offsets, end = {}, 0
    for parameter in routine.params:
        offsets[parameter.name] = end + -end % parameter.align
        end = offsets[parameter.name] + parameter.size
        symbols[parameter.name] = start_of(PARAMETER_SLOT) + offsets[parameter.name]
    check_bytes("param", end)

    free = {space: iter(slots) for space, slots in NARROW_SLOTS.items()}
    free["global"] = iter(range(NULL_SLOT + 1, 2**20))
    dynamic_slot = next(free["shared"])  # every extern __shared__ array is the same memory
    variables: dict[int, Variable] = {}
    sizes: Counter[str] = Counter()
    for name, variable in (routine.variables | ({HEAP.name: HEAP} if heap else {})).items():
        is_dynamic = variable.space == "shared" and variable.size == 0
        slot = dynamic_slot if is_dynamic else next(free[variable.space], None)
        if slot is None:
            raise LimitExceeded(
                f"The kernel has more {variable.space} variables than the CPU executor's limit of "
                f"{len(NARROW_SLOTS[variable.space]) - 1}. Gather them in a struct."
            )
        variables[slot], symbols[name] = variable, start_of(slot)
        sizes[variable.space] += variable.size
    for space, size in sizes.items():
        check_bytes(space, size)
    return AddressMap(symbols, variables, offsets, end, next(free["global"]))
