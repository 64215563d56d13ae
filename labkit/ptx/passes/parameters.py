"""Move the parameters of device functions from .param memory to 32-bit registers.

Afterwards every call reads `call (result words), target, (argument words)`.
"""

from dataclasses import replace

from labkit.ptx.isa.effects import Effect
from labkit.ptx.limits import check_bytes
from labkit.ptx.syntax.source import Malformed
from labkit.ptx.syntax.tree import (
    TYPE_BITS,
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
    registers_in,
)


def words(variable: Variable) -> list[Register]:
    if variable.space == "reg":
        return list(registers_in(variable.operand))
    check_bytes("param", variable.size)
    return [Register(f"{variable.name}+{i}", "b32") for i in range(0, variable.size, 4)]


def pass_in_registers(
    function: Function, is_kernel: bool, callees: dict[str, Function]
) -> Function:
    formals = [] if is_kernel else [*function.params, *function.returns]
    declared = {v.name: v for v in (*formals, *function.variables.values()) if v.space == "param"}
    variables = {name: v for name, v in function.variables.items() if name not in declared}
    body: list[Instruction] = []
    copies: list[Instruction] = []
    for instruction in function.body:
        if instruction.does(Effect.CALL):
            body += _call(instruction, declared, callees)
        elif moves := _access(instruction, declared):
            body += moves
        else:
            body.append(instruction)
            for leaf in leaves(Group(instruction.operands)):
                if isinstance(leaf, Symbol) and leaf.name in declared.keys() - variables.keys():
                    # Its address is taken, so it needs a copy in memory.
                    variables[leaf.name] = _in_local_memory(declared[leaf.name])
                    copies += _copy_to_memory(declared[leaf.name], replace(instruction, guard=None))
    return replace(function, body=copies + body, variables=variables)


def _in_local_memory(variable: Variable) -> Variable:
    return replace(variable, space="local", size=4 * len(words(variable)))


def _copy_to_memory(variable: Variable, at: Instruction) -> list[Instruction]:
    return [
        at.derive("st.local.b32", Address(Symbol(variable.name), 4 * index), word)
        for index, word in enumerate(words(variable))
    ]


def _call(
    call: Instruction, declared: dict[str, Variable], callees: dict[str, Function]
) -> list[Instruction]:
    operands = list(call.operands)
    results = operands.pop(0) if operands and isinstance(operands[0], Group) else Group(())
    target, *rest = operands or [Group(())]
    if not isinstance(target, Symbol | Register):
        raise Malformed(call, "it names no function")
    arguments = rest[0] if rest and not isinstance(rest[0], Symbol) else Group(())
    callee = callees.get(target.name) or Function(target.name, 0)
    given, before = _passed(call, arguments, callee.params, declared, is_argument=True)
    taken, after = _passed(call, results, callee.returns, declared, is_argument=False)
    return [*before, replace(call, operands=(taken, target, given)), *after]


def _passed(
    call: Instruction,
    actuals: Operand,
    formals: list[Variable],
    declared: dict[str, Variable],
    is_argument: bool,
) -> tuple[Group, list[Instruction]]:
    """The operands as the callee has them, and the moves between a register and a .param."""
    passed: list[Operand] = []
    moves: list[Instruction] = []
    for index, actual in enumerate(actuals.items if isinstance(actuals, Group) else [actuals]):
        variable = declared.get(actual.name) if isinstance(actual, Symbol) else None
        formal = formals[index] if index < len(formals) else None
        if formal is None or (formal.space == "param") == bool(variable):
            passed += words(variable) if variable else leaves(actual)
            continue
        stand_in = replace(formal, name=f"%passed{index}.{is_argument}")
        register = stand_in.operand if variable else actual
        in_memory = variable or stand_in
        place = Address(Symbol(in_memory.name))
        if is_argument == bool(variable):
            access = call.derive(f"ld.{formal.type}", register, place)
        else:
            access = call.derive(f"st.{formal.type}", place, register)
        moves += _access(access, {in_memory.name: in_memory}) or []
        passed += words(stand_in)
    return Group(tuple(passed)), moves


def _access(access: Instruction, declared: dict[str, Variable]) -> list[Instruction] | None:
    """The moves that stand for a load or a store of a parameter."""
    match access.operands[:: -1 if access.does(Effect.STORE) else 1]:
        case (data, Address(Symbol(name), offset)) if name in declared and access.does(
            Effect.LOAD, Effect.STORE
        ):
            pass
        case _:
            return None
    if len(access.types) != 1 or not 8 <= TYPE_BITS[access.types[0]] <= 64:
        raise Malformed(access, "it needs one type of 8 to 64 bits")
    size = TYPE_BITS[access.types[0]] // 8
    items = data.items if isinstance(data, Group) else (data,)
    registers = words(declared[name])
    if offset % min(size, 4) or not 0 <= offset <= 4 * len(registers) - size * len(items):
        raise Malformed(access, f"it is misaligned, or outside the parameter {name}")
    moves = []
    for index, item in enumerate(items):
        first, byte = divmod(offset + index * size, 4)
        moves += _move(access, item, registers[first : first + max(size // 4, 1)], byte)
    return moves


def _move(access: Instruction, item: Operand, held: list[Register], byte: int) -> list[Instruction]:
    type_, word = access.types[0], held[0]
    bits, sign = TYPE_BITS[type_], "s" if type_.startswith("s") else "u"
    if access.does(Effect.LOAD):
        if bits == 64:
            return [access.derive("mov.b64", item, Group(tuple(held)))]
        shifted = Register("%parameter", "b32")
        return [
            access.derive("shr.u32", shifted, word, Immediate(8 * byte)),
            access.derive(f"cvt.{sign}{bits}.{sign}{bits}", item, shifted),
        ]
    if bits == 64:
        return [access.derive("mov.b64", Group(tuple(held)), item)]
    if bits == 32:
        return [access.derive(f"mov.{type_}", word, item)]
    widened = Register("%parameter", "b32")
    return [
        access.derive(f"cvt.u32.u{bits}", widened, item),
        access.derive("bfi.b32", word, widened, word, Immediate(8 * byte), Immediate(bits)),
    ]
