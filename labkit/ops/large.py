"""Arrays that are too large for a capped grid, or for a 32-bit index.

The first kind repeats a small tile, so that the reference runs on the tile alone. The second has
no values to speak of, and is never judged.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from labkit.floats import Expected, Verdict
from labkit.ops.op import Args, Case, Op
from labkit.ops.signature import Argument, Shape, Signature

# Past 1,024 blocks of 1,024 threads; and past 65,535 blocks of 256, or 4,096 of 1,024 with float4.
ELEMENTS = (2**20 + 1, 2**24 + 2**16)
ROWS = (4097, 65537)  # a block a row
# Primes, so that an index that wraps around meets other values.
_ELEMENTS_A_TILE = 4099
ROWS_A_TILE = 61
_LONG_ROW = 4096
_MOST_INDICES = 2**22  # that are worth the memory that they take


@dataclass(frozen=True)
class Repeated(Expected):
    """What is expected of a tile, over and over along the first axis.

    Fresh memory is most of the cost of a large case, so `want` has values only in a failed verdict.
    """

    tile: Expected = field(kw_only=True)

    @classmethod
    def of_tile(cls, tile: Expected, times: int) -> "Repeated":
        shape = times * len(tile.want), *tile.want.shape[1:]
        want = np.broadcast_to(np.zeros((), tile.want.dtype), shape)
        return cls(want, dtype_kinds=tile.dtype_kinds, tile=tile)

    def judge(self, got: Any, max_ulp: float | None = None) -> Verdict:
        got, period = np.asarray(got), len(self.tile.want)
        if got.shape != self.want.shape:
            return super().judge(got)
        tiles = got.reshape(-1, *self.tile.want.shape)
        changes = (n for n, (a, b) in enumerate(pairwise(map(np.ndarray.tobytes, tiles))) if a != b)
        starts = [0, *(n + 1 for n in changes)]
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
        return Verdict(got, whole.want, kind, ulp, expected=whole)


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
    return repeated(op, rows and tuple(x.ravel() if x.ndim else x for x in rows), ELEMENTS)


def many_rows(op: Op, dtype: Any, seed: int) -> Iterator[Case]:
    """For an op whose rows have nothing to do with each other."""
    last = op.signature.main.named[-1]
    length = op.signature.lengths.get(last.dimension, 1) * last.factor
    return repeated(op, op.ordinary(dtype, ROWS_A_TILE, max(length, 8), seed), ROWS)


def huge(op: Op, dtype: Any, elements: int, ranks: Collection[int]) -> Iterator[Args]:
    """Arguments for each way in which an array of the op's can come to have this many elements.

    Each is a view of one value: zero, a scalar's ordinary value, or the highest index.
    `ranks` are the numbers of axes that the candidate takes, where the signature leaves that open.
    """
    signature, step = op.signature, op.preconditions.multiple_of
    arguments = [argument for argument in signature.arguments if not argument.optional]
    if all(argument.dims == "..." or argument.scalar for argument in arguments):
        length = math.lcm(_LONG_ROW, step)
        rows, takes_rows = -(-elements // length), max(ranks) > 1
        as_vector = 1 in ranks and (op.elementwise or not takes_rows)
        for shape in [(rows * length,)] * as_vector + [(rows, length)] * takes_rows:
            yield tuple(_constant(x, () if x.scalar else shape, dtype, None) for x in arguments)
        return
    for lengths in _grown(signature, elements, step):
        yield tuple(_constant(x, x.shape(lengths), dtype, x.bound(lengths)) for x in arguments)


def _grown(signature: Signature, elements: int, step: int) -> Iterator[dict[str, int]]:
    """The first dimension of each array in turn, beside ordinary rows and beside long ones."""
    arrays = [x for x in (*signature.arguments, *signature.outputs) if x.named and not x.optional]
    last = signature.main.named[-1].dimension if signature.main.named else ""
    usual = signature.lengths_of(64)
    if last:
        usual[last] = step * -(-usual[last] // step)
    wide = {**usual, last: usual[last] * -(-_LONG_ROW // usual[last])} if last else usual
    for name in dict.fromkeys(x.named[0].dimension for x in arrays if x.named[0].dimension):
        matrices = len(signature.main.named) == 2 and name != last and wide != usual
        for lengths in (usual, wide) if matrices else (usual,):
            growing = (x for x in arrays if x.named[0].dimension == name)
            each = max(growing, key=lambda x: math.prod(x.shape(lengths)))
            if len(each.named) == 1 and len(signature.main.named) > 1:
                continue  # a weight, which is only as long as a row
            power = sum(axis.dimension == name for axis in each.named)
            count = (elements / math.prod(each.shape({**lengths, name: 1}))) ** (1 / power)
            yield {**lengths, name: step * math.ceil(count / step)}


def _constant(argument: Argument, shape: Shape, dtype: Any, bound: int | None) -> np.ndarray:
    dtype = np.dtype(dtype if argument.dtype is None else argument.dtype)
    value: Any = 0
    if argument.scalar:
        value = bound or (1 if argument.example is None else argument.example)
    elif bound and math.prod(shape) <= _MOST_INDICES:
        value = min(bound - 1, np.iinfo(dtype).max)
    return np.broadcast_to(np.asarray(value, dtype), shape)
