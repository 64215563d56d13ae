"""Lesson 25: an order of addition that depends on the number of rows."""

from typing import Any

from labkit.course.variants._launch import Launch, along_rows, matrices
from labkit.course.variants._variant import twins


def _rms_norm(launch: Launch, x: Any, eps: float = 1e-6) -> Any:
    return along_rows(lambda *args: launch(*args, eps), x)


VARIANTS = twins(
    "rms_norm",
    "rms_norm_tuned",
    "rms_norm_pinned",
    file="batches.cu",
    entry="rms_norm<{T}, {name}>",
    run=_rms_norm,
    inputs=matrices(1),
    dtypes=("float16", "bfloat16", "float32"),
)
