"""Softmax and its relatives. The budgets hold for the shifted form and for the online one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.floats import Answer, Format
from labkit.ops.rowwise import Rowwise
from labkit.ops.spelling import (
    NO_LIBRARY,
    Spelling,
    by_differentiating,
    in_scipy,
    torch_reduction,
)
from labkit.ops.summation import SCATTER, SHORT_ROW, finite_part, in_parts, loss, row_dots

_ULPS = 4.0
VANISHED = 800.0  # exp(-800) is zero in float64


def _rescalings(weights: np.ndarray) -> np.ndarray:
    """The roundings that the online form adds, as a column: it rescales its sum at each new peak.

    They add up only along a steady rise, from either end, and count by the share then summed.
    """
    if weights.shape[-1] <= SHORT_ROW:
        return np.count_nonzero(weights, axis=-1, keepdims=True)
    weights = weights.astype(np.float64, copy=False)
    rises = in_parts(np.sign(np.diff(weights, prepend=weights[:, :1])))
    shares = in_parts(weights)
    shares /= shares.sum(axis=-1, keepdims=True)
    upto = np.cumsum(shares, axis=-1)
    return 2 * np.maximum(rises * upto, -rises * (1 - upto + shares)).sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Shifted:
    """Rows with their maximum taken out. Where that is infinite, the fields hold the limit."""

    peak: np.ndarray
    gaps: np.ndarray  # x - peak
    weights: np.ndarray  # exp(gaps)
    rest: np.ndarray  # the sum of the weights, less the peak's own 1
    sum_error: np.ndarray  # relative

    @classmethod
    def of(cls, form: Format, x: np.ndarray) -> "Shifted":
        peak = x.max(axis=-1, keepdims=True, initial=-np.inf)
        top = x == peak
        gaps = np.where(top, 0, x - peak)
        weights = np.exp(gaps)
        rest = np.where(top, 0, weights).sum(axis=-1, keepdims=True) + (
            top.sum(axis=-1, keepdims=True) - 1
        )
        terms = finite_part(weights)
        adding = loss(form, terms, rescaled=True)[:, None] / (1 + rest)
        # A weight is as uncertain as its gap is large, and the sum has its share of that.
        moved = 4 * row_dots(terms, np.fmin(-gaps, VANISHED))[:, None] / (1 + rest)
        roundings = 8 + moved + _rescalings(terms)
        return cls(peak, gaps, weights, rest, adding + roundings * form.accumulator.unit_roundoff)

    @property
    def masked(self) -> np.ndarray:
        return self.peak == -np.inf

    def unless_infinite(self, value: np.ndarray) -> np.ndarray:
        return np.where(np.isinf(self.peak), np.nan, value)

    def log_error(self, form: Format) -> np.ndarray:
        """The weights and their sum may each be stored in a half type before the log is taken."""
        return np.minimum(2 * form.unit_roundoff * (form.bits < 32), 2 * self.rest)

    def relative_error(self, form: Format) -> np.ndarray:
        """Rounding a gap, and scaling it for exp2, each move its exponential by gap * roundoff."""
        moved = 4 * form.accumulator.unit_roundoff * np.fmin(-self.gaps, VANISHED)
        return self.sum_error + moved


def _softmax(form: Format, x: np.ndarray) -> Answer:
    rows = Shifted.of(form, x)
    value = rows.weights / (1 + rows.rest)
    # Fast exponentials flush their subnormal results, which no probability can feel.
    slack = value * rows.relative_error(form) + (x != -np.inf) * form.accumulator.smallest_normal
    also = ((rows.masked, 0.0), (rows.peak == np.inf, value))
    return Answer(rows.unless_infinite(value), slack, also, any_zero=True)


def _log_softmax(form: Format, x: np.ndarray) -> Answer:
    rows = Shifted.of(form, x)
    value = rows.gaps - np.log1p(rows.rest)
    # x - logsumexp(x) rounds at the size of the peak.
    size = np.abs(rows.peak) + 4 * np.log1p(rows.rest)
    slack = rows.sum_error + rows.log_error(form) + 2 * form.accumulator.unit_roundoff * size
    also = ((rows.masked, -np.inf), (rows.peak == np.inf, value))
    return Answer(rows.unless_infinite(value), slack, also, any_zero=True)


def _chain_loss(form: Format, x: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """What a chain of logaddexp has lost by each step, for it rounds at the size of its result."""
    chain = np.logaddexp.accumulate(x.astype(form.accumulator.dtype), axis=-1)
    # An early error fades as the sum grows, but another formula may still be carrying it.
    return 2 * np.maximum.accumulate(np.abs(finite_part(chain - exact)), axis=-1)


def _chain_scatter(form: Format, steps: Any, value: np.ndarray) -> np.ndarray:
    size = 1 + np.log(steps + 1) / 2 + np.abs(value)
    return np.minimum(steps + 4, SCATTER * np.sqrt(steps)) * form.accumulator.unit_roundoff * size


def _logsumexp(form: Format, x: np.ndarray) -> Answer:
    rows = Shifted.of(form, x)
    excess = np.log1p(rows.rest)
    value = np.where(rows.masked, -np.inf, rows.peak + excess)
    chained = _chain_scatter(form, (x != -np.inf).sum(axis=-1, keepdims=True), value)
    if x.shape[-1] > SHORT_ROW:
        narrow = x.astype(form.accumulator.dtype)
        ends = np.stack([np.logaddexp.reduce(order, -1) for order in (narrow, narrow[:, ::-1])], -1)
        chained += 2 * np.abs(finite_part(ends - value)).max(axis=-1, keepdims=True)
    slack = rows.sum_error + np.minimum(chained, 2 * excess) + rows.log_error(form)
    return Answer(value, slack, any_zero=True).map(lambda column: column[:, 0])


def _logcumsumexp(form: Format, x: np.ndarray) -> Answer:
    value = np.logaddexp.accumulate(x, axis=-1)
    steps = np.arange(1, x.shape[-1] + 1)
    slack = _chain_scatter(form, steps, value) + _chain_loss(form, x, value)
    # Or it is the log of a running sum of weights, which loses no more early on than in all.
    summing = np.fmin(
        Shifted.of(form, x).sum_error, (2 * steps + 8) * form.accumulator.unit_roundoff
    )
    return Answer(value, np.minimum(slack + summing, 2 * np.log(2 * steps + 8)), any_zero=True)


def _backward_answer(form: Format, value: Any, slack: Any, factor: Any, dy: Any, x: Any) -> Answer:
    """`factor` multiplies each probability, which may have underflowed.

    A row that is masked or holds +inf may give its limit, or NaN.
    """
    infinite = np.isinf(x.max(axis=-1, keepdims=True)) | np.isinf(dy).any(axis=-1, keepdims=True)
    size = np.abs(finite_part(dy)).sum(axis=-1, keepdims=True)
    overflows = (size > form.accumulator.max) | (factor > form.max)
    underflow = (factor + 2) * form.smallest_subnormal + size * form.accumulator.smallest_normal
    return Answer(value, slack + underflow, any_zero=True).or_not_finite(infinite | overflows)


def _softmax_backward(form: Format, dy: np.ndarray, x: np.ndarray) -> Answer:
    """Libraries work from the forward output, which was rounded to the dtype."""
    rows = Shifted.of(form, x)
    y = np.where(rows.masked, 0, rows.weights / (1 + rows.rest))
    error = rows.relative_error(form) + 4 * form.unit_roundoff
    own = error - rows.sum_error  # what the outputs do not have in common
    inner = (dy * y).sum(axis=-1, keepdims=True)
    inner_error = (np.abs(dy) * (y * own + form.smallest_subnormal)).sum(-1, keepdims=True)
    inner_error += rows.sum_error * np.abs(inner) + loss(form, finite_part(dy * y), True)[:, None]
    slack = y * (inner_error + error * (np.abs(dy) + np.abs(inner)))
    return _backward_answer(form, y * (dy - inner), slack, np.abs(dy) + np.abs(inner), dy, x)


def _log_softmax_backward(form: Format, dy: np.ndarray, x: np.ndarray) -> Answer:
    rows = Shifted.of(form, x)
    y = np.where(rows.masked, 0, rows.weights / (1 + rows.rest))
    stored = 4 * form.unit_roundoff * (1 + np.fmin(np.log1p(rows.rest) - rows.gaps, VANISHED))
    total, summing = dy.sum(axis=-1, keepdims=True), loss(form, finite_part(dy))[:, None]
    slack = y * (summing + np.abs(total) * np.expm1(rows.relative_error(form) + stored))
    return _backward_answer(form, dy - y * total, slack, np.abs(total), dy, x)


def _in_torch(name: str) -> Spelling:
    return lambda torch, x, axis=-1: getattr(torch.nn.functional, name)(x, dim=axis)


_SPELLINGS = {
    name: {**in_scipy(name, axis=-1), "torch": _in_torch(name)}
    for name in ("softmax", "log_softmax")
}

OPS = (
    *(
        Rowwise(name, reference, max_ulp=_ULPS, blendable=True, spellings=_SPELLINGS[name])
        for name, reference in (("softmax", _softmax), ("log_softmax", _log_softmax))
    ),
    *(
        Rowwise(
            f"{name}_backward",
            reference,
            arity=2,
            max_ulp=_ULPS,
            blendable=True,
            spellings=by_differentiating(name, _SPELLINGS[name]),
        )
        for name, reference in (
            ("softmax", _softmax_backward),
            ("log_softmax", _log_softmax_backward),
        )
    ),
    Rowwise(
        "softmin",
        lambda form, x: _softmax(form, -x),
        max_ulp=_ULPS,
        spellings={**NO_LIBRARY, "torch": _in_torch("softmin")},
    ),
    Rowwise(
        "logsumexp",
        _logsumexp,
        reduces=True,
        filler=-1000,
        max_ulp=_ULPS,
        spellings={**in_scipy("logsumexp"), "torch": torch_reduction("logsumexp")},
    ),
    Rowwise(
        "logcumsumexp",
        _logcumsumexp,
        max_ulp=_ULPS,
        spellings={
            "numpy": lambda numpy, x, axis=-1: numpy.logaddexp.accumulate(x, axis),
            "cupy": None,
            "torch": lambda torch, x, axis=-1: torch.logcumsumexp(x, axis),
            "jax": lambda jax, x, axis=-1: jax.lax.cumlogsumexp(x, axis % x.ndim),
        },
    ),
)
