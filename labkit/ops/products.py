"""What a matrix product may give: in any real order of addition, or on tensor cores."""

from dataclasses import replace
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Answer, Format
from labkit.ops.summation import SCATTER, SHORT_ROW, any_order, finite_part, inexact_loss

TF32_DROPS = 13  # the low bits of a float32 that a tensor core does not read
_SPLIT_ROUNDINGS = 16  # what three tf32 products lose of one in float32
# A kernel that splits float32 into tf32 parts must take its sum out of the tensor core this often.
_LONGEST_SPLIT_SUM = 8192
_FEW_RESULTS = 4
_STAGES = 8


def multiplied(form: Format, a: np.ndarray, b: np.ndarray, scaled: bool = False) -> Answer:
    """a @ b for wide stacks of matrices, with products and sums in float32 or better.

    `scaled` is for a kernel that may have multiplied the terms by a constant before adding them.
    """
    accumulator, left, right = form.accumulator, finite_part(a), finite_part(b)
    roundoff, total, size = accumulator.unit_roundoff, left @ right, np.abs(left) @ np.abs(right)
    terms, walk = _pairs(left != 0, right != 0).astype(a.dtype), root_sum_square(left, right, size)
    error, bias = terms * roundoff * size, np.zeros_like(total)
    if a.shape[-1] > SHORT_ROW and total.size:
        scatter = SCATTER * roundoff * np.sqrt(terms) * (np.abs(total) / 2 + 2 * walk)
        error = np.minimum(error, np.maximum(scatter, _sampled(form, left, right, scaled) * size))
    if form.bits < 64 and total.size:
        truncation, bias = _truncation(form, left, right, total, terms, walk)
        error = error + truncation
    error = error + terms * accumulator.smallest_subnormal
    if not scaled and (left == np.rint(left)).all() and (right == np.rint(right)).all():
        inexact = size > 2.0**accumulator.precision
        error, bias = error * inexact, bias * inexact
    reach = ((size + total) / 2 + error, (size - total) / 2 + error)
    return replace(any_order(form, total, error, reach, *_non_finite_terms(a, b)), bias=bias)


def root_sum_square(a: np.ndarray, b: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Of each result's terms, whose magnitudes add up to `size`. Random errors grow with it."""
    rows = np.abs(a).max(axis=-1, keepdims=True, initial=0)
    columns = np.abs(b).max(axis=-2, keepdims=True, initial=0)
    left, right = (np.square(finite_part(x).astype(np.float64)) for x in (a / rows, b / columns))
    return np.fmax(np.sqrt(left @ right) * rows * columns, size / np.sqrt(a.shape[-1]))


def rounding_of_factors(roundoff: float, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How far a @ b moves when one factor of each term is rounded. Equal terms move together."""
    a, b = finite_part(a), finite_part(b)
    size = np.abs(a) @ np.abs(b)
    return roundoff * np.minimum(size, SCATTER * root_sum_square(a, b, size) + np.abs(a @ b))


def _sampled(form: Format, a: np.ndarray, b: np.ndarray, scaled: bool) -> np.ndarray:
    """The largest share of its terms' size that a sum loses, among some of each matrix's.

    Every row and column is in one, and the most even rows meet the most even columns.
    """
    b = b.swapaxes(-1, -2)
    m, n = a.shape[-2], b.shape[-2]
    diagonal = np.arange(max(m, n))
    terms = a[..., diagonal % m, :] * b[..., diagonal % n, :]
    if min(m, n) > 1:
        terms = np.concatenate([terms, _most_even(a, min(m, n)) * _most_even(b, min(m, n))], -2)
    shares = finite_part(inexact_loss(form, terms, scaled) / np.abs(terms).sum(axis=-1))
    return shares.max(axis=-1)[..., None, None]


def _most_even(rows: np.ndarray, most: int) -> np.ndarray:
    evenness = finite_part(np.abs(rows.sum(axis=-1)) / np.abs(rows).max(axis=-1))
    picks = np.argsort(-evenness, axis=-1)[..., : min(most, _FEW_RESULTS), None]
    return np.take_along_axis(rows, picks, axis=-2)


def _truncation(
    form: Format, a: np.ndarray, b: np.ndarray, total: Any, terms: Any, walk: Any
) -> tuple[np.ndarray, np.ndarray]:
    """What a tensor core loses either way, and what it loses towards zero.

    It cuts each term at the last place of the sum so far, or of the largest term near it, and then
    cuts the sum. So the errors add up: a sum that grows steadily can only fall short.
    """
    roundoff, length = form.accumulator.unit_roundoff, a.shape[-1]
    split = form.bits == 32 and not (fits_tf32(a) and fits_tf32(b))
    rate = roundoff * (np.minimum(terms, _LONGEST_SPLIT_SUM) if split else terms)
    opposed = (1 - np.sign(total) * _pairs(np.sign(a), np.sign(b)) / np.maximum(terms, 1)) / 2
    detour, so_far = np.zeros_like(total), np.zeros_like(total)
    stage = max(-(-length // _STAGES), SHORT_ROW)
    for end in range(stage, length, stage):
        so_far += a[..., end - stage : end] @ b[..., end - stage : end, :]
        np.maximum(detour, np.abs(so_far - total * (end / length)), out=detour)
    either_way = rate / 2 * (detour + walk / 2 + opposed * np.abs(total))
    return either_way + roundoff * walk * (4 + split * _SPLIT_ROUNDINGS), -rate * total


def fits_tf32(x: np.ndarray) -> bool:
    return not (floats.to_bits(x.astype(np.float32)) % 2**TF32_DROPS).any()


def _pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each result, how many of its terms have both factors marked."""
    return left.astype(np.float32) @ right.astype(np.float32)


def _non_finite_terms(a: np.ndarray, b: np.ndarray) -> tuple[Any, Any, Any]:
    """Which sums hold a NaN, +inf and -inf. Counting keeps the answer from resting on a BLAS."""
    if np.isfinite(a).all() and np.isfinite(b).all():
        return np.False_, np.False_, np.False_
    a, b = a.astype(np.float64), b.astype(np.float64)
    nan = _pairs(np.isnan(a), np.ones_like(b)) + _pairs(np.ones_like(a), np.isnan(b))
    nan += _pairs(np.isinf(a), b == 0) + _pairs(a == 0, np.isinf(b))

    def rising(a: np.ndarray) -> np.ndarray:
        from_a = _pairs(a == np.inf, b > 0) + _pairs(a == -np.inf, b < 0)
        return from_a + _pairs(a > 0, b == np.inf) + _pairs(a < 0, b == -np.inf) > 0

    return nan > 0, rising(a), rising(-a)
