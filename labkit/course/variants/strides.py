"""Lesson 20: a kernel that is handed a view as it lies in memory."""

from typing import Any

from labkit.course.variants._launch import Launch, matrices, row_grid
from labkit.course.variants._variant import twins
from labkit.frontends.cuda import out


def _rms_norm(launch: Launch, x: Any, eps: float = 1e-6) -> Any:
    grid, block, n = row_grid(x)
    rows = x.reshape(grid, n)
    steps = [stride // x.itemsize for stride in rows.strides]
    return launch(grid, block, rows, out(x.shape, x.dtype), n, *steps, eps, strided=True)


VARIANTS = twins(
    "rms_norm",
    "rms_norm_forgets_step",
    "rms_norm_keeps_step",
    file="strides.cu",
    entry="rms_norm<{T}, {name}<{T}>>",
    run=_rms_norm,
    inputs=matrices(1),
    dtypes=("float16", "bfloat16", "float32"),
)
