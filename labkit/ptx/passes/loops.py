"""What decides when a loop ends."""

from collections import defaultdict
from collections.abc import Iterable

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.divergence import is_opaque, specials_of
from labkit.ptx.passes.flow import Block, Loop, flatten
from labkit.ptx.syntax.tree import Instruction, Register

_WRITES_MEMORY = (Effect.STORE, Effect.ATOMIC, Effect.TRANSFER, Effect.CALL, Effect.WAIT)


class _Slice:
    """Some of a loop's instructions, and all that they depend on in the loop through registers."""

    def __init__(self, loop: Loop) -> None:
        self.blocks = list(flatten(loop.body))
        self.body = [i for block in self.blocks for i in block.instructions]
        self.instructions: dict[Instruction, None] = {}  # sets that keep their order
        self.registers: dict[Register, None] = {}  # those that the loop sets
        self._writers: dict[Register, list[Instruction]] = defaultdict(list)
        for instruction in self.body:
            for register in instruction.writes():
                self._writers[register].append(instruction)

    def add(self, instructions: Iterable[Instruction]) -> None:
        pending = list(instructions)
        while pending:
            if (instruction := pending.pop()) not in self.instructions:
                self.instructions[instruction] = None
                for register in filter(self._writers.__contains__, instruction.reads()):
                    self.registers[register] = None
                    pending += self._writers[register]

    def does(self, *effects: Effect) -> bool:
        return any(instruction.does(*effects) for instruction in self.instructions)


def controlling_registers(loop: Loop) -> list[Register] | None:
    """Those that alone decide a loop's branches: if their values repeat, it never ends.

    None if something else has a say, such as memory that the loop changes.
    """
    found = _Slice(loop)
    found.add(jump for block in found.blocks for jump in block.jumps)
    if found.does(Effect.LOAD) and any(i.does(*_WRITES_MEMORY) for i in found.body):
        return None
    for i in found.instructions:
        tells_time = any(name.startswith(("%clock", "%globaltimer")) for name in specials_of(i))
        is_hidden = is_opaque(i) and not i.does(Effect.SHUFFLE)
        if i.writes() and (tells_time or is_hidden or i.does(Effect.POLL) or not i.sources):
            return None
    return list(found.registers)


def polling(loop: Loop) -> tuple[Instruction, list[Register]] | None:
    """If a loop may wait for another thread: its poll, and the registers that decide its end."""
    found = _Slice(loop)
    # These make the compiler load again, so with them a plain load can wait too.
    reloads = any(i.does(Effect.FENCE, Effect.PAUSE) for i in found.body)

    def polls(i: Instruction) -> bool:
        is_fresh = reloads or not {"cg", "cv"}.isdisjoint(i.modifiers)
        return i.does(Effect.POLL) or (is_fresh and i.does(Effect.LOAD) and i.space != "param")

    if not any(map(polls, found.body)):
        return None
    members, size = set(found.blocks), -1
    found.add(
        j for b in found.blocks for j in b.jumps if any(e.target not in members for e in b.exits)
    )
    while size < (size := len(found.instructions)):
        if found.does(Effect.LOAD, Effect.POLL):
            found.add(i for i in found.body if i.does(Effect.STORE, Effect.ATOMIC))
        for block in reversed(found.blocks):
            if len(block.exits) > 1 and len(_next_that_matter(block, found, members)) > 1:
                found.add(block.jumps)
    looks = (
        i for i in found.body if polls(i) and not found.registers.keys().isdisjoint(i.writes())
    )
    return (look, list(found.registers)) if (look := next(looks, None)) else None


def _next_that_matter(start: Block, found: _Slice, members: set[Block]) -> set[Block]:
    """The first blocks after `start` that the slice has a part of. A choice among them matters."""
    reached: set[Block] = set()
    seen, pending = set(), list(start.successors)
    while pending:
        if (block := pending.pop()) not in seen and block in members:
            seen.add(block)
            if any(i in found.instructions for i in (*block.instructions, *block.jumps)):
                reached.add(block)
            else:
                pending += block.successors
    return reached
