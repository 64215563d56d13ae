"""The inputs of a sweep: every bit pattern, or a seeded sample across all of them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from labkit import floats
from labkit.arrays import Array
from labkit.devices import context
from labkit.errors import ArgumentError, LimitExceeded
from labkit.frontends.cuda import Kernel

BINS = 1024  # equal ranges of x's bit patterns, which are half a binade each in float32
MIN_SAMPLES = 2**15
MAX_SAMPLES = 2**48
_DEFAULT_SAMPLES = 2**20
_BLOCK = 1024
_UNSIGNED = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


@dataclass(frozen=True)
class Inputs:
    """`count` inputs, a power of two, in the order of the first argument's bit patterns."""

    dtype: np.dtype
    arity: int
    count: int
    seed: int

    @classmethod
    def choose(cls, dtype: np.dtype, arity: int, samples: Any, seed: int) -> "Inputs":
        bits = 8 * dtype.itemsize
        everything = 2**bits if arity == 1 and bits <= 32 else None
        if samples is None:
            return cls(dtype, arity, everything or _DEFAULT_SAMPLES, seed)
        if not isinstance(samples, int | float | np.integer) or not samples >= 1:
            raise ArgumentError(f"samples is {samples!r}. Pass a number such as 2**20, or None.")
        if samples > MAX_SAMPLES:
            raise LimitExceeded(f"samples is {samples:,}, and the limit is 2**48.")
        count = max(1 << (int(samples) - 1).bit_length(), MIN_SAMPLES)
        return cls(dtype, arity, min(count, everything or count), seed)

    @property
    def sampled(self) -> bool:
        return self.arity > 1 or self.count != 2 ** (8 * self.dtype.itemsize)

    @property
    def per_bin(self) -> int:
        return self.count // BINS

    @property
    def bits_dtype(self) -> np.dtype:
        return np.dtype(f"u{self.dtype.itemsize}")

    def chunks(self, stretch: range, size: int, module: Any) -> Iterator[list[Array]]:
        """The inputs' bit patterns, in one reused NumPy or CuPy buffer an argument."""
        if not self.sampled:
            patterns = module.arange(size, dtype=self.bits_dtype)
            patterns += stretch.start
            yield [patterns]
            for _ in stretch[size::size]:
                patterns += size
                yield [patterns]
            return
        buffers = [module.empty(size, self.bits_dtype) for _ in range(self.arity)]
        form = floats.format_of(self.dtype)
        settings = self.count.bit_length() - 1, form.bits - form.precision, _stream(self.seed)
        kernel, device = _sampler(self.dtype.itemsize), "cpu" if module is np else "gpu"
        for first in stretch[::size]:
            args = (*[*buffers, None, None][:3], first, *settings)
            with context.using(device, alone=True):
                kernel.launch(size // _BLOCK, _BLOCK, args)
            yield buffers

    def bin_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last bit pattern of each bin, as values."""
        width = 2 ** (8 * self.dtype.itemsize) // BINS
        first = np.arange(BINS, dtype=np.uint64) * np.uint64(width)
        last = first + np.uint64(width - 1)
        return floats.from_bits(first, self.dtype), floats.from_bits(last, self.dtype)


@functools.cache
def _stream(seed: int) -> int:
    """Neighbouring seeds start far apart."""
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


@functools.cache
def _sampler(itemsize: int) -> Kernel:
    return Kernel(Path(__file__).with_name("sample.cu"), f"sample<{_UNSIGNED[itemsize]}>")
