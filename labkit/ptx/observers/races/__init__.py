"""Find two accesses to one address, one of them a write, that nothing orders.

`plan` puts probes in the kernel, with `roles` to tell flags from data. `order` keeps
happens-before, `cells` holds each access against earlier ones, and `report` words a race.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from labkit.ptx.observers.findings import Watched
from labkit.ptx.observers.observer import Attach, Observer, Scene
from labkit.ptx.observers.races.cells import PIECE_HOOK
from labkit.ptx.observers.races.layout import (
    FIELD,
    MAX_CELLS,
    MAX_NODES,
    Book,
    Cell,
    Crowd,
    Node,
    Shadow,
    State,
)
from labkit.ptx.observers.races.plan import RacePlan
from labkit.ptx.observers.races.reach import cell_sizes
from labkit.ptx.observers.races.report import describe
from labkit.ptx.observers.shadows import install, untouched
from labkit.ptx.runtime.buffers import address_of
from labkit.ptx.runtime.resident import Resident

_DENSE_BYTES = 2**26


class Races(Observer):
    plan = RacePlan

    @contextmanager
    def watch(self, plan: RacePlan, scene: Scene, watched: Watched) -> Iterator[Attach]:
        history = _History(plan, scene)
        try:
            yield history.attach
        finally:
            races = history.book.races[1:][: history.book.race_count]
            found = (describe(race, plan, scene) for race in races)
            watched.findings.extend(dict.fromkeys(filter(None, found)))
            watched.unchecked = history.unchecked()


class _History:
    """The memory of one launch's check."""

    def __init__(self, plan: RacePlan, scene: Scene) -> None:
        self._memory, self._alive = scene.launch.memory, list[object]()
        self._sizes = cell_sizes(plan.reaches, scene)
        nodes, stack = self._space(MAX_NODES, Node), self._space(MAX_NODES, ctypes.c_uint32)
        self.book = Book(nodes, stack, first_copy_site=len(plan.sites))
        self._tables: list[ctypes.Array[Shadow]] = []

    def _space(self, count: int, structure: type) -> int:
        size = count * ctypes.sizeof(structure)
        # Nearly every cell is used, and NumPy's large pages take a tenth of the time to touch.
        is_dense = structure is Cell and size <= _DENSE_BYTES
        space = np.zeros(size, np.uint8) if is_dense else untouched(size, np.uint8)
        self._alive.append(space)
        return address_of(space)

    def attach(self, resident: Resident) -> None:
        table = (Shadow * (self._memory.last_slot + 1))()
        for number, size in self._sizes.items():
            buffer = self._memory.buffers[number]
            if self._tables and buffer.host is not None:
                table[number] = self._tables[0][number]
            else:
                count = min(-(-buffer.size // size), MAX_CELLS)
                cells, crowds = self._space(count, Cell), self._space(count, Crowd)
                table[number] = Shadow(
                    cells, crowds, size.bit_length() - 1, count, buffer.host is None
                )
        state = State(ctypes.addressof(self.book), ctypes.addressof(table), block=-1)
        install(resident.worker, FIELD, state, PIECE_HOOK)
        self._tables.append(table)
        self._alive.append(state)

    def unchecked(self) -> str:
        if self.book.is_full:
            return f"races were sought only in the first {MAX_NODES:,} acts of synchronisation"
        for number, size in self._sizes.items():
            if any(table[number].overran for table in self._tables):
                end = self._memory.buffers[number].position(MAX_CELLS * size)
                return f"races were not sought from {end} on"
        return ""
