"""alloca, stacksave and stackrestore, on a stack of their own in each thread's local memory."""

from collections.abc import Iterator
from dataclasses import replace

from labkit.ptx.isa.effects import Effect
from labkit.ptx.syntax.tree import Function, Immediate, Instruction, Register, Variable

ARENA = Variable("the stack of alloca", "local", "b8", 8 * 2**10, 16)
ARENA_TOP = Register("%alloca top", "b64")

_ON_ENTRY, _SIZE = Register("%alloca top on entry", "b64"), Register("%alloca size", "b64")
_ALIGNMENT = Immediate(8)  # unless the instruction asks for more


def with_arena(function: Function) -> Function:
    """What a function allocates is freed when it returns."""
    first = next(i for i in function.body if i.does(Effect.STACK))
    body = [replace(first.derive("mov.b64", _ON_ENTRY, ARENA_TOP), guard=None)]
    for i in function.body:
        if i.does(Effect.RETURN):
            body.append(i.derive("mov.b64", ARENA_TOP, _ON_ENTRY))
        body += _on_arena(i) if i.does(Effect.STACK) else [i]
    return replace(function, body=body)


def _on_arena(i: Instruction) -> Iterator[Instruction]:
    type_ = i.types[0]
    if not i.has_result:
        yield i.derive(f"cvt.u64.{type_}", ARENA_TOP, *i.sources)
        return
    if i.sources:
        size, alignment, *_ = *i.sources, _ALIGNMENT
        assert isinstance(alignment, Immediate)
        unit = max(alignment.value, _ALIGNMENT.value)
        yield i.derive(f"cvt.u64.{type_}", _SIZE, size)
        yield i.derive("add.u64", ARENA_TOP, ARENA_TOP, Immediate(unit - 1))
        yield i.derive("and.b64", ARENA_TOP, ARENA_TOP, Immediate(-unit))
    yield i.derive(f"cvt.{type_}.u64", i.operands[0], ARENA_TOP)
    if i.sources:
        yield i.derive("add.u64", ARENA_TOP, ARENA_TOP, _SIZE)
