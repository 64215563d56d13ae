"""The headline and the tables of a comparison."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from labkit.display.tables import Table, records
from labkit.display.values import text, ulp_text, with_bits
from labkit.floats import Kind

# A result that passes with an error like this was lost to cancellation, and the figure says nothing
# about the implementation.
_ILL_CONDITIONED = 100
_GROSS_ULPS = 1000
_MOST_NAMES = 3

# A headline names the first that applies.
_DEEDS = {
    Kind.RACE: "has a race",
    Kind.UNINITIALISED: "uses a value that nothing wrote",
    Kind.INDEX_OVERFLOW: "overflows an index",
    Kind.RAISED: "raises an error",
    Kind.WRONG_CONTAINER: "returns the wrong container",
    Kind.WRONG_SHAPE: "returns the wrong shape",
    Kind.WRONG_DTYPE: "returns the wrong dtype",
    Kind.SPURIOUS_NAN: "gives NaN where the answer is a number",
    Kind.LOST_NAN: "gives a number where the answer is NaN",
    Kind.SPURIOUS_INF: "gives infinity where the answer is finite",
    Kind.LOST_INF: "loses an infinity",
    Kind.WRONG_INDEX: "picks the wrong index",
    Kind.INACCURATE: "is less accurate than it should be",
    Kind.FLUSHED: "flushes subnormals to zero",
    Kind.ZERO_SIGN: "gives zero the wrong sign",
}
GRAVEST_FIRST = tuple(_DEEDS)


def headline(op: str, summary: pd.DataFrame, unfinished: Collection[str] = ()) -> str:
    """Speaks of the candidates, or of the libraries where no candidate ran.

    Those that are `unfinished` were skipped somewhere, and so do not pass.
    """
    if summary.empty:
        return f"{op}: nothing ran"
    candidates = summary[summary["role"] == "candidate"]
    subjects = summary if candidates.empty else candidates
    counts = subjects.groupby("impl", sort=False)[[kind.label for kind in _DEEDS]].sum()
    everyone, diverged = list(counts.index), list(counts.index[counts.any(axis=1)])
    passed = [name for name in everyone if name not in (*diverged, *unfinished)]
    clauses = []
    if len(diverged) == 1:
        kind = next(kind for kind in _DEEDS if counts[kind.label].any())
        worst = subjects.loc[subjects[kind.label] > 0, "max_ulp"]
        gross = kind is Kind.INACCURATE and not (worst < _GROSS_ULPS).all()
        clauses.append(f"{diverged[0]} {'gives wrong values' if gross else _DEEDS[kind]}")
    elif diverged:
        clauses.append(f"{_joined(diverged, everyone)} diverge")
    if passed:
        clauses.append(f"{_joined(passed, everyone)} {'passes' if len(passed) == 1 else 'pass'}")
    dtypes = summary["dtype"].unique()
    what = f"{op} in {dtypes[0]}" if len(dtypes) == 1 else op
    return f"{what}: {'; '.join(clauses) or 'not every case ran'}"


def _joined(names: list[str], everyone: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"all {len(names)}" if names == everyone else f"{len(names)} of {len(everyone)}"
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def tint_of(role: str, convention: str = "") -> str:
    """Red is kept for what fails the comparison."""
    if role == "candidate":
        return "bad"
    return "muted" if convention else "caution"


def overview(
    summary: pd.DataFrame, divergences: pd.DataFrame, skipped: pd.DataFrame, remarks: Sequence[str]
) -> Table:
    """A row an implementation and a column a dtype. A library that could not run has a row too."""
    dtypes = list(summary["dtype"].unique())
    rows: list[dict[str, str]] = []
    tints: dict[tuple[int, str], str] = {}
    for impl, runs in summary.groupby("impl", sort=False):
        row = dict.fromkeys(dtypes, "skipped")
        tints |= {(len(rows), dtype): "muted" for dtype in dtypes}
        for run in records(runs):
            found = divergences[
                (divergences["impl"] == impl) & (divergences["dtype"] == run["dtype"])
            ]
            outcome = _outcome(run, found)
            if found.empty and run["role"] == "candidate" and impl in set(skipped["impl"]):
                outcome = "right where it ran", "caution"
            row[run["dtype"]], tints[len(rows), run["dtype"]] = outcome
        name = f"{impl} {runs['version'].iloc[0]}".strip()
        rows.append({"implementation": name, "ran on": ", ".join(runs["ran_on"].unique()), **row})

    notes = []
    for impl, reasons in skipped.groupby("impl", sort=False)["reason"]:
        reason = "; ".join(reasons)
        if impl in set(summary["impl"]):
            notes.append(f"{impl} was skipped on some inputs: {reason}.")
            continue
        tints |= {(len(rows), column): "muted" for column in ("implementation", "ran on")}
        skip = {"implementation": str(impl), "ran on": f"skipped: {reason}"}
        rows.append(skip | dict.fromkeys(dtypes, ""))
    frame = pd.DataFrame(rows, columns=["implementation", *dtypes, "ran on"])
    return Table(frame, tints=tints, notes=(*notes, *remarks))


def _outcome(run: Mapping[Any, Any], found: pd.DataFrame) -> tuple[str, str]:
    if found.empty:
        worst = run["max_ulp"]
        if worst >= _ILL_CONDITIONED:
            return "ok, within its error bound", "good"
        return (f"ok, within {ulp_text(worst)} ULP" if worst > 0 else "ok"), "good"
    lines = (
        f"{row['count']:,} {_kind(row)}" + (" (documented)" if row["convention"] else "")
        for row in records(found)
    )
    return "\n".join(lines), tint_of(run["role"], min(found["convention"]))


def _kind(row: Mapping[Any, Any]) -> str:
    return row["kind"] + (f" in output {row['output']}" if row.get("output") else "")


def _got(row: Mapping[Any, Any], show: Callable[[Any], str] = with_bits) -> str:
    several = row["position"] and max(np.size(x) for x in row["input"]) > 1
    return show(row["got"]) + (f" at {list(row['position'])}" if several else "")


def witness_line(row: Mapping[Any, Any], where: str) -> str:
    """One row of `divergences` as a sentence. `where` is its input as text."""
    measured = row["kind"] == "inaccurate" and not np.isnan(row["ulp"])
    error = f", {ulp_text(row['ulp'])} ULP away" if measured else ""
    want = "nan" if row["kind"] == "lost_nan" else with_bits(row["want"])
    return f"{_kind(row)} at {where}: got {_got(row)}, want {want}{error}"


def witnesses(
    divergences: pd.DataFrame,
    inputs: Sequence[str],
    lead: Sequence[str] = ("impl", "dtype"),
    *,
    bits: bool = True,
) -> Table:
    """A row for each group of divergences. `inputs` has each row's input as text.

    `lead` are the columns that say whose divergence it is.
    """
    conventions = [note for note in divergences["convention"].unique() if note]
    show = with_bits if bits else text
    rows: list[dict[str, str]] = []
    tints = {}
    for row, where in zip(records(divergences), inputs, strict=True):
        footnote = f" [{conventions.index(row['convention']) + 1}]" if row["convention"] else ""
        tints[len(rows), "kind"] = tint_of(row["role"], row["convention"])
        rows.append(
            {
                **{column: row[column] for column in lead},
                "kind": _kind(row) + footnote,
                "count": f"{row['count']:,}",
                "smallest witness": where,
                "got": _got(row, show),
                "want": show(row["want"]),
                "ULP": ulp_text(row["ulp"]) if row["kind"] == "inaccurate" else "",
            }
        )
    if not rows:
        return Table(pd.DataFrame(), notes=("Nothing diverges.",))
    frame = pd.DataFrame(rows).rename(columns={"impl": "implementation"})
    if not np.any(frame["ULP"] != ""):
        frame = frame.drop(columns="ULP")
    notes = tuple(f"[{number}] {note}" for number, note in enumerate(conventions, 1))
    return Table(frame, tints=tints, notes=notes)
