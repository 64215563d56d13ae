"""Give a library that takes only rows an op along any axes. This moves values, and changes none."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from labkit.errors import Unsupported


def by_rows(
    function: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    axis: Any = None,
    keepdims: bool = False,
) -> np.ndarray:
    """`function` takes a matrix, and gives a value for each row, or another matrix."""
    if x.size == 0:
        raise Unsupported("its blocks take no empty array")
    axes = sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    last = range(x.ndim - len(axes), x.ndim)
    moved = np.moveaxis(x, axes, last)
    others = moved.shape[: x.ndim - len(axes)]
    got = function(np.ascontiguousarray(moved).reshape(math.prod(others), -1))
    if got.ndim == 2:
        return np.moveaxis(got.reshape(moved.shape), last, axes)
    return np.expand_dims(got.reshape(others), axes if keepdims else ())
