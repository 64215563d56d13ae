"""Which function lowers each opcode."""

from collections.abc import Callable

from labkit.ptx.codegen.formats import FLOAT_TYPES
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.scalar import lower_as_scalar

Handler = Callable[[Operation], None]

UNSIGNED = ("u16", "u32", "u64")
SIGNED = ("s16", "s32", "s64")
INTEGERS = (*UNSIGNED, *SIGNED)
BITS = ("b16", "b32", "b64")

_HANDLERS: dict[tuple[str, bool], Handler] = {}


def instruction(*opcodes: str, floats: bool = False) -> Callable[[Handler], Handler]:
    """Register a handler. With `floats`, it takes only the opcode's floating-point types."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.update({(opcode, floats): handler for opcode in opcodes})
        return handler

    return register


def lower_instruction(op: Operation) -> None:
    if lower_as_scalar(op):
        return
    is_float = any(type_ in FLOAT_TYPES for type_ in op.instruction.types)
    handler = _HANDLERS.get((op.opcode, is_float)) or _HANDLERS.get((op.opcode, False))
    if handler is None:
        raise op.unsupported()
    handler(op)
    if op.unclaimed:
        raise op.unsupported(f"the modifier .{op.unclaimed[0]} of {op.instruction.name}")
