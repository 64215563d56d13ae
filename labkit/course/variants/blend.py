"""Lesson 2: beta = 0 still reads the output.

Each kernel updates a copy of the old output, which is the last array, and returns that copy.
"""

from typing import Any

from labkit.arrays import plain
from labkit.course.variants._launch import (
    BLOCK,
    Inputs,
    Launch,
    Run,
    blocks_for,
    broadcast,
    matrices,
    row_grid,
    squares,
    vectors,
)
from labkit.course.variants._variant import Variant
from labkit.errors import ArgumentError


def _each(launch: Launch, *arrays: Any, alpha: float = 1, beta: float = 0) -> Any:
    *inputs, old = broadcast(*arrays)
    got = old.copy()
    launch(blocks_for(got.size), BLOCK, *inputs, got, got.size, alpha, beta)
    return got


def _rows(launch: Launch, *arrays: Any, alpha: float = 1, beta: float = 0) -> Any:
    *inputs, old = broadcast(*arrays)
    got = old.copy()
    grid, block, n = row_grid(got)
    launch(grid, block, *inputs, got, n, alpha, beta)
    return got


def _gemm(launch: Launch, a: Any, b: Any, c: Any, alpha: float = 1, beta: float = 0) -> Any:
    if c.ndim != 2 or a.shape != (len(c), len(b)) or b.shape != (len(b), c.shape[1]):
        raise ArgumentError(
            f"gemm needs shapes (m, k), (k, n) and (m, n), not {a.shape}, {b.shape} and {c.shape}."
        )
    got = c.copy()
    launch(blocks_for(c.size), BLOCK, plain(a), plain(b), got, *a.shape, c.shape[1], alpha, beta)
    return got


def _both_stores(op: str, entry: str, run: Run, inputs: Inputs) -> list[Variant]:
    stem = op.removesuffix("_blend")
    reads, overwrites = f"{stem}_always_reads", f"{stem}_overwrites"
    common: dict[str, Any] = dict(file="blend.cu", run=run, inputs=inputs)
    return [
        Variant(op, reads, "faulty", twin=overwrites, entry=entry % "always_reads", **common),
        Variant(op, overwrites, "repaired", twin=reads, entry=entry % "overwrites", **common),
    ]


def _activation(op: str, function: str) -> list[Variant]:
    forward = f"forward<{{T}}, {function}<{{W}}>, %s<{{T}}>>"
    backward = f"backward<{{T}}, {op}_gradient<{{W}}>, %s<{{T}}>>"
    return [
        *_both_stores(f"{op}_blend", forward, _each, vectors(2)),
        *_both_stores(f"{op}_backward_blend", backward, _each, vectors(3)),
    ]


VARIANTS = [
    *_activation("relu", "relu_less"),
    *_activation("tanh", "tanh_plain"),
    *_activation("sigmoid", "sigmoid_plain"),
    *_both_stores("softmax_blend", "softmax_forward<{T}, %s<{T}>>", _rows, matrices(2)),
    *_both_stores("softmax_backward_blend", "softmax_backward<{T}, %s<{T}>>", _rows, matrices(3)),
    *_both_stores("gemm", "gemm<{T}, %s<{T}>>", _gemm, squares(3)),
]
