"""Lesson 18: two reductions that share their scratch memory."""

from functools import partial

from labkit.course.variants._launch import along_rows, matrices
from labkit.course.variants._variant import Variant

_softmax = partial(
    Variant,
    "softmax",
    file="barriers.cu",
    entry="softmax_rows<{T}, {name}<{T}>>",
    run=along_rows,
    inputs=matrices(1),
    dtypes=("float16", "bfloat16", "float32"),
)

VARIANTS = [
    _softmax("softmax_racing", "faulty", twin="softmax_with_barrier"),
    _softmax("softmax_with_barrier", "repaired", twin="softmax_racing"),
    _softmax("softmax_two_arrays", "repaired", twin="softmax_racing"),
]
