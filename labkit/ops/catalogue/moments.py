"""Variance and the norm of a vector.

The budgets hold for the two-pass method and for Welford's, after Chan, Golub and LeVeque's analysis
(1983). The one-pass E[x^2] - E[x]^2 is worse by a further factor of the condition number.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit.errors import ArgumentError
from labkit.floats import Answer, Format, Kind
from labkit.ops.conventions import Convention, of_kind
from labkit.ops.rowwise import Rowwise
from labkit.ops.spelling import numpy_and_cupy, over_any_axes, torch_reduction
from labkit.ops.summation import accurate, adds_exactly, finite_part, inexact_loss, mean_loss

_ULPS = 4.0


@dataclass(frozen=True)
class Moments:
    """Each row's statistics as a column, and how far a sound method may be from them."""

    centred: np.ndarray
    variance: np.ndarray  # NaN if the row is not finite
    mean_error: np.ndarray  # of a sum; two passes add its square to the variance
    running_error: np.ndarray  # of Welford's running mean, which stays among the values
    variance_error: np.ndarray  # either way, besides that square
    overflows: np.ndarray  # the row is finite, but a sum of it or of its squared deviations is not

    @classmethod
    def of(cls, form: Format, x: np.ndarray) -> "Moments":
        accumulator, count, terms = form.accumulator, x.shape[-1], finite_part(x)
        if count == 0:
            raise ValueError("an empty row has no mean")
        mean = accurate(terms)[:, None] / count
        centred = terms - mean
        centred -= centred.mean(axis=-1, keepdims=True)
        squares = np.square(centred)
        variance = squares.mean(axis=-1, keepdims=True)
        size = np.abs(terms).mean(axis=-1, keepdims=True)
        grain, tiny = accumulator.unit_roundoff * size, count * accumulator.smallest_subnormal
        lost = mean_loss(form, terms)[:, None]
        running_error = np.minimum(lost, np.ptp(terms, axis=-1, keepdims=True)) + 3 * grain + tiny
        exact = adds_exactly(form, terms)[:, None]
        mean_error = np.where(exact, running_error, lost + 3 * grain + tiny)
        error = inexact_loss(form, squares, rescaled=True)[:, None] / count + tiny
        error += np.sqrt(variance) * running_error + 3 * accumulator.unit_roundoff * variance
        # Welford's method squares the gap between two values, up to twice a deviation.
        largest = count * np.maximum(4 * (variance + error + mean_error**2), size + mean_error)
        # Merging with an empty part, whose mean is 0, squares the mean itself.
        largest = np.maximum(largest, count * np.square(mean))
        finite = np.isfinite(x).all(axis=-1, keepdims=True)
        overflows = finite & (largest > accumulator.max)
        # No method falls far short, unless the spread is lost in the mean's last bits.
        resolved = (variance > (16 * grain) ** 2) & (variance > accumulator.smallest_normal)
        error = np.where(resolved, np.minimum(error, variance / 2), error)
        variance = np.where(finite, variance, np.nan)
        return cls(centred, variance, mean_error, running_error, error, overflows)

    @property
    def excess(self) -> np.ndarray:
        """What a wrong mean adds to the variance."""
        return self.mean_error**2 + 2 * np.sqrt(self.variance) * self.running_error


def _var(form: Format, x: np.ndarray, correction: float) -> Answer:
    moments, count = Moments.of(form, x), x.shape[-1]
    scale = np.divide(x.dtype.type(count), max(count - correction, 0))
    only_infinite = np.isinf(x).any(axis=-1, keepdims=True) & ~np.isnan(x).any(-1, keepdims=True)
    answer = Answer(
        moments.variance * scale,
        moments.variance_error * scale,
        ((only_infinite, np.inf),),
        any_zero=True,
        bias=moments.excess * scale,
    )
    return answer.or_not_finite(moments.overflows | (count <= correction)).map(
        lambda column: column[:, 0]
    )


def _std(form: Format, x: np.ndarray, correction: float) -> Answer:
    variance = _var(form, x, correction)
    value = np.sqrt(variance.value)
    slack, bias = (np.fmin(e / value, np.sqrt(e)) for e in (variance.slack, variance.bias))
    return replace(variance, value=value, slack=slack, bias=bias)


def _vector_norm(form: Format, x: np.ndarray, ord: float) -> Answer:
    """The result is judged alone: squares that overflow or vanish on the way are a fault."""
    if not ord >= 1:
        raise ArgumentError(f"vector_norm's ord must be at least 1, not {ord!r}.")
    size = np.abs(finite_part(x))
    largest = size.max(axis=-1, initial=0)
    scaled = size / np.where(largest > 0, largest, 1)[:, None]
    powers = np.square(scaled) if ord == 2 else scaled**ord
    total = powers.sum(axis=-1)
    norm = largest * total ** (1 / x.dtype.type(ord))
    nan, inf = np.isnan(x).any(axis=-1), np.isinf(x).any(axis=-1)
    lost = inexact_loss(form, powers, rescaled=True) / np.maximum(total, 1) / ord
    slack = (lost + 4 * form.accumulator.unit_roundoff) * norm
    slack += x.shape[-1] * form.accumulator.smallest_subnormal
    value = np.select([nan, inf], [np.nan, np.inf], norm)
    return Answer(value, slack, ((nan & inf, np.inf),), any_zero=True)  # hypot(inf, NaN) is inf


def _spread(name: str, reference: Any) -> Rowwise:
    def in_torch(torch: Any, x: Any, correction: float = 0, **params: Any) -> Any:
        return torch_reduction(name)(torch, x, correction=correction, **params)

    def with_ddof(library: Any, x: Any, correction: float = 0, **params: Any) -> Any:
        return getattr(library, name)(x, ddof=correction, **params)

    spellings = {**numpy_and_cupy(with_ddof), "torch": in_torch}
    return Rowwise(
        name,
        reference,
        reduces=True,
        max_ulp=_ULPS,
        defaults={"correction": 0},
        spellings=spellings,
    )


def _cupy_norm(cupy: Any, x: Any, ord: float = 2, **params: Any) -> Any:
    return over_any_axes(lambda _, rows: cupy.linalg.norm(rows, ord, axis=-1))(cupy, x, **params)


# From PyTorch's note "Numerical accuracy".
_TORCH_OVERFLOW = Convention("lets intermediates overflow", ("torch",), of_kind(Kind.SPURIOUS_INF))

OPS = (
    _spread("var", _var),
    _spread("std", _std),
    Rowwise(
        "vector_norm",
        _vector_norm,
        reduces=True,
        filler=0,
        max_ulp=_ULPS,
        defaults={"ord": 2},
        synonyms=("norm", "nrm2"),
        spellings={"torch": torch_reduction("vector_norm"), "cupy": _cupy_norm},
        conventions=(_TORCH_OVERFLOW,),
    ),
)
