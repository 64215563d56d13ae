"""PTX operand types, and the translation between their bits and their values."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    dtype: type
    precision: int
    min_exponent: int
    largest: float
    canonical_nan: int

    @property
    def tiny(self):
        return 2.0**self.min_exponent

    @property
    def smallest(self):
        return self.tiny * 2.0 ** (1 - self.precision)

    @property
    def width(self):
        return 8 * np.dtype(self.dtype).itemsize

    def encode(self, values):
        with np.errstate(all="ignore"):
            stored = np.asarray(values, np.float64).astype(self.dtype)
        return stored.view(f"u{self.width // 8}").astype(np.uint64)

    def decode(self, bits):
        with np.errstate(invalid="ignore"):
            return bits.astype(f"u{self.width // 8}").view(self.dtype).astype(np.float64)


def _format(dtype, canonical_nan):
    info = ml_dtypes.finfo(dtype)
    return Format(dtype, info.nmant + 1, info.minexp, float(info.max), canonical_nan)


FORMATS = {
    "f64": _format(np.float64, 0x7FFFFFFF00000000),
    "f32": _format(np.float32, 0x7FFFFFFF),
    "tf32": Format(np.float32, 11, -126, (2 - 2.0**-10) * 2.0**127, 0x7FFFE000),
    "f16": _format(np.float16, 0x7FFF),
    "bf16": _format(ml_dtypes.bfloat16, 0x7FFF),
    "e4m3": _format(ml_dtypes.float8_e4m3fn, 0x7F),
    "e5m2": _format(ml_dtypes.float8_e5m2, 0x7F),
}

# Integer operands that need values of their own to be of any interest.
ROLES = {"count": "u32", "shift": "u32", "position": "u32", "offset": "s32", "flag": "u32"}


@dataclass(frozen=True)
class Type:
    """An operand: one or two lanes of a scalar type such as "f16", "s32" or "pred"."""

    scalar: str
    lanes: int

    @property
    def format(self):
        return FORMATS.get(self.scalar)

    @property
    def lane_width(self):
        if self.scalar == "pred":
            return 1
        return self.format.width if self.format else int(self.scalar[1:])

    @property
    def width(self):
        return self.lane_width * self.lanes

    @property
    def limits(self):
        """The least and greatest value of an integer lane."""
        size = 1 << self.lane_width
        return (-size // 2, size // 2 - 1) if self.scalar[0] == "s" else (0, size - 1)

    def split(self, bits):
        """The bits of each lane, the lowest first, in an array of shape (lanes, length)."""
        mask = np.uint64((1 << self.lane_width) - 1)
        return np.stack([bits >> np.uint64(i * self.lane_width) & mask for i in range(self.lanes)])

    def join(self, lanes):
        return sum(lane << np.uint64(i * self.lane_width) for i, lane in enumerate(lanes))

    def values(self, bits):
        """A list of Python numbers for each lane."""
        lanes = self.split(bits)
        if self.format:
            return self.format.decode(lanes).tolist()
        if self.scalar[0] == "s":
            return lanes.astype(f"i{self.lane_width // 8}").tolist()
        return lanes.tolist()

    def lane_bits(self, values):
        """The bits of one lane's values. Integers wrap, and NaN is the canonical one."""
        if self.format:
            nan = np.uint64(self.format.canonical_nan)
            return np.where(np.isnan(values), nan, self.format.encode(values))
        mask = (1 << self.lane_width) - 1
        return np.array([value & mask for value in values], np.uint64)


@cache
def type_of(name):
    scalar = ROLES.get(name, name).removesuffix("x2")
    return Type(scalar, 2 if name.endswith("x2") else 1)


def clamp(value, name):
    least, greatest = type_of(name).limits
    return min(max(value, least), greatest)
