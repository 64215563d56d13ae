"""Reduce control flow to guarded `bra`: jump tables, indirect calls, guarded calls and barriers."""

from dataclasses import replace

from labkit.ptx.passes.parameters import words
from labkit.ptx.syntax.tree import (
    Function,
    Group,
    Immediate,
    Instruction,
    Module,
    Negated,
    Operand,
    Register,
    Symbol,
    label,
    leaves,
)

_MATCHES = Register("%matches", "pred")


def is_barrier(instruction: Instruction) -> bool:
    """Whether it waits for other warps."""
    return instruction.opcode in ("bar", "barrier") and "warp" not in instruction.modifiers


def simplify_branches(body: list[Instruction], pointed_to: list[Function]) -> list[Instruction]:
    simplified = []
    for index, instruction in enumerate(body):
        if instruction.opcode not in ("call", "brx") and not is_barrier(instruction):
            simplified.append(instruction)
            continue
        after = f"after#{index}"
        if guard := instruction.guard:
            opposite = guard.predicate if isinstance(guard, Negated) else Negated(guard)
            simplified.append(replace(instruction.derive("bra", Symbol(after)), guard=opposite))
        simplified += [*_expand(replace(instruction, guard=None), after, pointed_to), label(after)]
    return simplified


def _expand(instruction: Instruction, after: str, pointed_to: list[Function]) -> list[Instruction]:
    match instruction.opcode, instruction.operands:
        case "brx", (index, *targets):
            return dispatch(
                instruction, "u32", index, {Immediate(i): t for i, t in enumerate(targets)}
            )
        case "call", (Group() as results, Register() as pointer, Group() as arguments):
            callees = [Symbol(f.name) for f in pointed_to if fits(f, results, arguments)]
            starts: dict[Operand, Operand] = {c: Symbol(f"{after}:{c.name}") for c in callees}
            code = dispatch(instruction, "u64", pointer, starts)
            for callee in callees:
                code += [
                    label(f"{after}:{callee.name}"),
                    instruction.derive("call", results, callee, arguments),
                    instruction.derive("bra", Symbol(after)),
                ]
            return code
        case "bar" | "barrier", (result, *sources) if instruction.has_result:
            # The result exists only once every warp has arrived.
            tally = [m for m in instruction.modifiers if m not in ("cta", "red", "aligned")]
            return [
                instruction.derive("bar.vote", *sources),
                instruction.derive(".".join(["tally", *tally]), result),
            ]
    return [instruction]


def dispatch(
    at: Instruction, type_: str, value: Operand, targets: dict[Operand, Operand]
) -> list[Instruction]:
    """Jump to the target whose key equals the value, and trap if none does."""
    code = []
    for key, target in targets.items():
        code.append(at.derive(f"setp.eq.{type_}", _MATCHES, value, key))
        code.append(replace(at.derive("bra", target), guard=_MATCHES))
    return [*code, at.derive("trap"), at.derive("exit")]


def fits(function: Function, results: Group, arguments: Group) -> bool:
    takes = sum(len(words(variable)) for variable in function.params)
    gives = sum(len(words(variable)) for variable in function.returns)
    return takes == len(arguments.items) and len(results.items) in (0, gives)


def functions_pointed_to(module: Module) -> list[Function]:
    """The functions whose address is taken, which are all that an indirect call can reach."""
    if not module.functions:
        return []
    operands = [value for variable in module.variables.values() for value in variable.initial]
    for function in (*module.entries.values(), *module.functions.values()):
        operands += [x for i in function.body if i.opcode != "call" for x in i.operands]
    names = {leaf.name for leaf in leaves(Group(tuple(operands))) if isinstance(leaf, Symbol)}
    return [function for name, function in module.functions.items() if name in names]
