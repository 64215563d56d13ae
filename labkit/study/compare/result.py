"""What `compare` returns."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from labkit.display import compare as shown
from labkit.display import errors, style
from labkit.display.tables import Table, paragraph
from labkit.errors import ArgumentError
from labkit.study import findings
from labkit.study.compare import gate, tables
from labkit.study.compare.plan import Outcome
from labkit.study.compare.run import Run
from labkit.study.compare.script import script_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison:
    """Where each implementation of an op diverges from the right answer."""

    def __init__(self, outcome: Outcome, remarks: Sequence[str] = ()) -> None:
        self._outcome = outcome
        self._plan = outcome.plan
        self._remarks = remarks

    @property
    def ok(self) -> bool:
        """There are candidates, all ran on every case and none diverges; required libraries ran."""
        runs = self._outcome.candidates
        return bool(runs) and not any(run.findings for run in runs) and not self._unmet()

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row an implementation and dtype: where it ran, its counts by kind, its worst error."""
        return tables.summary(self._outcome.runs)

    @cached_property
    def divergences(self) -> pd.DataFrame:
        """A row an implementation, dtype, output and kind: its count, and its smallest witness."""
        return findings.frame(self._outcome.in_order)

    @cached_property
    def skipped(self) -> pd.DataFrame:
        """What could not run, and why."""
        return tables.skipped(self._outcome.skips)

    @property
    def notes(self) -> list[str]:
        """What was assumed, what was not tried, and what else was seen of the candidates."""
        runs = self._outcome.candidates
        ops = [self._plan.op, *(run.entrant.op for run in runs)]
        assumed = dict.fromkeys(phrase for op in ops for phrase in op.assumptions)
        lines = [f"Assumed: {'; '.join(assumed)}."] * bool(assumed)
        lines += [*self._remarks, *(line for run in runs for line in run.hints())]
        return [*dict.fromkeys(lines), *tables.coverage(runs)]

    def assert_ok(
        self, known: str | os.PathLike[str] | None = None, *, update: bool = False
    ) -> None:
        """Fail, with a witness, if a candidate diverges, or if what had to run was skipped.

        Divergences recorded in the file `known` pass, and those that have gone give a warning.
        Only `update=True` writes that file.
        """
        __tracebackhide__ = True
        if not self._plan.candidates:
            raise ArgumentError(
                "There are no candidates, so there is nothing to assert. To gate on a library, "
                f'make it one: compare({self._plan.op.name!r}, ["numpy"]).'
            )
        gate.check([self._outcome], self._unmet(), known, update)

    def answers(self) -> Table:
        """Each implementation's answers side by side: to your inputs, or else to the witnesses."""
        return tables.side_by_side(self._outcome)

    def script(self, row: int = 0) -> str:
        """A standalone Python script that reproduces this row of `divergences`."""
        return script_for(self._outcome.in_order, row, self._plan.device)

    def plot(self, ax: "Axes | None" = None, *, over: str | None = None) -> Any:
        """Plot the worst error `over` "input" (an elementwise op's default) or "length".

        Returns the Axes, or an array of them, one for each dtype.
        """
        op, runs = self._plan.op, self._outcome.runs
        by_value = [bool(run.profile and run.profile.by_value) for run in runs]
        has_values = any(by_value)
        over = over or ("input" if has_values and all(by_value) else "length")
        if over != "length" and not (over == "input" and has_values):
            choices = '"input" or "length"' if has_values else '"length"'
            raise ArgumentError(f"over is {over!r}. This result can be plotted over {choices}.")
        by_dtype = tables.points(runs, over).groupby("dtype", sort=False)
        if not len(by_dtype):
            raise ArgumentError("Nothing ran, so there is nothing to plot. See `skipped`.")
        if ax is not None and len(by_dtype) > 1:
            raise ArgumentError("One Axes holds one dtype. Leave out ax, or compare one dtype.")
        if ax is None:
            heights = [errors.height(points) for _, points in by_dtype]
            layout = {"nrows": len(heights), "height_ratios": heights, "squeeze": False}
            _, grid = style.figure(8.4, sum(heights), **layout)
        panels = grid[:, 0] if ax is None else [ax]
        for panel, (dtype, points) in zip(panels, by_dtype, strict=True):
            title = self._finding([run for run in runs if run.dtype == dtype])
            errors.draw(style.axes(panel), points, over, title, op.argument_names(op.arity or 1)[0])
        return panels if len(panels) > 1 else panels[0]

    def _unmet(self) -> list[str]:
        """A sentence for each thing that had to run, and did not."""
        return [
            f"{skip.impl} {'is required, and ' * skip.required}was skipped: {skip.reason}."
            for skip in self._outcome.skips
            if skip.required or skip.role == "candidate"
        ]

    def _finding(self, runs: Sequence[Run]) -> str:
        unfinished = {skip.impl for skip in self._outcome.skips if skip.role == "candidate"}
        return shown.headline(self._plan.op.name, tables.summary(runs), unfinished)

    def _headline(self) -> str:
        return " ".join([f"{self._finding(self._outcome.runs)}.", *self._unmet()])

    def _tables(self) -> list[Table]:
        # Built anew, since the user may have sorted or cut the frames that they were given.
        runs, skips = self._outcome.in_order, self._outcome.skips
        frames = tables.summary(self._outcome.runs), findings.frame(runs), tables.skipped(skips)
        shown_tables = [shown.overview(*frames, self.notes)]
        if rows := [(run, finding) for run in runs for finding in run.findings]:
            lead = ("impl", "dtype") if len(self._plan.dtypes) > 1 else ("impl",)
            shown_tables.append(tables.witnesses(rows, lead))
        return shown_tables

    def __repr__(self) -> str:
        return "\n\n".join([self._headline(), *map(repr, self._tables())])

    def _repr_html_(self) -> str:
        tint = "good" if self.ok else "bad" if self._plan.candidates or self._unmet() else None
        parts = (table._repr_html_() for table in self._tables())
        return paragraph(self._headline(), tint, bold=True) + "".join(parts)
