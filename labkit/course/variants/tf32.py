"""Lesson 15: what ten mantissa bits do to a matrix product."""

from functools import partial
from typing import Any

from labkit.arrays import plain
from labkit.course.variants._launch import (
    BLOCK,
    Launch,
    blocks_for,
    multiply_tiles,
    product_shape,
    squares,
)
from labkit.course.variants._variant import Variant
from labkit.frontends.cuda import out


def _matmul(launch: Launch, a: Any, b: Any) -> Any:
    shape, m, n = product_shape(a, b)
    return launch(blocks_for(m * n), BLOCK, plain(a), plain(b), out(shape), m, len(b), n)


_variant = partial(
    Variant,
    "matmul",
    file="tf32.cu",
    entry="matmul<{name}>",
    run=_matmul,
    inputs=squares(2),
    dtypes=("float32",),
)
_on_tensor_cores = partial(
    _variant, entry="tiled<float, float, float, {name}>", run=multiply_tiles, arch="sm_80"
)

VARIANTS = [
    _on_tensor_cores("tensor_tf32", "faulty", twin="matmul_float32"),
    _on_tensor_cores("tensor_unrounded", "faulty", twin="matmul_float32"),
    _on_tensor_cores("tensor_3xtf32", "partial", twin="tensor_tf32"),
    _variant("matmul_tf32", "faulty", twin="matmul_float32"),
    _variant("matmul_float32", "repaired", twin="matmul_tf32"),
    _variant("matmul_3xtf32", "partial", twin="matmul_tf32"),
]
