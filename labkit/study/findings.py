"""The record of what a study found, and the table that its user gets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from labkit.floats import Kind

_COLUMNS = (
    *("op", "dtype", "impl", "role", "kind", "input", "got", "want", "ulp"),
    *("count", "position", "convention", "output", "report"),
)


@dataclass(frozen=True)
class Witness:
    """An input on which a result diverges at `position`.

    For a result that is wrong as a whole, `position` is None, and `got` and `want` are words.
    """

    input: Any
    got: Any
    want: Any
    ulp: float = math.nan
    position: tuple[int, ...] | None = None
    tolerance: float = 0.0  # how far from `want` a result could be, and pass
    report: str = ""  # what the executor saw of a race, an uninitialised value or an overflow


@dataclass(frozen=True)
class Finding:
    """Divergences of one kind: how many, and one of them."""

    kind: Kind
    witness: Witness
    count: int
    convention: str = ""  # the library's documented behaviour that explains them
    output: str = ""  # its name, if there are several

    @property
    def key(self) -> tuple[Kind, str, str]:
        return self.kind, self.convention, self.output


@dataclass(eq=False)
class Tally:
    """What one implementation did in one dtype, summed up in bounded memory."""

    op: str
    dtype: str
    impl: str
    role: str = "candidate"
    results: int = 0
    max_ulp: float = math.nan
    _best: dict[tuple[Kind, str, str], tuple[Any, Finding]] = field(default_factory=dict)

    def add(self, finding: Finding, rank: Any = ()) -> bool:
        """Count it with the others of its kind. The witness of lowest rank is kept: is it this?"""
        best_rank, best = self._best.get(finding.key, (rank, replace(finding, count=0)))
        chosen = finding if rank < best_rank else best
        total = best.count + finding.count
        self._best[finding.key] = min(rank, best_rank), replace(chosen, count=total)
        return chosen.witness is finding.witness

    def show(self, finding: Finding, witness: Witness) -> None:
        """Put a plainer witness in the place of this finding's."""
        self._best[finding.key] = self._best[finding.key][0], replace(finding, witness=witness)

    @property
    def findings(self) -> list[Finding]:
        return [self._best[key][1] for key in sorted(self._best)]

    @property
    def count(self) -> int:
        return sum(finding.count for finding in self.findings)

    def row(self, finding: Finding) -> dict[str, Any]:
        witness = finding.witness
        values = (
            *(self.op, self.dtype, self.impl, self.role, finding.kind.label),
            *(witness.input, witness.got, witness.want, witness.ulp),
            *(finding.count, witness.position, finding.convention, finding.output, witness.report),
        )
        return dict(zip(_COLUMNS, values, strict=True))


def frame(tallies: Iterable[Tally]) -> pd.DataFrame:
    """A study's `divergences`: a row for each finding."""
    return frame_of([tally.row(finding) for tally in tallies for finding in tally.findings])


def frame_of(rows: list[dict[str, Any]]) -> pd.DataFrame:
    # As objects, `got` and `want` keep their own dtypes, and so their bits.
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    words = ("op", "dtype", "impl", "role", "kind", "convention", "output", "report")
    return table.astype({**dict.fromkeys(words, str), "ulp": np.float64, "count": np.int64})
