"""Sums that survive cancellation, and what real orders of addition may give in their place.

The orders are those that do not look at the values: serial from either end, in blocks, strided,
pairwise, and shuffled as by atomics. They differ in how large their partial sums grow.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from labkit.floats import Answer, Format

Adder = Callable[[np.ndarray], np.ndarray]

row_sums: Adder = partial(np.sum, axis=-1)
prefix_sums: Adder = partial(np.cumsum, axis=-1)
row_dots = partial(np.einsum, "...i,...i->...")  # np.vecdot would wake BLAS's threads for each row

SHORT_ROW = 16  # up to this length, every permutation is a real order
# A rounding error has a deviation of 0.29 to 0.58 u of the partial sum, so this is 7 to 14 of them.
SCATTER = 4.0
_MARGIN = 2.0  # on errors that do not cancel
_STRIDES = (3072, 1024, 256, 96, 64, 32, 16, 8, 6, 4, 3, 2)  # each divides the first
_PARTS = 16
_LANES = 12
_MOST = 1 / 8  # a loop that loses more of its terms than this has stalled


def finite_part(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x), x, 0)


def accurate(terms: np.ndarray, add: Adder = row_sums) -> np.ndarray:
    """The sums of finite terms, right to the wide type's precision however much cancels.

    Each pass splits off the terms' leading bits on a grid coarse enough that they add exactly
    (the extraction of Rump, Ogita and Oishi), until what remains cannot matter.
    """
    total = add(np.zeros_like(terms))
    while True:
        size = np.abs(terms)
        if (add(size) <= np.abs(total)).all():
            return total + add(terms)
        _, exponent = np.frexp(size.sum(axis=-1, keepdims=True))
        shift = np.ldexp(terms.dtype.type(2), exponent)
        leading = (terms + shift) - shift
        total, terms = total + add(leading), terms - leading


def adds_exactly(form: Format, terms: np.ndarray) -> np.ndarray:
    """The rows, such as small integers, whose every partial sum fits in the accumulator."""
    _, exponent = np.frexp(np.abs(terms).sum(axis=-1, keepdims=True))
    spare_bits = np.finfo(terms.dtype).nmant - form.accumulator.precision
    shift = np.ldexp(terms.dtype.type(3), exponent + spare_bits - 1)
    return ((terms + shift) - shift == terms).all(axis=-1)


def loss(form: Format, terms: np.ndarray, rescaled: bool = False) -> np.ndarray:
    """What real orders of addition lose on each row of finite, wide terms, with a margin.

    `rescaled` is for terms that a kernel may hold times any constant, such as exponentials.
    """
    inexact, lost = ~adds_exactly(form, terms), np.zeros(terms.shape[:-1], terms.dtype)
    if inexact.any():
        lost[inexact] = inexact_loss(form, terms[inexact], rescaled)
    return lost


@np.errstate(all="ignore")
def inexact_loss(form: Format, terms: np.ndarray, rescaled: bool = False) -> np.ndarray:
    """`loss` for a method that rounds even where the terms themselves would add exactly."""
    roundoff, size = form.accumulator.unit_roundoff, np.abs(terms).sum(axis=-1)
    roundings = np.maximum(np.count_nonzero(terms, axis=-1) - 1, 0)
    worst = np.minimum(roundings * roundoff, _MOST) * size
    if terms.shape[-1] <= SHORT_ROW or not terms.size:
        return worst
    _, exponent = np.frexp(size)
    # Scaled by a power of two, any row fits float64 and rounds as it did.
    rows = (terms * np.ldexp(terms.dtype.type(1), -exponent)[..., None]).astype(np.float64)
    rows, roundings = rows.reshape(-1, rows.shape[-1]), np.ravel(roundings)
    highest, usual = partial_sums(rows)
    scatter = SCATTER * roundoff * np.sqrt(roundings) * usual
    drift = _MARGIN * _drift(rows, 2 * roundoff * highest, rescaled)
    estimate = scatter + np.minimum(drift, roundoff * roundings * usual)
    return np.minimum(worst, np.ldexp(estimate.astype(terms.dtype).reshape(size.shape), exponent))


def partial_sums(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a matrix, the largest partial sum of any real order, and the typical one."""
    sums, count = prefix_sums(rows), rows.shape[-1]
    total, mean, square = sums[:, -1], sums.mean(axis=-1), row_dots(sums, sums) / count
    highest = sums.max(axis=-1, initial=0) - sums.min(axis=-1, initial=0)
    square = np.maximum(square, square - 2 * total * mean + total**2)  # from the other end
    # Strides that match a period in the signs add terms that otherwise cancel.
    lanes = _grouped(rows, _STRIDES[0]).sum(axis=1) if count > _STRIDES[0] else rows
    for stride in (stride for stride in _STRIDES if stride < count):
        lane = np.abs(_grouped(lanes, stride).sum(axis=1)).max(axis=-1)
        highest, square = np.maximum(highest, lane), np.maximum(square, lane**2 / 3)
    walk = row_dots(rows, rows)  # a shuffle wanders this far, squared, on its way to the total
    highest = np.maximum(highest, np.abs(total) + np.sqrt(walk))
    return highest, np.sqrt(np.maximum(square, total**2 / 3 + walk))


def _grouped(rows: np.ndarray, width: int) -> np.ndarray:
    """Each row cut into pieces of this width, the last padded with zeros."""
    if spare := -rows.shape[-1] % width:
        rows = np.concatenate([rows, np.zeros((len(rows), spare), rows.dtype)], axis=-1)
    return rows.reshape(len(rows), -1, width)


def in_parts(rows: np.ndarray) -> np.ndarray:
    """The sums of a few consecutive parts of each row."""
    starts = np.arange(0, rows.shape[-1], -(-rows.shape[-1] // _PARTS))
    return np.add.reduceat(rows, starts, axis=-1)


def _drift(rows: np.ndarray, coarsest: np.ndarray, rescaled: bool) -> np.ndarray:
    """The errors that add up, as those of equal terms do.

    Adding a term to a larger sum rounds it to that sum's spacing, whatever the order. So round
    every term to the spacings that the sums reach and see what is lost, then the sums of blocks.
    """
    drift, enough = np.zeros(len(rows)), max(np.sqrt(rows.shape[-1]), SHORT_ROW)
    while rows.shape[-1] > enough:
        grouped = _grouped(rows, _LANES)
        steps, whole = np.empty_like(grouped), np.empty_like(grouped)
        by_chance = 0.8 * np.sqrt(rows.shape[-1])  # errors that do cancel are counted elsewhere
        for spacing in _spacings(rows, coarsest, rescaled):
            np.multiply(grouped, 1 / spacing[:, None, None], out=steps)
            steps -= np.rint(steps, out=whole)
            # What cancels between parts or lanes need not do so in an order that splits them.
            for sums in in_parts(steps @ np.ones(_LANES)), np.ones(steps.shape[1]) @ steps:
                drift = np.fmax(drift, spacing * (np.abs(sums).sum(axis=-1) - by_chance))
        rows = grouped.reshape(len(rows), -1, 4) @ np.ones(4)
    return drift


def _spacings(rows: np.ndarray, coarsest: np.ndarray, rescaled: bool) -> Iterator[np.ndarray]:
    top = np.ldexp(0.5, np.frexp(coarsest)[1])
    # Partial sums that only grow spend most of their time near the top.
    yield from (top / share for share in ((1, 2, 4, 8) if rows.min() < 0 < rows.max() else (1, 4)))
    if rescaled:  # the scale that rounds the commonest term badly
        sample = np.sort(np.abs(rows[:, :: rows.shape[-1] // 128 | 1]), axis=-1)
        near = max(sample.shape[-1] // 16, 1)
        crowding = np.where(sample > coarsest[:, None] / 2, sample, np.inf)
        gaps = np.nan_to_num(crowding[:, near:] - crowding[:, :-near], nan=np.inf)
        common = np.take_along_axis(sample, gaps.argmin(axis=-1)[:, None], axis=-1)[:, 0]
        yield np.where(common > coarsest / 2, common / (np.rint(common / coarsest) + 0.3), coarsest)


@np.errstate(all="ignore")
def mean_loss(form: Format, terms: np.ndarray) -> np.ndarray:
    """What the mean of each row of a matrix loses, as a sum or as Welford's running mean."""
    count, roundoff = terms.shape[-1], form.accumulator.unit_roundoff
    lost = inexact_loss(form, terms, rescaled=True) / count
    if count <= SHORT_ROW:
        return lost
    # Along a steady rise, a running mean takes equal steps, and they all round the same way.
    scale = np.abs(terms).max(axis=-1, keepdims=True)
    means = prefix_sums(finite_part(terms / scale).astype(np.float64)) / np.arange(1, count + 1)
    means = means[:, count // 8 :]
    level = np.abs(means).max(axis=-1) + np.abs(means[:, -1] - means[:, 0])
    return np.maximum(lost, scale[:, 0] * _drift(np.diff(means), 2 * roundoff * level, True))


def prefix_loss(form: Format, terms: np.ndarray) -> np.ndarray:
    """`loss` for every prefix of each row: that of one at most twice as long."""
    roundings = np.maximum(prefix_sums(terms != 0) - 1, 0)
    lost = roundings * form.accumulator.unit_roundoff * prefix_sums(np.abs(terms))
    end = terms.shape[-1]
    while end > SHORT_ROW:
        part = lost[..., end // 2 : end]
        np.minimum(part, loss(form, terms[..., :end])[..., None], out=part)
        end //= 2
    lost[..., :end] *= ~adds_exactly(form, terms[..., :end])[..., None]
    return lost


@np.errstate(all="ignore")
def relative_losses(form: Format, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As columns, the share of its terms' size that a sum loses: of each row, and of its squares.

    They stand for the sums in a function of which nothing else is known.
    """
    terms = finite_part(x)
    signed, positive = (
        np.nan_to_num(inexact_loss(form, t, rescaled) / np.abs(t).sum(axis=-1))[..., None]
        for t, rescaled in ((terms, False), (np.square(terms), True))
    )
    return signed, positive


def ties(values: np.ndarray, step: float) -> np.ndarray:
    """As a column, how many of a row's values are alike to within `step`, and so round alike."""
    places = np.arange(values.shape[-1])
    steps = np.sort(np.rint(values.astype(np.float64) / step), axis=-1)
    starts = np.where(np.diff(steps, prepend=np.nan) == 0, 0, places)
    earlier = places - np.maximum.accumulate(starts, axis=-1)
    counted = np.maximum(np.isfinite(steps).sum(axis=-1, keepdims=True), 1)
    return 1 + 2 * earlier.sum(axis=-1, keepdims=True) / counted


def stored_roundoff(form: Format) -> float:
    """What it costs to keep a value in the dtype between two steps, and not in the accumulator."""
    return form.unit_roundoff if form.bits < 32 else 0.0


def any_order(
    form: Format, total: Any, error: Any, reach: tuple[Any, Any], nan: Any, plus: Any, minus: Any
) -> Answer:
    """The answer for a sum whose finite terms add up to `total`.

    `error` bounds what rounding can lose, and `reach` how far above and below zero a partial sum
    can go. The masks say which sums hold a NaN, +inf and -inf.
    """
    largest = form.wide.type(form.accumulator.max)
    limit = largest + largest * (form.accumulator.unit_roundoff / 4)
    may_rise, may_fall = plus | (reach[0] > limit), minus | (reach[1] > limit)
    value = np.select([nan | (plus & minus), plus, minus], [np.nan, np.inf, -np.inf], total)
    also = (
        (may_rise & ~(minus | nan), np.inf),
        (may_fall & ~(plus | nan), -np.inf),
        (may_rise & may_fall, np.nan),
    )
    return Answer(value, error, also, any_zero=True)


def summed(form: Format, x: np.ndarray) -> Answer:
    """What a sum of each row may be, with an accumulator of float32 or better."""
    answer = _added(form, x, row_sums, loss)
    if x.shape[-1] <= SHORT_ROW or not answer.slack.any():
        return answer
    # Sorting first loses far more than any other order, so only its very results are accepted.
    rising = np.sort(x.astype(form.accumulator.dtype), axis=-1)
    ends = [prefix_sums(order)[..., -1].astype(x.dtype) for order in (rising, rising[..., ::-1])]
    return replace(answer, also=(*answer.also, *((np.isfinite(end), end) for end in ends)))


def scanned(form: Format, x: np.ndarray) -> Answer:
    """What the sums of each row's prefixes may be."""
    return _added(form, x, prefix_sums, prefix_loss)


def _added(form: Format, x: np.ndarray, add: Adder, lose: Callable[..., np.ndarray]) -> Answer:
    terms = finite_part(x)
    error = lose(form, terms)
    nan, plus, minus = (add(mask) > 0 for mask in (np.isnan(x), x == np.inf, x == -np.inf))
    reach = (_reach(terms, error, add), _reach(-terms, error, add))
    return any_order(form, accurate(terms, add), error, reach, nan, plus, minus)


def _reach(terms: np.ndarray, error: np.ndarray, add: Adder) -> np.ndarray:
    """The positive terms' sum, and what rounding can add: no more than the smaller terms again."""
    positive = np.maximum(terms, 0)
    total = add(positive)
    largest = positive.max(axis=-1, initial=0, keepdims=total.ndim > 1)
    return total + np.clip(total - largest, 0, error)
