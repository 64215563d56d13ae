"""Cases for the norms and their gradients. Lengths are few, since Triton compiles for each."""

import math
from collections.abc import Iterator

import numpy as np

from labkit.floats import Format
from labkit.ops import large
from labkit.ops.cases import accumulating, rows
from labkit.ops.layers import Drawn, Layer
from labkit.ops.layout import strided

_LENGTHS = (1, 3, 64, 257, 768, 4096, 4097)
_TALL = ((1, 64), (257, 64), (1025, 3))
_BRIEF = (3, 257)
_LONGEST_BYTES = 2**16  # what kernels that hold a row at once commonly allow


def _affine(length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return rng.choice([-1, 1], length) * rng.uniform(0.5, 2, length), rng.standard_normal(length)


def _shapes(brief: bool) -> list[tuple[int, int]]:
    return [(5, 257)] if brief else [*((5, length) for length in _LENGTHS), *_TALL]


def _normal(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Each row has a mean and a scale of its own, so that another row's statistics show."""
    column = (shape[0], 1)
    return (rng.standard_normal(shape) + rng.uniform(-1, 1, column)) * rng.uniform(0.5, 4, column)


def _long_rows(form: Format, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    length = _LONGEST_BYTES // form.dtype.itemsize
    x = [rng.standard_normal(length), np.append(np.ones(length - 1), 200), rng.random(length)]
    x += map(accumulating.with_squares, accumulating.lopsided(form, length))
    return np.array(x), f"rows of {length:,}"


def _layouts(op: Layer, form: Format, arrays: tuple[np.ndarray, ...]) -> Iterator[Drawn]:
    arrays = tuple(op.signature.main.cast(x, form.dtype) for x in arrays)
    yield Drawn("strided", tuple(map(strided, arrays)))
    yield Drawn("transposed", tuple(map(np.asfortranarray, arrays)))


def _odd_weights(form: Format, length: int, rng: np.random.Generator) -> Iterator[Drawn]:
    weight, bias = _affine(length, rng)
    yield Drawn("small weights", (weight * 2.0 ** -(form.precision // 2 + 4), 0 * bias))
    yield Drawn("large weights", (weight * 1000, bias))
    spoiled = np.where(np.arange(length) % 3 == 1, 0, weight)
    yield Drawn("zero weights", (spoiled, bias))
    yield Drawn("a NaN weight", (np.append(weight[:-1], np.nan), np.append(np.nan, bias[1:])))


def forward(op: Layer, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Drawn]:
    for shape in _shapes(brief):
        yield Drawn("ordinary", (_normal(shape, rng), *_affine(shape[1], rng)))
    for length in _BRIEF if brief else _LENGTHS:
        x = rows.batch(form, length, rng, brief)[1]
        yield Drawn("rows of every family", (x, *_affine(length, rng)))
    x = _normal((5, 257), rng)
    yield Drawn("squares near eps", (x * math.sqrt(op.settings["eps"]) / 2, *_affine(257, rng)))
    yield from _layouts(op, form, (x, *_affine(257, rng)))
    if op.takes("weight"):
        for family, rest, _ in _odd_weights(form, 257, rng):
            yield Drawn(family, (x, *rest))
        # Each factor fits, and so does the result, but x times the weight does not.
        yield Drawn("large rows and weights", (x * 300, *(300 * w for w in _affine(257, rng))))
    if not brief:
        x, phrase = _long_rows(form, rng)
        yield Drawn("long rows", (x, *_affine(x.shape[1], rng)), phrase)


def backward(op: Layer, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Drawn]:
    for shape in _shapes(brief):
        dy, x = _normal(shape, rng), _normal(shape, rng)
        yield Drawn("ordinary", (dy, x, *_affine(shape[1], rng)))
        # Otherwise the terms that hold a row's sums shrink with its length, and hide their faults.
        weight, bias = _affine(shape[1], rng)
        yield Drawn("dy follows x", ((x + 1 + dy / 8) * np.sign(weight), x, weight, bias))
        dy, x = dy.copy(), x.copy()
        dy[:, -1], x[:, -1] = 200, 100
        yield Drawn("a peak last", (dy, x, weight, bias))
    for length in (257,) if brief else (64, 257):
        shape, rest = (5, length), _affine(length, rng)
        for family, dy, x in _gradient_values(op, form, shape, rng):
            yield Drawn(family, (dy, x, *rest))
    dy, x = _normal((5, 257), rng), _normal((5, 257), rng)
    yield from _layouts(op, form, (dy, x, *_affine(257, rng)))
    if op.takes("weight"):
        for family, rest, _ in _odd_weights(form, 257, rng):
            yield Drawn(family, (dy, x, *rest))
    if brief:
        return
    x = np.resize([1, -1, 2], (4097, 3)) + rng.standard_normal((4097, 3)) / 8
    yield Drawn("many rows that agree", (rng.uniform(0.5, 1.5, x.shape), x, *_affine(3, rng)))
    x, phrase = _long_rows(form, rng)
    dy = np.where(np.abs(x) < 1, x + 0.01 * rng.standard_normal(x.shape), x)
    yield Drawn("long rows", (dy, x, np.ones(x.shape[1]), np.zeros(x.shape[1])), phrase)


def _gradient_values(
    op: Layer, form: Format, shape: tuple[int, int], rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    dy, x = _normal(shape, rng), _normal(shape, rng)
    yield "squares near eps", dy, x * math.sqrt(op.settings["eps"]) / 2
    yield "zeros", dy / 64, 0 * x
    yield "constant", dy / 64, np.ones(shape) * rng.uniform(1, 2, (shape[0], 1))
    yield "squares overflow float16", dy, 300 * x
    yield "large gradients", 500 * dy, 30 * x
    yield "small gradients", dy * 2.0**-12, x
    yield "no gradient", 0 * dy, x
    yield "large offset, small spread", dy, x + 1.3 * 2.0 ** (form.precision // 2 + 1)
    last = np.arange(x.size).reshape(shape) == x.size - 1
    for name, value in ("NaN", np.nan), ("inf", np.inf):
        yield f"{name} in dy", np.where(last, value, dy), x
    yield "NaN in x", dy, np.where(last, np.nan, x)


def many_rows(op: Layer, form: Format, rng: np.random.Generator) -> Iterator[Drawn]:
    for count in large.ROWS:
        x = _normal((count, 3), rng)
        # Few rows have a gradient, so that the sums over the rows feel the last.
        dy = _normal(x.shape, rng) * (np.arange(count) % (count // 8) == 0)[:, None]
        arrays = (dy, x) if op.takes("dy") else (x,)
        yield Drawn("more than a capped grid covers", (*arrays, *_affine(3, rng)))
