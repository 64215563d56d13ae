"""Cases for matrix products."""

import math
from collections.abc import Iterator

import numpy as np

from labkit import floats
from labkit.floats import Format
from labkit.ops.cases import accumulating
from labkit.ops.layout import strided

Pairs = Iterator[tuple[str, np.ndarray, np.ndarray]]

# (m, k, n), either side of the usual tiles, with some long sums and some long, thin results.
_SMALL = (
    *((1, 1, 1), (2, 2, 2), (3, 5, 2), (1, 33, 1), (4, 1, 5), (8, 8, 8), (15, 17, 9)),
    *((16, 16, 16), (17, 31, 33), (32, 32, 32), (33, 65, 17), (2, 257, 3), (2, 1025, 2)),
)
_LARGE = (
    *((64, 64, 64), (65, 129, 63), (128, 128, 128), (129, 7, 257)),
    *((257, 3, 129), (1025, 2, 3), (2, 4097, 2), (1, 65536, 1)),
)
_BRIEF = ((3, 5, 2), (33, 65, 17))


def operands(form: Format, rng: np.random.Generator, brief: bool) -> Pairs:
    for shape in _BRIEF if brief else _SMALL + _LARGE:
        for family, a, b in _of_shape(form, shape, rng):
            a, b = floats.round_to(a, form.dtype), floats.round_to(b, form.dtype)
            yield family, a, b
            if family == "ordinary" and shape in _BRIEF:
                yield "transposed", np.asfortranarray(a), np.asfortranarray(b)
                yield "strided", strided(a), strided(b)
    # Cases are only ever added here, at the end: known-divergence files count on the earlier ones.
    for length in (64,) if brief else (64, 4096):
        family, row = next(accumulating.absorbing(form, length, rng))
        a, b = np.stack([row, rng.permutation(row)]), np.ones((length, 2))
        yield family, floats.round_to(a, form.dtype), floats.round_to(b, form.dtype)


def _of_shape(form: Format, shape: tuple[int, int, int], rng: np.random.Generator) -> Pairs:
    m, k, n = shape

    def normal() -> tuple[np.ndarray, np.ndarray]:
        return rng.standard_normal((m, k)), rng.standard_normal((k, n))

    yield "ordinary", *normal()
    # Signs that alternate keep the sums small, so that rounding cannot hide a dropped term.
    signs = np.resize([1, -1], (k, 1))
    counts = np.repeat(rng.integers(1, 4, (m, (k + 1) // 2)), 2, axis=1)[:, :k]
    yield "small integers", counts, signs * rng.integers(1, 3, n)
    # With one term to each sum, the bound is one rounding, and any lost operand bit shows.
    selector = np.arange(k)[:, None] == rng.integers(k, size=n)
    yield "one term a sum", normal()[0], selector * rng.uniform(1, 2, n)
    if shape in _LARGE:
        yield "ones", np.ones((m, k)), np.ones((k, n))
    places = {"last": -1} if shape in _LARGE else {"first": 0, "in the middle": k // 2, "last": -1}
    for where, place in places.items():
        for name, value in (("NaN", np.nan), ("inf", np.inf))[: 1 + (shape in _SMALL)]:
            a, b = normal()
            a[min(place, m - 1), place] = value
            b[place, 0] = 0  # a shortcut for zeros would skip the special value
            yield f"{name} {where}", a, b
            yield f"{name} {where}", b.T.copy(), a.T.copy()
    if shape in _BRIEF:
        yield from _magnitudes(form, *normal(), rng)


def _magnitudes(form: Format, a: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> Pairs:
    yield "positive", np.abs(a), np.abs(b)
    yield "zeros", 0 * a, b
    yield "subnormal", a * form.smallest_normal / 8, b
    yield "subnormal times large", a * form.smallest_normal / 8, b * math.sqrt(form.max)
    for name, end in (
        ("products underflow", form.smallest_normal),
        ("products overflow", form.max),
    ):
        yield name, a * math.sqrt(end) / 2, b * math.sqrt(end) / 2
    yield "large times small", a * (form.max / 8), b * 2.0**-10
    specials = floats.widen(floats.special_values(form.dtype)).astype(float)
    for _ in range(4):
        spoiled = [
            np.where(rng.random(x.shape) < 0.1, rng.choice(specials, x.shape), x) for x in (a, b)
        ]
        yield "special values", spoiled[0], spoiled[1]
