"""A comparison's runs as DataFrames and tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from labkit.display import compare as shown
from labkit.display.tables import Table
from labkit.display.values import text
from labkit.errors import Unsupported
from labkit.floats import KINDS, Expected, Kind
from labkit.ops import Op
from labkit.study import findings
from labkit.study.compare.plan import Outcome, Skip, launching
from labkit.study.compare.run import Run
from labkit.study.compare.trials import Arrays, Recording, Trial, is_huge

_SUMMARY = ("impl", "dtype", "role", "version", "ran_on", "results", *KINDS, "max_ulp")
_MOST_ANSWERS = 40

Position = tuple[int, ...]


def summary(runs: Sequence[Run]) -> pd.DataFrame:
    rows = []
    for run in runs:
        counts: Counter[str] = Counter()
        for finding in run.findings:
            counts[finding.kind.label] += finding.count
        who = (run.impl, run.dtype, run.role, run.entrant.caller.version, run.entrant.ran_on)
        seen = (run.max_ulp, bool(run.changed), bool(run.batch_dependence))
        rows.append((*who, run.results, *(counts[kind] for kind in KINDS), *seen))
    return pd.DataFrame(rows, columns=[*_SUMMARY, "changed_input", "depends_on_batch"])


def skipped(skips: Sequence[Skip]) -> pd.DataFrame:
    return pd.DataFrame([(skip.impl, skip.reason) for skip in skips], columns=["impl", "reason"])


def witnesses(
    rows: Sequence[tuple[Run, findings.Finding]], lead: Sequence[str], *, bits: bool = True
) -> Table:
    """The findings as they are shown. `lead` are the columns that say whose each one is."""
    frame = findings.frame_of([run.row(finding) for run, finding in rows])
    table = shown.witnesses(frame, [run.input_text(one) for run, one in rows], lead, bits=bits)
    remarks = dict.fromkeys(filter(None, (run.remark(finding) for run, finding in rows)))
    return replace(table, notes=(*table.notes, *remarks))


def coverage(runs: Sequence[Run]) -> list[str]:
    """What the verdicts do not say. Candidates of which the same is true share a line."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        clauses = [f"changed its input {', '.join(sorted(run.changed))}"] * bool(run.changed)
        clauses += [f"not tried: {', '.join(run.untried)}"] * bool(run.untried)
        clauses += ["checked for races and uninitialised values on the CPU"] * run.observed_apart
        names["; ".join(clauses)][run.impl] = None
        if run.batch_dependence:
            names[f"its answer depends on the batch size: {run.batch_dependence}"][run.impl] = None
    return [f"{', '.join(impls)}: {line}." for line, impls in names.items() if line]


def points(runs: Sequence[Run], over: str) -> pd.DataFrame:
    """What `display.errors.draw` takes."""
    rows = []
    for run in runs:
        if profile := run.profile:
            own = profile.over_length() if over == "length" else profile.over_input()
            rows += [(run.impl, run.role, run.dtype, *point) for point in own]
    return pd.DataFrame(rows, columns=["impl", "role", "dtype", "x", "kind", "ulp"])


def side_by_side(outcome: Outcome) -> Table:
    """Run the user's inputs again, or else the witnesses, and tabulate what comes back."""
    with launching(outcome.plan.device):
        rows = [row for dtype in outcome.plan.dtypes for row in _answers(outcome, dtype)]
    records, marks = zip(*rows[:_MOST_ANSWERS], strict=True) if rows else ((), ())
    tints = {(n, column): tint for n, row in enumerate(marks) for column, tint in row.items()}
    notes = ["Marked answers diverge." if tints else "No answer diverges."]
    if len(rows) > _MOST_ANSWERS:
        notes.append(f"Only the first {_MOST_ANSWERS} rows are shown.")
    return Table(pd.DataFrame(records).fillna(""), tints=tints, notes=tuple(notes), star=True)


def _answers(outcome: Outcome, dtype: np.dtype) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """A row and its tints: for each element of an elementwise result, or else for each output."""
    runs = [run for run in outcome.runs if run.dtype == dtype.name]
    for op, args, focus in _questions(outcome, runs, dtype)[: _MOST_ANSWERS + 1]:
        wanted, trials = op.outputs(args), {}
        for run in runs:
            with suppress(Unsupported):
                trials[run] = run.entrant.attempt(args, wanted)
        for output, expected in wanted.items():
            for at in _positions(op, expected, focus):
                row: dict[str, Any] = {"dtype": dtype.name} if outcome.plan.dtypes[1:] else {}
                operands = args if at is None else (x[at] for x in np.broadcast_arrays(*args))
                row |= zip(op.argument_names(len(args)), operands, strict=True)
                row |= {"output": output} if output else {}
                row["want"], tints = expected.want[at or ()], dict[str, str]()
                for run, trial in trials.items():
                    column = run.impl + " " * (run.impl in row)
                    if isinstance(run.entrant, Recording):
                        column = f"{run.impl} {run.entrant.caller.version}\n{run.entrant.ran_on}"
                    row[column], wrong = _answer(trial, output, at)
                    tints |= {column: shown.tint_of(run.role)} if wrong else {}
                yield {column: text(value) for column, value in row.items()}, tints


def _questions(
    outcome: Outcome, runs: Sequence[Run], dtype: np.dtype
) -> list[tuple[Op, Arrays, Position | None]]:
    if outcome.plan.inputs is not None:
        return [(outcome.plan.op, args, None) for args in outcome.plan.inputs[dtype]]
    distinct = {
        tuple(x.tobytes() for x in witness.input): (op, witness.input, witness.position)
        for run in runs
        for finding in run.findings
        if not is_huge(finding.witness.input)
        for op, witness in [(run.judges[finding.key].op, finding.witness)]
    }
    return [(op, args, at or (0,) * args[0].ndim) for op, args, at in distinct.values()]


def _positions(op: Op, expected: Expected, focus: Position | None) -> list[Position | None]:
    if not op.elementwise:
        return [None]
    if focus is not None:
        return [focus]
    listed = range(min(expected.want.size, _MOST_ANSWERS + 1))
    return [tuple(map(int, np.unravel_index(flat, expected.want.shape))) for flat in listed]


def _answer(trial: Trial, output: str, at: Position | None) -> tuple[Any, bool]:
    """What to show, and whether it is wrong."""
    if verdict := trial.verdicts.get(output):
        return verdict.got[at or ()], bool(verdict.kind[at or ()].any())
    whole = next(one for one in trial.divergences if one.output in ("", output))
    if whole.kind is Kind.RAISED:
        return whole.got.partition(":")[0], True
    return f"{whole.kind.label}: {whole.got}", True
