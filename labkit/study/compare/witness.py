"""A failing input, and how it is made small."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import Unsupported
from labkit.floats import Expected, Kind
from labkit.study.compare import regions
from labkit.study.compare.implementations import Arrays, Implementation, Outcome

# Shrinking stops at whichever limit comes first. Counts, unlike a clock, give the same witness on
# every run.
_MOST_CALLS = 250
_MOST_ELEMENTS = 5_000_000


@dataclass(frozen=True)
class Witness:
    """Arguments on which an implementation diverges at `position` in its result.

    For a result that is wrong as a whole, `position` is None, and `got` and `want` are words.
    """

    args: Arrays
    kind: Kind
    convention: str
    position: tuple[int, ...] | None
    got: Any
    want: Any
    focus: tuple[int, ...]  # the element of the result that shrinking should hold on to
    ulp: float = np.nan
    tolerance: float = 0.0  # how far from `want` a result could be, and pass
    severity: float = 0.0

    @property
    def size(self) -> int:
        return sum(x.size for x in self.args)


@dataclass(frozen=True)
class Trial:
    """One implementation's judged result for one tuple of arguments."""

    implementation: Implementation
    args: Arrays
    expected: Expected
    outcome: Outcome
    max_ulp: float | None

    def groups(self) -> dict[tuple[Kind, str], np.ndarray]:
        """The flat positions that diverge, by kind and by the convention that explains them."""
        verdict = self.outcome.verdict
        if verdict.whole:
            return {(verdict.whole, ""): np.zeros(1, np.intp)}
        positions = np.flatnonzero(verdict.kind)
        if not positions.size:
            return {}
        kinds = verdict.kind.ravel()[positions]
        conventions = self._conventions(positions)
        return {
            (Kind(kind), str(convention)): positions[chosen]
            for convention in sorted(set(conventions))
            for kind in np.unique(kinds)
            if (chosen := (kinds == kind) & (conventions == convention)).any()
        }

    @np.errstate(all="ignore")
    def severity(self, kind: Kind, positions: np.ndarray) -> np.ndarray:
        """Grades that keep a gross error from being shown by an input that is barely over budget.

        Each grade is four times the error of the last, until half of the digits are wrong.
        """
        verdict = self.outcome.verdict
        if kind is not Kind.INACCURATE or not floats.is_float(verdict.want.dtype):
            return np.zeros(positions.size)
        bits_lost = np.log2(verdict.ulp.ravel()[positions])
        return np.clip(bits_lost, 0, floats.format_of(verdict.want.dtype).precision / 2) // 2

    def _conventions(self, positions: np.ndarray) -> np.ndarray:
        vendor, verdict = self.implementation.vendor, self.outcome.verdict
        if vendor is None:
            return np.array([""])
        conventions = self.implementation.op.convention(vendor.name, self.args, verdict)
        return np.broadcast_to(conventions, verdict.kind.shape).ravel()[positions]

    def witness(self, kind: Kind, convention: str, flat_position: int) -> Witness:
        verdict = self.outcome.verdict
        if verdict.whole:
            texts = self.outcome.got_text, self.outcome.want_text
            return Witness(self.args, kind, "", None, *texts, (0,) * verdict.want.ndim)
        position = tuple(map(int, np.unravel_index(flat_position, verdict.kind.shape)))
        budget = self.expected.budget if self.max_ulp is None else self.max_ulp
        ulps, unit = (
            float(np.broadcast_to(values, verdict.kind.shape)[position])
            for values in (budget, self.expected.unit)
        )
        return Witness(
            self.args,
            kind,
            convention,
            position,
            verdict.got[position],
            verdict.want[position],
            focus=position,
            ulp=float(verdict.ulp[position]),
            tolerance=ulps * unit,
            severity=self.severity(kind, np.array([flat_position]))[0],
        )


def shrink(
    witness: Witness, implementation: Implementation, max_ulp: float | None, *, keep_values: bool
) -> Witness:
    """Greedily take any shorter, then simpler, arguments that still diverge in the same way."""
    op = implementation.op
    tried: set[int] = set()
    elements = 0
    while True:
        proposals = op.shorter(witness.args, witness.focus)
        if not keep_values:
            proposals = chain(proposals, op.simpler(witness.args, witness.focus))
        for args in proposals:
            fingerprint = hash(tuple((x.shape, x.strides, x.tobytes()) for x in args))
            if fingerprint in tried:
                continue
            tried.add(fingerprint)
            elements += sum(x.size for x in args)
            if len(tried) > _MOST_CALLS or elements > _MOST_ELEMENTS + 4 * witness.size:
                return witness
            if smaller := _same_divergence(witness, args, implementation, max_ulp):
                witness = smaller
                break
        else:
            return witness


def _same_divergence(
    witness: Witness, args: Arrays, implementation: Implementation, max_ulp: float | None
) -> Witness | None:
    try:
        expected = implementation.op.expect(args)
    except Exception:  # A user's reference need not accept every smaller input.
        return None
    try:
        outcome = implementation.attempt(args, expected, max_ulp)
    except Unsupported:
        return None
    trial = Trial(implementation, args, expected, outcome, max_ulp)
    positions = trial.groups().get((witness.kind, witness.convention))
    if positions is None:
        return None
    if witness.kind is Kind.RAISED and _error_type(outcome.got_text) != _error_type(witness.got):
        return None
    if implementation.op.elementwise and witness.position is not None:
        # pow(-2, 2) must not shrink to pow(0, 0), which may fail for quite another reason.
        before = [x[witness.position] for x in np.broadcast_arrays(*witness.args)]
        specials = regions.specials(regions.operands(args, positions))
        positions = positions[specials <= regions.specials(before)]
    if not positions.size:
        return None
    worst = positions[np.argmax(trial.severity(witness.kind, positions))]
    found = trial.witness(witness.kind, witness.convention, worst)
    return found if found.size < witness.size or found.severity >= witness.severity else None


def _error_type(message: str) -> str:
    return message.partition(":")[0]
