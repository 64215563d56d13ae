"""Read a launch's log: the events that reached an output, causes first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from labkit.ptx.observers.tracing.causes import (
    MAX_EVENTS,
    REACH_BITS,
    RECORD,
    Kind,
    Reach,
    overflow_index,
)
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Group, Instruction, Location

_NAMES = {
    Kind.NAN_BORN: "nan_born",
    Kind.INF_BORN: "inf_born",
    Kind.NAN_LOST: "nan_lost",
    Kind.COMPARED: "nan_lost",
    Kind.FLUSHED: "flushed",
}
# An event, and what followed it: the NaN is still there, or a select takes the blame.
_EXCUSED = {
    (Kind.COMPARED, Kind.RESTORED),
    (Kind.NAN_LOST, Kind.RESTORED),
    (Kind.COMPARED, Kind.NAN_LOST),
}
_SHOWN_AS = {"f64": np.float64, "f16": np.float16, "f16x2": np.float16}

_Row = tuple[str, Location, str]  # the event, the line and the opcode


@dataclass(frozen=True)
class Event:
    event: str
    instruction: str
    operands: tuple[np.floating, ...]
    kernel: str
    path: str
    line: int
    source: str
    file_text: str


def new_log(sites: int) -> np.ndarray:
    return np.zeros(overflow_index(sites), RECORD)


def _opcode(site: Instruction) -> str:
    return next((word for word in site.text.split() if not word.startswith("@")), "")


def _causes_in(array: np.ndarray, shadow: np.ndarray) -> Iterator[tuple[int, bool]]:
    """The events that an output's elements are owed to, and whether the element is NaN."""
    if not shadow.any():
        return
    causes = shadow.reshape(-1, array.itemsize).max(axis=1)
    values = array.reshape(-1, order="A")[causes != 0]
    causes = causes[causes != 0]
    is_nan = values != values
    if array.dtype.kind in "biuf":
        # Integer instructions pass causes on unexamined, so the value may be finite again.
        is_stale = (causes % 2**REACH_BITS == Reach.SPECIAL) & np.isfinite(values)
        causes, is_nan = causes[~is_stale], is_nan[~is_stale]
    for key in np.unique(causes >> REACH_BITS << 1 | is_nan).tolist():
        yield key >> 1, bool(key & 1)


class Reader:
    def __init__(
        self, log: np.ndarray, sites: list[Instruction], sources: Sources, label: str
    ) -> None:
        self.log, self.sites, self.sources, self.label = log, sites, sources, label

    def events(self, outputs: list[tuple[np.ndarray, np.ndarray]]) -> list[Event]:
        """`outputs` pairs each array with its shadow."""
        roots = {root for array, shadow in outputs for root in _causes_in(array, shadow)}
        if not roots:
            return []
        first: dict[_Row, int] = {}
        causes: dict[_Row | None, set[_Row]] = defaultdict(set)
        for index, row, effect in self._walk(sorted(roots)):
            first[row] = min(index, first.get(row, index))
            causes[effect].add(row)
        ordered: list[_Row] = []
        placed: set[_Row] = set()

        def place(rows: Iterable[_Row]) -> None:
            for row in sorted(rows, key=first.__getitem__):
                if row not in placed:
                    placed.add(row)
                    # In a loop, an effect can feed its own cause. The earlier one stays first.
                    place(c for c in causes[row] if row not in causes[c] or first[c] < first[row])
                    ordered.append(row)

        place(first)
        return [self._event(first[row]) for row in ordered]

    def _walk(self, roots: list[tuple[int, bool]]) -> Iterator[tuple[int, _Row, _Row | None]]:
        """Each event to show: its index, its row, and the row of the event that it led to."""
        used = self.log[: max(roots)[0] + 1] if max(roots)[0] < MAX_EVENTS else self.log
        kinds, parents, sites = (used[name].tolist() for name in ("kind", "parents", "site"))
        # The copies of one instruction in an unrolled loop make one row.
        places = [(self.sources.locate(site), _opcode(site)) for site in self.sites]
        pending: list[tuple[int, int, _Row | None]]
        pending = [(index, Kind.RESTORED if is_nan else 0, None) for index, is_nan in roots]
        seen = set()
        while pending:
            index, after, effect = pending.pop()
            kind, (location, opcode) = kinds[index], places[sites[index]]
            # A constant such as the -inf that a maximum starts from is no cause of what follows.
            is_start_value = effect is not None and opcode.startswith("mov")
            if kind in _NAMES and (kind, after) not in _EXCUSED and not is_start_value:
                row = _NAMES[kind], location, opcode
                yield index, row, effect
                after, effect = kind, row
            elif kind == Kind.RESTORED:
                after = kind
            if (index, after) not in seen:
                seen.add((index, after))
                pending += [(parent, after, effect) for parent in parents[index] if parent]

    def _event(self, index: int) -> Event:
        record = self.log[index]
        site = self.sites[record["site"]]
        rule, _, type_ = site.modifiers
        operands = site.operands[3]
        assert isinstance(operands, Group)
        count = len(operands.items)
        if rule == "selection":
            count = 2 if "selp" in site.text else 1
        text = site.text
        if count == 3 and _opcode(site).startswith(("add", "sub")):
            text += " (fused with its product)"
        with np.errstate(all="ignore"):
            values = tuple(record["operands"][:count].astype(_SHOWN_AS.get(type_, np.float32)))
        path, line = self.sources.locate(site)
        quote, whole = self.sources.quote(site), self.sources.text(path)
        return Event(_NAMES[record["kind"]], text, values, self.label, path, line, quote, whole)
