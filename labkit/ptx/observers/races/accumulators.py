"""Where a kernel may read the accumulator of an asynchronous product before its wait."""

from collections import defaultdict

from labkit.ptx.isa import meanings
from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.flow import build_blocks
from labkit.ptx.passes.liveness import Numbering
from labkit.ptx.syntax.tree import Instruction

_OLDEST = 8  # commits since a product. No wait spares more groups in practice

# For a product and its age in commits: the registers that hold its result or a copy, as bits.
_InFlight = dict[tuple[Instruction, int], int]


def early_reads(body: list[Instruction]) -> dict[Instruction, Instruction]:
    """Each instruction that on some path reads a result in flight, and that result's product."""
    if not any(i.does(Effect.ACCUMULATE) for i in body):
        return {}
    blocks, numbering = build_blocks(body), Numbering()
    entering: dict[object, _InFlight] = defaultdict(dict)
    pending, found = blocks[::-1], dict[Instruction, Instruction]()
    while pending:
        block = pending.pop()
        state = dict(entering[block])
        for i in block.instructions:
            if state or i.does(Effect.ACCUMULATE):
                state, product = _step(state, i, numbering)
                found |= {i: product} if product else {}
        for following in block.successors:
            known = entering[following]
            if more := {
                k: bits | known.get(k, 0) for k, bits in state.items() if bits & ~known.get(k, 0)
            }:
                known |= more
                pending.append(following)
    return found


def _step(
    state: _InFlight, i: Instruction, numbering: Numbering
) -> tuple[_InFlight, Instruction | None]:
    read, written = numbering.bits(i.reads()), numbering.bits(i.writes())
    if i.does(Effect.ACCUMULATE):
        read &= ~written  # products on one accumulator follow one another
    # Compilers copy accumulators between loop turns, and ptxas takes those copies out again.
    copies = i.does(Effect.MOVE)
    early = next((product for (product, _), bits in state.items() if bits & read), None)
    after: _InFlight = defaultdict(int)
    spared = meanings.product_groups_spared(i)
    for (product, age), bits in state.items():
        bits = bits | written if copies and bits & read else bits & ~written
        if bits and (spared is None or age <= spared):
            after[product, min(age + meanings.commits_products(i), _OLDEST)] |= bits
    if i.does(Effect.ACCUMULATE):
        after[i, 0] = written
    return after, None if copies else early
