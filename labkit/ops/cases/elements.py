"""Cases for elementwise ops: a pool of argument tuples, and ways to arrange picks from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from labkit import floats
from labkit.floats import Format
from labkit.ops.cases import values
from labkit.ops.layout import LENGTHS, MORE_LENGTHS, SHORT

Columns = tuple[np.ndarray, ...]  # an array an argument, all of one length

_MOST_COMBINATIONS = 4096
_BODY = 4096  # a multiple of every SIMD width
_TAIL = 15  # shorter than the widest
_EVERY_SPECIAL_VALUE = (17, 257, 8193)  # lengths with a tail
_LONG_WITH_A_TAIL = 32769  # gets each NaN in each argument


@dataclass(frozen=True)
class Pool:
    args: Columns
    families: dict[str, np.ndarray]  # the positions of each family's tuples

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, form: Format, arity: int, rng: np.random.Generator) -> "Pool":
        families: dict[str, Columns] = {
            "ordinary": tuple(values.ordinary(form, 512, rng) for _ in range(arity)),
            "special values": _combinations(floats.special_values(form.dtype), arity, rng),
            "landmarks": _combinations(values.landmarks(form), arity, rng),
        }
        singles = {
            "every exponent": values.every_exponent(form, rng),
            "moderate values": values.moderate(form, rng),
            "thresholds": values.thresholds(form),
            "near one": values.near_one(form),
            "integers and multiples": values.multiples(form),
        }
        if arity == 1 and form.bits == 16:
            singles["every value"] = values.every_value(form)
        for name, single in singles.items():
            families[name] = (single, *(rng.permutation(single) for _ in range(arity - 1)))
        if arity > 1:
            for name, pair in _related_pairs(form, singles, rng).items():
                families[name] = _extended(form, pair, arity, rng)
        sizes = [columns[0].size for columns in families.values()]
        places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        args = tuple(np.concatenate(column) for column in zip(*families.values(), strict=True))
        return cls(args, dict(zip(families, places, strict=True)))


def _combinations(choices: np.ndarray, arity: int, rng: np.random.Generator) -> Columns:
    if choices.size**arity > _MOST_COMBINATIONS:
        return tuple(rng.choice(choices, (arity, _MOST_COMBINATIONS)))
    return tuple(grid.ravel() for grid in np.meshgrid(*[choices] * arity, indexing="ij"))


def _related_pairs(
    form: Format, singles: dict[str, np.ndarray], rng: np.random.Generator
) -> dict[str, Columns]:
    """Pairs that independent draws would almost never give."""
    count = 1024
    anything, moderate, near_one = (
        rng.choice(singles[name], count).astype(np.float64)
        for name in ("every exponent", "moderate values", "near one")
    )
    mixed = np.where(rng.random(count) < 0.5, anything, moderate)
    signs = rng.choice([-1.0, 1.0], count)
    whole = rng.integers(1, 2 ** min(form.precision // 2, 7), count) * signs
    few_bits = rng.integers(-127, 128, count) / 2.0 ** rng.integers(0, 8, count)
    closeness = 2.0 ** -rng.integers(1, form.precision + 2, count)
    pairs = {
        "equal magnitudes": (mixed, mixed * signs),
        "nearly equal": (mixed, mixed * signs * (1 + closeness)),
        "one scale": (anything, anything * rng.uniform(-2, 2, count)),
        "large offset, small spread": (moderate * 16, moderate * 16 + rng.standard_normal(count)),
        "exact multiples": (whole * few_bits, few_bits),
        "rounded multiples": (whole * moderate, moderate),
        "integer second argument": (mixed, rng.integers(-8, 9, count)),
        "extreme beside moderate": (anything, moderate),
        "moderate beside extreme": (moderate, anything),
        "near one beside large": (near_one, np.rint(moderate / closeness)),
    }
    return {name: tuple(floats.round_to(pair, form.dtype)) for name, pair in pairs.items()}


def _extended(form: Format, pair: Columns, arity: int, rng: np.random.Generator) -> Columns:
    """Add the arguments that cancel the pair's product: -x*y as a third, or the pair again."""
    x, y = pair
    if arity == 3:
        return x, y, floats.round_to(-floats.widen(x) * floats.widen(y), form.dtype)
    swap = rng.random(x.size) < 0.5
    again = (np.where(swap, y, x), np.where(swap, x, y))
    return (x, y, *again * arity)[:arity]


def arrangements(
    pool: Pool, want: np.ndarray, rng: np.random.Generator, brief: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Each case's family, and the positions in the pool that make it up."""
    special, landmarks = pool.families["special values"], pool.families["landmarks"]
    everything = np.arange(want.size)
    plain = _plain(pool, want)
    # A library's scalar path and its SIMD path are different code, and each must meet every value.
    if not brief:
        for pick in special if special.size <= 256 else rng.choice(special, 256):
            yield "special values", np.array([pick])
    for picks in _runs(rng.permutation(landmarks)[: 32 * _TAIL], _TAIL):
        yield "landmarks", picks
    for family, members in pool.families.items():
        yield family, rng.choice(members, _TAIL)
        if not brief:
            yield from ((family, picks) for picks in _runs(members, _BODY))
    for picks in _runs(everything, 4 * _BODY if brief else LENGTHS[-1]):
        yield "every family", picks
    for length in (_TAIL,) if brief else (2, _TAIL, 64, SHORT, 32769):
        yield "strided", rng.choice(plain, length)
        yield "strided", rng.choice(landmarks, length)
    if brief:
        return
    lone = _lone_specials(pool, special)
    for length in sorted(LENGTHS + MORE_LENGTHS):
        yield "ordinary", rng.choice(plain, length)
        yield "special values throughout", rng.choice(landmarks, length)
    for length in LENGTHS:
        few = (lone[0], *rng.choice(lone, 2 * (length <= SHORT)))
        if length == _LONG_WITH_A_TAIL:
            few = _with_a_nan(pool, lone)
        for pick in lone if length in _EVERY_SPECIAL_VALUE else few:
            picks = rng.choice(plain, length)
            picks[[0, length // 2, -1]] = pick
            yield "a special value first, in the middle and last", picks
    for length, pick in product((64, SHORT), lone):
        places = {"throughout": np.s_[:], "filling tiles": np.s_[: length // 2], "last": np.s_[-1:]}
        for where, place in places.items():
            picks = rng.choice(plain, length)
            picks[place] = pick
            yield f"a special value {where}", picks


def _runs(picks: np.ndarray, length: int) -> np.ndarray:
    """Rows of one length, the last filled from the start, since JAX compiles for each shape."""
    return np.resize(picks, (-(-picks.size // length), length))


@np.errstate(invalid="ignore")
def _plain(pool: Pool, want: np.ndarray) -> np.ndarray:
    """Ordinary tuples with finite answers, which an unwritten, poisoned element cannot match."""
    ordinary = pool.families["ordinary"]
    finite = ordinary[np.isfinite(want[ordinary])]
    return finite if finite.size else ordinary


@np.errstate(invalid="ignore")
def _lone_specials(pool: Pool, special: np.ndarray) -> np.ndarray:
    """The tuples that hold one special value and otherwise ones, a NaN first."""
    ones = np.sum([arg[special] == 1 for arg in pool.args], axis=0)
    return special[ones >= min(len(pool.args) - 1, ones.max())]


@np.errstate(invalid="ignore")
def _with_a_nan(pool: Pool, picks: np.ndarray) -> tuple[int, ...]:
    return tuple(picks[np.isnan([arg[picks] for arg in pool.args]).any(axis=0)])
