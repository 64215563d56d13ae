"""A warp's loads and stores: one vector access where that is safe, else a lane at a time."""

from typing import NamedTuple

from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.ramps import LAST_LANE, Ramp
from labkit.ptx.codegen.scalar import as_ramp
from labkit.ptx.llvm.values import I1, LANES, Value, concatenate, integer
from labkit.ptx.runtime.addresses import WINDOW, holds, region_at
from labkit.ptx.runtime.transfers import SIZES, transfer_name
from labkit.ptx.syntax.tree import Address, Immediate, Operand, Register, Symbol

_NARROW_SPACES = (
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
)
SPACES = ("global", *_NARROW_SPACES)


class Place(NamedTuple):
    addresses: Value | Ramp
    space: str | None  # None for a generic address
    is_uniform: bool  # probably the same in every lane

    def spread(self) -> Value:
        """Each lane's generic address."""
        each = self.addresses.spread() if isinstance(self.addresses, Ramp) else self.addresses
        return each if each.bits == 64 else each.resize(64) | WINDOW


def locate(op: Operation, operand: Operand, space: str | None) -> Place:
    if not isinstance(operand, Address):
        raise op.malformed("it needs an address in [brackets]")
    base = operand.base
    is_narrow = space in _NARROW_SPACES or (isinstance(base, Register) and base.bits == 32)
    bits = 32 if is_narrow else 64
    if isinstance(base, Symbol) and not is_narrow and base.name in op.context.addresses.symbols:
        base = Immediate(op.context.addresses.generic(base.name) + base.offset)
    if ramp := as_ramp(op, base, bits):
        return Place(ramp.moved(operand.offset), space, ramp.is_uniform)
    addresses = (op.read(base, bits) + operand.offset).freeze()
    return Place(addresses, space, base not in op.context.varying)


def load(op: Operation, place: Place, bits: int, count: int, mask: Value) -> Value:
    """`count` integers for each lane, as one vector in the order of memory."""
    if op.detour:
        return op.detour.load(op, place, bits, count, mask)
    code, size = op.code, checked_size(op, bits, count)
    type_ = integer(bits).vector(count * LANES)
    is_direct, host = _direct(op, place, 0 if place.is_uniform else size, size, mask, "read_span")
    loaded = code.variable(type_)
    with code.when(is_direct):
        if place.is_uniform:
            loaded.set(host.load(type_.vector(count)).shuffle(list(range(count)) * LANES))
        else:
            loaded.set(host.load(type_))
    with code.when(~is_direct, rarely=place.space != "local"):
        by_lane(op, transfer_name(size, writes=False), place, mask)
        loaded.set(op.context.data_buffer.load(type_))
    return loaded.get()


def store(op: Operation, place: Place, data: Value, mask: Value) -> None:
    """The opposite of `load`. Where lanes share an address, the highest one's value stays."""
    if op.detour:
        return op.detour.store(op, place, data, mask)
    code, size = op.code, checked_size(op, data.bits, data.type.lanes // LANES)
    is_direct, host = _direct(op, place, size, size, mask, "write_span")
    is_direct &= mask.eq(-1)
    with code.when(is_direct):
        host.store(data)
    with code.when(~is_direct, rarely=place.space != "local"):
        op.context.data_buffer.store(data)
        by_lane(op, transfer_name(size, writes=True), place, mask)
    return None


def by_lane(op: Operation, function: str, place: Place, mask: Value) -> None:
    context = op.context
    context.address_buffer.store(place.spread())
    op.call_checked(function, context.address_buffer, context.data_buffer, mask=mask)


def checked_size(op: Operation, bits: int, count: int) -> int:
    if bits * count // 8 not in SIZES:
        raise op.malformed(f"a thread moves 1 to {SIZES[-1]} bytes at once")
    return bits * count // 8


def _direct(
    op: Operation, place: Place, step: int, size: int, mask: Value, span: str
) -> tuple[Value, Value]:
    """Whether the addresses are `step` apart and all 32 in bounds; and the first on the host."""
    code, addresses, worker = op.code, place.addresses, op.context.worker
    if place.space == "local" or (isinstance(addresses, Ramp) and addresses.step != step):
        return code.constant(I1, 0), worker.pointer
    if isinstance(addresses, Ramp):
        first, is_regular = addresses.base.freeze(), addresses.last_even_lane.eq(LAST_LANE)
    else:
        first = addresses.lane(0)
        is_regular = ((addresses - code.lane_ids(first.type) * step).ne(first).ballot() & mask).eq(
            0
        )
    region = region_at(worker, first, is_global=place.space == "global")
    offset = (first if first.bits == 64 else first.resize(64) | WINDOW) - region["start"]
    is_sound = holds(region, span, offset, LAST_LANE * step + size) & (first & (size - 1)).eq(0)
    return is_regular & is_sound, region["host"].offset(offset)


def interleave(columns: list[Value]) -> Value:
    """From a vector for each element to one vector that has each lane's elements together."""
    order = [element * LANES + lane for lane in range(LANES) for element in range(len(columns))]
    return concatenate(columns).shuffle(order) if len(columns) > 1 else columns[0]


def deinterleave(data: Value) -> list[Value]:
    count = data.type.lanes // LANES
    if count == 1:
        return [data]
    return [data.shuffle(list(range(element, count * LANES, count))) for element in range(count)]
