"""Make a failing input small."""

from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np

from labkit.errors import LabkitError
from labkit.floats import Kind
from labkit.ops import Op
from labkit.study.compare import regions
from labkit.study.compare.trials import Arrays, Divergence, size_of
from labkit.study.findings import Witness

# Shrinking stops at whichever limit comes first. Counts, unlike a clock, give the same witness on
# every run.
_MOST_CALLS = 250
_MOST_ELEMENTS = 5_000_000

Rerun = Callable[[Arrays], Iterable[Divergence]]


def shrink(found: Divergence, op: Op, rerun: Rerun, *, keep_values: bool) -> Witness:
    """Greedily take any shorter, then simpler, arguments that still diverge in the same way."""
    witness, grade = found.plainest()[0].witness, found.grades().max()
    tried: set[int] = set()
    elements = 0
    while True:
        focus = witness.position or _origin(op, witness.input)
        proposals = op.shorter(witness.input, focus)
        if not keep_values:
            proposals = chain(proposals, op.simpler(witness.input, focus))
        for args in proposals:
            fingerprint = hash(tuple((x.shape, x.strides, x.tobytes()) for x in args))
            if fingerprint in tried:
                continue
            tried.add(fingerprint)
            elements += size_of(args)
            if len(tried) > _MOST_CALLS or elements > _MOST_ELEMENTS + 4 * size_of(witness.input):
                return witness
            if again := _same_divergence(found, witness, args, rerun):
                smaller, its_grade = again
                if size_of(args) < size_of(witness.input) or its_grade >= grade:
                    witness, grade = smaller, its_grade
                    break
        else:
            return witness


def _same_divergence(
    found: Divergence, witness: Witness, args: Arrays, rerun: Rerun
) -> tuple[Witness, float] | None:
    try:
        again = next((one for one in rerun(args) if one.key == found.key), None)
    except LabkitError:  # A user's reference need not accept every smaller input.
        return None
    if again is None or (found.kind is Kind.RAISED and again.causes != found.causes):
        return None
    among = np.full(again.positions.size, True)
    if found.by_element:
        # pow(-2, 2) must not shrink to pow(0, 0), which may fail for quite another reason.
        before = [x[witness.position] for x in np.broadcast_arrays(*witness.input)]
        among = regions.specials(again.operands) <= regions.specials(before)
    if not among.any():
        return None
    return again.plainest(among)[0].witness, again.grades()[among].max()


def _origin(op: Op, args: Arrays) -> tuple[int, ...]:
    """The element to hold on to when a call has failed as a whole."""
    return (0,) * op.expect(args).want.ndim
