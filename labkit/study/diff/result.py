"""What `diff` returns."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from labkit.display import diff as shown
from labkit.display.tables import paragraph
from labkit.display.values import ulp_text
from labkit.errors import ArgumentError
from labkit.study import findings
from labkit.study.diff.grid import Grid
from labkit.study.diff.scan import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MAPS = 3


class Difference:
    """Where one set of tensors diverges from another."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._outcomes = outcomes

    @property
    def ok(self) -> bool:
        return not any(outcome.findings for outcome in self._outcomes)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row a tensor: how many of its elements diverge, and its worst error."""
        rows = [(t.impl, t.dtype, t.results, t.count, t.max_ulp) for t in self._outcomes]
        return pd.DataFrame(rows, columns=["impl", "dtype", "elements", "count", "max_ulp"])

    @cached_property
    def divergences(self) -> pd.DataFrame:
        """A row a tensor and kind, in `compare`'s columns. `input` is the witness's index."""
        return findings.frame(self._outcomes)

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
        [outcome] = [outcome for outcome in self._outcomes if outcome.impl == name]
        title = f"{name}: {outcome.wrong_elements:,} of {outcome.results:,} elements diverge"
        return shown.draw(ax, grids[name].map(name), title)

    def _grids(self) -> dict[str, Grid]:
        worst_first = sorted(self._outcomes, key=lambda outcome: -outcome.count)
        return {outcome.impl: outcome.grid for outcome in worst_first if outcome.grid}

    def _headline(self) -> str:
        tensors = self._outcomes
        elements = sum(tensor.results for tensor in tensors)
        sentences = []
        if len(tensors) > 1:
            diverging = sum(bool(tensor.findings) for tensor in tensors)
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
        table = [] if self.ok else [repr(shown.table(findings.frame(self._outcomes)))]
        return "\n\n".join([self._headline(), *table, *self._text_maps()])

    def _repr_html_(self) -> str:
        headline = paragraph(self._headline(), "good" if self.ok else "bad", bold=True)
        table = "" if self.ok else shown.table(findings.frame(self._outcomes))._repr_html_()
        return headline + table + "".join(map(shown.preformatted, self._text_maps()))
