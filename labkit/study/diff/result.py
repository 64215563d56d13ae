"""What `diff` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit.display import diff as shown
from labkit.display.tables import paragraph
from labkit.display.values import ulp_text
from labkit.errors import ArgumentError
from labkit.floats import Kind
from labkit.study.diff.grid import Grid
from labkit.study.diff.scan import Witness

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MAPS = 3
_DIVERGENCES = (
    *("op", "dtype", "impl", "role", "kind", "input", "got", "want", "ulp"),
    *("count", "position", "convention"),
)


@dataclass(frozen=True)
class Outcome:
    """What was found in one tensor. One that is wrong as a whole has no elements judged."""

    name: str
    dtype: str
    found: dict[Kind, tuple[int, Witness]] = field(default_factory=dict)  # with its count
    elements: int = 0
    max_ulp: float = math.nan
    other_nans: int = 0
    grid: Grid | None = None  # kept only if elements diverge

    @property
    def count(self) -> int:
        return sum(count for count, _ in self.found.values())

    @property
    def wrong_elements(self) -> int:
        return self.count - (Kind.WRONG_DTYPE in self.found) if self.grid else 0


class Difference:
    """Where one set of tensors diverges from another."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._outcomes = outcomes

    @property
    def ok(self) -> bool:
        return not any(outcome.found for outcome in self._outcomes)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row a tensor: how many of its elements diverge, and its worst error."""
        rows = [(t.name, t.dtype, t.elements, t.count, t.max_ulp) for t in self._outcomes]
        return pd.DataFrame(rows, columns=["impl", "dtype", "elements", "count", "max_ulp"])

    @cached_property
    def divergences(self) -> pd.DataFrame:
        """A row a tensor and kind, in `compare`'s columns. `input` is the witness's index."""
        return self._divergences()

    def assert_ok(self) -> None:
        """Fail, with the table and the map, if anything diverges."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(repr(self))

    def plot(self, ax: "Axes | None" = None, *, tensor: str | None = None) -> "Axes":
        """Map a tensor's divergences: by default, those of the tensor that has the most."""
        grids = self._grids()
        if tensor is None and not grids:
            return shown.draw_nothing(ax, self._headline())
        name = next(iter(grids)) if tensor is None else tensor
        if name not in grids:
            raise ArgumentError(
                f"No elements of a tensor called {name!r} diverge. "
                f"There are maps of: {', '.join(grids) or 'nothing'}."
            )
        [outcome] = [outcome for outcome in self._outcomes if outcome.name == name]
        title = f"{name}: {outcome.wrong_elements:,} of {outcome.elements:,} elements diverge"
        return shown.draw(ax, grids[name].map(name), title)

    def _divergences(self) -> pd.DataFrame:
        rows: list[tuple[Any, ...]] = []
        for tensor in self._outcomes:
            for kind, (count, witness) in sorted(tensor.found.items()):
                who = ("diff", tensor.dtype, tensor.name, "candidate", kind.label)
                values = (witness.index, witness.got, witness.want, witness.ulp)
                rows.append((*who, *values, count, witness.index, ""))
        # As objects, `got` and `want` keep their own dtypes, and so their bits.
        frame = pd.DataFrame(rows, columns=_DIVERGENCES, dtype=object)
        return frame.astype({"ulp": np.float64, "count": np.int64})

    def _grids(self) -> dict[str, Grid]:
        worst_first = sorted(self._outcomes, key=lambda outcome: -outcome.count)
        return {outcome.name: outcome.grid for outcome in worst_first if outcome.grid}

    def _headline(self) -> str:
        tensors = self._outcomes
        elements = sum(tensor.elements for tensor in tensors)
        sentences = []
        if len(tensors) > 1:
            diverging = sum(bool(tensor.found) for tensor in tensors)
            sentences.append(f"{diverging:,} of {len(tensors):,} tensors diverge.")
        if count := sum(tensor.wrong_elements for tensor in tensors):
            sentences.append(f"{count:,} of {elements:,} elements diverge.")
        if not count and (self.ok or elements):
            worst = max((tensor.max_ulp for tensor in tensors if tensor.max_ulp > 0), default=0)
            how = f"agree within {ulp_text(worst)} ULP" if worst else "are identical"
            which = "elements" if self.ok else "values that could be compared"
            sentences.append(f"All {elements:,} {which} {how}.")
        if other_nans := sum(tensor.other_nans for tensor in tensors):
            sentences.append(f"NaNs count as equal, though {other_nans:,} differ in their bits.")
        return " ".join(sentences) or "The tensors cannot be compared element by element."

    def _text_maps(self) -> list[str]:
        grids = list(self._grids().items())[:_MOST_MAPS]
        return [shown.as_text(grid.map(name, *shown.TEXT_CELLS)) for name, grid in grids]

    def __repr__(self) -> str:
        table = [] if self.ok else [repr(shown.table(self._divergences()))]
        return "\n\n".join([self._headline(), *table, *self._text_maps()])

    def _repr_html_(self) -> str:
        headline = paragraph(self._headline(), "good" if self.ok else "bad", bold=True)
        table = "" if self.ok else shown.table(self._divergences())._repr_html_()
        return headline + table + "".join(map(shown.preformatted, self._text_maps()))
