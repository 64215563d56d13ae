"""Lesson 22: float8. The kernels take float32, and round it to E4M3 as they load it."""

from functools import partial

from labkit.course.variants._launch import along_rows, each, matrices, multiply_tiles, squares
from labkit.course.variants._variant import Variant, twins

_product = partial(
    Variant,
    "matmul_e4m3",
    file="float8.cu",
    entry="tiled<float, __nv_fp8_e4m3, float, {name}>",
    run=multiply_tiles,
    inputs=squares(2),
    dtypes=("float32",),
    arch="sm_90a",
)

VARIANTS = [
    _product("by_wgmma", "faulty", twin="promoted"),
    _product("by_mma", "partial", twin="by_wgmma"),
    _product("promoted", "repaired", twin="by_wgmma"),
    *twins(
        "to_e4m3_by_hand",
        "e4m3_top_as_overflow",
        "e4m3_top_as_numbers",
        file="float8.cu",
        entry="map<float, {name}>",
        run=each(),
        dtypes=("float32",),
    ),
    *twins(
        "quantize_e4m3_and_back",
        "scale_from_top",
        "scale_with_floor",
        file="float8.cu",
        entry="round_trip<{name}>",
        run=along_rows,
        inputs=matrices(1),
        dtypes=("float32",),
    ),
]
