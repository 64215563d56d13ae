"""Lesson 14: atomics and the order of addition."""

from functools import partial
from typing import Any

import numpy as np

from labkit.course.variants._launch import BLOCK, Launch, Run, blocks_for, broadcast
from labkit.course.variants._variant import Variant
from labkit.frontends.cuda import out

_SEGMENTS = 4


def _segment_sum(*, block_a_segment: bool) -> Run:
    def run(launch: Launch, x: Any, ids: Any, segments: int = _SEGMENTS) -> Any:
        """An element whose id is not below `segments` is left out."""
        x, ids = broadcast(x, ids.astype(np.int32, copy=False))
        grid = segments if block_a_segment else blocks_for(x.size)
        return launch(grid, BLOCK, x, ids, out(segments, fill=0), x.size, segments)

    return run


def _values_and_ids(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    return rng.standard_normal(size), rng.integers(_SEGMENTS, size=size, dtype=np.int32)


_variant = partial(
    Variant,
    "segment_sum",
    file="atomics.cu",
    entry="{name}<{T}>",
    inputs=_values_and_ids,
    dtypes=("float32", "float64"),
)
_ATOMIC, _ORDERED = "segment_sum_atomic", "segment_sum_ordered"

VARIANTS = [
    _variant(_ATOMIC, "faulty", twin=_ORDERED, run=_segment_sum(block_a_segment=False)),
    _variant(_ORDERED, "repaired", twin=_ATOMIC, run=_segment_sum(block_a_segment=True)),
]
