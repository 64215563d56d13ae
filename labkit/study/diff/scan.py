"""Judge two tensors of one shape a block at a time, keeping only counts and witnesses."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from labkit import floats
from labkit.floats import Kind
from labkit.study.diff.grid import Grid
from labkit.study.diff.tensors import Box, Tensor, boxes
from labkit.study.findings import Finding, Tally, Witness


@dataclass(eq=False)
class Outcome(Tally):
    """What one tensor does wrong. A witness is the worst inaccuracy, or the first of its kind."""

    other_nans: int = 0  # NaN on both sides, in different bits
    grid: Grid | None = None  # kept only if elements diverge

    @property
    def wrong_elements(self) -> int:
        return sum(finding.count for finding in self.findings if finding.kind <= Kind.INACCURATE)

    def wrong_as_a_whole(self, kind: Kind, got: str, want: str) -> "Outcome":
        self.add(Finding(kind, Witness((), got, want, position=()), 1))
        return self

    def scan(self, got: Tensor, want: Tensor, max_ulp: float | None) -> None:
        grid = Grid(got.shape)
        parts = (np.real, np.imag) if "c" in (got.dtype.kind, want.dtype.kind) else (np.asarray,)
        self.results = math.prod(want.shape) * len(parts)
        self.max_ulp = 0.0 if is_float(want.dtype) or len(parts) > 1 else math.nan
        # Once glibc has freed one large allocation, it keeps that much for reuse. Otherwise every
        # block's temporaries are fresh pages, and faulting them in takes longer than the judging.
        np.empty(2**24, np.uint8)
        for box in boxes(got, want):
            got_block, want_block = got.read(box), want.read(box)
            for part in parts:
                self._judge(grid, box, part(got_block), part(want_block), max_ulp)
        self.grid = grid if self.wrong_elements else None

    @np.errstate(all="ignore")
    def _judge(
        self, grid: Grid, box: Box, got: np.ndarray, want: np.ndarray, max_ulp: float | None
    ) -> None:
        by_bits = got.dtype == want.dtype and is_float(got.dtype)
        if by_bits:
            differs = floats.to_bits(got) != floats.to_bits(want)
        else:
            differs = np.asarray((is_float(got.dtype) and is_float(want.dtype)) | (got != want))
        if not differs.any():
            return
        positions, shape = np.flatnonzero(differs), got.shape
        got, want = got[differs], want[differs]
        kinds, ulps = _classify(got, want, max_ulp)
        self.max_ulp = float(np.fmax.reduce(ulps, initial=self.max_ulp))
        if by_bits:
            self.other_nans += int(np.count_nonzero(np.isnan(got) & np.isnan(want)))
        for kind, count in grid.add(box, differs, kinds).items():
            errors = np.nan_to_num(ulps) * (kind is Kind.INACCURATE)
            pick = np.argmax(np.where(kinds == kind, errors, -1))
            within = np.unravel_index(positions[pick], shape)
            index = tuple(int(i) + part.start for i, part in zip(within, box, strict=True))
            witness = Witness(index, got[pick], want[pick], float(ulps[pick]), index)
            self.add(Finding(kind, witness, count), rank=(-errors[pick], index))


def is_float(dtype: np.dtype) -> bool:
    """Of any format, also one that labkit computes nothing in, such as float8_e4m3fnuz."""
    return "float" in dtype.type.__name__


def _classify(
    got: np.ndarray, want: np.ndarray, max_ulp: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each element's kind, and its error in ULPs of the coarser format.

    Neither side is an exact answer that may round to infinity, so an overflow is never a near miss.
    """
    if not (is_float(got.dtype) and is_float(want.dtype)):
        return np.full(got.shape, Kind.INACCURATE, np.uint8), np.full(got.shape, np.nan)
    form = min(map(ml_dtypes.finfo, (got.dtype, want.dtype)), key=lambda form: form.nmant)
    rounding = 0 if got.dtype == want.dtype else 0.5
    got, want, smallest = got.astype(float), want.astype(float), float(form.smallest_normal)
    unit = np.ldexp(1.0, np.frexp(np.fmax(np.abs(want), smallest))[1] - form.nmant - 1)
    ulps = np.where(np.isfinite(got) & np.isfinite(want), np.abs(got - want) / unit, np.nan)
    rules = [
        (np.isnan(got) & np.isnan(want), Kind.OK),
        (np.isnan(got), Kind.SPURIOUS_NAN),
        (np.isnan(want), Kind.LOST_NAN),
        ((got == want) & (np.signbit(got) != np.signbit(want)), Kind.ZERO_SIGN),
        ((got == want) | (ulps <= rounding), Kind.OK),
        (np.isinf(got), Kind.SPURIOUS_INF),
        (np.isinf(want), Kind.LOST_INF),
        ((got == 0) & (np.abs(want) < smallest), Kind.FLUSHED),
        (ulps <= (max_ulp or 0), Kind.OK),
    ]
    conditions, kinds = zip(*rules, strict=True)
    return np.select(conditions, kinds, Kind.INACCURATE).astype(np.uint8), ulps
