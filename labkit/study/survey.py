"""`survey`: the whole op catalogue against every library that is installed."""

import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit import ops as catalogue
from labkit import vendors
from labkit.display import survey as shown
from labkit.display.compare import GRAVEST_FIRST
from labkit.display.tables import Table, paragraph
from labkit.errors import ArgumentError
from labkit.study import findings, progress
from labkit.study.compare import arguments, gate, tables
from labkit.study.compare.plan import Outcome, Plan
from labkit.study.compare.script import script_for
from labkit.vendors import Vendor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def survey(
    ops: str | Iterable[str] | None = None,
    libraries: str | Iterable[str] | None = None,
    dtype: Any = "float32",
    require: str | Iterable[str] = (),
    seed: int = 0,
) -> "Survey":
    """Run `compare`'s cases, in fewer shapes, for each op in each library that has it.

    ops, libraries: names. None: all of them.
    dtype: one floating-point dtype, or a list.
    require: libraries that must be able to run.
    """
    arguments.check_seed(seed)
    dtypes, required = arguments.dtypes(dtype), arguments.listed(require or ())
    names = vendors.names() if libraries is None else arguments.listed(libraries)
    chosen = {name: vendors.choose(name, name in required) for name in [*names, *required]}
    plans = []
    for name in catalogue.names() if ops is None else arguments.listed(ops):
        op = catalogue.get(name)
        entrants = {name: vendor for name, vendor in chosen.items() if vendor.has(op)}
        plans.append(Plan(op, entrants, {}, dtypes, seed=int(seed), surveying=True))
    if not plans or not chosen:
        raise ArgumentError("There is nothing to survey. Name an op and a library, or pass None.")
    outcomes = []
    with progress.bar(len(plans), "survey", "ops") as bar:
        for plan in plans:
            outcomes.append(plan.run())
            bar.update()
    return Survey(outcomes, list(chosen.values()), required)


class Survey:
    """What each library gets wrong today, with faults apart from documented conventions."""

    def __init__(
        self, outcomes: Sequence[Outcome], libraries: Sequence[Vendor], required: Sequence[str]
    ) -> None:
        self._outcomes = outcomes
        self._libraries = libraries
        self._required = required
        self._runs = [run for outcome in outcomes for run in outcome.in_order]

    @cached_property
    def divergences(self) -> pd.DataFrame:
        """As in a comparison. `convention` is empty for a fault."""
        return findings.frame(self._runs)

    @cached_property
    def grid(self) -> pd.DataFrame:
        """Op against library: "ok", "convention", "fault", "skipped", or "" if it lacks the op."""
        states: dict[str, dict[str, str]] = {}
        for outcome in self._outcomes:
            row = states[outcome.plan.op.name] = {vendor.name: "" for vendor in self._libraries}
            row |= {skip.impl: "skipped" for skip in outcome.skips}
            row |= {run.impl: "ok" for run in outcome.runs}
            found = [(run.impl, one.convention) for run in outcome.runs for one in run.findings]
            row |= {impl: "convention" for impl, convention in found if convention}
            row |= {impl: "fault" for impl, convention in found if not convention}
        return pd.DataFrame.from_dict(states, orient="index").rename_axis("op")

    @cached_property
    def versions(self) -> pd.DataFrame:
        """A row a library: its version, where it ran or why it did not, and its ops by outcome."""
        rows = []
        for vendor in self._libraries:
            ran = [run.entrant.ran_on for run in self._runs if run.impl == vendor.name]
            why_not = f"skipped: {vendor.unavailable() or 'it has none of these ops'}"
            version, ran_on = (vendor.version(), _least_sure(ran)) if ran else ("", why_not)
            counts = [int((self.grid[vendor.name] == state).sum()) for state in shown.OUTCOMES]
            rows.append((vendor.name, version, ran_on, *counts))
        return pd.DataFrame(rows, columns=["library", "version", "ran_on", *shown.OUTCOMES])

    @cached_property
    def skipped(self) -> pd.DataFrame:
        """What could not run, and why."""
        skips = (skip for outcome in self._outcomes for skip in outcome.skips)
        return tables.skipped(list(dict.fromkeys(skips)))

    def faults(self, library: str | None = None) -> Table:
        """The smallest witness of each divergence that no documented convention explains.

        The gravest kinds come first.
        """
        if library is not None:
            vendors.get(library)
        runs = [run for run in self._runs if library in (None, run.impl)]
        rows = [(run, one) for run in runs for one in run.findings if not one.convention]
        rows.sort(key=lambda row: (GRAVEST_FIRST.index(row[1].kind), -row[1].count))
        lead = ["op", *["impl"] * (library is None), *["dtype"] * self._has_several_dtypes()]
        table = tables.witnesses(rows, lead, bits=False)
        narrower = table.frame.drop(columns="count", errors="ignore")
        return replace(table, frame=narrower.rename(columns={"implementation": "library"}))

    def conventions(self) -> Table:
        """Each documented convention that explains a divergence, and the ops in which it does."""
        return shown.conventions(findings.frame(self._runs))

    def plot(self) -> "Figure":
        """The grid, with a mark for each kind of fault."""
        divergences = findings.frame(self._runs)
        faults = divergences[divergences["convention"] == ""]
        return shown.draw(self.grid, self.versions, faults, self._headline())

    def script(self, row: int = 0) -> str:
        """A standalone Python script that reproduces this row of `divergences`."""
        return script_for(self._runs, row, device=None)

    def assert_ok(
        self, known: str | os.PathLike[str] | None = None, *, update: bool = False
    ) -> None:
        """As in a comparison, with each library that ran here as a candidate."""
        __tracebackhide__ = True
        failures = [
            f"{name} is required, and was skipped: {reason}."
            for name in self._required
            if (reason := vendors.get(name).unavailable())
        ]
        if not any(run.role == "candidate" for run in self._runs):
            failures.append("No library ran, so nothing was checked. See `skipped`.")
        gate.check(self._outcomes, failures, known, update)

    def _has_several_dtypes(self) -> bool:
        return len(self._outcomes[0].plan.dtypes) > 1

    def _headline(self) -> str:
        faulty = self.grid == "fault"
        dtypes = ", ".join(dtype.name for dtype in self._outcomes[0].plan.dtypes)
        counts = (f"{name} in {count}" for name, count in faulty.sum().items() if count)
        if not faulty.any(axis=None):
            return f"No library has a fault in any of {len(self.grid)} ops ({dtypes})"
        scope = f"{faulty.any(axis=1).sum()} of {len(self.grid)} ops ({dtypes})"
        return f"Some library has a fault in {scope}: {', '.join(counts)}"

    def __repr__(self) -> str:
        return f"{self._headline()}.\n\n{shown.libraries(self.versions, _setting())!r}"

    def _repr_html_(self) -> str:
        table = shown.libraries(self.versions, _setting())
        return paragraph(f"{self._headline()}.", bold=True) + table._repr_html_()


def _least_sure(places: Sequence[str]) -> str:
    return "cpu-modelled" if "cpu-modelled" in places else places[0]


def _setting() -> str:
    """What else the findings depend on."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return (
        f"numpy stands for SciPy {metadata.version('scipy')} too, where NumPy lacks a function. "
        f"Processor: {' '.join([platform.machine(), *extensions])}."
    )
