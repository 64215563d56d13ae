"""Ordinary values for an argument of any role: numbers, indices, masks and scalars."""

import math
from collections.abc import Mapping

import numpy as np

from labkit.floats import Format
from labkit.ops.signature import Argument, Shape, Signature


def arguments(
    signature: Signature, lengths: Mapping[str, int], form: Format, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    required = (argument for argument in signature.arguments if not argument.optional)
    return tuple(x.cast(_values(x, lengths, rng), form.dtype) for x in required)


def _values(argument: Argument, lengths: Mapping[str, int], rng: np.random.Generator) -> np.ndarray:
    shape, example = argument.shape(lengths), argument.example
    bound = argument.bound(lengths)
    if argument.scalar and example is not None:
        return np.asarray(example if bound is None else bound)
    if argument.floating:
        return _numbers(shape, example, rng)
    if np.dtype(argument.dtype) == bool:
        first = np.arange(shape[-1]) == 0 if shape else True  # so that no row is wholly masked
        return np.asarray((rng.random(shape) < 0.7) | first)
    return _integers(argument, shape, bound, rng)


def _numbers(shape: Shape, example: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Of the example's size, and not negative if none of its values is."""
    noise = rng.standard_normal(shape)
    known = np.zeros(0) if example is None else example.flat[:: example.size // 4096 | 1]
    known = known.astype(np.float64)
    known = known[np.isfinite(known)]
    if not known.any():
        return noise
    if known.min() >= 0:
        return known.max() * rng.uniform(1 / 64, 1, shape)
    return noise * np.abs(known).mean()


def _integers(
    argument: Argument, shape: Shape, bound: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Indices below `bound` that keep the example's structure, or else numbers in its range."""
    known = np.zeros(1, int) if argument.example is None else argument.example.ravel().astype(int)
    limits = np.iinfo(argument.dtype)
    if bound is None:
        quantised = limits.bits == 8 and np.abs(known).max() > 15
        low, high = (limits.min, limits.max) if quantised else (known.min(), known.max())
        return rng.integers(low, high, shape, endpoint=True)
    size, usable = math.prod(shape), known[known >= 0]
    low = int(argument.reaches and usable.min() > 0)  # a length is not 0 unless the example's is
    high = min(bound - 1 + argument.reaches, limits.max)
    # The targets of a scatter must stay distinct.
    distinct = np.unique(usable).size == usable.size > 1 and size <= high - low + 1
    drawn = low + rng.choice(high - low + 1, size, replace=not distinct)
    for place, end in ((0, high), (-1, low))[:size]:
        drawn[drawn == end], drawn[place] = drawn[place], end
    if usable.size > 2 and (np.diff(usable) >= 0).all():
        drawn.sort()
    if (markers := known[known < 0]).size:
        marked = (rng.random(size) < 0.25) & (np.arange(size) > 0)
        drawn = np.where(marked, rng.choice(markers, size), drawn)
    return drawn.reshape(shape)
