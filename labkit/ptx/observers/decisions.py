"""What each conditional branch decides: the code between it and where its two ways meet."""

from collections.abc import Iterator
from typing import NamedTuple

from labkit.ptx.passes.flow import Block, build_blocks
from labkit.ptx.passes.liveness import Liveness, Numbering
from labkit.ptx.syntax.tree import Instruction, Register


class Decision(NamedTuple):
    branch: Instruction
    between: list[Instruction]
    meeting: Instruction | None  # the first instruction that both ways run
    outcomes: list[Register]  # set on the way, and used afterwards


def decisions(body: list[Instruction]) -> Iterator[Decision]:
    blocks = build_blocks(body)
    numbering = Numbering()
    liveness = Liveness(blocks, numbering)
    meetings = _nearest_post_dominators(blocks)
    for block in blocks:
        branch = block.exits[0].jump if block.exits else None
        if branch is None or branch.guard is None:
            continue
        meeting = meetings[block]
        between = [i for b in _reached(block, meeting) for i in b.instructions]
        written = numbering.bits(register for i in between for register in i.writes())
        outcomes = numbering.registers(written & liveness.live_in[meeting]) if meeting else []
        yield Decision(branch, between, _first_instruction(meeting), outcomes)


def _nearest_post_dominators(blocks: list[Block]) -> dict[Block, Block | None]:
    bit = {block: 1 << index for index, block in enumerate(blocks)}
    always_reach = dict.fromkeys(blocks, 2 ** len(blocks) - 1)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            common = always_reach[block] if block.exits else 0
            for exit_ in block.exits:
                common &= always_reach[exit_.target] if exit_.target else 0
            changed |= common | bit[block] != always_reach[block]
            always_reach[block] = common | bit[block]
    by_set = {reached: block for block, reached in always_reach.items()}
    return {block: by_set.get(always_reach[block] ^ bit[block]) for block in blocks}


def _reached(start: Block, stop: Block | None) -> list[Block]:
    found: dict[Block, None] = {}
    pending = list(start.successors)
    while pending:
        block = pending.pop()
        if block is not stop and block not in found:
            found[block] = None
            pending += block.successors
    return list(found)


def _first_instruction(block: Block | None) -> Instruction | None:
    while block and not block.instructions and block.exits:
        jump, block = block.exits[0]
        if jump:
            return jump
    return block.instructions[0] if block and block.instructions else None
