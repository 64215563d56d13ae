"""Tensors, in memory or in a file, that are read a block at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

Box = tuple[slice, ...]

# Judging a block takes some 100 bytes an element, and is fastest while that fits in the cache.
BLOCK_ELEMENTS = 2**16


@dataclass(frozen=True)
class InMemory:
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return _meant_dtype(self.array.dtype)

    @property
    def fortran(self) -> bool:
        return np.isfortran(self.array)

    def read(self, box: Box) -> np.ndarray:
        return _as_meant(self.array[box or ...])


@dataclass(frozen=True)
class InFile:
    """It maps the file anew for each block, since mapped pages count towards a process's memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    stored_dtype: np.dtype
    fortran: bool = False

    @property
    def dtype(self) -> np.dtype:
        return _meant_dtype(self.stored_dtype)

    def read(self, box: Box) -> np.ndarray:
        mapped = np.memmap(self.path, self.stored_dtype, "r", self.offset, math.prod(self.shape))
        whole = np.asarray(mapped).reshape(self.shape, order="F" if self.fortran else "C")
        return _as_meant(whole[box or ...].copy())


Tensor = InMemory | InFile


def _meant_dtype(stored: np.dtype) -> np.dtype:
    # The .npy format has no name for bfloat16, and NumPy saves it as two anonymous bytes.
    if stored == np.dtype("V2"):
        return np.dtype(ml_dtypes.bfloat16)
    return stored if stored.isnative else stored.newbyteorder("=")


def _as_meant(block: np.ndarray) -> np.ndarray:
    return (block if block.dtype.isnative else block.byteswap()).view(_meant_dtype(block.dtype))


def boxes(got: Tensor, want: Tensor) -> Iterator[Box]:
    """Cover the tensors' shape with blocks that lie in long runs in both of their layouts."""
    shape = got.shape
    if 0 in shape:
        return iter(())
    extents = [1] * len(shape)

    def grow(axes: Iterable[int], elements: int) -> None:
        for axis in axes:
            room = elements // (math.prod(extents) // extents[axis])
            extents[axis] = min(shape[axis], max(extents[axis], room))

    if got.fortran or want.fortran:
        share = BLOCK_ELEMENTS if got.fortran and want.fortran else math.isqrt(BLOCK_ELEMENTS)
        grow(range(len(shape)), share)
    grow(reversed(range(len(shape))), BLOCK_ELEMENTS)

    cuts = [
        [slice(start, min(start + extent, length)) for start in range(0, length, extent)]
        for length, extent in zip(shape, extents, strict=True)
    ]
    return itertools.product(*cuts)
