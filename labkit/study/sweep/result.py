"""What a sweep found."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit import floats
from labkit.display import sweep as display
from labkit.floats import Kind
from labkit.study import findings
from labkit.study.sweep.bins import BUCKET_EDGES, HISTOGRAM, KINDS, MISROUNDED, Bins

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FAULTS = [kind for kind in KINDS if kind is not Kind.OK]


class Sweep:
    """The errors of one implementation of an op, in one dtype.

    `max_ulp`, the histogram and the bins' errors cover the finite results that are left once NaN,
    infinity, the sign of zero and flushing have been classified. `misrounded` covers every result.
    """

    def __init__(self, op: str, name: str, ran_on: str, budget: float, total: Bins) -> None:
        self.op, self.name, self.ran_on = op, name, ran_on
        self._budget, self._total, self._inputs = budget, total, total.inputs
        self.dtype = self._inputs.dtype.name
        self.count = self._inputs.count
        self.sampled = self._inputs.sampled
        self.seed = self._inputs.seed if self.sampled else None

        sums = total.counts.sum(axis=0)
        self.misrounded = int(sums[MISROUNDED])
        self.counts = {kind.label: int(sums[kind]) for kind in _FAULTS}
        self.ok = not any(self.counts.values())

        # Largest error first, then lowest bit pattern. NaN, where nothing is measured, sorts last.
        self._ranked = total.witnesses[
            np.lexsort((total.witnesses["index"], -total.witnesses["ulp"]))
        ]
        self._measured = self._ranked[~np.isnan(self._ranked["ulp"])]
        self.max_ulp = float("nan")
        self.worst_input = self.worst_got = self.worst_want = None
        if len(self._measured):
            self.max_ulp = float(self._measured[0]["ulp"])
            self.worst_input, self.worst_got, self.worst_want = self._values(self._measured[0])

    @cached_property
    def divergences(self) -> pd.DataFrame:
        """A row for each kind that occurred, with its count and one witness."""
        tally = findings.Tally(self.op, self.dtype, self.name)
        for kind in _FAULTS:
            for worst in self._ranked[self._ranked["kind"] == kind][:1]:
                witness = findings.Witness(*self._values(worst), worst["ulp"])
                tally.add(findings.Finding(kind, witness, self.counts[kind.label]))
        return findings.frame([tally])

    @cached_property
    def histogram(self) -> pd.DataFrame:
        """How many errors lie in low <= ulp < high, up to the last bucket that has any."""
        counts = np.trim_zeros(self._total.counts[:, HISTOGRAM:].sum(axis=0), "b")
        edges = BUCKET_EDGES[: len(counts) + 1]
        return pd.DataFrame({"low": edges[:-1], "high": edges[1:], "count": counts})

    @cached_property
    def bins(self) -> pd.DataFrame:
        """Equal ranges of the first argument along the float ordinal, each with its worst error."""
        first, last = self._inputs.bin_edges()
        places = np.sort([floats.ordinal(first), floats.ordinal(last)], axis=0)
        low, high = _as_doubles(floats.from_ordinal(places, self.dtype))
        rows, picks = np.unique(self._measured["index"] // self._inputs.per_bin, return_index=True)
        worst = np.full((1 + self._inputs.arity, len(first)), np.nan)
        worst[0, rows] = self._measured["ulp"][picks]
        worst[1:, rows] = _as_doubles(floats.from_bits(self._measured["args"][picks], self.dtype)).T
        frame = pd.DataFrame(
            {
                "ordinal": places[0] + (places[1] - places[0]) // 2,
                "low": low,
                "high": high,
                **dict(zip(["max_ulp", "worst_x", "worst_y", "worst_z"], worst, strict=False)),
                "misrounded": self._total.counts[:, MISROUNDED],
                **{kind.label: self._total.counts[:, kind] for kind in _FAULTS},
            }
        )
        return frame.sort_values("ordinal", ignore_index=True)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each bin's worst error over the float ordinal. Sweeps can share one `ax`."""
        faults = self._ranked[self._ranked["kind"] != Kind.OK]
        shown = np.concatenate([self._measured, faults])
        x = _as_doubles(floats.from_bits(shown["args"][:, 0], self.dtype))
        kinds = [""] * len(self._measured) + [Kind(code).label for code in faults["kind"]]
        points = pd.DataFrame({"x": x, "kind": kinds, "ulp": shown["ulp"]})
        return display.plot_errors(points, self._caption(), ax)

    def plot_histogram(self, ax: "Axes | None" = None) -> "Axes":
        """Draw how many results have each error. Sweeps can share one `ax`."""
        return display.plot_histogram(self.histogram, self._caption(), ax)

    def __repr__(self) -> str:
        return display.text(self._caption(), self.divergences)

    def _repr_html_(self) -> str:
        return display.html(self._caption(), self.divergences)

    def _values(self, witness: np.void) -> tuple[Any, Any, Any]:
        """A witness's input (a tuple, if it has several), got and want, as NumPy scalars."""
        args = tuple(floats.from_bits(witness["args"], self.dtype))
        got, want = floats.from_bits([witness["got"], witness["want"]], self.dtype)
        return args if len(args) > 1 else args[0], got, want

    def _caption(self) -> display.Caption:
        others = [(kind, n) for kind, n in self.counts.items() if n and kind != "inaccurate"]
        return display.Caption(
            self.op,
            self.name,
            self.dtype,
            self.ran_on,
            self.count,
            self.seed,
            self.misrounded,
            self._budget,
            self.max_ulp,
            (self.worst_input, self.worst_got, self.worst_want),
            max(others, key=lambda pair: pair[1], default=None),
        )


@np.errstate(invalid="ignore")
def _as_doubles(values: np.ndarray) -> np.ndarray:
    """With every NaN quiet, since a signalling one raises warnings wherever it goes."""
    doubles = values.astype(np.float64)
    return np.where(np.isnan(doubles), np.nan, doubles)
