"""The worst error, and the kinds of divergence, by input value and by length: what a plot draws."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Kind, Verdict
from labkit.study.compare.trials import Trial

# A bin is all the values that share their leading bits: sign, exponent and a few more.
_LEADING_BITS = 16
_BLOCK = 2**16

Point = tuple[float, str, float]  # where, the kind ("" for a measured error), the error in ULPs


@dataclass
class Bins:
    """For each bin, its worst error and a bit for each kind of divergence seen in it."""

    size: int
    worst: np.ndarray = field(init=False)
    kinds: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.worst = np.full(self.size, np.nan)
        self.kinds = np.zeros(self.size, np.uint16)

    def add(self, bins: np.ndarray, ulps: np.ndarray, kinds: np.ndarray) -> None:
        np.fmax.at(self.worst, bins, ulps)
        wrong = np.flatnonzero(kinds)
        np.bitwise_or.at(self.kinds, bins[wrong], np.uint16(1) << kinds[wrong])

    def points(self, places: np.ndarray) -> Iterator[Point]:
        for index in np.flatnonzero(~np.isnan(self.worst)):
            yield float(places[index]), "", self.worst[index]
        for kind in Kind:
            for index in np.flatnonzero(self.kinds & (1 << kind)):
                yield float(places[index]), kind.label, self.worst[index]


@dataclass
class Profile:
    by_length: dict[int, Bins] = field(default_factory=dict)
    by_value: Bins | None = None
    dtype: Any = None  # of the argument whose values are binned

    def add(self, trial: Trial, elementwise: bool) -> None:
        first = trial.args[0]
        length = max(x.size for x in trial.args)
        at_length = self.by_length.get(length) or self.by_length.setdefault(length, Bins(1))
        for found in trial.divergences:
            at_length.kinds |= 1 << found.kind
        for verdict in trial.verdicts.values():
            # A right NaN, infinity or index has no error to measure, and counts as exact.
            is_all_wrong = verdict.kind.all() if trial.divergences else not verdict.kind.size
            worst = verdict.worst_ulp if is_all_wrong else max(0.0, verdict.worst_ulp)
            at_length.worst[0] = np.fmax(at_length.worst[0], worst)
            if elementwise and floats.is_float(first.dtype):
                self._add_values(np.broadcast_to(first, verdict.kind.shape).ravel(), verdict)

    def _add_values(self, x: np.ndarray, verdict: Verdict) -> None:
        self.dtype = x.dtype
        self.by_value = self.by_value or Bins(2 ** min(8 * x.itemsize, _LEADING_BITS))
        all_kinds, all_ulps = verdict.kind.ravel(), verdict.ulp.ravel()
        for start in range(0, x.size, _BLOCK):
            part = slice(start, start + _BLOCK)
            kinds, ulps = all_kinds[part], all_ulps[part].astype(np.float64, copy=False)
            bins = (floats.to_bits(x[part]) >> _dropped_bits(x.dtype)).astype(np.intp)
            self.by_value.add(bins, np.where(kinds, ulps, np.fmax(ulps, 0)), kinds)

    def over_length(self) -> Iterator[Point]:
        for length, bins in sorted(self.by_length.items()):
            yield from bins.points(np.array([length]))

    def over_input(self) -> Iterator[Point]:
        if self.by_value is not None:
            dtype = self.dtype
            bits = np.arange(self.by_value.size, dtype=np.uint64) << np.uint64(_dropped_bits(dtype))
            yield from self.by_value.points(floats.widen(floats.from_bits(bits, dtype)))


def _dropped_bits(dtype: np.dtype) -> int:
    return max(8 * dtype.itemsize - _LEADING_BITS, 0)
