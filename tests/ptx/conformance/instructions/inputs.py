"""Seeded inputs for a list of operand types: special values, ties, extremes and random bits."""

import itertools
import zlib
from functools import cache

import numpy as np

from .operands import FORMATS, ROLES, type_of

LENGTH = 1024
_ONE = np.uint64(1)


@cache
def draw(operands, seed=0):
    """Bits in an array of shape (operands, LENGTH), in random order: any slice is a fair sample."""
    rng = np.random.default_rng([seed, zlib.crc32(" ".join(operands).encode())])
    low, high = (_draw_lane(operands, rng) for _ in range(2))
    rows = [
        type_of(name).join(lanes[: type_of(name).lanes])
        for name, *lanes in zip(operands, low, high, strict=True)
    ]
    bits = np.stack(rows)
    bits.flags.writeable = False
    return bits


def _draw_lane(operands, rng):
    bits = np.stack([_random(name, rng) for name in operands])
    formats = [type_of(name).format for name in operands]
    if len(formats) == 3 and all(formats):
        _aim_at_fma(bits, formats, rng)
    specials = [_specials(name) for name in operands]
    if len(operands) == 1 and formats[0]:
        specials = [np.union1d(specials[0], _landmarks(formats[0]))]
    if len(operands) <= 2:
        combined = np.array(list(itertools.product(*specials)), np.uint64).T
    else:
        combined = np.stack([rng.choice(values, LENGTH // 4) for values in specials])
    bits[:, LENGTH - combined.shape[1] :] = combined
    return rng.permutation(bits, axis=1)


def _random_bits(width, rng):
    return rng.integers(0, 1 << width, LENGTH, np.uint64)


def _near_ties(bits, positions, rng):
    """Ends each value with a one at its position and zeros below, give or take a last bit."""
    half = _ONE << positions.astype(np.uint64)
    nudges = rng.choice([0, 0, 1, -1], LENGTH).astype(np.uint64)
    return (bits & ~(half - _ONE) | half) + nudges


def _random(name, rng):
    operand = type_of(name)
    if name in ROLES:
        choices = np.arange(70, dtype=np.uint64) if name in ("count", "shift") else _specials(name)
        return rng.choice(choices, LENGTH)
    if operand.format:
        return _random_floats(operand.format, rng)
    width = operand.lane_width
    bits = _random_bits(width, rng)
    # Where a conversion to one of the formats rounds, if the top bit is set.
    ties = [max(width - 1 - f.precision, 0) for f in FORMATS.values()]
    shaped = _near_ties(bits | _ONE << np.uint64(width - 1), rng.choice(ties, LENGTH), rng)
    shifts = rng.integers(0, width, LENGTH, np.uint64) * rng.integers(0, 2, LENGTH, np.uint64)
    families = [bits, bits >> shifts, ~(bits >> shifts), shaped >> shifts, -(shaped >> shifts)]
    return np.choose(rng.integers(0, 5, LENGTH), families) & np.uint64((1 << width) - 1)


def _random_floats(format, rng):
    fraction_width = format.precision - 1
    bias = 1 - format.min_exponent
    fractions = _random_bits(fraction_width, rng)
    narrower = [format.precision - f.precision - 1 for f in FORMATS.values()]
    positions = [*range(fraction_width), *[p for p in narrower if p >= 0] * 4]
    ties = _near_ties(fractions, rng.choice(positions, LENGTH), rng)
    fractions = np.where(rng.random(LENGTH) < 0.5, ties, fractions)
    spreads = rng.choice([1, 2, 8, 26, 70, 160], LENGTH)
    exponents = [
        *(bias + rng.integers(-spreads, spreads + 1) for _ in range(4)),
        rng.integers(0, 2 * bias + 2, LENGTH),
        rng.integers(0, 3, LENGTH),
        2 * bias - rng.integers(0, 3, LENGTH),
    ]
    exponent = np.choose(rng.integers(0, len(exponents), LENGTH), exponents)
    exponent = np.where((exponent < 0) | (exponent > 2 * bias + 1), bias, exponent)
    magnitudes = (exponent.astype(np.uint64) << np.uint64(fraction_width)) + fractions
    signs = _random_bits(1, rng) << np.uint64(format.width - 1)
    return magnitudes & np.uint64((1 << format.width - 1) - 1) | signs


def _aim_at_fma(bits, formats, rng):
    """Adds sums that cancel, and products on a tie that only a far smaller addend breaks."""
    left, right, addend = formats
    cancelling, tied = slice(0, 128), slice(128, 256)
    with np.errstate(all="ignore"):
        products = left.decode(bits[0, cancelling]) * right.decode(bits[1, cancelling])
    bits[2, cancelling] = addend.encode(-products)
    bits[1, tied] = right.encode(1.5)
    bits[2, tied] = addend.encode(rng.choice([-1, 1], 128) * max(addend.smallest, 2.0**-100))


@cache
def _specials(name):
    operand = type_of(name)
    if operand.format:
        return _special_floats(operand.format)
    top = 1 << operand.lane_width - 1
    by_role = {
        "count": [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255],
        "shift": [0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 256, 257, 65536, 1 << 31, -1],
        "position": range(32),
        "offset": range(-9, 10),
        "flag": [0, 1],
    }
    edges = [0, 1, 2, 3, -1, -2, top, top + 1, top - 1, 127, 128, 255, 256, -128, -129]
    wider = [(1 << k) + step for k in (15, 16, 23, 31, 32) for step in (-1, 0)]
    return np.unique(operand.lane_bits(by_role.get(name, edges + wider)))


def _special_floats(format):
    epsilon = 2.0 ** (1 - format.precision)
    magnitudes = [0, format.smallest, format.tiny - format.smallest, format.tiny, 1, format.largest]
    values = [*magnitudes, np.inf, *(-np.array([*magnitudes, np.inf]))]
    values += [0.5, 3, 1 + epsilon, 1 - epsilon / 2, np.nan]
    signalling_nan = format.encode(-np.inf) | _ONE << np.uint64(format.precision - 3)
    return np.append(format.encode(values), signalling_nan)


def _landmarks(format):
    """Where conversions overflow, underflow or tie, each with its two neighbours."""
    values = [0.5, 1.5, 2.5, 126, 127.5, 149, 150, 255.5, 32767.5, 65535.5, 2**31 - 0.5]
    values += [2.0**k for k in (7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 126)]
    for other in FORMATS.values():
        half_step = 2.0 ** (np.frexp(other.largest)[1] - other.precision - 1)
        values += [other.largest, other.largest + float(half_step), other.tiny]
        values += [other.smallest / 2, other.smallest * 1.5, other.tiny - other.smallest / 2]
    centres = format.encode([*values, *(-np.array(values))])
    neighbours = np.concatenate([centres - _ONE, centres, centres + _ONE])
    return neighbours & np.uint64((1 << format.width) - 1)
