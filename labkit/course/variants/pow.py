"""Lesson 1: a negative number squared is NaN."""

from functools import partial

import numpy as np

from labkit.course.variants._launch import each
from labkit.course.variants._variant import Variant

_FAST_MATH = ("--use_fast_math",)
_LIBRARY = "map2<{T}, pow_library<{W}>>"
_BY_HAND = "map2<{T}, {name}<{W}>>"


def _bases_and_exponents(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    return 3 * rng.standard_normal(size), rng.choice([-2.0, 0.5, 2.0, 3.0], size)


_pow = partial(Variant, "pow", file="pow.cu", run=each(), inputs=_bases_and_exponents)

VARIANTS = [
    _pow("pow_fast_math", "faulty", twin="pow_plain", entry=_LIBRARY, flags=_FAST_MATH),
    _pow("pow_plain", "repaired", twin="pow_fast_math", entry=_LIBRARY),
    _pow("pow_by_squaring", "partial", twin="pow_fast_math", entry=_BY_HAND, flags=_FAST_MATH),
    _pow("pow_signed", "partial", twin="pow_fast_math", entry=_BY_HAND, flags=_FAST_MATH),
]
