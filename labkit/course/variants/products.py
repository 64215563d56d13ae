"""Lesson 10: a fused multiply-add rounds one product and not the other.

A product of two 16-bit floats is exact in float32, so the differences have no 16-bit kernels.
"""

from functools import partial

from labkit.course.variants._launch import along_rows, each, matrices, vectors
from labkit.course.variants._variant import Variant
from labkit.course.variants.masks import in_tiles

_FAULTY = "difference_as_written"

_difference = partial(
    Variant,
    "difference_of_products",
    file="products.cu",
    entry="map4<{T}, {name}<{T}>>",
    run=each(),
    inputs=vectors(4),
    dtypes=("float32", "float64"),
)
_softmax = partial(
    Variant, "softmax", file="products.cu", run=in_tiles(along_rows), inputs=matrices(1)
)
_ONLINE = "online_softmax<{T}, %s<{W}>>"

VARIANTS = [
    _difference(_FAULTY, "faulty", twin="difference_compensated"),
    _difference(
        "difference_fmad_off",
        "repaired",
        twin=_FAULTY,
        entry=f"map4<{{T}}, {_FAULTY}<{{T}}>>",
        flags=("--fmad=false",),
    ),
    _difference("difference_unfused", "repaired", twin=_FAULTY),
    _difference("difference_compensated", "repaired", twin=_FAULTY),
    _softmax("softmax_fused", "faulty", twin="softmax_unfused", entry=_ONLINE % "weight_fused"),
    _softmax("softmax_unfused", "partial", twin="softmax_fused", entry=_ONLINE % "weight_unfused"),
]
