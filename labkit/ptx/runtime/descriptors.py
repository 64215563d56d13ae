"""The operands that wgmma reads from shared memory, through a 64-bit descriptor.

An operand is made of cores: 8 lines of 16 bytes, which is just what a register of a factor holds.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.ptx.isa.matrices import TRANSPOSED
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I16, I32, I64, POINTER, Value, concatenate
from labkit.ptx.runtime.addresses import holds, region_holding
from labkit.ptx.runtime.copies import Lines, each_caller, for_warp, new_copy, piece, visitor
from labkit.ptx.runtime.layout import Fault, Record
from labkit.ptx.runtime.tensor_copies import swizzled

GATHER = "labkit_gather_operand"
ADDRESS_MASK = 2**18 - 1  # the part of a shared address that a descriptor keeps

_LINE, _CORE = 16, 128


class Described(ctypes.Structure):
    """`window` is the rest of the address. `first` and `count` are in groups of 8 rows."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in ("descriptor", "window", "first", "count", "is_transposed")
    )


def address_field(descriptor: Value, shift: int = 0) -> Value:
    return (descriptor >> shift << 4) & ADDRESS_MASK


def _each(value: Value) -> Value:
    return value.bitcast(I64.vector(1)).shuffle([0] * 8)


@contextmanager
def _cores(operand: Record) -> Iterator[tuple[Value, Value, Value]]:
    """For each group of rows and each half of k: the generic addresses of the core's lines."""
    code, descriptor, first = operand.pointer.code, operand["descriptor"], operand["first"]
    start, leading, stride = (address_field(descriptor, shift) for shift in (0, 16, 32))
    mode, phase, window = descriptor >> 62, _each(descriptor >> 49 & 7), _each(operand["window"])
    span = mode.eq(0).select(_LINE, mode.like(256) >> mode)
    is_across = operand["is_transposed"].ne(0) & mode.ne(0)  # groups then lie side by side
    half_step = mode.eq(0).select(leading, is_across.select(stride, _LINE))
    lines = code.vector(I64, range(8)) * _each(span) + _each(start)
    with code.count(operand["count"]) as index, code.count(index.like(2)) as half:
        group = first + index
        across = (group * _LINE & span - 1) + (group << mode >> 4) * leading
        offset = is_across.select(across, group * stride) + half * half_step
        yield index, half, swizzled(lines + _each(offset), _each(span), phase) + window


def define_descriptors(unit: Unit) -> None:
    """The product is made at once. The Copy tells observers how long its operand is in use."""
    visit, _, copy, _ = visitor(unit, "visit_operand")
    size = visit.constant(I32, _LINE)
    with _cores(Record(Described, copy.address("details"))) as (_, _, lines):
        for line in range(8):
            piece(visit, visit.constant(I64, 0), lines.lane(line), size, size)
    visit.leave(0)

    # The two steps say where each core goes among the registers.
    code, (pointer, registers, group_step, half_step) = for_warp(
        unit, GATHER, POINTER, POINTER, I64, I64
    )
    operand = Record(Described, pointer)
    with each_caller(code) as (caller, _):
        start = operand["window"] + address_field(operand["descriptor"])
        region, offset = region_holding(caller.worker, start)
        host, low, is_transposed = region["host"], start - offset, operand["is_transposed"].ne(0)
        with _cores(operand) as (index, half, lines):
            offsets = lines - _each(low)
            furthest = code.call(I64, "llvm.vector.reduce.umax.v8i64", offsets)
            is_inside = holds(region, "readable", furthest, _LINE)
            caller.fail_if(~is_inside, Fault.READ, address=low + furthest, size=_LINE)
            core = concatenate([host.offset(offsets.lane(i)).load(I16.vector(8)) for i in range(8)])
            place = registers.offset((index * group_step + half * half_step) * _CORE)
            place.store(is_transposed.select(core.shuffle(TRANSPOSED), core))
        is_watched = caller.worker["watch_async"].ne(0)
        with code.when(is_watched, rarely=True), new_copy(caller, Lines.PRODUCTS, visit) as copy:
            copy.address("details").store(pointer.load(I64.vector(len(Described._fields_))))
            copy["alignment"] = _LINE
