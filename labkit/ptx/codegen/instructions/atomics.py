"""atom and red. Lanes take their turns in order, and no other host thread runs the kernel."""

from collections.abc import Callable
from functools import partial

from labkit.ptx.codegen import access
from labkit.ptx.codegen.formats import F32, FLOAT_TYPES, flush, narrow, settle_nan, widen
from labkit.ptx.codegen.instructions.arithmetic import extreme
from labkit.ptx.codegen.instructions.memory import claim_access, elements
from labkit.ptx.codegen.instructions.table import BITS, INTEGERS, instruction
from labkit.ptx.codegen.numbers import HALVES, WIDE
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.values import LANES, Value, deinterleave, integer, join, split
from labkit.ptx.runtime.addresses import is_narrow
from labkit.ptx.runtime.transfers import checked_place
from labkit.ptx.syntax.tree import TYPE_BITS

_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "and": Value.__and__,
    "or": Value.__or__,
    "xor": Value.__xor__,
    "min": Value.min,
    "max": Value.max,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: old.eq(expected).select(new, old),
    "inc": lambda old, limit: (old >= limit).select(0, old + 1),
    "dec": lambda old, limit: (old.eq(0) | (old > limit)).select(limit, old - 1),
}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "min": partial(extreme, is_max=False, keeps_nan=False),
    "max": partial(extreme, is_max=True, keeps_nan=False),
}


@instruction("atom", "red")
def atomic(op: Operation) -> None:
    type_ = op.choice((*INTEGERS, *BITS, "b128", *WIDE, *HALVES))
    name = op.choice(_ON_FLOATS if type_ in FLOAT_TYPES else _ON_INTEGERS)
    op.flag("noftz")
    has_result = op.instruction.does(Effect.RESULT)
    space, count, operands = claim_access(op, has_result + (3 if name == "cas" else 2))
    address, *sources = operands[has_result:]
    bits, code, context = TYPE_BITS[type_], op.code, op.context
    size = access.checked_size(op, bits, count)
    addresses = _in_memory(access.locate(op, address, space).spread())
    columns = [[_in_memory(op.read(x, bits)) for x in elements(op, s, count)] for s in sources]

    with code.each_lane(op.mask) as lane:
        place, thread = addresses(lane), context.warp["first_thread"] + lane
        region, offset = checked_place(context.worker, place, size, True, op.site, thread)
        for index in range(count):
            memory = region["host"].offset(offset + index * bits // 8)
            old = memory.load(integer(bits))
            given = [column[index](lane) for column in columns]
            memory.store(updated(name, type_, old, given, is_global=~is_narrow(place)))
            context.data_buffer.offset(lane * size + index * bits // 8).store(old)
    if has_result:
        olds = deinterleave(context.data_buffer.load(integer(bits).vector(count * LANES)))
        for item, old in zip(elements(op, operands[0], count), olds, strict=True):
            op.write(item, old)


def _in_memory(vector: Value) -> Callable[[Value], Value]:
    """A way to fetch one lane, which does not spill the whole vector each time."""
    slot = vector.code.allocate(str(vector.type))
    slot.store(vector)
    return lambda lane: slot.offset(lane * (vector.bits // 8)).load(vector.type.vector(0))


def updated(name: str, type_: str, old: Value, given: list[Value], is_global: Value) -> Value:
    if type_ not in FLOAT_TYPES:
        is_signed_order = name in ("min", "max") and type_[0] == "s"
        return _ON_INTEGERS[name](old, *given, *[True] * is_signed_order)
    format_, count = FLOAT_TYPES[type_]

    def flushed(number: Value) -> Value:
        """float32 atomics flush subnormals in global memory, and not in shared."""
        return is_global.select(flush(number, F32), number) if format_ == F32 else number

    parts = []
    for pair in zip(split(old, count), split(given[0], count), strict=True):
        numbers = [flushed(widen(part, format_)) for part in pair]
        result = flushed(_ON_FLOATS[name](*numbers))
        parts.append(narrow(result, format_) if format_.bits < 32 else settle_nan(result, numbers))
    return join(parts)
