"""Ops in which each result depends on one element of each argument."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import CORRECTLY_ROUNDED, Answer, Expected, Format, exact
from labkit.ops import large, shrinking
from labkit.ops.arithmetics import Cuda, Exact, Text, Wide
from labkit.ops.cases.elements import Pool, arrangements
from labkit.ops.layout import strided
from labkit.ops.op import Args, Case, Index, Op, format_among, widened

# How far, in ULPs of the result, a formula in the wide type is trusted to be from the truth.
_TRUSTED = {np.dtype(np.float64): 2.0**-18, np.dtype(np.longdouble): 2.0**-7}

_LAYOUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "strided": strided,
    "transposed": np.asfortranarray,
    "padded rows": shrinking.padded,
}


@np.errstate(invalid="ignore")
def _matrices(
    pool: Pool, want: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Like `arrangements`, in few shapes, since JAX compiles for each."""
    ordinary = pool.families["ordinary"]
    finite = ordinary[np.isfinite(want[ordinary])]
    plain = finite if finite.size else ordinary
    for shape in (31, 33), (1025, 3), (3, 1025):
        yield "ordinary", rng.choice(plain, shape)
    for family in ("special values throughout", *_LAYOUTS):
        yield family, rng.choice(pool.families["landmarks"], (31, 33))


def either_zero(form: Format, value: Any, *args: Any, **settings: Any) -> Answer:
    """The leeway of an op that leaves the sign of a zero result open."""
    return Answer(value, any_zero=True)


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """`formula(m, *arguments, **settings)` is the reference: see `arithmetics` for `m`.

    `leeway(form, exact, *arguments, **settings)` returns an `Answer` that says what else a sound
    implementation may give. Its arrays are wide.
    """

    formula: Callable[..., Any]
    leeway: Callable[..., Answer] | None = field(default=None, kw_only=True)
    precision: int = field(default=exact.DEFAULT_PRECISION, kw_only=True)  # enough to settle ties
    has_cuda: bool = field(default=True, kw_only=True)  # the formula is accurate in CUDA too
    in_matrices: bool = field(default=False, kw_only=True)  # its cases are matrices, not vectors

    elementwise: ClassVar[bool] = True

    @property
    def plain(self) -> bool:
        """Whether the reference and `ulps` are all there is to judging a result."""
        return self.leeway is None and self.cuda is not None

    @property
    def cuda(self) -> str | None:
        """The reference as a double-precision expression in x, y and z."""
        if not self.has_cuda or self.arity > 3:
            return None
        return str(self.formula(Cuda(), *map(Text, "xyz"[: self.arity]), **self.settings))

    @np.errstate(all="ignore")
    def wide(self, *args: np.ndarray) -> np.ndarray:
        """The reference on float64 or long double arrays."""
        return np.asarray(self.formula(Wide(args[0].dtype), *args, **self.settings), args[0].dtype)

    @np.errstate(all="ignore")
    def exact(self, *args: np.ndarray) -> np.ndarray:
        """The reference from MPFR or mpmath, in the wide type and rounded to odd."""
        wide = np.broadcast_arrays(*widened(args))
        return self._refined(np.array(self.wide(*wide)), wide, np.True_)

    def _refined(self, values: np.ndarray, args: Args, where: Any) -> np.ndarray:
        # NaN, infinity and the sign of zero follow C's rules, which the wide formula has applied.
        where = where & np.isfinite(values) & (values != 0) & np.isfinite(args).all(axis=0)
        if where.any():
            formula = partial(self.formula, Exact(), **self.settings)
            better = exact.evaluate(formula, *(x[where] for x in args), precision=self.precision)
            usable = np.isfinite(better) & (better != 0)
            values[where] = np.copysign(np.where(usable, better, values[where]), values[where])
        return values

    def answer(self, args: Args) -> Answer:
        form = format_among(args)
        wide = np.broadcast_arrays(*widened(args))
        values = np.array(self.wide(*wide))
        # One basic operation in float64 is never rounded the wrong way by a narrower type.
        if form.bits == 64 or self.max_ulp != CORRECTLY_ROUNDED or self.arity > 2:
            steps = np.abs(values) / floats.ulp_of(values, form.dtype)
            near_tie = np.abs(np.abs(steps - np.rint(steps)) - 0.5) < _TRUSTED[form.wide]
            values = self._refined(values, wide, near_tie & (steps < 2.0**form.precision))
        if self.leeway is None:
            return Answer(values)
        return self.leeway(form, values, *wide, **self.settings)

    def _check(self, args: Args) -> None:
        super()._check(args)
        shapes = [arg.shape for arg in args]
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise ArgumentError(
                f"{self.name} cannot broadcast shapes {shapes}. Give arrays of one shape."
            ) from None

    def batched(self) -> Op | None:
        return None if self.in_matrices else replace(self, in_matrices=True)

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        return iter(()) if self.in_matrices else large.many_elements(self, dtype, seed)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        # Every case is drawn from one pool, so the reference runs once however many there are.
        pool = self._admitted(Pool.of(form, self.arity, rng))
        expected = self.expect(pool.args)
        if self.in_matrices:
            arranged = _matrices(pool, expected.want, rng)
        else:
            arranged = arrangements(pool, expected.want, rng, brief)
        for family, picks in arranged:
            layout = _LAYOUTS.get(family, np.asarray)
            args = tuple(layout(arg[picks]) for arg in pool.args)
            yield self._picked(family, args, expected, picks)

    def _picked(self, family: str, args: Args, of_pool: Expected, picks: np.ndarray) -> Case:
        return Case(family, args, of_pool.take(picks))

    def _admitted(self, pool: Pool) -> Pool:
        """The pool, with another tuple of its family in place of each that `assume` rules out."""
        holds = self.preconditions.elements(self.signature, pool.args)
        if holds.all() or not holds.any():
            return pool
        picks, rng = np.arange(holds.size), np.random.default_rng(0)
        for members in pool.families.values():
            good, bad = members[holds[members]], members[~holds[members]]
            picks[bad] = rng.choice(good if good.size else np.flatnonzero(holds), bad.size)
        return replace(pool, args=tuple(arg[picks] for arg in pool.args))

    def inputs_at(self, args: Args, index: Index) -> tuple[Any, ...]:
        return tuple(arg[index] for arg in np.broadcast_arrays(*args))

    def _shorter(self, args: Args, index: Index) -> Iterator[Args]:
        args = np.broadcast_arrays(*args)
        shape = args[0].shape
        # Repeating the element keeps a fault that needs a SIMD body or a tail, wherever that is.
        for length in shrinking.lengths_below(args[0].size):
            smaller = (1,) * (len(shape) - 1) + (length,)
            yield tuple(np.full(smaller, arg[index], arg.dtype) for arg in args)
        for axis in range(len(shape)):
            yield from shrinking.cut(args, [(i, axis) for i in range(len(args))], index[axis])

    def _simpler(self, args: Args, index: Index) -> Iterator[Args]:
        if any(np.unique(floats.to_bits(arg)).size > 1 for arg in args):
            elements = self.inputs_at(args, index)
            filled = (np.full_like(arg, x) for arg, x in zip(args, elements, strict=True))
            yield tuple(map(shrinking.laid_out_like, filled, args))
        yield from super()._simpler(args, index)


@dataclass(frozen=True, eq=False)
class Direct(Elementwise):
    """An elementwise op whose reference is `formula(form, *wide arrays, **settings) -> Answer`.

    It is for results that depend on the format, and for references that users supply.
    """

    has_cuda: bool = field(default=False, kw_only=True)

    def wide(self, *args: np.ndarray) -> np.ndarray:
        return self.exact(*(arg.astype(np.float64) for arg in args)).astype(args[0].dtype)

    @np.errstate(all="ignore")
    def exact(self, *args: np.ndarray) -> np.ndarray:
        return np.asarray(self.answer(args).value, format_among(args).wide)

    def answer(self, args: Args) -> Answer:
        wide = np.broadcast_arrays(*widened(args))
        return self.formula(format_among(args), *wide, **self.settings)
