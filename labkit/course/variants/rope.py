"""Lesson 23: the angle of a rotary position embedding."""

from functools import partial
from typing import Any

import numpy as np

from labkit.arrays import plain
from labkit.course.variants._launch import Launch, broadcast, row_grid
from labkit.course.variants._variant import Variant
from labkit.frontends.cuda import out


def _rope(launch: Launch, x: Any, positions: Any, base: float = 10_000) -> Any:
    """`x` is (tokens, heads, n) or (tokens, n), and each token has one position."""
    grid, block, n = row_grid(x)
    for_each_head = positions.astype(np.int32).reshape(-1, *[1] * (x.ndim - 2))
    _, positions = broadcast(x[..., 0], for_each_head)
    return launch(grid, block, plain(x), positions, out(x.shape, x.dtype), n, base)


def _rows_and_positions(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    rows = max(1, size // 64)
    return rng.standard_normal((rows, 64)), np.arange(rows, dtype=np.int32)


_variant = partial(
    Variant,
    "rope",
    file="rope.cu",
    entry="rope<{T}, {name}>",
    run=_rope,
    inputs=_rows_and_positions,
    dtypes=("float16", "bfloat16", "float32"),
)

VARIANTS = [
    _variant("rope_narrow_position", "faulty", twin="rope_reduced"),
    _variant("rope_fast_sine", "faulty", twin="rope_reduced"),
    _variant("rope_float32", "repaired", twin="rope_narrow_position"),
    _variant("rope_reduced", "repaired", twin="rope_fast_sine"),
]
