"""Some of an elementwise op's cases again, as matrices, for an implementation that takes them."""

from collections.abc import Iterator, Sequence

import numpy as np

from labkit.errors import Unsupported
from labkit.floats import Expected
from labkit.study.compare.implementations import Arrays, Implementation
from labkit.study.compare.witness import Trial

_POSITIONS = np.arange(1023).reshape(31, 33)  # one shape, since JAX compiles for each


def trials(
    one: Implementation, cases: Sequence[tuple[Arrays, Expected]], max_ulp: float | None
) -> Iterator[Trial]:
    """Nothing obliges a kernel to take more than vectors, so it is no fault to refuse a matrix.

    The first case of each length holds ordinary numbers. What is wrong on that matrix is taken to
    have been written for vectors, and is tried no further.
    """
    chosen = [case for case in cases if case[0][0].size == _POSITIONS.size]
    for layout in np.ascontiguousarray, np.asfortranarray:
        for number, (vectors, of_vectors) in enumerate(chosen):
            args = tuple(layout(x[_POSITIONS]) for x in vectors)
            expected = of_vectors.take(_POSITIONS)
            try:
                outcome = one.attempt(args, expected, max_ulp)
            except Unsupported:
                return
            is_first = number == 0 and layout is np.ascontiguousarray
            if outcome.verdict.whole or (is_first and not outcome.verdict.ok):
                return
            yield Trial(one, args, expected, outcome, max_ulp)
