"""Which arrays a kernel may write, and how finely. The others need no cells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from labkit.ptx.isa.effects import Effect
from labkit.ptx.observers.observer import Scene
from labkit.ptx.passes.link import Routine
from labkit.ptx.runtime.addresses import slot_of
from labkit.ptx.syntax.tree import Group, Instruction, Operand, Register, Symbol, leaves

ANYWHERE = frozenset({""})
_WIDEST_CELL = 4


class Reach(NamedTuple):
    """Of an access."""

    names: frozenset[str]  # the parameters and variables that its address comes from
    space: str | None
    size: int
    writes: bool


class Origins:
    """The parameters and variables that each register is computed from."""

    def __init__(self, routine: Routine) -> None:
        self._known = {p.name for p in routine.params if p.size <= 8} | routine.variables.keys()
        self._names: dict[Operand, frozenset[str]] = defaultdict(frozenset)
        readers: dict[Register, list[Instruction]] = defaultdict(list)
        for i in routine.body:
            for register in i.reads():
                readers[register].append(i)
        pending = routine.body[::-1]
        while pending:
            i = pending.pop()
            is_loaded = i.does(Effect.LOAD, Effect.ATOMIC, Effect.CALL) and i.space != "param"
            names = frozenset() if is_loaded else self.of(Group(i.sources))
            for register in i.writes():
                # Only a register that is wide enough can be given a pointer from memory.
                new = ANYWHERE if is_loaded and register.bits == 64 else names
                if not new <= self._names[register]:
                    self._names[register] |= new
                    pending += readers[register]

    def of(self, operand: Operand) -> frozenset[str]:
        names: frozenset[str] = frozenset()
        for leaf in leaves(operand):
            if isinstance(leaf, Symbol):
                names |= {leaf.name} if leaf.name in self._known else ANYWHERE
            else:
                names |= self._names[leaf]
        return names


def cell_sizes(reaches: Iterable[Reach], scene: Scene) -> dict[int, int]:
    """By the number of each region that may be written."""
    sizes: dict[int, int] = defaultdict(lambda: _WIDEST_CELL)
    buffers, regions, written = scene.launch.memory.buffers, dict(_regions(scene)), set()
    for names, space, size, writes in reaches:
        reached = {regions[name] for name in names if name in regions}
        for number in buffers if names >= ANYWHERE or not reached else reached:
            buffer = buffers[number]
            is_there = space is None or (space == "shared") == (buffer.host is None)
            if is_there and buffer.writable and not buffer.stride:
                sizes[number] = min(sizes[number], size)
                written |= {number} if writes else set()
    return {number: sizes[number] for number in written}


def _regions(scene: Scene) -> Iterator[tuple[str, int]]:
    memory, routine = scene.launch.memory, scene.launch.image.routine
    for name in routine.variables:
        yield name, slot_of(memory.addresses.generic(name))
    numbers = {id(v.array): n for n, buffer in memory.buffers.items() for v in buffer.views}
    for parameter, argument in zip(routine.params, scene.args, strict=True):
        if isinstance(argument, np.ndarray) and id(argument) in numbers:
            yield parameter.name, numbers[id(argument)]
