"""Basic blocks, and the order in which a warp runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from labkit.ptx.isa.effects import Effect
from labkit.ptx.syntax.tree import Instruction, Symbol, label


class Exit(NamedTuple):
    """Lanes for which the jump's guard holds go to `target`, or finish if there is none."""

    jump: Instruction | None
    target: Block | None


@dataclass(eq=False)
class Block:
    instructions: list[Instruction] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    sleeps: bool = False  # it ends at a barrier, or yields; its lanes wake in its one successor

    @property
    def successors(self) -> list[Block]:
        return [exit_.target for exit_ in self.exits if exit_.target]

    @property
    def jumps(self) -> list[Instruction]:
        return [exit_.jump for exit_ in self.exits if exit_.jump]

    @property
    def awake_successors(self) -> list[Block]:
        return [] if self.sleeps else self.successors


class Loop(NamedTuple):
    """Its body starts with its head, which every jump back leads to."""

    head: Block
    body: list[Block | Loop]


def build_blocks(
    body: list[Instruction], sleeps: Callable[[Instruction], bool] = lambda _: False
) -> list[Block]:
    """The reachable blocks. The first is the entry, and nothing jumps to it."""
    labelled = {_name(i): Block() for i in body if i.does(Effect.LABEL)}
    entry = current = Block()
    for instruction in body:
        if instruction.does(Effect.LABEL):
            following = labelled[_name(instruction)]
        elif instruction.does(Effect.JUMP, Effect.RETURN, Effect.EXIT):
            target = labelled[_name(instruction)] if instruction.does(Effect.JUMP) else None
            current.exits.append(Exit(instruction, target))
            following = Block()
            if not instruction.guard:
                current = following
                continue
        else:
            current.instructions.append(instruction)
            if not sleeps(instruction):
                continue
            current.sleeps, following = True, Block()
        current.exits.append(Exit(None, following))
        current = following
    return _merge_chains(_reverse_post_order([entry], lambda block: block.successors))


def cut(block: Block, longest: int) -> Iterator[Block]:
    """Make a chain of short blocks of it. It stays the first of them."""
    while len(block.instructions) > longest:
        rest = Block(block.instructions[longest:], block.exits, block.sleeps)
        del block.instructions[longest:]
        block.exits, block.sleeps = [Exit(None, rest)], False
        yield block
        block = rest
    yield block


def in_line(blocks: list[Block]) -> list[Instruction]:
    """The opposite of `build_blocks`."""
    names = {block: f"block#{number}" for number, block in enumerate(blocks)}
    body = []
    for block in blocks:
        body += [label(names[block]), *block.instructions]
        for jump, target in block.exits or [Exit(Instruction("exit"), None)]:
            at = jump or Instruction("bra")
            body.append(at.derive("bra", Symbol(names[target])) if target else at)
    return body


def _name(instruction: Instruction) -> str:
    (target,) = instruction.operands
    assert isinstance(target, Symbol)
    return target.name


def _merge_chains(blocks: list[Block]) -> list[Block]:
    before = _predecessors(blocks, lambda block: block.successors)
    merged: set[Block] = set()
    for block in blocks:
        while block not in merged and not block.sleeps and len(block.exits) == 1:
            following = block.exits[0].target
            if following is None or len(before[following]) > 1:
                break
            block.instructions += following.instructions
            block.exits, block.sleeps = following.exits, following.sleeps
            merged.add(following)
    return [block for block in blocks if block not in merged]


def _predecessors(
    blocks: list[Block], after: Callable[[Block], list[Block]]
) -> dict[Block, list[Block]]:
    before: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in after(block):
            before[successor].append(block)
    return before


def _reverse_post_order(
    roots: Iterable[Block], after: Callable[[Block], list[Block]], seen: set[Block] | None = None
) -> list[Block]:
    seen = set() if seen is None else seen
    finished: list[Block] = []
    stack: list[tuple[Block | None, Iterator[Block]]] = [(None, iter(roots))]
    while stack:
        block, pending = stack[-1]
        following = next((b for b in pending if b not in seen), None)
        if following:
            seen.add(following)
            stack.append((following, iter(after(following))))
        else:
            stack.pop()
            finished += [block] if block else []
    return finished[::-1]


def schedule(blocks: list[Block]) -> list[Block | Loop]:
    """Reverse post-order with each loop contiguous, so that lanes that part always meet again.

    This is a weak topological order (Bourdoncle, 1993), which also suits a loop that has several
    entries.
    """
    members = set(blocks)

    def after(block: Block) -> list[Block]:
        return [successor for successor in block.awake_successors if successor in members]

    before = _predecessors(blocks, after)
    order = _reverse_post_order(blocks, after)
    position = {block: index for index, block in enumerate(order)}
    seen: set[Block] = set()
    nodes: list[Block | Loop] = []
    for head in order:
        # Walking backwards in this order finds the strongly connected components (Kosaraju).
        component = sorted(
            _reverse_post_order([head], before.__getitem__, seen), key=position.__getitem__
        )
        if len(component) > 1 or (component and head in after(head)):
            nodes.append(Loop(head, [head, *schedule(component[1:])]))
        else:
            nodes += component
    return nodes


def loops(nodes: list[Block | Loop]) -> Iterator[Loop]:
    """Each loop, before those inside it."""
    for node in nodes:
        if isinstance(node, Loop):
            yield node
            yield from loops(node.body)


def flatten(nodes: list[Block | Loop]) -> Iterator[Block]:
    for node in nodes:
        if isinstance(node, Loop):
            yield from flatten(node.body)
        else:
            yield node
