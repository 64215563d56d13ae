"""Lesson 3: concatenation."""

from math import prod
from typing import Any

import numpy as np

from labkit.arrays import plain
from labkit.course.variants._launch import BLOCK, Launch, axes_of, blocks_for, matrices, widened
from labkit.course.variants._variant import twins
from labkit.errors import ArgumentError
from labkit.frontends.cuda import out


def _concat(launch: Launch, *parts: Any, axis: int = 0) -> Any:
    dtype = np.result_type(*(part.dtype for part in parts))
    first = parts[0]
    (axis,) = axes_of(first, axis)
    outer, inner = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (first.ndim, outer, inner):
            raise ArgumentError(
                f"Cannot join shapes {first.shape} and {part.shape} along axis {axis}: "
                "every other side must be equal."
            )
    length = sum(part.shape[axis] for part in parts)
    rows, total, before = prod(outer), length * prod(inner), 0
    got = out((*outer, length, *inner), dtype)
    for part in parts:
        width = part.shape[axis] * prod(inner)
        values = plain(widened(part, dtype))
        made = launch(blocks_for(part.size), BLOCK, values, got, rows, width, before, total)
        got = got if made is None else made  # the first launch allocates it
        before += width
    return got


VARIANTS = twins(
    "concat",
    "concat_end_to_end",
    "concat_by_rows",
    file="concat.cu",
    entry="place<{T}, {name}>",
    run=_concat,
    inputs=matrices(2),
)
