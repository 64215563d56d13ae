"""Sums and products, which may be taken in any order."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from labkit.floats import Answer, Format
from labkit.ops.rowwise import Rowwise
from labkit.ops.spelling import array_functions, everywhere, over_any_axes, torch_reduction
from labkit.ops.summation import (
    SCATTER,
    SHORT_ROW,
    adds_exactly,
    finite_part,
    mean_loss,
    partial_sums,
    scanned,
    summed,
)


def _mean(form: Format, x: np.ndarray) -> Answer:
    """Besides sum / n, this accepts a sum of x / n, and a running mean."""
    total, count = summed(form, x), x.shape[-1]
    terms, accumulator = finite_part(x), form.accumulator
    size = np.abs(terms).sum(axis=-1)
    error = count * mean_loss(form, terms) + 3 * accumulator.unit_roundoff * size
    whole = adds_exactly(form, terms) & (terms == np.rint(terms)).all(axis=-1)
    error = np.where(whole, np.minimum(error, 0.25), error)  # less than any dropped element
    slack = error / count + count * accumulator.smallest_subnormal
    also = tuple((where, np.divide(value, count)) for where, value in total.also)
    return replace(total, value=total.value / count, slack=slack, also=also)


def _product_parts(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's product as a mantissa and an exponent, which cannot overflow on the way."""
    mantissas, exponents = np.frexp(x)
    exponent = exponents.sum(axis=-1)
    while mantissas.shape[-1] > 1:
        starts = np.arange(0, mantissas.shape[-1], 256)
        mantissas, exponents = np.frexp(np.multiply.reduceat(mantissas, starts, axis=-1))
        exponent = exponent + exponents.sum(axis=-1)
    return mantissas.prod(axis=-1), exponent


def _product(x: np.ndarray) -> np.ndarray:
    return np.ldexp(*_product_parts(x))


def _products_in_real_orders(x: np.ndarray) -> Iterator[np.ndarray]:
    """Serial, strided, blocked and pairwise, in the dtype of x."""

    def serial(factors: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.cumprod(factors, axis).take(-1, axis)

    yield from (serial(x), serial(x[:, ::-1]))
    padding = 2 ** (x.shape[-1] - 1).bit_length() - x.shape[-1]
    x = halves = pairs = np.pad(x, ((0, 0), (0, padding)), constant_values=1)
    for width in (width for width in (4, 32, 256, 1024) if width < x.shape[-1]):
        grouped = x.reshape(len(x), -1, width)
        yield from (serial(grouped.prod(axis)) for axis in (1, 2))
    while pairs.shape[-1] > 1:
        pairs, halves = pairs[:, ::2] * pairs[:, 1::2], np.multiply(*np.split(halves, 2, axis=-1))
    yield from (pairs[:, 0], halves[:, 0])


def _product_growth(form: Format, x: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The relative error. Factors near 1 may all round one way, so real orders are tried."""
    accumulator = form.accumulator
    roundings = np.count_nonzero(np.abs(np.frexp(x)[0]) != 0.5, axis=-1)
    worst = roundings * accumulator.unit_roundoff
    if x.shape[-1] <= SHORT_ROW:
        return worst
    tried = np.array(list(_products_in_real_orders(x.astype(accumulator.dtype))))
    lost = np.abs(tried / value - 1)
    lost = np.where(lost <= worst, lost, 0).max(axis=0)  # the others left the range
    return np.minimum(worst, 4 * lost + SCATTER * accumulator.unit_roundoff * np.sqrt(roundings))


def _product_range(size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The smallest and the largest partial product of finite magnitudes, zeros aside."""
    size = np.where(size > 0, size, 1)
    smallest, largest = _product(np.minimum(size, 1)), _product(np.maximum(size, 1))
    if size.shape[-1] <= SHORT_ROW:
        return smallest, largest
    logs = np.log2(size.astype(np.float64))
    reach = np.exp2(partial_sums(logs)[0] + 2 * np.linalg.norm(logs, axis=-1), dtype=size.dtype)
    return np.maximum(smallest, 1 / reach), np.minimum(largest, reach)


def _prod(form: Format, x: np.ndarray) -> Answer:
    accumulator, count = form.accumulator, x.shape[-1]
    value = _product(x)
    growth = _product_growth(form, x, value)
    smallest, largest = _product_range(np.abs(finite_part(x)))
    smallest, largest = smallest * (1 - growth), largest * (1 + growth)
    overflows, underflows = largest > accumulator.max, smallest < accumulator.smallest_normal
    # What a subnormal partial product loses is then multiplied by the large factors.
    lost = np.where(underflows, count * accumulator.smallest_subnormal * largest, 0)
    has_zero, has_inf = (x == 0).any(axis=-1), np.isinf(x).any(axis=-1)
    slack = np.where(has_zero, 0, growth * np.abs(value) + lost)
    also = (
        (overflows & ~has_zero & ~np.isnan(value), np.copysign(np.inf, value)),
        ((overflows | has_inf) & (underflows | has_zero), np.nan),
    )
    return Answer(value, slack, also, any_zero=True)


def _cumsum(library: Any, x: Any, axis: int = -1) -> Any:
    return array_functions(library).cumsum(x, axis)


OPS = (
    Rowwise("sum", summed, reduces=True, filler=0, spellings={"torch": torch_reduction("sum")}),
    Rowwise(
        "nansum",
        lambda form, x: summed(form, np.where(np.isnan(x), 0, x)),
        reduces=True,
        filler=0,
        spellings={"torch": torch_reduction("nansum")},
    ),
    # A half type's sum may be rounded before it is divided.
    Rowwise("mean", _mean, reduces=True, max_ulp=2.0, spellings={"torch": torch_reduction("mean")}),
    Rowwise(
        "prod",
        _prod,
        reduces=True,
        filler=1,
        spellings={"torch": over_any_axes(lambda torch, x: torch.prod(x, -1))},
    ),
    Rowwise(
        "cumulative_sum",
        scanned,
        scans=True,
        synonyms=("cumsum", "scan"),
        spellings=everywhere(_cumsum),
    ),
)
