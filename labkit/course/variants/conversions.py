"""Lesson 13: conversions from float32.

Each target type is an op of its own. The float8 kernels give their result widened to float32.
"""

from typing import Any

from labkit.arrays import plain
from labkit.course.variants._launch import BLOCK, Launch, blocks_for, each
from labkit.course.variants._variant import Variant, twins
from labkit.frontends.cuda import out

_HOW: dict[str, Any] = dict(file="conversions.cu", dtypes=("float32",))


def _to_integer(launch: Launch, x: Any) -> Any:
    return launch(blocks_for(x.size), BLOCK, plain(x), out(x.shape), x.size)


def _to_float8(format: str) -> list[Variant]:
    op = f"to_{format}"
    how: dict[str, Any] = dict(run=each(), **_HOW)
    entry = f"map<float, %s<__NV_{format.upper()}>>"
    overflowing, saturating = f"{format}_overflowing", f"{format}_saturating"
    return [
        Variant(op, overflowing, "faulty", twin=saturating, entry=entry % "overflowing", **how),
        Variant(op, saturating, "repaired", twin=overflowing, entry=entry % "saturating", **how),
    ]


def _integer(op: str, name: str, role: Any, **rest: Any) -> Variant:
    return Variant(op, name, role, run=_to_integer, **_HOW, **rest)


VARIANTS = [
    # The instruction happens to clamp at this width, though the language promises nothing.
    _integer(
        "to_uint32", "uint32_by_cast", "partial", entry="to_integer<unsigned, by_cast<unsigned>>"
    ),
    _integer(
        "to_uint8",
        "uint8_by_cast",
        "faulty",
        twin="uint8_by_clamping",
        entry="to_integer<unsigned char, by_cast<unsigned char>>",
    ),
    _integer(
        "to_uint8",
        "uint8_by_clamping",
        "repaired",
        twin="uint8_by_cast",
        entry="to_integer<unsigned char, by_clamping>",
    ),
    *twins(
        "trunc", "trunc_by_int", "trunc_in_float", entry="map<float, {name}>", run=each(), **_HOW
    ),
    *_to_float8("e4m3"),
    *_to_float8("e5m2"),
]
