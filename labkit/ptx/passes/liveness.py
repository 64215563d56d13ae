"""Which registers still matter at each block. Sets of registers are the bits of Python integers."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from labkit.ptx.passes.flow import Block
from labkit.ptx.syntax.tree import Instruction, Register


class Numbering:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._registers: list[Register] = []

    def bits(self, registers: Iterable[Register]) -> int:
        bits = 0
        for register in registers:
            number = self._numbers.setdefault(register.name, len(self._registers))
            if number == len(self._registers):
                self._registers.append(register)
            bits |= 1 << number
        return bits

    def registers(self, bits: int) -> list[Register]:
        registers = []
        while bits:
            number = bits.bit_length() - 1
            registers.append(self._registers[number])
            bits ^= 1 << number
        return registers

    def live_before(self, instruction: Instruction, live_after: int) -> int:
        written = self.bits(instruction.writes())
        # A guarded instruction leaves the old value in some lanes.
        live = live_after | written if instruction.guard else live_after & ~written
        return live | self.bits(instruction.reads())


class Liveness:
    """`live_in` and `live_out` of each block."""

    def __init__(self, blocks: list[Block], numbering: Numbering) -> None:
        self.numbering = numbering
        self.live_in, self.live_out, self._written = {}, dict.fromkeys(blocks, 0), {}
        for block in blocks:
            live = self._guards(block)
            for instruction in reversed(block.instructions):
                live = numbering.live_before(instruction, live)
            self.live_in[block] = live
            self._written[block] = numbering.bits(r for i in block.instructions for r in i.writes())
        changed = True
        while changed:
            changed = False
            for block in reversed(blocks):
                for following in block.successors:
                    self.live_out[block] |= self.live_in[following]
                live = self.live_in[block] | (self.live_out[block] & ~self._written[block])
                changed |= live != self.live_in[block]
                self.live_in[block] = live

    def stored(self, block: Block) -> int:
        """What a block sets for later ones."""
        return self._written[block] & self.live_out[block]

    def _guards(self, block: Block) -> int:
        return self.numbering.bits(register for jump in block.jumps for register in jump.reads())

    def after_each(self, block: Block) -> list[int]:
        """What is live after each of a block's instructions."""
        live = [self.live_out[block] | self._guards(block)]
        for instruction in reversed(block.instructions):
            live.append(self.numbering.live_before(instruction, live[-1]))
        return live[:-1][::-1]


def registers_derived_from(
    body: list[Instruction], is_origin: Callable[[Instruction], bool]
) -> set[Register]:
    """The results of some instructions, and every register that is computed from one of them."""
    readers: dict[Register, list[Instruction]] = defaultdict(list)
    for instruction in body:
        for register in instruction.reads():
            readers[register].append(instruction)
    derived: set[Register] = set()
    pending = list(filter(is_origin, body))
    while pending:
        for register in set(pending.pop().writes()) - derived:
            derived.add(register)
            pending += readers[register]
    return derived
