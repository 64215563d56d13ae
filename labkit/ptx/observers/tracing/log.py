"""The events of a trace, and the chains of them that lead to an output."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from labkit.errors import LimitExceeded
from labkit.ptx.codegen.formats import F16, F64
from labkit.ptx.isa.effects import Effect
from labkit.ptx.observers.findings import Finding, Site
from labkit.ptx.observers.shadows import untouched
from labkit.ptx.observers.tracing.causes import LOG_LENGTH, MAX_SITES, RECORD, Kind
from labkit.ptx.observers.tracing.plan import CausePlan, Checked
from labkit.ptx.syntax.source import Sources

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
_PRODUCT_OPERANDS = "The operands are the largest of the row and of the column, and the sum so far."
_MANY_ROOTS, _COMPARED_DEPTH = 256, 6
_SHOWN_AS = {F64: np.float64, F16: np.float16}


class Root(NamedTuple):
    """An event that an element of an output is owed to."""

    event: int  # its index
    is_nan: bool
    astray: str  # the element, if an overflow left it finite and wrong


class _Source(NamedTuple):
    checked: Checked
    sources: Sources
    kernel: str


class Log:
    def __init__(self) -> None:
        self.records = untouched(LOG_LENGTH, RECORD)
        self._sites: list[_Source] = []
        self._first_sites: dict[CausePlan, int] = {}
        self._row = cache(self._describe)

    def first_site(self, plan: CausePlan, sources: Sources, kernel: str) -> int:
        if plan not in self._first_sites:
            if len(self._sites) + len(plan.sites) > MAX_SITES:
                raise LimitExceeded(
                    f"The kernels of this trace have over {MAX_SITES:,} floating-point "
                    "instructions between them. Trace fewer at a time."
                )
            self._first_sites[plan] = len(self._sites)
            self._sites += [_Source(checked, sources, kernel) for checked in plan.sites]
        return self._first_sites[plan]

    def chains(self, roots: Iterable[Root]) -> list[Finding]:
        """A finding for each instruction and event, causes first."""
        first: dict[Finding, int] = {}
        notes: dict[Finding, str] = {}
        causes: dict[Finding | None, set[Finding]] = defaultdict(set)
        for index, row, effect, astray in self._walk(self._unlike(sorted(roots))):
            first[row] = min(index, first.get(row, index))
            causes[effect].add(row)
            if astray and row.event == "inf_born":
                notes[row] = f"The infinity turns finite again, and {astray} is wrong."
        ordered: list[Finding] = []
        placed: set[Finding] = set()

        def place(rows: Iterable[Finding]) -> None:
            for row in sorted(rows, key=first.__getitem__):
                if row not in placed:
                    placed.add(row)
                    # In a loop, an effect can feed its own cause. The earlier one stays first.
                    place(c for c in causes[row] if row not in causes[c] or first[c] < first[row])
                    ordered.append(row)

        place(first)
        return [self._finding(row, first[row], notes.get(row, "")) for row in ordered]

    def _unlike(self, roots: list[Root]) -> list[Root]:
        """A large output has many elements with one story. The first stands for the others."""
        if len(roots) < _MANY_ROOTS:
            return roots
        stories = self._stories(np.array([root.event for root in roots]), _COMPARED_DEPTH)
        unlike: dict[object, Root] = {}
        for root, story in zip(roots, stories.tolist(), strict=True):
            unlike.setdefault((story, root.is_nan, bool(root.astray)), root)
        return list(unlike.values())

    def _stories(self, events: np.ndarray, depth: int) -> np.ndarray:
        """Numbers that are equal only for events whose causes are alike all the way back."""
        if not depth or not events.any():
            return events
        distinct, inverse = np.unique(events, return_inverse=True)
        records = self.records[distinct]
        parents = self._stories(records["parents"].ravel(), depth - 1).reshape(len(distinct), -1)
        rows = np.column_stack([records["site"], records["kind"], parents]).astype(np.uint32)
        return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1][inverse]

    def _walk(self, roots: list[Root]) -> Iterator[tuple[int, Finding, Finding | None, str]]:
        """Each event to show: its index, its row, the row that it led to, and a wrong element."""
        kinds, parents, sites = (self.records[name] for name in ("kind", "parents", "site"))
        pending: list[tuple[int, int, Finding | None, str]]
        pending = [(r.event, Kind.RESTORED * r.is_nan, None, r.astray) for r in roots]
        seen = set()
        while pending:
            index, after, effect, astray = pending.pop()
            kind, site = kinds.item(index), sites.item(index)
            # A constant such as the -inf that a maximum starts from is no cause of what follows.
            is_start_value = effect and self._sites[site].checked.instruction.does(Effect.MOVE)
            if kind in _NAMES and (kind, after) not in _EXCUSED and not is_start_value:
                row = self._row(site, _NAMES[kind])
                yield index, row, effect, astray
                after, effect, astray = kind, row, ""
            elif kind == Kind.RESTORED:
                after = kind
            if (index, after) not in seen:
                seen.add((index, after))
                pending += [(p, after, effect, astray) for p in parents[index].tolist() if p]

    def _describe(self, site: int, event: str) -> Finding:
        """The copies of one instruction in an unrolled loop make one row."""
        (instruction, _, _), sources, kernel = self._sites[site]
        name = next((word for word in instruction.text.split() if not word.startswith("@")), "")
        return Finding(event, kernel, Site.of(instruction, sources), operation=name)

    def _finding(self, row: Finding, index: int, note: str) -> Finding:
        record = self.records[index]
        (instruction, count, format_), _, _ = self._sites[record["site"]]
        text = row.site.instruction
        if instruction.does(Effect.FUSED):
            text += " (fused with its product)"
        if instruction.does(Effect.MATRIX_PRODUCT):
            overflow = "The accumulator of a matrix product overflows. " * (row.event == "inf_born")
            note = f"{overflow}{_PRODUCT_OPERANDS} {note}".strip()
        with np.errstate(all="ignore"):
            values = tuple(record["operands"][:count].astype(_SHOWN_AS.get(format_, np.float32)))
        site = replace(row.site, instruction=text)
        return replace(row, site=site, message=note, operands=values)
