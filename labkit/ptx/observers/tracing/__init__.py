"""Follow NaNs, infinities and flushed subnormals from their causes to a kernel's outputs.

A value's mark names the event that it is owed to. `plan` puts a check after each floating-point
operation, `rules` decides there when an event is born and how far it carries, and `log` reads back
those that reached an output.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from labkit.ptx.observers.findings import Finding, Watched
from labkit.ptx.observers.marks.engine import READ
from labkit.ptx.observers.marks.memory import Carried, Shadows, by_element
from labkit.ptx.observers.observer import Attach, Observer, Scene
from labkit.ptx.observers.tracing.causes import INDEX_SHIFT, REACH_SHIFT, Book, Reach
from labkit.ptx.observers.tracing.log import Log, Root
from labkit.ptx.observers.tracing.plan import CausePlan
from labkit.ptx.runtime.buffers import Buffer, View, address_of


class Traced(Watched):
    """Its findings are read late, because the next launch may yet show one to be harmless."""

    def __init__(self, kernel: str) -> None:
        super().__init__(kernel)
        self.log: Log | None = None
        self.roots: dict[range, set[Root]] = {}  # by the host addresses of their array
        self.read: list[np.ndarray] = []  # the arguments that it may have read
        self.written: list[np.ndarray] = []
        self._read_from: list[range] = []

    def findings_in(self, array: np.ndarray) -> list[Finding]:
        """The chain that reaches one of the launch's arrays, causes first."""
        found = (r for at, roots in self.roots.items() if address_of(array) in at for r in roots)
        return self.log.chains(found) if self.log else []

    @property
    def findings(self) -> list[Finding]:
        if self.log and self._read_from != list(self.roots):
            self._findings = self.log.chains(r for roots in self.roots.values() for r in roots)
            self._read_from = list(self.roots)
        return self._findings


class Causes(Observer):
    plan, watched = CausePlan, Traced

    def __init__(self, after: Callable[[Traced], None] | None = None) -> None:
        """`after` is called when a launch ends, also by a fault."""
        super().__init__()
        self._after = after
        self._log, self._carried = Log(), Carried()
        self._writers: dict[range, Traced] = {}

    @contextmanager
    def watch(self, plan: CausePlan, scene: Scene, watched: Traced) -> Iterator[Attach]:
        shadows = Shadows(plan, scene.launch.memory, self._carried)
        first_site = self._log.first_site(plan, scene.sources, scene.kernel)
        book = Book(address_of(self._log.records), ctypes.addressof(plan.checks), first_site)
        watched.log = self._log
        try:
            yield lambda resident: shadows.attach(resident, lambda _: ctypes.addressof(book))
        finally:
            for number, buffer, marks in shadows.marked():
                self._hand_over(buffer, marks, bool(shadows.flags[number] & READ), watched)
            shadows.carry()
            if self._after:
                watched.read = [x for x in scene.args if isinstance(x, np.ndarray)]
                watched.written = [x for x in watched.read if x.flags.writeable]
                self._after(watched)
                watched.read = watched.written = []

    def _hand_over(self, buffer: Buffer, marks: np.ndarray, was_read: bool, to: Traced) -> None:
        """What a launch reads and overwrites was only a step on the way, and no output."""
        extent = range(buffer.host or 0, (buffer.host or 0) + buffer.size)
        if was_read and (earlier := self._writers.pop(extent, None)):
            del earlier.roots[extent]
        if roots := {root for view in buffer.views for root in _roots(view, marks)}:
            to.roots[extent], self._writers[extent] = roots, to


def _roots(view: View, marks: np.ndarray) -> Iterator[Root]:
    causes = by_element(view, marks).max(axis=-1, initial=0).reshape(-1)
    places = np.flatnonzero(causes)
    causes, values = causes[places], view.array.reshape(-1)[places]
    reach, is_nan = causes >> REACH_SHIFT & 7, values != values
    counts = reach != Reach.FAINT
    if values.dtype.kind == "f" or values.dtype.name.startswith(("bfloat", "float")):
        # Integer instructions pass causes on unexamined, so the value may be finite again.
        counts &= (reach != Reach.SPECIAL) | ~np.isfinite(values)
    keys = causes >> INDEX_SHIFT << 2 | np.uint64(2) * (reach == Reach.ASTRAY) | is_nan
    keys, firsts = np.unique(keys[counts], return_index=True)
    for key, place in zip(keys.tolist(), places[counts][firsts].tolist(), strict=True):
        astray = f"element {place} of {view.name}" if key & 2 else ""
        yield Root(key >> 2, bool(key & 1), astray)
