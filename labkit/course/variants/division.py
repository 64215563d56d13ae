"""Lesson 12: approximate division, and what floor and remainder make of it."""

from typing import Any

from labkit.course.variants._launch import each, vectors
from labkit.course.variants._variant import Variant, twins

_HOW: dict[str, Any] = dict(
    file="division.cu",
    entry="map2<float, {name}>",
    run=each(),
    inputs=vectors(2),
    flags=("--prec-div=false",),
    dtypes=("float32",),
)

VARIANTS = [
    *twins("divide", "divide_approximate", "divide_rounded", **_HOW),
    *twins("floor_divide", "floor_divide_approximate", "floor_divide_rounded", **_HOW),
    *twins("remainder", "remainder_approximate", "remainder_by_fmod", **_HOW),
    Variant("remainder", "remainder_rounded", "partial", twin="remainder_approximate", **_HOW),
]
