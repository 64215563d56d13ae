"""Lesson 4: reductions over inf and NaN.

The serial kernels accumulate in the input's dtype, as MXNet did: the faulty ones answer as its
release 1.5.1, and their repairs as 1.6.0. The parallel sums accumulate in at least float32.
"""

from typing import Any

from labkit.course.variants._launch import matrices, reduce_rows
from labkit.course.variants._variant import Variant

_SUMS = {"sum": "%s", "mean": "Mean<%s>", "nansum": "NanSum<%s>"}
_EXTREMES = {"max": "Max", "min": "Min", "argmax": "Max", "argmin": "Min"}


def _reduction(op: str, name: str, role: Any, twin: str, partial: str) -> Variant:
    parallel = name.startswith("parallel")
    kernel = "reduce_parallel" if parallel else "reduce_serial"
    c_type, dtype = ("long long", "int64") if op.startswith("arg") else ("{T}", None)
    return Variant(
        op,
        f"{op}_{name}",
        role,
        twin=f"{op}_{twin}",
        file="reductions.cu",
        entry=f"{kernel}<{{T}}, {c_type}, {partial}>",
        run=reduce_rows(parallel=parallel, dtype=dtype),
        inputs=matrices(1),
    )


def _sums(op: str) -> list[Variant]:
    rows = [
        ("serial", "faulty", "serial_guarded", "Kahan<{T}, false, false>"),
        ("serial_guarded", "partial", "serial", "Kahan<{T}, true, false>"),
        ("parallel_add_guarded", "faulty", "parallel_guarded", "Kahan<{W}, true, false>"),
        ("parallel_guarded", "repaired", "parallel_add_guarded", "Kahan<{W}, true, true>"),
    ]
    return [_reduction(op, name, role, twin, _SUMS[op] % sum_) for name, role, twin, sum_ in rows]


def _extremes(op: str, layout: str) -> list[Variant]:
    skips, keeps = f"{layout}_skips_nan", f"{layout}_keeps_nan"
    best = f"Best<{{T}}, %s<{{T}}, {_EXTREMES[op]}>>"
    return [
        _reduction(op, skips, "faulty", keeps, best % "SkipsNan"),
        _reduction(op, keeps, "repaired", skips, best % "KeepsNan"),
    ]


VARIANTS = [
    *(variant for op in _SUMS for variant in _sums(op)),
    *(variant for op in _EXTREMES for variant in _extremes(op, "serial")),
    *(variant for op in _EXTREMES for variant in _extremes(op, "parallel")),
]
