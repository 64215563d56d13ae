"""Give recursive functions a stack, so that one copy of their code serves every depth."""

from dataclasses import replace

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.flow import build_blocks
from labkit.ptx.passes.liveness import Liveness, Numbering
from labkit.ptx.passes.parameters import words
from labkit.ptx.syntax.tree import (
    Address,
    Function,
    Group,
    Immediate,
    Instruction,
    Operand,
    Register,
    Symbol,
    Variable,
    leaves,
)

STACK = Variable("the call stack", "local", "b8", 8 * 2**10, 16)
STACK_POINTER = Register("%stack pointer", "b64")
RETURN_SITE = Register("%return site", "b32")  # which call a function returns to

_SPILL = Register("%spill", "b32")
_POINTER = Register("%pointer", "b64")


def callee_of(instruction: Instruction) -> str | None:
    match instruction.operands:
        case (_, Symbol(name), _) if instruction.does(Effect.CALL):
            return name
    return None


def with_stack_frame(function: Function, cycle: set[str]) -> Function:
    """Put the local arrays on the stack, and save live registers around calls into `cycle`."""
    offsets, frame = {}, 0
    for name, variable in function.variables.items():
        if variable.space == "local":
            offsets[name] = frame
            frame += -(-variable.size // 16) * 16
    returned = tuple(word for variable in function.returns for word in words(variable))
    # A return reads its value, so that a part of it that is set before a call is saved.
    body = [
        replace(i, operands=(Group(()), *returned)) if i.does(Effect.RETURN) else i
        for i in function.body
    ]
    blocks = build_blocks(body)
    liveness = Liveness(blocks, Numbering())
    saved = {
        instruction: liveness.numbering.registers(live)
        for block in blocks
        for instruction, live in zip(block.instructions, liveness.after_each(block), strict=True)
        if callee_of(instruction) in cycle
    }
    framed = []
    for instruction in function.body:
        if instruction in saved:
            live = [r for r in saved[instruction] if r not in instruction.writes()]
            framed += _around(instruction, [RETURN_SITE, *live], frame)
        else:
            framed += _on_stack(instruction, offsets)
    variables = {name: v for name, v in function.variables.items() if name not in offsets}
    return replace(function, body=framed, variables=variables)


def _on_stack(instruction: Instruction, offsets: dict[str, int]) -> list[Instruction]:
    for leaf in leaves(Group(instruction.operands)):
        if isinstance(leaf, Symbol) and leaf.name in offsets:
            offset = Immediate(offsets[leaf.name] + leaf.offset)

            def to_pointer(operand: Operand, symbol: Symbol = leaf) -> Operand:
                return _POINTER if operand == symbol else operand

            locate = instruction.derive("add.u64", _POINTER, STACK_POINTER, offset)
            return [locate, instruction.substituted(to_pointer)]
    return [instruction]


def _around(call: Instruction, live: list[Register], frame: int) -> list[Instruction]:
    push, pop = [], []
    for register in sorted(live, key=lambda register: -register.bits):
        bits = max(register.bits, 32) if register.type == "pred" else register.bits
        frame += -frame % (bits // 8)
        slot = Address(STACK_POINTER, frame)
        frame += bits // 8
        if register.type == "pred":
            push.append(call.derive("selp.b32", _SPILL, Immediate(1), Immediate(0), register))
            push.append(call.derive("st.local.b32", slot, _SPILL))
            pop.append(call.derive("ld.local.b32", _SPILL, slot))
            pop.append(call.derive("setp.ne.b32", register, _SPILL, Immediate(0)))
        else:
            push.append(call.derive(f"st.local.b{bits}", slot, register))
            pop.append(call.derive(f"ld.local.b{bits}", register, slot))
    size = Immediate(frame + -frame % 16)
    deeper = call.derive("add.u64", STACK_POINTER, STACK_POINTER, size)
    back = call.derive("sub.u64", STACK_POINTER, STACK_POINTER, size)
    return [*push, deeper, call, back, *pop]
