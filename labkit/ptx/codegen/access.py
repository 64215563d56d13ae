"""A warp's loads and stores: one vector access where that is safe, else a call to the runtime."""

from collections.abc import Sequence
from typing import NamedTuple

from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.ramps import LAST_LANE, Ramp
from labkit.ptx.codegen.scalar import as_ramp
from labkit.ptx.llvm.values import LANES, Value, deinterleave, integer, interleave
from labkit.ptx.runtime.addresses import WINDOW, holds, region_at
from labkit.ptx.runtime.executable import load_runtime
from labkit.ptx.runtime.transfers import SIZES, Transfer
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
        return Place(ramp.moved(operand.offset), space)
    return Place((op.read(base, bits) + operand.offset).freeze(), space)


def load(op: Operation, place: Place, bits: int, count: int, mask: Value) -> Value:
    """`count` integers for each lane, as one vector in the order of memory."""
    if op.detour:
        return op.detour.load(op, place, bits, count, mask)
    code, size = op.code, checked_size(op, bits, count)
    type_ = integer(bits).vector(count * LANES)

    def by_call() -> Value:
        _call(op, place, mask, False, bits, count)
        return op.context.data_buffer.load(type_)

    if not _is_in_line(op, place, size):
        return by_call()
    is_direct, host = _direct(op, place, size, "read_span")
    loaded = code.variable(type_)
    with code.usually(is_direct) as otherwise:
        loaded.set(host.load(type_))
        otherwise()
        loaded.set(by_call())
    return loaded.get()


def load_columns(op: Operation, place: Place, bits: int, count: int) -> Sequence[Value | Ramp]:
    """As `load`, with a register's worth for each of the `count`."""
    size, type_, data = checked_size(op, bits, count), integer(bits), op.context.data_buffer
    if not op.detour and place.space not in (None, "local") and _is_in_line(op, place, 0):
        is_direct, host = _direct(op, place, size, "read_span")
        loaded = op.code.variable(type_.vector(count))
        with op.code.usually(is_direct) as otherwise:
            loaded.set(host.load(loaded.type))
            otherwise()
            _call(op, place, op.mask, False, bits, count)
            loaded.set(data.offset(op.first_lane() * size).load(loaded.type))
        return [Ramp(loaded.get().lane(n)) for n in range(count)]
    if op.detour or count == 1 or _is_in_line(op, place, size):
        return deinterleave(load(op, place, bits, count, op.mask))
    _call(op, place, op.mask, False, bits, count, in_columns=True)
    return [data.offset(n * bits * LANES // 8).load(type_.vector()) for n in range(count)]


def store(op: Operation, place: Place, data: Value, mask: Value) -> None:
    """The opposite of `load`. Where lanes share an address, the highest one's value stays."""
    if op.detour:
        return op.detour.store(op, place, data, mask)
    count = data.type.lanes // LANES
    size = checked_size(op, data.bits, count)

    def by_call() -> None:
        op.context.data_buffer.store(data)
        _call(op, place, mask, True, data.bits, count)

    if not _is_in_line(op, place, size):
        return by_call()
    is_direct, host = _direct(op, place, size, "write_span")
    # No other core sees shared memory, so idle lanes may write back what is there.
    may_blend = count == 1 and place.space in ("shared", "shared::cta")
    with op.code.usually(is_direct if may_blend else is_direct & mask.eq(-1)) as otherwise:
        host.store(mask.as_lanes().select(data, host.load(data.type)) if may_blend else data)
        otherwise()
        by_call()
    return None


def store_columns(op: Operation, place: Place, columns: list[Value]) -> None:
    bits, count = columns[0].bits, len(columns)
    if op.detour or count == 1 or _is_in_line(op, place, checked_size(op, bits, count)):
        return store(op, place, interleave(columns), op.mask)
    for n, column in enumerate(columns):
        op.context.data_buffer.offset(n * bits * LANES // 8).store(column)
    return _call(op, place, op.mask, True, bits, count, in_columns=True)


def checked_size(op: Operation, bits: int, count: int) -> int:
    if bits * count // 8 not in SIZES:
        raise op.malformed(f"a thread moves 1 to {SIZES[-1]} bytes at once")
    return bits * count // 8


def _call(
    op: Operation,
    place: Place,
    mask: Value,
    writes: bool,
    bits: int,
    count: int,
    in_columns: bool = False,
) -> None:
    context, addresses = op.context, place.addresses
    addresses = addresses.spread() if isinstance(addresses, Ramp) else addresses
    transfer = Transfer(writes, bits, count, in_columns, addresses.bits)
    load_runtime(transfer)
    context.address_buffer.store(addresses)
    op.call_checked(transfer.name, context.address_buffer, context.data_buffer, mask=mask)


def _is_in_line(op: Operation, place: Place, step: int) -> bool:
    """Whether the addresses are `step` apart, and a test for a direct access is worth its code."""
    ramp = place.addresses
    if not isinstance(ramp, Ramp) or place.space == "local":
        return False
    return ramp.is_uniform if step == 0 else ramp.step == step and not op.context.is_long


def _direct(op: Operation, place: Place, size: int, span: str) -> tuple[Value, Value]:
    """Whether all 32 lanes of a ramp are in bounds; and the first one's address on the host."""
    ramp = place.addresses
    assert isinstance(ramp, Ramp)
    first = ramp.base.freeze()
    region = region_at(op.context.worker, first, is_global=place.space == "global")
    offset = (first - region["start"].resize(first.bits)).resize(64)
    is_sound = holds(region, span, offset, LAST_LANE * ramp.step + size)
    is_sound &= (first & (size - 1)).eq(0) & ramp.last_even_lane.eq(LAST_LANE)
    return is_sound, region["host"].offset(offset)
