"""Moves, loads and stores."""

from labkit.ptx.codegen import access
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.ramps import Ramp
from labkit.ptx.llvm.values import integer
from labkit.ptx.runtime.addresses import (
    NARROW_SHIFT,
    NARROW_SLOTS,
    PARAMETER_SLOT,
    WINDOW,
    through_window,
)
from labkit.ptx.syntax.tree import TYPE_BITS, Address, Group, Operand, Register, Symbol

# Within a block warps take turns, and memory has no caches, so none of these changes a result.
ORDERINGS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "mmio")
SCOPES = ("cta", "cluster", "gpu", "sys")
_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "L2::64B", "L2::128B", "L2::256B"),
    *(f"L{n}::evict_{when}" for n in (1, 2) for when in ("normal", "unchanged", "first", "last")),
    "L1::no_allocate",
)
_SIZED_TYPES = [type_ for type_ in TYPE_BITS if type_ != "pred"]


def claim_access(op: Operation, count: int) -> tuple[str | None, int, tuple[Operand, ...]]:
    """The space, the vector length and the `count` operands of an access, without its hints."""
    op.ignore((*ORDERINGS, *SCOPES, *_HINTS))
    operands = op.operands(count + op.flag("L2::cache_hint"))[:count]
    return op.option(access.SPACES), _vector_length(op), operands


def _vector_length(op: Operation) -> int:
    return int((op.option(("v2", "v4", "v8")) or "v1")[1])


def elements(op: Operation, operand: Operand, count: int) -> tuple[Operand, ...]:
    if count == 1:
        return (operand,)
    if not isinstance(operand, Group) or len(operand.items) != count:
        raise op.malformed(f"it needs {count} operands in braces")
    return operand.items


@instruction("mov")
def move(op: Operation) -> None:
    bits, count = TYPE_BITS[op.choice(TYPE_BITS)], _vector_length(op)
    result, source = op.operands(2)
    if isinstance(source, Register) and source.bits == bits and count == 1:
        return op.result(op.registers.held(source))
    values = [op.read(item, bits) for item in elements(op, source, count)]
    for item, value in zip(elements(op, result, count), values, strict=True):
        op.write(item, value)
    return None


@instruction("cvta")
def convert_address(op: Operation) -> None:
    leaves_window, space = op.flag("to"), op.choice(access.SPACES)
    (address,) = op.inputs(op.integer_type(("u32", "u64"))[0])
    op.result(address if space == "global" else through_window(address, leaves_window))


@instruction("isspacep")
def is_in_space(op: Operation) -> None:
    space = op.choice(access.SPACES).partition("::")[0]
    slot = (op.inputs(64)[0] - WINDOW) >> NARROW_SHIFT
    if space == "global":
        op.result(slot >= PARAMETER_SLOT)  # kernel parameters count as global
    else:
        slots = NARROW_SLOTS.get(space, range(PARAMETER_SLOT, PARAMETER_SLOT + 1))
        op.result((slot >= slots.start) & (slot < slots.stop))


@instruction("ld", "ldu")
def load(op: Operation) -> None:
    space, count, (result, address) = claim_access(op, 2)
    bits, signed = op.integer_type(_SIZED_TYPES)
    values = _kernel_parameter(op, address, bits, count) or access.load_columns(
        op, access.locate(op, address, space), bits, count
    )
    for item, value in zip(elements(op, result, count), values, strict=True):
        op.write(item, value, signed)


def _kernel_parameter(op: Operation, address: Operand, bits: int, count: int) -> list[Ramp]:
    """A parameter that is read by name needs no check at run time."""
    layout, size = op.context.addresses, bits // 8
    match address:
        case Address(Symbol(name), offset) if name in layout.parameter_offsets:
            start = layout.parameter_offsets[name] + offset
            if not 0 <= start <= layout.parameter_bytes - size * count:
                raise op.malformed("it reads outside the kernel's parameters")
            base = op.context.worker["parameters"]
            return [Ramp(base.offset(start + i * size).load(integer(bits))) for i in range(count)]
    return []


@instruction("st")
def store(op: Operation) -> None:
    space, count, (address, source) = claim_access(op, 2)
    bits, _ = op.integer_type(_SIZED_TYPES)
    columns = [op.read(item, bits) for item in elements(op, source, count)]
    access.store_columns(op, access.locate(op, address, space), columns)


@instruction("membar", "fence", "griddepcontrol", "nanosleep", "pmevent")
@instruction("prefetch", "prefetchu", "applypriority", "setmaxnreg")
def hint(op: Operation) -> None:
    op.ignore(op.instruction.modifiers)


@instruction("createpolicy")
def create_cache_policy(op: Operation) -> None:
    op.ignore(op.instruction.modifiers)
    if not op.instruction.has_result:
        raise op.malformed("it needs a result")
    op.result(op.constant(64, 0))
