"""Lesson 15: what ten mantissa bits do to a matrix product."""

from functools import partial
from math import prod
from typing import Any

from labkit.arrays import plain
from labkit.course.variants._launch import BLOCK, Launch, blocks_for, squares
from labkit.course.variants._variant import Variant
from labkit.errors import ArgumentError
from labkit.frontends.cuda import out


def _matmul(launch: Launch, a: Any, b: Any) -> Any:
    if not (a.ndim in (1, 2) and b.ndim in (1, 2) and a.shape[-1] == len(b)):
        raise ArgumentError(
            f"matmul needs vectors or matrices of one inner length, not {a.shape} and {b.shape}."
        )
    rows, columns = a.shape[:-1], b.shape[1:]
    m, n = prod(rows), prod(columns)
    return launch(blocks_for(m * n), BLOCK, plain(a), plain(b), out(rows + columns), m, len(b), n)


_variant = partial(
    Variant,
    "matmul",
    file="tf32.cu",
    entry="matmul<{name}>",
    run=_matmul,
    inputs=squares(2),
    dtypes=("float32",),
)

VARIANTS = [
    _variant("matmul_tf32", "faulty", twin="matmul_float32"),
    _variant("matmul_float32", "repaired", twin="matmul_tf32"),
    _variant("matmul_3xtf32", "partial", twin="matmul_tf32"),
]
