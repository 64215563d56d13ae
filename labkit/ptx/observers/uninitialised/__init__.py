"""Find values that nothing wrote, where they reach an output, an address or a branch.

Such a value carries a mark, which numbers its origin: the place where it was first read.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from labkit.ptx.observers.findings import Finding, Site, Watched
from labkit.ptx.observers.marks.engine import MARKED
from labkit.ptx.observers.marks.memory import Carried, Shadows, by_element
from labkit.ptx.observers.observer import Attach, Observer, Scene
from labkit.ptx.observers.uninitialised.origins import NO_REGION, UNWRITTEN, Book, Origin, Origins
from labkit.ptx.observers.uninitialised.plan import Role, UnsetValues
from labkit.ptx.runtime.buffers import Buffer, View, address_of

_EVENT = "uninitialised"


class Uninitialised(Observer):
    plan = UnsetValues

    def __init__(self) -> None:
        super().__init__()
        self._carried = Carried()
        self._gaps: list[tuple[np.ndarray, Finding]] = []

    @property
    def unwritten_outputs(self) -> list[Finding]:
        """One for each output in which no launch has yet written some element."""
        return list(dict.fromkeys(finding for _, finding in self._gaps))

    def never_written(self, array: np.ndarray) -> Finding | None:
        """What to say if an array is an output with such an element."""
        found = (f for gaps, f in self._gaps if gaps.shape == array.shape and _is_at(gaps, array))
        return next(found, None)

    @contextmanager
    def watch(self, plan: UnsetValues, scene: Scene, watched: Watched) -> Iterator[Attach]:
        memory, origins, books = scene.launch.memory, Origins(), list[Book]()
        shadows = Shadows(plan, memory, self._carried)
        outputs = []
        for number, marks in shadows.marks.items():
            for view in memory.buffers[number].views:
                if any(view.array is array for array in scene.unwritten):
                    by_element(view, marks).fill(UNWRITTEN)
                    shadows.flags[number] = MARKED
                    outputs.append(view.array)

        def open_book(private: np.ndarray) -> int:
            books.append(Book(ctypes.addressof(origins), address_of(private)))
            return ctypes.addressof(books[-1])

        try:
            yield lambda resident: shadows.attach(resident, open_book)
        finally:
            reader = _Reader(plan, scene, origins)
            watched.findings.extend(reader.uses())
            for _, buffer, marks in shadows.marked():
                watched.findings.extend(reader.arrivals(buffer, marks))
                self._note_gaps(reader, buffer, marks, outputs if watched.finished else [])
                # What has been reported is not carried on. A variable's marks have not.
                marks[marks > UNWRITTEN] = 0 if buffer.views else UNWRITTEN
            shadows.carry()

    def _note_gaps(
        self, reader: "_Reader", buffer: Buffer, marks: np.ndarray, outputs: list[np.ndarray]
    ) -> None:
        for view in buffer.views:
            older = [gaps for gaps, _ in self._gaps if np.may_share_memory(gaps, view.array)]
            self._gaps = [gap for gap in self._gaps if not any(gap[0] is x for x in older)]
            for array in older + [array for array in outputs if array is view.array]:
                whole = View(view.name, array, address_of(array) - (buffer.host or 0))
                is_here = whole.extent.start >= 0 and whole.extent.stop <= buffer.size
                if is_here and (finding := reader.gaps(whole, marks)):
                    self._gaps.append((array, finding))


def _is_at(one: np.ndarray, other: np.ndarray) -> bool:
    return address_of(one) == address_of(other)


class _Reader:
    def __init__(self, plan: UnsetValues, scene: Scene, origins: Origins) -> None:
        self.plan, self.scene, self.origins = plan, scene, origins

    def uses(self) -> Iterator[Finding]:
        for origin in self.origins.entries[UNWRITTEN + 1 :][: self.origins.count]:
            if origin.is_used:
                instruction, role = self.plan.sites[origin.use]
                site, who = (
                    self.scene.site(instruction),
                    self.scene.thread(origin.user, origin.used_in),
                )
                does = "makes an address of it" if role == Role.ADDRESS else "branches on it"
                yield self._finding(origin, f"At {site}, {who} {does}.", site)

    def arrivals(self, buffer: Buffer, marks: np.ndarray) -> Iterator[Finding]:
        if buffer.views and marks.max(initial=0) > UNWRITTEN:
            places = np.flatnonzero(marks > UNWRITTEN)
            for mark, first in zip(*np.unique(marks[places], return_index=True), strict=True):
                position = buffer.position(int(places[first]))
                yield self._finding(self.origins.entries[mark], f"It reaches {position}.")

    def gaps(self, view: View, marks: np.ndarray) -> Finding | None:
        if not marks.any():
            return None
        is_gap = (by_element(view, marks) == UNWRITTEN).all(axis=-1)
        if not (count := int(is_gap.sum())):
            return None
        index = tuple(map(int, np.unravel_index(is_gap.argmax(), is_gap.shape)))
        element = f"element {index if len(index) > 1 else sum(index)} of {view.name}"
        others = f", nor {count - 1:,} more of its {is_gap.size:,}" if count > 1 else ""
        message = (
            f"{self.scene.kernel} never writes {element}{others}. On a GPU an output holds "
            "whatever was there before: write every element, or give lk.out a fill=."
        )
        site = replace(self.scene.site(self.plan.heading), instruction="")
        return Finding(_EVENT, self.scene.kernel, site, None, view.name, message)

    def _finding(self, origin: Origin, fate: str, use: Site | None = None) -> Finding:
        scene, number = self.scene, ctypes.c_int32(origin.site).value
        instruction, role = (
            self.plan.sites[number] if number >= 0 else (scene.executable.sites[~number], Role.LOAD)
        )
        site, who = scene.site(instruction), scene.thread(origin.thread, origin.block)
        if origin.region != NO_REGION:
            position = scene.launch.memory.buffers[origin.region].position(origin.offset)
            story = f"At {site}, {who} reads {position}, which nothing has written."
            remedy = "Write it first, or do not read it."
        elif role == Role.SHUFFLE:
            story = f"At {site}, {who} shuffles from a lane that has left, or takes no part."
            remedy = "Keep every lane in the shuffle, and give the idle ones a neutral value."
        else:
            story = f"At {site}, a variable is read that nothing has set."
            remedy = "Give it a starting value."
        return Finding(_EVENT, scene.kernel, site, use, message=f"{story} {fate} {remedy}")
