"""Cases from a signature alone: they vary every dimension, and every argument's values."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Format
from labkit.ops import ordinary
from labkit.ops.cases import accumulating, rows, values
from labkit.ops.cases.elements import Pool
from labkit.ops.layout import LENGTHS, MORE_LENGTHS, SHORT, strided
from labkit.ops.shrinking import Args, padded
from labkit.ops.signature import Shape, Signature

Lengths = dict[str, int]
Drawn = Iterator[tuple[str, Args]]

_MODEST = 2**13  # elements, in the cases that are about values
_MOST = 2**20  # elements, in any case
_COUNTS = (*(n for n in LENGTHS if n <= 257), SHORT)  # of rows, heads and the like
_THOROUGH = 4097  # a longer row costs as much as all the short ones, so there are few
_LENGTHS = sorted({n for n in LENGTHS + MORE_LENGTHS if n <= _THOROUGH} | {16385, 65535})
_MANY = (4097, 65537)  # rows, for a grid that is capped
_LONG = 2**20 + 4099  # elements, past 1,024 blocks of 1,024 threads
_TILED = ((33, 65, 17), (64, 64, 64), (65, 129, 63), (128, 128, 128))
_SPECIAL = {"NaN": np.nan, "inf": np.inf, "-inf": -np.inf, "zero": 0.0}


@dataclass
class Varying:
    """`usable` says whether the op takes some ordinary arguments, and so others of their shapes."""

    signature: Signature
    form: Format
    rng: np.random.Generator
    usable: Callable[[Args], bool] = lambda args: True

    def __post_init__(self) -> None:
        arguments = self.signature.arguments
        self.floating = [n for n, argument in enumerate(arguments) if argument.floating]
        rank = len(self.signature.main.named)
        self.full = [n for n in self.floating if len(arguments[n].named) == rank]
        ends = (name for n in self.full for name, _ in arguments[n].named[-1:])
        self.last = list(dict.fromkeys(filter(None, ends)))
        self.base = self._modest(self.signature.lengths_of(5))

    def cases(self, brief: bool, pointwise: bool = False) -> Drawn:
        yield "ordinary", self.ordinary(self.base)
        every = chain(self.values(brief), self.layouts(), () if brief else self.shapes())
        for family, args in chain(every, self.pooled() if pointwise else self.rows(brief)):
            yield family, self._with_other_scalars(args)

    # Shapes

    def ordinary(self, lengths: Mapping[str, int]) -> Args:
        return ordinary.arguments(self.signature, lengths, self.form, self.rng)

    def _size(self, lengths: Mapping[str, int]) -> int:
        everything = (*self.signature.arguments, *self.signature.outputs)
        size = max(math.prod(x.shape(lengths)) for x in everything)
        # The work on a square matrix mostly grows as the cube.
        return size * max([1, *(lengths[name] // 24 for name in self.signature.square)])

    def drawn(self, *choices: Lengths, most: int = _MOST) -> Args | None:
        """Ordinary arguments of the first of these lengths that will do."""
        small = (lengths for lengths in choices if self._size(lengths) <= most)
        return next(filter(self.usable, map(self.ordinary, small)), None)

    def _modest(self, lengths: Lengths) -> Lengths:
        """A large example, cut down for as long as the op still takes it: rows first."""
        for name in sorted(lengths, key=lambda name: (name in self.last, -lengths[name])):
            while self._size(lengths) > _MODEST and lengths[name] > 4:
                smaller = {**lengths, name: lengths[name] // 2}
                if self._size(smaller) <= _MOST and not self.usable(self.ordinary(smaller)):
                    break
                lengths = smaller
        return lengths

    def around(self, fixed: Lengths, most: int = _MOST) -> Args | None:
        """Ordinary arguments in which some dimensions are these, and the others are short."""
        longest = max(fixed.values(), default=0)

        def short(name: str) -> int:
            if longest > SHORT:
                return 2 + (longest <= _THOROUGH)
            return int(self.rng.choice((1, 2, 3, 5, 8 + (name in self.last))))

        choices = [{name: short(name) for name in self.base} for _ in range(2)]
        choices += [{**choices[0], **{name: self.base[name] for name in self.last}}, self.base]
        choices.append(dict.fromkeys(self.base, 1))
        return self.drawn(*({**choice, **fixed} for choice in choices), most=most)

    def shapes(self) -> Drawn:
        main = self.signature.arguments.index(self.signature.main)
        for name in self.base:
            for length in _LENGTHS if name in self.last else _COUNTS:
                if args := self.around({name: length}):
                    yield "ordinary", args
                    if length > _THOROUGH:
                        continue
                    yield "small integers", self._filled(args, self.floating, self._counts)
                    last = args[main].copy()
                    last.flat[-1] = np.nan
                    yield "NaN last", (*args[:main], last, *args[main + 1 :])
        for sides in _TILED if len(self.base) > 1 else ():
            tiled = dict(zip(self.base, np.resize(sides, len(self.base)).tolist(), strict=True))
            inner = {name: tiled[name] for name in list(tiled)[-2:]}
            if args := self.drawn(tiled, most=_MOST // 4) or self.around(inner):
                yield "ordinary", args

    def large(self) -> Drawn:
        goals = [(name, count) for count in _MANY for name in self.base if name not in self.last]
        for name, goal in (*goals, *((name, _LONG) for name in self.last)):
            # Steps towards the goal show in time that the op is too slow for it.
            steps = [goal >> shift for shift in (8, 6, 4, 2) if goal >> shift > SHORT]
            reachable = all(self.around({name: step}, 4 * _MOST) for step in steps)
            if args := reachable and self.around({name: goal}, 4 * _MOST):
                yield "more than a capped grid covers", args

    def layouts(self) -> Drawn:
        args = self.ordinary(self.base)
        changes: dict[str, Callable[..., np.ndarray]] = {"strided": strided}
        if args[self.full[0]].ndim > 1:
            changes |= {"transposed": np.asfortranarray, "padded rows": padded}
        for family, change in changes.items() if args[self.full[0]].ndim else ():
            for chosen in dict.fromkeys([*((n,) for n in self.full), tuple(self.full)]):
                yield family, tuple(change(x) if n in chosen else x for n, x in enumerate(args))

    # Values

    def _filled(self, args: Args, chosen: list[int], fill: Callable[[Shape], np.ndarray]) -> Args:
        cast = (argument.cast for argument in self.signature.arguments)
        return tuple(
            to(np.broadcast_to(fill(x.shape), x.shape).copy(), self.form.dtype)
            if n in chosen
            else x
            for n, (x, to) in enumerate(zip(args, cast, strict=False))
        )

    def _counts(self, shape: Shape) -> np.ndarray:
        return self.rng.choice([-2.0, -1.0, 1.0, 2.0], shape)

    def _near(self, size: float, signed: bool = False) -> Callable[[Shape], np.ndarray]:
        def fill(shape: Shape) -> np.ndarray:
            signs = self.rng.choice([-1, 1], shape) if signed else 1
            return size * self.rng.uniform(0.75, 1, shape) * signs

        return fill

    def values(self, brief: bool) -> Drawn:
        odd = None if brief else self.around(dict.fromkeys(self.last[:1], 131))
        for args in filter(None, (self.ordinary(self.base), odd)):
            for position in self.floating:
                for family, x in self._one_argument(args[position]):
                    yield family, (*args[:position], x, *args[position + 1 :])
            yield from self._together(args)
            for position, x in enumerate(args):
                for mask in (np.ones_like(x), np.zeros_like(x)) if x.dtype == bool else ():
                    yield "a mask of one value", (*args[:position], mask, *args[position + 1 :])
                argument = self.signature.arguments[position]
                for end in (2**9, 2**12, 2**17) if argument.counts and x.ndim else ():
                    far = self.rng.integers(end // 2, end, x.shape).astype(x.dtype)
                    yield "large integers", (*args[:position], far, *args[position + 1 :])
        for name in self.last:
            for length in (4097,) if brief else (4097, 65536):
                if long := self.around({name: length}):
                    yield "constant", self._filled(long, self.floating, lambda _: np.array(0.1))
                    yield "positive", self._filled(long, self.floating, self._near(0.2))

    @np.errstate(all="ignore")
    def _one_argument(self, x: np.ndarray) -> list[tuple[str, np.ndarray]]:
        form, rng = floats.format_of(x.dtype), self.rng
        sizes = {
            "subnormal": form.smallest_normal / 4,
            "squares underflow": math.sqrt(form.smallest_subnormal) / 8,
            "tiny": 2.0**-20,
            "small": 2.0**-10,
            "exp overflows": 1.5 * math.log(form.accumulator.max),
            "squares overflow": 2 * math.sqrt(form.max),
            "too large for float16": min(1e5, form.max),
            "near the largest value": form.max,
        }
        found = [
            (family, self._near(size, signed)(x.shape))
            for family, size in sizes.items()
            for signed in (False, True)
        ]
        wide = x.astype(np.float64)
        found += [
            ("zeros", 0 * wide),
            ("negative", -np.abs(wide)),
            ("ordinary", 3 * rng.standard_normal(x.shape)),
            ("ties", rng.integers(-2, 3, x.shape)),
            ("large offset, small spread", 1.3 * 2 ** (form.precision // 2) + wide),
            ("masked by the lowest value", np.where(rng.random(x.shape) < 0.5, -form.max, wide)),
            ("moderate values", rng.choice(values.moderate(form, rng), x.shape)),
            ("every exponent", rng.choice(values.every_exponent(form, rng), x.shape)),
        ]
        for family, value in _SPECIAL.items():
            place = np.arange(x.size).reshape(x.shape) == rng.integers(x.size)
            found.append((f"{family} anywhere", np.where(place, value, wide)))
        return [(family, floats.round_to(drawn, x.dtype)) for family, drawn in found]

    def _together(self, args: Args) -> Drawn:
        for family, size in (("zeros", 0), ("tiny", 2.0**-20), ("small", 2.0**-10), ("large", 300)):
            yield f"{family} throughout", self._filled(args, self.floating, self._near(size))
        tested = [n for n in self.floating if self.signature.arguments[n].dtype is None]
        for first, second in combinations(tested, 2):
            for sign in (1, -1):
                large = self._filled(args, [first], self._near(self.form.max))
                other = self._near(sign * 0.4 * self.form.max)
                yield "their sum overflows", self._filled(large, [second], other)
                if args[first].shape == args[second].shape:
                    twin = args[first].copy() if sign > 0 else -args[first]
                    yield "equal magnitudes", (*args[:second], twin, *args[second + 1 :])

    def rows(self, brief: bool) -> Drawn:
        """The families of a row op, in the main argument."""
        main = self.signature.main
        position, axes = self.signature.arguments.index(main), main.named
        if not axes or not axes[-1].dimension:
            return
        form = self.form if main.dtype is None else floats.format_of(main.dtype)
        if form.name not in floats.FLOATS:
            return
        others = [name for name, _ in axes[:-1] if name not in ("", axes[-1].dimension)]
        batches = rows.batches(form, self.rng, brief or not others, many=False)
        for families, batch in chain(batches, rows.later_batches(form, self.rng, brief)):
            if batch.shape[1] not in (*_LENGTHS, accumulating.LONG):
                continue
            fixed = {axes[-1].dimension: -(-batch.shape[1] // axes[-1].factor)}
            if others:  # all the rows at once
                fixed |= {**dict.fromkeys(others, 1), others[-1]: len(batch)}
            if not (args := self.around(fixed, 4 * _MOST)):
                continue
            shape = args[position].shape
            batch = batch[:, np.arange(shape[-1]) * batch.shape[1] // shape[-1]]
            parts = (
                [("rows of every family", batch)] if others else zip(families, batch, strict=True)
            )
            for family, part in parts:
                yield family, (*args[:position], np.resize(part, shape), *args[position + 1 :])

    def pooled(self) -> Drawn:
        """The values and pairs of an elementwise op, where there are few enough arguments."""
        if len(self.floating) > 3 or not self.last:
            return
        columns = Pool.of(self.form, len(self.floating), self.rng).args
        if args := self.around({self.last[0]: 4096}):
            size = args[self.floating[0]].size
            for start in range(0, columns[0].size, size):
                for position, column in zip(self.floating, columns, strict=True):
                    part = np.resize(column[start : start + size], args[position].shape)
                    args = self._filled(args, [position], lambda _, part=part: part)  # type: ignore[misc]
                yield "every family", args

    def _with_other_scalars(self, args: Args) -> Args:
        changed = list(args)
        for position, others in self._other_scalars.items():
            if self.rng.random() < 0.5:
                changed[position] = np.asarray(self.rng.choice(others), args[position].dtype)
        return tuple(changed)

    @cached_property
    def _other_scalars(self) -> dict[int, list[Any]]:
        """A float is scaled down, so a rate stays a rate. An axis or a size stays as it is."""
        found: dict[int, list[Any]] = {}
        for position, argument in enumerate(self.signature.arguments):
            if not argument.scalar or argument.below or (x := argument.example) is None:
                continue
            if x.dtype == bool:
                found[position] = [not x]
            elif floats.is_float(x.dtype):
                found[position] = [0.7 * x, 0.13 * x]
            elif argument.counts:
                found[position] = [x + 1, x + 9] if x <= 2 else [x - 1, (x + 1) // 2]
        return found
