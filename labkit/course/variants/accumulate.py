"""Lesson 8: sums that keep their running total in 16 bits."""

from functools import partial

from labkit.course.variants._launch import matrices, reduce_rows
from labkit.course.variants._variant import Variant


def _pair(op: str, layout: str, entry: str) -> list[Variant]:
    variant = partial(
        Variant,
        op,
        file="accumulate.cu",
        run=reduce_rows(parallel=layout == "parallel"),
        inputs=matrices(1),
        dtypes=("float16", "bfloat16"),
    )
    narrow, wide = f"{op}_{layout}_narrow", f"{op}_{layout}_wide"
    return [
        variant(narrow, "faulty", twin=wide, entry=entry % "narrow_total<{T}>"),
        variant(wide, "repaired", twin=narrow, entry=entry % "wide_total<{T}>"),
    ]


VARIANTS = [
    *_pair("sum", "serial", "total_serial<{T}, %s>"),
    *_pair("sum", "parallel", "total_parallel<{T}, %s, false>"),
    *_pair("mean", "parallel", "total_parallel<{T}, %s, true>"),
]
