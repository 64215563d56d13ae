"""Floats and arrays as short text that hides neither a subnormal nor the sign of zero."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from labkit import floats

_LISTED = 8  # an array up to this long is shown whole
_MOST_RUNS = 5
_EDGE = 3


def text(value: object) -> str:
    """`value` for a cell. A float gets the shortest digits that identify it in its own type."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, tuple):
        return ", ".join(map(text, value))
    if isinstance(value, np.ndarray):
        return array_text(value)
    return floats.decimal(value) if isinstance(value, np.generic) else str(value)


def with_bits(value: object) -> str:
    """A float in decimal and in bits. Anything else as `text` has it."""
    return floats.describe(value) if isinstance(value, np.generic) else text(value)


def ulp_text(ulps: float) -> str:
    if np.isnan(ulps):
        return ""
    if 0.5 < ulps < 0.501:  # Three digits would pass a misrounded result for a correct one.
        return f"{max(ulps, 0.500001):.6f}".rstrip("0")
    return f"{ulps:,.0f}" if 100 <= ulps < 1e6 else f"{ulps:.3g}"


def array_text(x: np.ndarray, show: Callable[[Any], str] = floats.decimal) -> str:
    """A short array whole, a repetitive one as Python would build it, any other by its ends."""
    if x.ndim == 0:
        return show(x[()])
    if x.size <= _LISTED and not (x.ndim == 1 and x.size > _EDGE and len(runs(x)) == 1):
        return f"[{', '.join(array_text(np.asarray(item), show) for item in x)}]"
    shape = f" as {'×'.join(map(str, x.shape))}" if x.ndim > 1 else ""
    if repeats := runs(x):
        parts = (
            f"[{show(value)}]" + (f"*{count}" if count > 1 else "") for value, count in repeats
        )
        return " + ".join(parts) + shape
    head, tail = (", ".join(map(show, end)) for end in (x.flat[:_EDGE], x.flat[-_EDGE:]))
    return f"[{head}, … {x.size - 2 * _EDGE:,} more …, {tail}]{shape}"


def runs(x: np.ndarray) -> list[tuple[Any, int]]:
    """Each repeated value with its count, or nothing if there are too many to read."""
    if x.size and not any(x.strides):  # It may stand for more elements than memory holds.
        return [(x.flat[0], x.size)]
    flat = x.ravel()
    bits = floats.to_bits(flat)
    changes = np.flatnonzero(bits[1:] != bits[:-1]) + 1
    if len(changes) >= _MOST_RUNS:
        return []
    return [(flat[start], int(end - start)) for start, end in pairwise([0, *changes, flat.size])]


def input_text(
    args: Sequence[np.ndarray],
    names: Sequence[str],
    element: tuple[int, ...] | None = None,
    *,
    bits: bool = False,
) -> str:
    """Arguments as "x = ..., y = ...". `element` is the one that matters to an elementwise op."""
    show = floats.describe if bits else floats.decimal
    size = max(x.size for x in args)
    legible = all(x.size <= _LISTED or runs(x) for x in args)
    if element is not None and (size == 1 or not legible):
        values = [show(x[element]) for x in np.broadcast_arrays(*args)]
        suffix = f" among {size:,} elements" if size > 1 else ""
    else:
        values, suffix = [array_text(x, show) for x in args], ""
    if not all(x.flags.c_contiguous or not any(x.strides) for x in args):
        suffix += " (strided)"
    return (
        ", ".join(f"{name} = {value}" for name, value in zip(names, values, strict=False)) + suffix
    )
