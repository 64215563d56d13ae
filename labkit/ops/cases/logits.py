"""Cases for cross entropy. A mean hides one row among many, so most cases have few."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from labkit.floats import Format
from labkit.ops import large
from labkit.ops.cases import accumulating
from labkit.ops.layers import Drawn, Layer
from labkit.ops.layout import strided

_CLASSES = (1, 3, 33, 257, 1024, 4097)
_TALL = ((1, 33), (257, 33), (4097, 3))
_VOCABULARIES = (50257, 128256)  # GPT-2's and Llama 3's, either side of a 16-bit index


def _case(
    op: Layer, rng: np.random.Generator, family: str, x: Any, target: Any, optional: str = ""
) -> Drawn:
    x = np.atleast_2d(x)
    arrays: tuple[Any, ...] = (x, np.broadcast_to(target, len(x)).astype(np.int64))
    if op.takes("dy"):
        shape = len(x) if op.settings["reduction"] == "none" else ()
        # A long row's gradients are too small for float16, unless the loss is scaled.
        size = 1024 if x.size > 4096 else 1
        arrays = (size * rng.uniform(1.25, 2, shape) * rng.choice([-1, 1], shape), *arrays)
    return Drawn(family, arrays, optional)


def _shaped(op: Layer, shape: tuple[int, int], rng: np.random.Generator) -> Iterator[Any]:
    count, classes = shape
    x, target = 2 * rng.standard_normal(shape), rng.integers(classes, size=count)
    target[[0, -1]] = 0, classes - 1
    yield "ordinary", x, target
    ignored = np.arange(count) % 3 == 1
    yield "ignored targets", x, np.where(ignored, op.settings["ignore_index"], target)
    # A class past the end reads as zero, and so outweighs these; a lost last class tops them.
    yield "negative logits", x - 20, target
    yield "a peak last", np.where(np.arange(classes) == classes - 1, 16, x), target


def _values(op: Layer, form: Format, classes: int, rng: np.random.Generator) -> Iterator[Any]:
    """One row at a time."""
    x, place = rng.standard_normal(classes), np.arange(classes)
    target, ignore = classes - 2, op.settings["ignore_index"]
    for level in (110, -110, 1000, -6e4, -min(1e5, form.max * 0.99)):
        yield "exp overflows" if level > 0 else "exp underflows", x + level, target
    yield "equal logits", 0 * x, target
    yield "rising", np.sort(4 * x), target
    yield "falling", -np.sort(4 * x), target
    for margin in (12, 40, 1000):
        yield "a confident, right answer", x + margin * (place == target), target
        yield "a confident, wrong answer", x + margin * (place == 0), target
    for low in (-np.inf, -form.max)[: 2 * (not op.settings["label_smoothing"])]:
        yield "masked leading classes", np.where(place < target, low, x), target
        yield "masked last classes", np.where(place > classes // 2, low, x), 1
    yield "a masked target", np.where(place == target, -np.inf, x), target
    for where in (0, target, classes - 1):
        yield "NaN", np.where(place == where, np.nan, x), target
    yield "every target ignored", [x, -x], ignore
    for value in (np.nan, -np.inf):
        yield "an ignored row that is not finite", [x, 0 * x + value], [target, ignore]


def draw(op: Layer, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Drawn]:
    for shape in [(5, 257)] if brief else [*((5, classes) for classes in _CLASSES), *_TALL]:
        yield from (_case(op, rng, *case) for case in _shaped(op, shape, rng))
    for classes in (257,) if brief else (3, 257, 4097):
        yield from (_case(op, rng, *case) for case in _values(op, form, classes, rng))
    x = rng.standard_normal((5, 257)).astype(form.dtype)
    for family, layout in ("strided", strided), ("transposed", np.asfortranarray):
        yield _case(op, rng, family, layout(x), rng.integers(257, size=5))
    if brief:
        return
    if op.settings["reduction"] == "mean":
        yield _case(op, rng, "losses whose sum overflows float16", [[0, 40, 0]] * 4097, 0)
    for classes in _VOCABULARIES:
        phrase = f"{classes:,} classes"
        for family, x, target in _shaped(op, (2, classes), rng):
            yield _case(op, rng, family, x, target, phrase)
    for terms in accumulating.lopsided(form, classes) if form.bits == 16 else ():
        yield _case(op, rng, "small weights after large ones", np.log(terms), 0, phrase)


def many_rows(op: Layer, form: Format, rng: np.random.Generator) -> Iterator[Drawn]:
    for count in large.ROWS:
        # Few rows count, so that a mean feels the last.
        x, counts = rng.standard_normal((count, 3)), np.arange(count) % (count // 8) == 0
        x[-1] = 0, 20, 0
        target = np.where(counts, 2, op.settings["ignore_index"])
        yield _case(op, rng, "more than a capped grid covers", x, target)
