"""Cases for reductions and row ops. Rows are built in float64, a batch of them for each length."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Format
from labkit.ops.cases import accumulating, values
from labkit.ops.layout import LENGTHS, MORE_LENGTHS, SHORT, along_axes, strided
from labkit.ops.params import axes_of

Rows = Iterator[tuple[str, np.ndarray]]

_BRIEF_LENGTHS = (3, 257, 4097)
_VALUE_LENGTHS = (1, 3, 17, 257)  # each gets every family of values
_WARP = 32
_TILES = (4, 32, 128, 1024, 4096)
_NON_FINITE = {"NaN": np.nan, "inf": np.inf, "-inf": -np.inf}


def batches(
    form: Format, rng: np.random.Generator, brief: bool, many: bool
) -> Iterator[tuple[list[str], np.ndarray]]:
    """The family of each row, and a matrix of the rows. `many` adds batches of many or one."""
    for length in _BRIEF_LENGTHS if brief else sorted(LENGTHS + MORE_LENGTHS):
        yield batch(form, length, rng, brief)
    if many and not brief:
        for shape in ((1, 1), (1, 17), (SHORT, 3), (257, 33)):
            yield ["ordinary"] * shape[0], values.ordinary(form, shape, rng)


@np.errstate(all="ignore")
def batch(
    form: Format, length: int, rng: np.random.Generator, brief: bool = False
) -> tuple[list[str], np.ndarray]:
    families, rows = zip(*_of_length(form, length, rng, brief), strict=True)
    return list(families), floats.round_to(np.array(rows), form.dtype)


def later_batches(
    form: Format, rng: np.random.Generator, brief: bool
) -> Iterator[tuple[list[str], np.ndarray]]:
    """More of the same, to follow all the others: known-divergence files count on those."""
    longest = (accumulating.LONG,) * (form.bits == 16 and not brief)
    for length in (4097,) if brief else (64, 4097, *longest):
        families, rows = zip(*accumulating.absorbing(form, length, rng), strict=True)
        yield list(families), floats.round_to(np.array(rows), form.dtype)


def laid_out(
    families: list[str], batch: tuple[np.ndarray, ...], axis: Any
) -> Iterator[tuple[str, tuple[np.ndarray, ...]]]:
    """A batch as arguments: a row at a time without an axis, else all at once along it."""
    if axis is None:
        for row, family in enumerate(families):
            layout = strided if family == "strided" else np.array
            yield family, tuple(layout(arg[row]) for arg in batch)
        return
    args = tuple(along_axes(arg, axes_of(axis)) for arg in batch)
    yield "rows of every family", args
    if "strided" in families and args[0].size < LENGTHS[-1]:
        yield "strided", tuple(map(strided, args))
        yield "transposed", tuple(map(np.asfortranarray, args))


def companion(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another argument for the same rows: ordinary, with a NaN in a few of the rows."""
    other = values.ordinary(floats.format_of(x.dtype), x.shape, rng)
    spoiled = np.flatnonzero(rng.random(len(x)) < 0.05)
    other[spoiled, rng.integers(x.shape[1], size=spoiled.size)] = np.nan
    return other


def _of_length(form: Format, length: int, rng: np.random.Generator, brief: bool) -> Rows:
    yield from _counting(length, rng)
    yield "NaN last", _placed(rng.standard_normal(length), -1, np.nan)
    if length in MORE_LENGTHS:
        yield "NaN first", _placed(rng.standard_normal(length), 0, -np.nan)
    elif length <= SHORT or length == 4097:
        yield from _positions(form, length, rng)
        yield from _tiles(length, rng)
    elif length == 65535:
        yield from _past_every_threshold(form, length, rng)
    else:
        name = rng.choice(list(_NON_FINITE))
        spoiled = _placed(rng.standard_normal(length), rng.integers(length), _NON_FINITE[name])
        yield f"{name} anywhere", spoiled
    if length in (4097, 16385):
        yield from _long_extremes(form, length, rng)
    if length in _VALUE_LENGTHS:
        yield from _magnitudes(form, length, rng)
        yield from _patterns(form, length, rng)
    if length in (*_VALUE_LENGTHS, 8, 64, SHORT, 4097):
        yield from _offsets(form, length, rng)
        yield "strided", rng.standard_normal(length)
    if length == 2 or (length == 3 and brief):
        yield from _special_pairs(form, length)
    if length == 3:
        extremes = (np.inf, -np.inf, form.max, -form.max, 1)
        yield from (("extremes", np.array(row)) for row in product(extremes, repeat=3))
    if length == 5:
        yield from _every_scale(form, length, rng)
    for place in _each_position(length, rng):
        yield "NaN at each position", _placed(rng.standard_normal(length), place, np.nan)
        yield "a peak at each position", _placed(np.ones(length), [place - 1, place], [-9, 9])


def _each_position(length: int, rng: np.random.Generator) -> list[int]:
    """Every lane of one warp; or a lane of every warp of a block, and the edges of its tiles."""
    if length != SHORT:
        return list(range(length)) if length == _WARP + 1 else []
    lanes = [start + int(rng.integers(_WARP)) for start in range(0, length - 1, _WARP)]
    return lanes + [edge + step for edge in (64, 128, 256, 512) for step in (-1, 0, 1)]


def _placed(row: np.ndarray, where: Any, value: Any) -> np.ndarray:
    row[where] = value
    return row


def _counting(length: int, rng: np.random.Generator) -> Rows:
    """Rows in which every element counts, so that one dropped or read twice shows."""
    # The total stays small, or rounding it to a half type would hide the loss.
    half = rng.integers(1, 4, length // 2)
    yield "small integers", rng.permutation(np.concatenate([half, -half, [2] * (length % 2)]))
    yield "ones with a peak last", _placed(np.ones(length), -1, 9)
    if length != 65535:
        yield "ordinary", 2 * rng.standard_normal(length)
    if length <= 8193:
        yield "signs with a trough last", _placed(rng.choice([-1.0, 1.0], length), -1, -9)
        yield "positive", rng.uniform(0.25, 1, length)


def _positions(form: Format, length: int, rng: np.random.Generator) -> Rows:
    places = {"first": 0, "in the middle": length // 2, "last": length - 1}
    for (name, value), (where, place) in product(_NON_FINITE.items(), places.items()):
        yield f"{name} {where}", _placed(rng.standard_normal(length), place, value)
    several = rng.choice(length, min(length, 3), replace=False)
    groups = {
        "several NaNs": [-np.nan, np.nan, np.nan],
        "both infinities": [np.inf, -np.inf, np.inf],
        "inf and NaN": [np.inf, np.nan, -np.inf],
        "several infinities": [np.inf] * 3,
        "several of the largest value": [form.max] * 3,
    }
    for name, group in groups.items():
        yield name, _placed(rng.standard_normal(length), several, group[: several.size])
    yield "ties", rng.integers(-2, 3, length)
    yield "negative", -rng.uniform(1, 3, length)


def _tiles(length: int, rng: np.random.Generator) -> Rows:
    """Whole tiles of one special value, as a mask makes."""
    yield "all -inf", np.full(length, -np.inf)
    yield "-inf but for the last", _placed(np.full(length, -np.inf), -1, 1)
    yield "-inf but for the first", _placed(np.full(length, -np.inf), 0, 1)
    for tile in [tile for tile in _TILES if tile < length][-1:]:
        for name, value in _NON_FINITE.items():
            yield f"leading {name}", _placed(rng.standard_normal(length), slice(tile), value)
        masked = rng.random(length) < 0.5
        yield "scattered -inf", _placed(rng.standard_normal(length), masked, -np.inf)


def _past_every_threshold(form: Format, length: int, rng: np.random.Generator) -> Rows:
    """A row of each main kind. They are few, since each costs as much as all the short ones."""
    yield "NaN first", _placed(rng.standard_normal(length), 0, np.nan)
    yield "NaN in the middle", _placed(rng.standard_normal(length), length // 2, np.nan)
    yield "-NaN anywhere", _placed(rng.standard_normal(length), rng.integers(length), -np.nan)
    yield "inf first", _placed(rng.standard_normal(length), 0, np.inf)
    yield "all -inf", np.full(length, -np.inf)
    yield "all inf", np.full(length, np.inf)
    yield "leading -inf", _placed(rng.standard_normal(length), slice(length // 2), -np.inf)
    yield "a peak first, where exp overflows", _placed(rng.standard_normal(length), 0, 1000)
    yield "negative, with a trough first", _placed(-rng.uniform(1, 3, length), 0, -9)
    yield "signs", rng.choice([-1.0, 1.0], length)
    yield "strided", rng.standard_normal(length)
    # At this length only a variance that is too small shows, and cancellation may err either way.
    for power in np.linspace(form.precision // 2 + 1, form.precision - 7, 4):
        yield "large offset, small spread", 1.3 * 2.0**power + rng.standard_normal(length)


def _long_extremes(form: Format, length: int, rng: np.random.Generator) -> Rows:
    spread = rng.uniform(0.75, 1, length)
    yield "subnormal", spread * form.smallest_normal / 4
    yield "squares overflow", spread * 2 * math.sqrt(form.max)
    yield "a peak last, where exp overflows", _placed(np.zeros(length), -1, 1000)


def _magnitudes(form: Format, length: int, rng: np.random.Generator) -> Rows:
    overflow = math.log(form.accumulator.max)
    scales = {
        "subnormal": form.smallest_normal / 4,
        "barely normal": form.smallest_normal * 4,
        "squares underflow": math.sqrt(form.smallest_subnormal) / 8,
        "small": 2.0**-9,
        "exp overflows": 1.5 * math.log(form.max),
        "exp overflows in float32 too": 1.5 * overflow,
        "squares overflow": 2 * math.sqrt(form.max),
        "the sum of squares overflows": math.sqrt(form.max / 2),
        "near the largest value": form.max,
    }
    for name, scale in scales.items():
        magnitudes = scale * rng.uniform(0.75, 1, length)
        yield name, magnitudes
        yield name, -magnitudes
        yield name, magnitudes * rng.choice([-1, 1], length)
    yield "every exponent", rng.choice(values.every_exponent(form, rng), length).astype(float)
    yield "wide spread", rng.uniform(-overflow, overflow, length)
    yield "near one", 1 + rng.standard_normal(length) / 16


def _patterns(form: Format, length: int, rng: np.random.Generator) -> Rows:
    large = [1.1 * form.max**power for power in (0.15, 0.3, 0.45, 0.9)]
    for constant in (*floats.widen(floats.special_values(form.dtype)), 0.1, 3, *large):
        yield "constant", np.full(length, float(constant))
    yield "both zeros", rng.choice([0.0, -0.0], length)
    yield "a zero among numbers", _placed(rng.standard_normal(length), length // 2, 0)
    yield "rising", np.sort(4 * rng.standard_normal(length))
    yield "falling", -np.sort(4 * rng.standard_normal(length))
    big = min(2.0 ** (form.precision + 2), form.max)
    yield "cancelling", _placed(np.ones(length), [0, -1], [big, -big])
    masked = rng.random(length) < 0.5
    yield "masked by the lowest value", _placed(rng.standard_normal(length), masked, -form.max)


def _offsets(form: Format, length: int, rng: np.random.Generator) -> Rows:
    for power in (
        form.precision // 2,
        2 * form.precision // 3,
        form.precision - 6,
        form.precision - 2,
    ):
        offset = rng.choice([-1.3, 1.3]) * 2.0**power
        yield "large offset, small spread", offset + rng.standard_normal(length)
    for level in (187.0, 250.0):
        neighbour = level + floats.ulp_of(level, form.dtype)
        yield "nearly constant", _placed(np.full(length, level), -1, neighbour)


def _special_pairs(form: Format, length: int) -> Rows:
    magnitudes = (np.inf, 0.0, 1.0, form.smallest_subnormal, form.max)
    choices = (np.nan, -np.nan, *magnitudes, *(-magnitude for magnitude in magnitudes))
    for pair in product(choices, repeat=2):
        yield "special values", np.resize(pair, length)


def _every_scale(form: Format, length: int, rng: np.random.Generator) -> Rows:
    lowest = form.min_exponent - form.precision + 1
    for exponent in np.unique(np.linspace(lowest, form.max_exponent, 64).astype(int)):
        yield "every exponent", np.ldexp(rng.uniform(-1.9, 1.9, length), exponent)
