"""Turn a kernel and the functions that it calls into one flat list of instructions."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from labkit.errors import ExecutorLimit
from labkit.ptx.isa.effects import Effect
from labkit.ptx.limits import MAX_CALL_DEPTH, MAX_INSTRUCTIONS, check_static_shared
from labkit.ptx.passes.accumulators import withhold_products
from labkit.ptx.passes.alloca import ARENA, ARENA_TOP, with_arena
from labkit.ptx.passes.branches import dispatch, fits, functions_pointed_to, simplify_branches
from labkit.ptx.passes.fusion import fuse
from labkit.ptx.passes.hardware import RESERVED, spell_out
from labkit.ptx.passes.parameters import pass_in_registers, words
from labkit.ptx.passes.recursion import (
    RETURN_SITE,
    STACK,
    STACK_POINTER,
    callee_of,
    with_stack_frame,
)
from labkit.ptx.syntax.source import Malformed, Unsupported
from labkit.ptx.syntax.tree import (
    Function,
    Group,
    Immediate,
    Instruction,
    Module,
    Operand,
    Register,
    Symbol,
    Variable,
    label,
    leaves,
)
from labkit.ptx.syntax.validation import validate


@dataclass(frozen=True)
class Routine:
    """A kernel with its calls inlined. Calls that remain are to functions outside the module."""

    params: list[Variable]
    body: list[Instruction]
    variables: dict[str, Variable]
    functions: list[str]  # those whose address is taken


@dataclass
class _Copy:
    """One inlined copy of a function. A recursive call jumps back into it."""

    function: Function
    suffix: str
    return_labels: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._labels = {i.operands[0] for i in self.function.body if i.does(Effect.LABEL)}

    def rename(self, operand: Operand) -> Operand:
        if isinstance(operand, Register) and operand not in (STACK_POINTER, ARENA_TOP):
            return Register(operand.name + self.suffix, operand.type)
        if isinstance(operand, Symbol) and operand in self._labels:
            return Symbol(operand.name + self.suffix)
        if isinstance(operand, Symbol) and operand.name in self.function.variables:
            return replace(operand, name=_qualified(self.function, operand.name))
        return operand

    def words(self, variables: list[Variable]) -> list[Operand]:
        return [self.rename(word) for variable in variables for word in words(variable)]


def _qualified(function: Function, name: str) -> str:
    return f"{name}@{function.name}"


def link(module: Module, entry: Function) -> Routine:
    if entry.cluster > 1:
        directive = Instruction("label", text=".reqnctapercluster", line=entry.line)
        raise Unsupported(directive, "thread block clusters")
    return _Linker(module).link(entry)


class _Linker:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.pointed_to = functions_pointed_to(module)
        self.prepared: dict[str, Function] = {}
        self.variables = dict(module.variables)
        self.body: list[Instruction] = []
        self.active: dict[str, _Copy] = {}

    def link(self, entry: Function) -> Routine:
        kernel = self._prepare(entry, is_kernel=True)
        self.variables |= kernel.variables
        for name in self._reachable(kernel):
            function = self.prepared[name]
            if name in (reachable := self._reachable(function)):
                self.prepared[name] = with_stack_frame(function, reachable)
                self.variables[STACK.name] = STACK
        for stack, pointer in ((STACK, STACK_POINTER), (ARENA, ARENA_TOP)):
            if stack.name in self.variables:
                self.body.append(Instruction("mov", ("u64",), (pointer, Symbol(stack.name))))
        for instruction in kernel.body:
            self._emit(instruction)
        pointed_to = [function.name for function in self.pointed_to]
        variables = self._used_variables()
        if not self.module.is_specific:
            check_static_shared(sum(v.size for v in variables.values() if v.space == "shared"))
        self.body = withhold_products(spell_out(self.body, self.module.sm))
        if any(Symbol(RESERVED.name) in instruction.operands for instruction in self.body):
            variables[RESERVED.name] = RESERVED
        return Routine(entry.params, self.body, variables, pointed_to)

    def _prepare(self, function: Function, is_kernel: bool = False) -> Function:
        _check_length(len(function.body))
        validate(self.module, function)
        if any(instruction.does(Effect.STACK) for instruction in function.body):
            function, self.variables[ARENA.name] = with_arena(function), ARENA
        function = pass_in_registers(function, is_kernel, self.module.functions)
        return replace(function, body=fuse(simplify_branches(function.body, self.pointed_to)))

    def _reachable(self, root: Function) -> set[str]:
        found: set[str] = set()
        pending = [root]
        while pending:
            for name in map(callee_of, pending.pop().body):
                if name in self.module.functions and name not in found:
                    if name not in self.prepared:
                        self.prepared[name] = self._prepare(self.module.functions[name])
                    found.add(name)
                    pending.append(self.prepared[name])
        return found

    def _emit(self, instruction: Instruction) -> None:
        _check_length(len(self.body))
        name = callee_of(instruction)
        if name in self.prepared:
            self._call(instruction, self.prepared[name])
        else:
            self.body.append(instruction)

    def _call(self, call: Instruction, function: Function) -> None:
        results, _, arguments = call.operands
        assert isinstance(results, Group) and isinstance(arguments, Group)
        if not fits(function, results, arguments):
            raise Malformed(call, f"its arguments do not match the parameters of {function.name}")
        copy = self.active.get(function.name) or _Copy(function, f"#{len(self.body)}")
        site, back = Immediate(len(copy.return_labels)), f"back#{len(self.body)}"
        copy.return_labels.append(back)
        self._move(call, copy.words(function.params), list(arguments.items))
        self.body.append(call.derive("mov.b32", copy.rename(RETURN_SITE), site))
        if function.name in self.active:
            self.body.append(call.derive("bra", Symbol(f"start{copy.suffix}")))
        else:
            self._inline(call, copy)
        self.body.append(label(back))
        self._move(call, list(results.items), copy.words(function.returns))

    def _inline(self, call: Instruction, copy: _Copy) -> None:
        function = copy.function
        if len(self.active) >= MAX_CALL_DEPTH:
            raise ExecutorLimit(
                f"Device functions call one another more than {MAX_CALL_DEPTH} deep. Inline some."
            )
        for name, variable in function.variables.items():
            self.variables[_qualified(function, name)] = variable
        self.active[function.name] = copy
        self.body.append(label(f"start{copy.suffix}"))
        for instruction in function.body:
            renamed = instruction.substituted(copy.rename)
            if renamed.does(Effect.RETURN):
                renamed = renamed.derive("bra", Symbol(f"end{copy.suffix}"))
            self._emit(renamed if renamed.location else replace(renamed, location=call.location))
        self.body.append(label(f"end{copy.suffix}"))
        if len(copy.return_labels) > 1:
            sites: dict[Operand, Operand] = {
                Immediate(site): Symbol(name) for site, name in enumerate(copy.return_labels)
            }
            self.body += dispatch(call, "u32", copy.rename(RETURN_SITE), sites)
        del self.active[function.name]

    def _move(self, call: Instruction, targets: list[Operand], sources: list[Operand]) -> None:
        for target, source in zip(targets, sources, strict=False):  # a result may be ignored
            if not isinstance(target, Register):
                raise Malformed(call, "a result needs a register or a parameter")
            if isinstance(source, Register) and source.bits != target.bits:
                raise Malformed(call, "an argument is not of its parameter's size")
            self.body.append(call.derive(f"mov.{target.type}", target, source))

    def _used_variables(self) -> dict[str, Variable]:
        used: dict[str, Variable] = {}
        pending = [operand for instruction in self.body for operand in instruction.operands]
        while pending:
            for leaf in leaves(pending.pop()):
                if (
                    isinstance(leaf, Symbol)
                    and leaf.name in self.variables
                    and leaf.name not in used
                ):
                    used[leaf.name] = self.variables[leaf.name]
                    pending += used[leaf.name].initial
        return used


def _check_length(instructions: int) -> None:
    if instructions > MAX_INSTRUCTIONS:
        raise ExecutorLimit(
            f"The kernel has more than {MAX_INSTRUCTIONS:,} instructions once its functions are "
            'inlined, which is the limit on the CPU. Unroll less, or launch it with device="gpu".'
        )
