"""Rows that show a sum kept in a half type."""

import math
from collections.abc import Iterator

import numpy as np

from labkit import floats
from labkit.floats import Format

Rows = Iterator[tuple[str, np.ndarray]]

LONG = 65536  # gives 64 terms to each of a full block's threads
_BLOCK = 1024


def absorbing(form: Format, length: int, rng: np.random.Generator) -> Rows:
    """Rows whose small terms vanish beside their large ones, unless the sum has more bits."""
    big = 2.0 ** min(form.precision, 11)
    signs = np.resize([big, -big], length // 4 * 2)
    mixed = np.concatenate([signs, np.ones(length - signs.size)])
    yield "ones among large values that cancel", rng.permutation(mixed)
    if length < _BLOCK:
        return
    yield "factors near one", np.exp(rng.standard_normal(length) / math.sqrt(length))
    if length < LONG:
        return
    for terms in lopsided(form, length):
        yield "small squares after large ones", with_squares(terms)
        yield "small weights after large ones", np.log(terms / terms.sum())


def with_squares(terms: np.ndarray) -> np.ndarray:
    """Signs that alternate among the large and among the small leave the mean at zero."""
    turns = np.where(terms == 1, np.cumsum(terms == 1), np.cumsum(terms < 1))
    return (-1) ** turns * np.sqrt(terms)


def lopsided(form: Format, length: int) -> Iterator[np.ndarray]:
    """Positive terms: a large one for each thread, then only those that it absorbs."""
    small, place = 0.96 * 2.0 ** -min(form.precision, 11), np.arange(length)
    for at_once in (1, 2, 8):  # the values that a thread loads together
        yield np.where((place < at_once * _BLOCK) & (place % at_once == 0), 1, small)
    yield np.where(place % (length // _BLOCK) == 0, 1, small)  # each takes a stretch of the row


def gradients(
    form: Format, rng: np.random.Generator
) -> tuple[list[str], tuple[np.ndarray, np.ndarray]]:
    """The family of each row, and matrices of dy and x in which it is dy that is summed."""
    length = LONG if form.bits == 16 else 4 * _BLOCK
    family, cancelling = next(absorbing(form, length, rng))
    dy = floats.round_to([cancelling, *(2**14 * row for row in lopsided(form, length))], form.dtype)
    return [family, *["small gradients after large ones"] * (len(dy) - 1)], (dy, np.zeros_like(dy))
