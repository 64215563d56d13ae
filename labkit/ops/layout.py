"""Lengths, strides and axes."""

import numpy as np

# Either side of the SIMD widths, a warp, the usual block sizes, and the sizes at which libraries
# start to block, buffer or use threads.
LENGTHS = (
    *(1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129),
    *(255, 256, 257, 513, 1023, 1024, 1025, 2049, 4096, 4097, 8193, 16385, 32769, 65535, 65536),
)
# These get only a few cases each: whole blocks, the sizes that models use, and the gaps above.
MORE_LENGTHS = (6, 14, 24, 48, 100, 192, 384, 512, 768, 2048)
SHORT = 1025  # up to this length, cases are cheap enough to try every family

_DECOY = 7  # fills the gaps of a strided array, to be read by code that ignores strides


def strided(x: np.ndarray) -> np.ndarray:
    """The same values, as every other element along the last axis of a larger array."""
    spaced = np.full((*x.shape[:-1], 2 * x.shape[-1]), _DECOY, x.dtype)
    spaced[..., ::2] = x
    return spaced[..., ::2]


def split(size: int, parts: int) -> list[int]:
    """`parts` sides whose product is `size`, as even as its factors allow."""
    if parts <= 1:
        return [size] * parts
    side = max(n for n in range(1, round(size ** (1 / parts)) + 1) if size % n == 0)
    return [side, *split(size // side, parts - 1)]


def along_axes(rows: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """A matrix rearranged into a contiguous array in which each of its rows spans `axes`."""
    if not axes:
        return rows
    ndim = max(len(axes) + 1, *(axis + 1 if axis >= 0 else -axis for axis in axes))
    while len({axis % ndim for axis in axes}) < len(axes):  # such as 1 and -2 of three
        ndim += 1
    shape = split(rows.shape[0], ndim - len(axes)) + split(rows.shape[1], len(axes))
    places = sorted(axis % ndim for axis in axes)
    return np.ascontiguousarray(np.moveaxis(rows.reshape(shape), range(-len(axes), 0), places))
