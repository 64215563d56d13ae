"""The threads that load a value only to throw it away.

Where a tensor is smaller than its block, Triton has every thread load an element and lets only the
first of each element's threads store. What the others read makes no difference, so it is no race.
"""

from collections import defaultdict
from functools import cache, reduce
from typing import NamedTuple

from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.values import I32, Value
from labkit.ptx.observers.decisions import decisions
from labkit.ptx.observers.probes import replay
from labkit.ptx.passes.flow import Block, build_blocks, flatten, schedule
from labkit.ptx.passes.meanings import is_conjunction
from labkit.ptx.syntax.tree import Immediate, Instruction, Operand, Register, Special, leaves

_POSITIONS = ("%tid", "%ntid", "%laneid")
_DEEPEST = 12  # instructions between a thread's position and a guard


class _Use(NamedTuple):
    conditions: frozenset[Register]  # predicates that only a thread's position decides
    by_warp: bool  # the value may go to another lane first


Uses = frozenset[_Use]
_ALWAYS: Uses = frozenset({_Use(frozenset(), False)})


class IdleReaders:
    def __init__(self, body: list[Instruction]) -> None:
        self._writers: dict[Operand, list[Instruction]] = defaultdict(list)
        for i in body:
            for register in i.writes():
                self._writers[register].append(i)
        self._formula = cache(self._find_formula)
        ends = {i: self._conditions(i.guard) for i in body if _has_effect(i)}
        self._uses = self._spread(body, ends) if any(ends.values()) else {}

    def uses(self, load: Instruction) -> Uses | None:
        """None if any thread may use what it loads."""
        uses = self._uses.get(load)
        return uses if uses and all(use.conditions for use in uses) else None

    def users(self, op: Operation, uses: Uses) -> Value:
        """The lanes that may use it. The whole warp must be running."""

        @cache
        def value(register: Register) -> Value:
            writer = self._writers[register][0]
            return replay(op, writer, {r: value(r) for r in writer.reads()})[register]

        lanes = op.code.constant(I32, 0)
        for names, by_warp in sorted((sorted(r.name for r in u[0]), u[1]) for u in uses):
            masks = (value(Register(name, "pred")).ballot() for name in names)
            found = reduce(Value.__and__, masks, op.mask)
            lanes |= found.ne(0).resize(32, signed=True) if by_warp else found
        return lanes

    def _spread(
        self, body: list[Instruction], ends: dict[Instruction, frozenset[Register]]
    ) -> dict[Instruction, Uses]:
        """Backwards from what has an effect. A branch matters as much as what it decides."""
        deciders: dict[Instruction, list[Register]] = defaultdict(list)
        for decision in decisions(body):
            for i in decision.between:
                deciders[i] += decision.branch.reads()
        order, uses = _order_of(body), defaultdict[Instruction, Uses](frozenset)
        pending = [(i, frozenset({_Use(conditions, False)})) for i, conditions in ends.items()]
        while pending:
            i, needed = pending.pop()
            if i.does(Effect.COLLECTIVE):
                needed = frozenset(use._replace(by_warp=True) for use in needed)
            is_always = not all(use.conditions for use in needed)
            for writer in (w for r in (*i.reads(), *deciders[i]) for w in self._writers[r]):
                is_new = uses[writer] != _ALWAYS and not needed <= uses[writer]
                if is_new and order[writer] <= order[i]:
                    uses[writer] = _ALWAYS if is_always else uses[writer] | needed
                    pending.append((writer, uses[writer]))
        return uses

    def _conditions(self, guard: Operand | None, depth: int = _DEEPEST) -> frozenset[Register]:
        """The predicates of position that must hold if a guard does."""
        if not isinstance(guard, Register) or not depth or not (writers := self._writers[guard]):
            return frozenset()
        if self._formula(guard, _DEEPEST):
            return frozenset({guard})
        if not all(is_conjunction(i) and not i.guard for i in writers):
            return frozenset()
        each = [[self._conditions(x, depth - 1) for x in i.sources] for i in writers]
        return frozenset.intersection(*(a | b for a, b in each))

    def _find_formula(self, operand: Operand, depth: int) -> object:
        """How it is computed from a thread's position alone, wherever it is set. Else None."""
        if isinstance(operand, Immediate | Special):
            is_fixed = isinstance(operand, Immediate) or operand.name.startswith(_POSITIONS)
            return operand if is_fixed else None
        formulas: set[object] = set()
        for i in self._writers[operand] if depth else ():
            is_pure = i.does(Effect.SHUFFLE) or not i.does(Effect.COLLECTIVE, Effect.CARRY_IN)
            if i.guard or not i.sources or _has_effect(i) or not is_pure:
                return None
            parts = tuple(self._formula(x, depth - 1) for x in i.sources)
            if not all(parts):
                return None
            is_copy = i.does(Effect.MOVE) and i.operands[0] == operand
            formulas.add(
                parts[0] if is_copy else (i.name, [*leaves(i.operands[0])].index(operand), parts)
            )
        return formulas.pop() if len(formulas) == 1 else None


def _order_of(body: list[Instruction]) -> dict[Instruction, int]:
    """No instruction runs after one with a higher number. Those of a loop share theirs."""
    order, number = defaultdict[Instruction, int](int), 0
    for node in schedule(build_blocks(body)):
        for i in (i for block in flatten([node]) for i in block.instructions):
            order[i] = number = number + isinstance(node, Block)
    return order


def _has_effect(i: Instruction) -> bool:
    if i.does(Effect.JUMP, Effect.RETURN, Effect.EXIT, Effect.LABEL):
        return False
    return not i.writes() or i.does(Effect.ATOMIC, Effect.CALL, Effect.MBARRIER)
