"""Lesson 21: how tensor cores add."""

from functools import partial

from labkit.course.variants._launch import multiply_tiles, squares
from labkit.course.variants._variant import Variant

_variant = partial(
    Variant,
    file="tensor_cores.cu",
    run=multiply_tiles,
    inputs=squares(2),
    dtypes=("float16",),
    arch="sm_80",
)
_TO_HALF, _TO_FLOAT = "tiled<{T}, {T}, {T}, %s>", "tiled<{T}, {T}, float, {name}>"
_HALF_SUMS, _FLOAT_SUMS = "matmul_half_sums", "matmul_float_sums"

VARIANTS = [
    _variant("matmul", _HALF_SUMS, "faulty", twin=_FLOAT_SUMS, entry=_TO_HALF % "half_sums"),
    _variant("matmul", _FLOAT_SUMS, "repaired", twin=_HALF_SUMS, entry=_TO_HALF % "chained"),
    # These keep the float32 sums, since rounding them to float16 hides most of what differs.
    _variant("matmul_to_float32", "chained", "faulty", twin="added_outside", entry=_TO_FLOAT),
    _variant("matmul_to_float32", "added_outside", "repaired", twin="chained", entry=_TO_FLOAT),
]
