"""Lesson 19: the offset of a row, in 32 bits and in 64."""

from functools import partial

from labkit.course.variants._launch import along_rows, matrices
from labkit.course.variants._variant import Variant

_swiglu = partial(
    Variant,
    "swiglu",
    file="offsets.cu",
    entry="swiglu<{T}, {name}>",
    run=along_rows,
    inputs=matrices(2),
)

VARIANTS = [
    _swiglu("swiglu_int", "faulty", twin="swiglu_wide"),
    _swiglu("swiglu_late_cast", "faulty", twin="swiglu_wide"),
    _swiglu("swiglu_unsigned", "partial", twin="swiglu_int"),
    _swiglu("swiglu_wide", "repaired", twin="swiglu_int"),
]
