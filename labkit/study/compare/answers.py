"""Every implementation's answer to the same few inputs, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from labkit.devices.choice import using
from labkit.display.compare import tint_of
from labkit.display.tables import Table
from labkit.display.values import text
from labkit.errors import Unsupported
from labkit.floats import Expected, Kind
from labkit.study.compare import arguments
from labkit.study.compare.implementations import (
    Arrays,
    Implementation,
    Outcome,
    Recording,
    argument_names,
)
from labkit.study.compare.plan import Findings, Plan

_MOST_ROWS = 40

Position = tuple[int, ...]


@dataclass(frozen=True)
class _Row:
    """One element of an elementwise op's result, or the whole of another op's."""

    args: Arrays
    expected: Expected
    outcomes: dict[Implementation, Outcome]
    position: Position | None

    def of(self, x: np.ndarray) -> Any:
        if self.position is None:
            return x
        return np.broadcast_to(x, self.expected.want.shape)[self.position]

    def diverges(self, outcome: Outcome) -> bool:
        return bool(outcome.verdict.whole or self.of(outcome.verdict.kind).any())


def side_by_side(plan: Plan, findings: Findings) -> Table:
    """Run the user's inputs again, or else the witnesses, and tabulate what comes back."""
    with using(plan.device):
        rows = [(dtype, row) for dtype in plan.dtypes for row in _rows(plan, findings, dtype)]
    records, tints = [], {}
    for number, (dtype, row) in enumerate(rows[:_MOST_ROWS]):
        record: dict[str, Any] = {"dtype": dtype.name} if len(plan.dtypes) > 1 else {}
        record |= zip(argument_names(plan.op, len(row.args)), map(row.of, row.args), strict=True)
        record["want"] = row.of(row.expected.want)
        for implementation, outcome in row.outcomes.items():
            column = _heading(implementation, taken=record)
            record[column] = _cell(row, outcome)
            if row.diverges(outcome):
                tints[number, column] = tint_of(implementation.role)
        records.append({column: text(value) for column, value in record.items()})
    notes = ["Marked answers diverge." if tints else "No answer diverges."]
    if len(rows) > _MOST_ROWS:
        notes.append(f"Only the first {_MOST_ROWS} rows are shown.")
    return Table(pd.DataFrame(records).fillna(""), tints=tints, notes=tuple(notes), star=True)


def _heading(implementation: Implementation, taken: dict[str, Any]) -> str:
    if isinstance(implementation, Recording):
        return f"{implementation.name} {implementation.version}\n{implementation.ran_on}"
    return implementation.name + " " * (implementation.name in taken)


def _cell(row: _Row, outcome: Outcome) -> Any:
    if outcome.verdict.whole is Kind.RAISED:
        return outcome.got_text.partition(":")[0]
    if outcome.verdict.whole:
        return f"{outcome.verdict.whole.label}: {outcome.got_text}"
    return row.of(outcome.verdict.got)


def _rows(plan: Plan, findings: Findings, dtype: np.dtype) -> Iterator[_Row]:
    implementations = [tally.implementation for tally in findings.tallies]
    for args, focus in _chosen_inputs(plan, findings, dtype)[: _MOST_ROWS + 1]:
        expected = plan.op.expect(args)
        outcomes = {}
        for implementation in (one for one in implementations if one.dtype == dtype):
            try:
                outcomes[implementation] = implementation.attempt(args, expected, plan.max_ulp)
            except Unsupported:
                continue
        for position in _positions(plan, expected, focus):
            yield _Row(args, expected, outcomes, position)


def _chosen_inputs(
    plan: Plan, findings: Findings, dtype: np.dtype
) -> list[tuple[Arrays, Position | None]]:
    if plan.inputs is not None:
        return [(arguments.in_dtype(plan.op, args, dtype), None) for args in plan.inputs]
    witnesses = (group.witness for group in findings.groups if group.implementation.dtype == dtype)
    distinct = {tuple(x.tobytes() for x in one.args): one for one in witnesses}
    return [(witness.args, witness.focus) for witness in distinct.values()]


def _positions(plan: Plan, expected: Expected, focus: Position | None) -> list[Position | None]:
    if not plan.op.elementwise:
        return [None]
    if focus is not None:
        return [focus]
    shown = range(min(expected.want.size, _MOST_ROWS + 1))
    return [tuple(map(int, np.unravel_index(flat, expected.want.shape))) for flat in shown]
