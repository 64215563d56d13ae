"""Arrays with more elements or rows than a capped grid covers.

Each repeats a small tile, so that the reference runs on the tile alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Expected, Verdict
from labkit.ops.op import Args, Case, Op

# Past 1,024 blocks of 1,024 threads; and past 65,535 blocks of 256, or 4,096 of 1,024 with float4.
ELEMENTS = (2**20 + 1, 2**24 + 2**16)
ROWS = (4097, 65537)  # a block a row
# Primes, so that an index that wraps around meets other values.
_ELEMENTS_A_TILE = 4099
ROWS_A_TILE = 61


@dataclass(frozen=True)
class Repeated(Expected):
    """What is expected of a tile, over and over along the first axis."""

    tile: Expected = field(kw_only=True)

    @classmethod
    def of_tile(cls, tile: Expected, times: int) -> "Repeated":
        return cls(repeat(tile.want, times), dtype_kinds=tile.dtype_kinds, tile=tile)

    def judge(self, got: Any, max_ulp: float | None = None) -> Verdict:
        got, period = np.asarray(got), len(self.tile.want)
        if got.shape != self.want.shape:
            return super().judge(got)
        tiles = got.reshape(-1, *self.tile.want.shape)
        bits = floats.to_bits(tiles).reshape(len(tiles), -1)
        starts = np.flatnonzero(np.append(True, (bits[1:] != bits[:-1]).any(axis=-1)))
        verdicts = [self.tile.judge(tiles[start], max_ulp) for start in starts]
        if verdicts[0].whole:
            return replace(verdicts[0], got=got, want=self.want)
        if all(verdict.ok for verdict in verdicts):
            kind, ulp = (np.broadcast_to(x, got.shape) for x in (np.uint8(0), np.nan))
            return Verdict(got, self.want, kind, ulp, expected=self)
        runs = np.diff(starts, append=len(tiles))
        kind, ulp = (
            np.repeat(parts, runs, axis=0).reshape(got.shape)
            for parts in ([v.kind for v in verdicts], [v.ulp for v in verdicts])
        )
        whole = self.tile.take(np.arange(len(got)) % period)
        return Verdict(got, self.want, kind, ulp, expected=whole)


def repeat(x: np.ndarray, times: int) -> np.ndarray:
    return np.tile(x, (times, *[1] * (x.ndim - 1)))


def repeated(op: Op, tile: Args | None, sizes: Sequence[int]) -> Iterator[Case]:
    """The tile, repeated along the first axis of the main argument until that passes each size.

    There is nothing to yield if the preconditions rule it out, or if an output lacks that axis.
    """
    if tile is None or (tile := op.fit(tile)) is None:
        return
    main = max(range(len(tile)), key=lambda position: tile[position].ndim)
    period, outputs = len(tile[main]), op.outputs(tile)
    if any(expected.want.shape[:1] != (period,) for expected in outputs.values()):
        return
    for size in sizes:
        times = -(-size // period)
        args = tuple(repeat(x, times) if x.shape[:1] == (period,) else x for x in tile)
        if op.admits(args):
            wanted = {name: Repeated.of_tile(one, times) for name, one in outputs.items()}
            yield Case("more than a capped grid covers", args, wanted)


def many_elements(op: Op, dtype: Any, seed: int) -> Iterator[Case]:
    """For an elementwise op."""
    rows = op.ordinary(dtype, 1, _ELEMENTS_A_TILE, seed)
    return repeated(op, rows and tuple(x.ravel() for x in rows), ELEMENTS)


def many_rows(op: Op, dtype: Any, seed: int) -> Iterator[Case]:
    """For an op whose rows have nothing to do with each other."""
    return repeated(op, op.ordinary(dtype, ROWS_A_TILE, 8, seed), ROWS)
