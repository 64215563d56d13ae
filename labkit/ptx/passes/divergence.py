"""Where the lanes of a warp may be apart, and what those that wait still need."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.flow import Block, Loop, build_blocks, cut, flatten, schedule
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import Liveness, Numbering
from labkit.ptx.syntax.tree import Group, Immediate, Instruction, Operand, Register, Special, leaves

YIELD = "_yield"  # the lanes sleep until the block's other warps have had a turn

_UNTIL_NEXT_ROUND, _UNTIL_RELEASED = 1e18, math.inf
_BY_LANE = Effect.ATOMIC | Effect.CALL | Effect.COLLECTIVE


def sleeps(instruction: Instruction) -> bool:
    return instruction.opcode == YIELD or instruction.does(Effect.BARRIER)


def yields(block: Block) -> bool:
    return block.sleeps and block.instructions[-1].opcode == YIELD


def specials_of(instruction: Instruction) -> Iterator[str]:
    return (x.name for x in leaves(Group(instruction.sources)) if isinstance(x, Special))


def is_opaque(instruction: Instruction) -> bool:
    """Whether lanes with equal operands may get different results. Pseudo-instructions may."""
    if instruction.does(Effect.MBARRIER):
        return not instruction.does(Effect.POLL)
    if instruction.does(Effect.TALLY):
        return False
    return bool(instruction.effects & _BY_LANE) or not instruction.types


def _deciding(block: Block) -> Iterator[tuple[Instruction, Register]]:
    """The registers that can make each result vary. Lanes that tally together get one result."""
    constants: set[Register] = set()  # a compiler keeps the mask in one that may vary elsewhere
    for i in block.instructions:
        reads: Iterable[Operand] = i.reads()
        if i.does(Effect.TALLY) and not i.guard:
            reads = set(i.operands[-1:]) - constants
        yield from ((i, register) for register in reads if isinstance(register, Register))
        constants.difference_update(i.writes())
        if i.opcode == "mov" and not i.guard and isinstance(i.operands[-1], Immediate):
            constants.update(i.writes())


class _Bound(NamedTuple):
    """Some lanes' next block. Those with the lowest `turn` go first."""

    turn: float
    block: Block


class Divergence:
    """Follows each pair of groups of lanes, from the branch that parts them until they meet.

    `varies` says which special registers differ between lanes.
    """

    def __init__(
        self, routine: Routine, varies: Callable[[str], bool], longest: int | None = None
    ) -> None:
        self.blocks = build_blocks(routine.body, sleeps)
        if longest:
            self.blocks = [piece for block in self.blocks for piece in cut(block, longest)]
        self.nodes = schedule(self.blocks)
        self.numbering = Numbering()
        self.liveness = Liveness(self.blocks, self.numbering)
        self.varying: set[Register] = set()  # any other is the same in all lanes that run together
        # Where other lanes may wait while a block runs, and the registers that they need. Only
        # these must be written under the lane mask. Any other can take a whole new vector.
        self.waiting: dict[Block, set[Block]] = {block: set() for block in self.blocks}
        self.held = dict.fromkeys(self.blocks, 0)
        self.together = True  # a warp's sleeping lanes are always at one place

        self._position = {block: index for index, block in enumerate(flatten(self.nodes))}
        self._loop_ends = dict(self._ends(self.nodes, 0))
        self._seen: set[tuple[_Bound, ...]] = set()
        self._readers: dict[Register, list[Instruction | Block]] = defaultdict(list)
        has_locals = any(variable.space == "local" for variable in routine.variables.values())
        origins: list[Register] = []
        for block in self.blocks:
            for i, register in _deciding(block):
                self._readers[register].append(i)
            for i in block.instructions:
                is_private = i.does(Effect.LOAD) and i.space in ("local", None) and has_locals
                if is_private or is_opaque(i) or any(map(varies, specials_of(i))):
                    origins += i.writes()
            for jump in block.jumps:
                for register in jump.reads():
                    self._readers[register].append(block)
        self._vary(origins)

    def _ends(self, nodes: list[Block | Loop], depth: int) -> Iterator[tuple[Block, float]]:
        """The turn of lanes that jump back to each loop's head. An inner loop goes round first."""
        for node in nodes:
            if isinstance(node, Loop):
                *_, last = flatten(node.body)
                yield node.head, self._position[last] + 1 / (depth + 2)
                yield from self._ends(node.body, depth + 1)

    def _vary(self, pending: list[Register]) -> None:
        while pending:
            register = pending.pop()
            if register not in self.varying:
                self.varying.add(register)
                for reader in self._readers[register]:
                    is_branch = isinstance(reader, Block)
                    pending += self._part(reader) if is_branch else reader.writes()  # type: ignore[arg-type, union-attr]

    def _onward(self, block: Block) -> Iterable[_Bound]:
        for target in block.successors:
            if block.sleeps:
                yield _Bound(_UNTIL_NEXT_ROUND if yields(block) else _UNTIL_RELEASED, target)
            elif self._position[target] <= self._position[block]:
                yield _Bound(self._loop_ends[target], target)
            else:
                yield self._awake(target)

    def _awake(self, block: Block) -> _Bound:
        return _Bound(self._position[block], block)

    def _part(self, branch: Block) -> Iterator[Register]:
        """Follow a branch that lanes may take either way. Yields what they may then disagree on."""
        pending = list(combinations(self._onward(branch), 2))
        while pending:
            first, second = sorted(pending.pop(), key=lambda bound: bound.turn)
            self.together &= first.turn < _UNTIL_NEXT_ROUND
            if first == second or (first, second) in self._seen:
                continue
            self._seen.add((first, second))
            block = first.block
            if first.turn >= _UNTIL_NEXT_ROUND:
                other = self._awake(second.block) if first.turn == second.turn else second
                pending.append((self._awake(block), other))
                continue
            self.waiting[block].add(second.block)
            needed = self.liveness.live_in[second.block] & ~self.held[block]
            self.held[block] |= needed
            yield from self.numbering.registers(needed & self.liveness.stored(block))
            pending += [(bound, second) for bound in self._onward(block)]
