"""Lesson 11: the same source, with and without flush-to-zero."""

from functools import partial
from typing import Any

from labkit.course.variants._launch import each, vectors
from labkit.course.variants._variant import Variant

_FTZ = ("-ftz=true",)
_FLOAT32_PAIRS: dict[str, Any] = dict(inputs=vectors(2), dtypes=("float32",))

_variant = partial(Variant, file="subnormals.cu", run=each())


def _both_ways(op: str, entry: str, **how: Any) -> list[Variant]:
    flushing, gradual = f"{op}_flushing", f"{op}_gradual"
    return [
        _variant(op, flushing, "faulty", twin=gradual, entry=entry, flags=_FTZ, **how),
        _variant(op, gradual, "repaired", twin=flushing, entry=entry, **how),
    ]


VARIANTS = [
    *_both_ways("nextafter", "map2<float, next_float>", **_FLOAT32_PAIRS),
    *_both_ways("subtract", "map2<float, minus<float>>", **_FLOAT32_PAIRS),
    *_both_ways("square", "map<{T}, squared<{W}>>"),
    _variant(
        "subtract",
        "subtract_in_ptx",
        "repaired",
        twin="subtract_flushing",
        entry="map2<float, minus_in_ptx>",
        flags=_FTZ,
        **_FLOAT32_PAIRS,
    ),
]
