"""What is worked out about a kernel once, however often it is lowered."""

from collections import Counter
from functools import partial

from labkit.ptx.codegen.special import varies_by_lane
from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.divergence import Divergence, yields
from labkit.ptx.passes.flow import Block, Loop, flatten, loops
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.loops import controlling_registers
from labkit.ptx.syntax.tree import Immediate

# LLVM's time to allocate registers grows faster than a function's length. So past this many
# instructions they all live in memory, and blocks are cut into pieces.
_LONG, _PIECE = 1000, 48


class Analysis(Divergence):
    def __init__(self, routine: Routine, whole_rows: bool, is_draft: bool) -> None:
        self.length = len(routine.body)
        self.is_long = is_draft or self.length > _LONG
        varies = partial(varies_by_lane, whole_rows=whole_rows)
        super().__init__(routine, varies, _PIECE if self.is_long else None)
        sleeping = [block for block in self.blocks if block.sleeps]
        self.entries = [self.blocks[0], *(block.successors[0] for block in sleeping)]
        self.kept = {  # the registers that outlast some sleep
            register
            for block in self.entries[1:]
            for register in self.numbering.registers(self.liveness.live_in[block])
        }
        if self.is_long and not is_draft:  # a draft's stay on the stack anyway
            self.kept = {r for i in routine.body for r in i.writes() + i.reads()}
        writes = Counter(register for i in routine.body for register in i.writes())
        unset = self.numbering.registers(self.liveness.live_in[self.blocks[0]])
        self.set_once = {register for register, count in writes.items() if count == 1} - {*unset}
        # Plain: the only wait is at one barrier, for the whole block.
        ends = {
            (end.does(Effect.PASS), end.operands) for end in (b.instructions[-1] for b in sleeping)
        }
        self.is_plain = not any(map(yields, sleeping)) and ends <= {(False, (Immediate(0),))}
        self.controls = {loop.head: controlling_registers(loop) for loop in loops(self.nodes)}

    def next_nodes(self) -> list[int]:
        """For each top-level node, the next that may have lanes if it had. The last is the end."""
        count = len(self.nodes)
        if not self.together:
            return list(range(1, count + 1))
        inside = [list(flatten([node])) for node in self.nodes]
        number = {block: n for n, blocks in enumerate(inside) for block in blocks}
        entries = [0] * count  # as bits: those from which each node is reached
        for bit, block in enumerate(self.entries):
            entries[number[block]] = 1 << bit
        for n, blocks in enumerate(inside):
            for target in (target for block in blocks for target in block.awake_successors):
                entries[number[target]] |= entries[n]
        following = []
        for n in range(count):
            following.append(
                next((m for m in range(n + 1, count) if entries[m] & entries[n]), count)
            )
            if following[n] < count:
                entries[following[n]] |= entries[n]
        return following


def head_of(node: Block | Loop) -> Block:
    return node.head if isinstance(node, Loop) else node
