"""Cases for attention. Triton compiles anew for each head size, and for each length that is 1,
so most cases share theirs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.floats import Format
from labkit.ops.layers import Drawn, Layer

HEAD_SIZE = 64

# (queries, keys). Kernels that assume whole tiles and equal lengths must still meet every value.
_WHOLE, _RAGGED = (256, 256), (19, 131)
_LENGTHS = ((1, 1), (1, 257), (3, 3), (17, 17), (64, 64), (65, 33), (128, 128), (129, 129))
_LONG = ((1025, 17), (16, 4096))
_OTHER_HEAD_SIZES = (32, 40, 128)


@dataclass
class _Source:
    op: Any
    form: Format
    rng: np.random.Generator

    @property
    def scale(self) -> float:
        return self.op.settings["scale"] or HEAD_SIZE**-0.5

    def normal(
        self, lengths: tuple[int, int], heads: tuple[int, ...] = (1, 2, 1), size: int = HEAD_SIZE
    ) -> list[np.ndarray]:
        """`heads` is the batch, the heads of queries, and those of keys if they may be fewer."""
        batch, ours, theirs = heads
        theirs = theirs if self.op.settings["enable_gqa"] else ours
        shapes = [(batch, ours, lengths[0], size), *[(batch, theirs, lengths[1], size)] * 2]
        return [self.rng.standard_normal(shape) for shape in shapes]

    def scoring(self, lengths: tuple[int, int], scores: Any) -> list[np.ndarray]:
        """Arrays whose every query gives each key about this score, give or take one."""
        q, k, v = self.normal(lengths)
        root = 2.0 ** round(math.log2(np.abs(scores).max() / abs(self.scale)) / 2)
        q[..., 0], k[..., 0] = root, scores / self.scale / root
        return [q, k, v]

    def case(self, family: str, arrays: Any, mask: Any = None, optional: str = "") -> Drawn:
        q, k, v = arrays
        argument = self.op.takes("mask")
        if mask is None and argument and (family == "ordinary" or not argument.optional):
            mask = True
        if mask is not None:
            mask = np.broadcast_to(mask, (*q.shape[:-1], k.shape[-2])).copy()
            if self.op.additive and mask.dtype == bool:
                mask = np.where(mask, 0, -np.inf)
        arrays = (q, k, v) if mask is None else (q, k, v, mask)
        dy = [self.rng.standard_normal(q.shape)] if self.op.takes("dy") else []
        return Drawn(family, (*dy, *arrays), optional)

    def shapes(self, brief: bool) -> Iterator[Drawn]:
        yield self.case("ordinary", self.normal(_RAGGED, (1 + brief, 6, 2)))
        if brief:
            return
        yield self.case("ordinary", self.normal((128, 128), (2, 4, 2)))
        for lengths in (*_LENGTHS, _WHOLE, *_LONG):
            yield self.case("ordinary", self.normal(lengths))
            # A key past the end reads as zeros, and so outscores these; a lost last key tops them.
            yield self.case("negative scores", self.scoring(lengths, np.array(-12.0)))
            last = np.arange(lengths[1]) == lengths[1] - 1
            yield self.case("a peak last", self.scoring(lengths, 8.0 * last))
        for size in _OTHER_HEAD_SIZES:
            arrays = self.normal((128, 128), size=size)
            yield self.case("ordinary", arrays, optional=f"head size {size}")

    def layouts(self, lengths: tuple[int, int]) -> Iterator[Drawn]:
        """As a model's projections leave them: with the heads inside the positions."""
        family, arrays, _ = self.case("transposed", self.normal(lengths, (2, 2, 2)))
        laid = (np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2) for x in arrays)
        yield Drawn(
            family, tuple(x if x.dtype == bool else x.astype(self.form.dtype) for x in laid)
        )

    def moderate(self, lengths: tuple[int, int]) -> Iterator[Drawn]:
        ramp = np.linspace(-1, 1, lengths[1])
        yield self.case("rising scores", self.scoring(lengths, 6 * ramp))
        yield self.case("falling scores", self.scoring(lengths, -6 * ramp))
        yield self.case("exp overflows", self.scoring(lengths, np.array(110.0)))
        yield self.case("exp underflows", self.scoring(lengths, np.array(-110.0)))
        q, k, v = self.normal(lengths)
        yield self.case("equal scores", (0 * q, k, v))
        yield self.case("sharp scores", (4 * q, k, v))
        yield self.case("positive values", (q, k, np.abs(v) + 1))
        yield self.case("NaN in a query", (_spoiled(q, -1, np.nan), k, v))
        yield self.case("NaN in a key", (q, _spoiled(k, min(lengths) // 2, np.nan), v))
        yield self.case("NaN in a value", (q, k, _spoiled(v, min(lengths) // 2, np.nan)))

    def _huge_scores(self, lengths: tuple[int, int], used: Any = None) -> Iterator[Drawn]:
        """Below the finite numbers that stand in for -inf, and past what float16 holds."""
        reach = min(self.form.max, 1e30) ** 2 / 4 * abs(self.scale)
        for level in (-1e5, 1e5, -2e9):
            q, k, v = self.scoring(lengths, np.clip(level, -reach, reach))
            # However the weights come out, no mean of these values is zero, or a hidden value.
            v = v + (16 if used is None else np.where(used.T, 16, -16))
            yield self.case("huge scores", (q, k, v), used)

    def extreme(self, lengths: tuple[int, int]) -> Iterator[Drawn]:
        yield from self._huge_scores(lengths)
        q, k, v = self.normal(lengths)
        yield self.case("huge scores", (200 * q, 200 * k, v))
        yield self.case("scores with a large offset", self.scoring(lengths, np.array(1000.0)))
        first = np.arange(lengths[1]) == 0
        yield self.case("a peak first, where exp overflows", self.scoring(lengths, 1000.0 * first))
        yield self.case(
            "a peak last, where exp overflows", self.scoring(lengths, 1000.0 * first[::-1])
        )
        yield self.case("values whose sum overflows float16", (0 * q, k, 40000 + 1000 * v))
        yield self.case("small values", (q, k, v * 2.0**-12))
        yield self.case("inf in a value", (q, k, _spoiled(v, 0, np.inf)))

    def _absorbed(self, count: int, columns: int = HEAD_SIZE) -> np.ndarray:
        """A row of ones, then terms that a half sum absorbs: each column in tiles of one length."""
        small = 2.0 ** -min(self.form.precision, 11) * np.geomspace(2**-9, 2, columns)
        return np.where(np.arange(count)[:, None] == 0, 1, small)

    def accumulating(self) -> Iterator[Drawn]:
        for lengths in (_LONG[1], (1024, 1024))[: 1 + (self.form.bits == 16)]:
            q, k, v = self.normal(lengths)
            v[:] = 4096 * self._absorbed(lengths[1])
            yield self.case("small values after a large one", (0 * q, k, v))
        q, k, v = (0 * x for x in self.normal(_LONG[1]))
        q[..., 0], k[..., 1:, 0] = np.log(self._absorbed(2, q.shape[-2])[1]), 1 / self.scale
        yield self.case("small weights after a large one", (q, k, v + 1))

    def accumulating_gradients(self) -> Iterator[Drawn]:
        """The scores are equal, and the values' signs alternate, so that the output is zero."""
        for output, lengths in ("dquery", _LONG[1]), ("dkey", (4096, 16)), ("dvalue", (4096, 16)):
            q, k, v = (0 * x for x in self.normal(lengths))
            dy, signs, terms = q + 1, np.resize([1, -1], (lengths[1], 1)), self._absorbed(4096)
            v[..., :1] = signs
            if output == "dquery":
                k[:] = 4096 * terms * signs
            else:
                (q if output == "dkey" else dy)[:] = 4096 * terms
            family, (_, *rest), _ = self.case("small terms after a large one", (q, k, v))
            yield Drawn(family, (dy, *rest))

    def one_token(self) -> Iterator[Drawn]:
        """The score less its own maximum must be 0, however large it is and however it is fused."""
        sizes = np.minimum(133120, 0.9 * self.form.max) * np.linspace(1, 0.5, 8)
        for lengths in (1, 1), (128, 128):
            x = np.ones((1, 8, lengths[0], HEAD_SIZE)) * sizes[:, None, None]
            yield self.case("huge equal scores", (x, x, x))

    def masks(self, lengths: tuple[int, int]) -> Iterator[Drawn]:
        queries, keys = np.ogrid[: lengths[0], : lengths[1]]
        arrays = q, k, v = self.normal(lengths)
        batch = 1 if lengths == _RAGGED else 2
        scattered = (self.rng.random((batch, 2, *lengths)) < 0.6) | (keys == 0)
        yield self.case("a scattered mask", self.normal(lengths, (batch, 2, 1)), scattered)
        used = keys < lengths[1] // 2 + 1
        yield self.case("padding at the end", arrays, used)
        yield self.case("masked leading tiles", arrays, keys >= lengths[1] - 3)
        yield self.case("a sliding window", arrays, np.abs(queries - keys) < 9)
        yield self.case("fully masked rows", arrays, scattered[0, 0] & (queries % 3 != 1))
        yield self.case("hidden keys score higher", self.scoring(lengths, 200.0 * ~used[0]), used)
        if self.op.additive:
            yield self.case(
                "a bias", arrays, -np.abs(queries - keys) / 8 + self.rng.random(lengths)
            )
            yield self.case("masked by the lowest value", arrays, np.where(used, 0, -self.form.max))
        if not self.op.takes("dy"):
            yield from self._huge_scores(lengths, used)
            yield self.case("NaN in unused slots", (q, k, np.where(used.T, v, np.nan)), used)


def _spoiled(x: np.ndarray, row: int, value: float) -> np.ndarray:
    x = x.copy()
    x[..., row, -1] = value
    return x


def backward(op: Layer, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Drawn]:
    source = _Source(op, form, rng)
    yield from source.shapes(brief)
    for lengths in (_RAGGED,) if brief else (_RAGGED, (128, 128)):
        yield from source.moderate(lengths)
        yield from source.masks(lengths) if op.takes("mask") else ()
    if not brief:
        yield from source.layouts((128, 128))
        yield from source.accumulating_gradients()


def forward(op: Layer, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Drawn]:
    source = _Source(op, form, rng)
    yield from source.shapes(brief)
    for lengths in (_RAGGED,) if brief else (_RAGGED, _WHOLE):
        yield from source.moderate(lengths)
        yield from source.extreme(lengths)
        yield from source.masks(lengths) if op.takes("mask") else ()
    if not brief:
        yield from source.layouts((128, 128))
        yield from source.one_token()
        yield from source.accumulating()
