"""Reduce control flow to guarded `bra`: jump tables, indirect calls, guarded calls and barriers."""

from dataclasses import replace

from labkit.ptx.isa.effects import Effect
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


def names_its_lanes(instruction: Instruction) -> bool:
    """Whether it is a collective whose last operand is the mask of the lanes that take part."""
    needs_all = instruction.does(
        Effect.MATRIX_MOVE, Effect.MATRIX_PRODUCT, Effect.WAIT, Effect.FENCE
    )
    needs_all |= "aligned" in instruction.modifiers or not instruction.sources
    return instruction.does(Effect.COLLECTIVE) and not needs_all


def simplify_branches(body: list[Instruction], pointed_to: list[Function]) -> list[Instruction]:
    simplified = []
    for index, instruction in enumerate(body):
        may_wait = instruction.guard and names_its_lanes(instruction)
        if not (may_wait or instruction.does(Effect.CALL, Effect.JUMP_TABLE, Effect.BARRIER)):
            simplified.append(instruction)
            continue
        after = f"after#{index}"
        if guard := instruction.guard:
            opposite = guard.predicate if isinstance(guard, Negated) else Negated(guard)
            simplified.append(replace(instruction.derive("bra", Symbol(after)), guard=opposite))
        simplified += [*_expand(replace(instruction, guard=None), after, pointed_to), label(after)]
    return simplified


def _expand(instruction: Instruction, after: str, pointed_to: list[Function]) -> list[Instruction]:
    match instruction.operands:
        case (index, *targets) if instruction.does(Effect.JUMP_TABLE):
            return dispatch(
                instruction, "u32", index, {Immediate(i): t for i, t in enumerate(targets)}
            )
        case (Group() as results, Register() as pointer, Group() as arguments) if instruction.does(
            Effect.CALL
        ):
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
        case (result, *sources) if instruction.does(Effect.BARRIER) and instruction.has_result:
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
        operands += [x for i in function.body if not i.does(Effect.CALL) for x in i.operands]
    names = {leaf.name for leaf in leaves(Group(tuple(operands))) if isinstance(leaf, Symbol)}
    return [function for name, function in module.functions.items() if name in names]
