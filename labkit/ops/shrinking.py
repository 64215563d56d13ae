"""Propose smaller and plainer versions of a failing input. The caller tries them."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from labkit import floats
from labkit.ops.layout import LENGTHS, strided

Args = tuple[np.ndarray, ...]
# The (argument, axis) pairs that share one length, and so must be cut together.
Tied = Sequence[tuple[int, int]]

_FEW = 8


def laid_out_like(values: np.ndarray, model: np.ndarray) -> np.ndarray:
    """A copy of `values` that is contiguous, transposed, padded or strided as `model` is."""
    if model.flags.c_contiguous or values.ndim == 0:
        return np.array(values, order="C")
    if model.flags.f_contiguous:
        return np.array(values, order="F")
    return padded(values) if model.strides[-1] == model.itemsize else strided(values)


def padded(x: np.ndarray) -> np.ndarray:
    """The same values as the first half of each row of a wider array."""
    wider = np.concatenate([x, np.full_like(x, 7)], axis=-1)
    return np.ascontiguousarray(wider)[..., : x.shape[-1]]


def lengths_below(length: int) -> list[int]:
    """Common thresholds in rising order, then the steps of a bisection towards `length`."""
    common = [n for n in LENGTHS if n < length]
    gap = length - max(common, default=0)
    return common + [length - (gap >> step) for step in range(1, gap.bit_length())]


def cut(args: Args, tied: Tied, focus: int | None = None) -> Iterator[Args]:
    """The arguments with parts of one shared axis removed. `focus` is a position of interest."""
    first, axis = tied[0]
    for kept in subsets(args, tied, args[first].shape[axis], focus):
        smaller = list(args)
        for position, axis in tied:
            smaller[position] = np.take(smaller[position], kept, axis)
        yield tuple(smaller)


@np.errstate(invalid="ignore")
def _most_unusual(args: Args, tied: Tied, length: int) -> np.ndarray:
    """Positions along the axis: those with NaN or infinity first, then by falling magnitude."""
    scores = []
    for position, axis in tied:
        values = np.moveaxis(args[position], axis, 0).astype(np.float64)
        magnitude = np.where(np.isnan(values), np.inf, np.abs(values))
        scores.append(magnitude.reshape(length, -1).max(axis=1, initial=0))
    return np.argsort(-np.max(scores, axis=0), kind="stable")


def subsets(args: Args, tied: Tied, length: int, focus: int | None) -> Iterator[np.ndarray]:
    """Positions to keep, out of the `length` equal parts of the tied axes."""
    if length <= 1:
        return
    everything, unusual = np.arange(length), _most_unusual(args, tied, length)
    wanted = [] if focus is None else [focus]
    proposals = [np.union1d(unusual[:count], wanted).astype(int) for count in range(4)]
    for size in (2**power for power in range((length - 1).bit_length())):
        proposals += [everything[:size], everything[: size + 1], everything[-size:]]
    for size in (length >> step for step in range(1, length.bit_length())):
        starts = range(length) if length <= 2 * _FEW else (length - size, 0, (length - size) // 2)
        proposals += [np.delete(everything, slice(start, start + size)) for start in starts]
    seen = set()
    for kept in proposals:
        if 0 < kept.size < length and kept.tobytes() not in seen:
            seen.add(kept.tobytes())
            yield kept


def simpler(args: Args, fixed: Container[int] = ()) -> Iterator[Args]:
    """Each proposal has fewer distinct values or a plainer one, so shrinking always ends."""
    for position, arg in enumerate(args):
        if floats.is_float(arg.dtype) and position not in fixed:
            for values in _simpler_arrays(arg):
                yield (*args[:position], laid_out_like(values, arg), *args[position + 1 :])


def _simpler_arrays(x: np.ndarray) -> Iterator[np.ndarray]:
    bits = floats.to_bits(x)
    distinct = np.unique(bits)
    if distinct.size > 2:
        for values in _coarser(x):
            if np.unique(floats.to_bits(values)).size < distinct.size:
                yield values
    if distinct.size <= _FEW:
        for pattern in distinct:
            for value in _plainer(floats.from_bits(pattern, x.dtype)):
                yield np.where(bits == pattern, value, x)


def _coarser(x: np.ndarray) -> list[np.ndarray]:
    values = floats.widen(x)
    finite = np.isfinite(values)
    place = np.arange(x.size).reshape(x.shape)
    regions = [finite, finite & (place < x.size - 1), finite & (place > 0)]
    proposals = [np.where(region, fill, values) for region in regions for fill in (0, 1)]
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.floor(np.log10(np.abs(values[finite]).max(initial=0)))
        proposals.append(np.where(finite, np.sign(values), values))
        if scale > 0:
            proposals += [np.rint(values / step) * step + 0 for step in (scale, scale / 10)]
        proposals.append(np.rint(values) + 0)
    return [floats.round_to(proposal, x.dtype) for proposal in proposals]


def _plainer(value: np.ndarray) -> list[np.ndarray]:
    number = float(floats.widen(value))
    proposals = [0.0, 1.0, -1.0, 2.0, -2.0, abs(number)]
    if math.isfinite(number) and number != 0:
        exponent = math.floor(math.log10(abs(number)))
        powers = {int(exponent * share) for share in (0.25, 0.5, 0.75, 0.9, 0.99)}
        powers |= {exponent, exponent + 1}
        proposals += [math.copysign(float(f"1e{power}"), number) for power in powers]
        proposals += [float(f"{number:.{digits}g}") for digits in (1, 2, 3, 5)]
    rounded = {_cost(option): option for option in floats.round_to(proposals, value.dtype)}
    limit = _cost(value)
    return [np.asarray(rounded[cost]) for cost in sorted(rounded) if cost < limit]


def _cost(value: Any) -> tuple[int, int, float, bool]:
    """How hard a value is to read: its digits, then its distance from 1, then its sign."""
    number = float(floats.decimal(value))
    negative = bool(floats.ordinal(value) < 0)
    if not math.isfinite(number):
        return (99, 0, float(math.isnan(number)), negative)
    if number == 0:
        return (0, 0, 0.0, negative)
    mantissa, exponent = np.format_float_scientific(abs(number), trim="-").split("e")
    return (len(mantissa), abs(int(exponent)), float(mantissa), negative)
