"""Ordinary values for an argument of any role: numbers, indices, masks and scalars."""

from collections.abc import Mapping

import numpy as np

from labkit import floats
from labkit.floats import Format
from labkit.ops.signature import Argument, Shape, Signature


def arguments(
    signature: Signature, lengths: Mapping[str, int], form: Format, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    required = (argument for argument in signature.arguments if not argument.optional)
    return tuple(x.cast(_values(x, lengths, rng), form.dtype) for x in required)


def _values(argument: Argument, lengths: Mapping[str, int], rng: np.random.Generator) -> np.ndarray:
    shape, example = argument.shape(lengths), argument.example
    bound = lengths[argument.below] if argument.below else None
    if argument.scalar and example is not None:
        return np.asarray(example if bound is None else bound)
    if argument.dtype is None or floats.is_float(argument.dtype):
        return _numbers(shape, example, rng)
    if np.dtype(argument.dtype) == bool:
        first = np.arange(shape[-1]) == 0 if shape else True  # so that no row is wholly masked
        return np.asarray((rng.random(shape) < 0.7) | first)
    return _integers(shape, np.zeros(1, int) if example is None else example, bound, rng)


def _numbers(shape: Shape, example: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Of the example's size, and not negative if none of its values is."""
    noise = rng.standard_normal(shape)
    known = np.zeros(0) if example is None else example.astype(np.float64).ravel()
    known = known[np.isfinite(known)]
    if not known.any():
        return noise
    if known.min() >= 0:
        return known.max() * rng.uniform(1 / 64, 1, shape)
    return noise * np.abs(known).mean()


def _integers(
    shape: Shape, example: np.ndarray, bound: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Indices below `bound` that keep the example's structure, or else numbers in its range."""
    known = example.ravel().astype(np.int64)
    if bound is None:
        if example.itemsize == 1 and known.max() > 1:  # quantised values
            limits = np.iinfo(example.dtype)
            return rng.integers(limits.min, limits.max, shape, endpoint=True)
        return rng.integers(known.min(), known.max(), shape, endpoint=True)
    size, usable = int(np.prod(shape)), known[known >= 0]
    bound = min(bound, np.iinfo(example.dtype).max)
    distinct = np.unique(usable).size == usable.size > 1  # as the targets of a scatter must be
    drawn = rng.choice(bound, size, replace=not (distinct and size <= bound))
    if size > 1 and not distinct:
        drawn[[0, -1]] = bound - 1, 0
    if usable.size > 2 and (np.diff(usable) >= 0).all():
        drawn.sort()
    if (markers := known[known < 0]).size:
        marked = (rng.random(size) < 0.25) & (np.arange(size) > 0)
        drawn = np.where(marked, rng.choice(markers, size), drawn)
    return drawn.reshape(shape)
