"""What a sweep keeps of its results. Its tasks' bins add up to one total in any order."""

from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Kind
from labkit.ops import Op
from labkit.study.sweep.inputs import BINS, Inputs

KINDS = tuple(kind for kind in Kind if kind <= Kind.INACCURATE)  # those that one element can have

# The histogram has two buckets an octave from 1/4 ULP to 2**24, and one at either end for the rest.
_INNER_EDGES = np.outer(2.0 ** np.arange(-2, 25), [1, 1.5]).ravel()[:-1]
BUCKET_EDGES = np.concatenate([[0], _INNER_EDGES, [np.inf]])
BUCKETS = len(BUCKET_EDGES) - 1

# The columns of `Bins.counts`, after one for each kind.
MISROUNDED = len(KINDS)
HISTOGRAM = MISROUNDED + 1
COLUMNS = HISTOGRAM + BUCKETS

SLICE = 2**15  # judging on the host takes dozens of temporary arrays


class Bins:
    """Counts for each bin of a stretch of inputs, and for each bin and kind its worst result."""

    def __init__(self, inputs: Inputs, stretch: range) -> None:
        self.inputs = inputs
        self.first_bin = stretch.start // inputs.per_bin
        bins = min(max(len(stretch) // inputs.per_bin, 1), BINS)
        self.counts = np.zeros((bins, COLUMNS), np.int64)
        # Bits, not floats, so that they cross to another process as they are.
        fields = [
            ("index", np.int64),
            ("kind", np.uint8),
            ("ulp", np.float64),  # NaN where it is not measured
            ("args", inputs.bits_dtype, (inputs.arity,)),
            ("got", inputs.bits_dtype),
            ("want", inputs.bits_dtype),
        ]
        self.witnesses = np.zeros(0, fields)

    def add(self, other: "Bins") -> None:
        self.add_counts(other.first_bin, other.counts)
        self._keep_worst(other.witnesses)

    def add_counts(self, first_bin: int, counts: np.ndarray) -> None:
        start = first_bin - self.first_bin
        self.counts[start : start + len(counts)] += counts

    def judge(self, op: Op, indices: np.ndarray, bits: np.ndarray, *, counted: bool) -> None:
        """Judge results on the host, with exact arithmetic where it takes that.

        `bits` has a row for each argument and one for the result. Results that are `counted`
        already only stand as witnesses.
        """
        for start in range(0, len(indices), SLICE):
            part = slice(start, start + SLICE)
            results = self._judged(op, indices[part], bits[:, part])
            if not counted:
                self._count(results)
            is_witness = (results["kind"] != Kind.OK) | ~np.isnan(results["ulp"])
            self._keep_worst(results[self._worst(results, is_witness)])

    def _judged(self, op: Op, indices: np.ndarray, bits: np.ndarray) -> np.ndarray:
        *args, got = np.ascontiguousarray(bits).view(self.inputs.dtype)
        verdict = op.expect(tuple(args)).judge(got)
        measured = (verdict.kind == Kind.OK) | (verdict.kind == Kind.INACCURATE)
        results = np.empty(len(indices), self.witnesses.dtype)
        results["index"], results["kind"] = indices, verdict.kind
        results["ulp"] = np.where(measured, verdict.ulp, np.nan)
        results["args"], results["got"] = bits[:-1].T, bits[-1]
        results["want"] = floats.to_bits(verdict.want)
        return results

    def _count(self, results: np.ndarray) -> None:
        rows = (results["index"] // self.inputs.per_bin - self.first_bin) * COLUMNS
        got, want = (results[name].view(self.inputs.dtype) for name in ("got", "want"))
        buckets = np.searchsorted(_INNER_EDGES, results["ulp"], side="right")
        cells = [
            (rows + results["kind"])[results["kind"] != Kind.OK],
            (rows + MISROUNDED)[~floats.same_bits(got, want)],
            (rows + HISTOGRAM + buckets)[~np.isnan(results["ulp"])],
        ]
        counts = np.bincount(np.concatenate(cells), minlength=self.counts.size)
        self.counts += counts.reshape(self.counts.shape)

    def _keep_worst(self, results: np.ndarray) -> None:
        pool = np.concatenate([self.witnesses, results])
        self.witnesses = pool[self._worst(pool)]

    def _worst(self, results: np.ndarray, among: Any = True) -> np.ndarray:
        """Where each bin has its largest error of each kind. Among equals, the first input wins."""
        groups = results["index"] // self.inputs.per_bin * len(KINDS) + results["kind"]
        errors = np.where(among, np.fmax(results["ulp"], -1), -np.inf)
        worst = np.full(BINS * len(KINDS), -2.0)
        np.maximum.at(worst, groups, errors)
        (tied,) = np.nonzero(errors == worst[groups])
        tied = tied[np.argsort(results["index"][tied], kind="stable")]
        _, first = np.unique(groups[tied], return_index=True)
        return tied[first]
