"""What a sound kernel may give for a function of which nothing is known but its results.

The reference is run again to see what matters: on inputs moved as far as rounding moves them, and
in a kernel's own precision, where it shows what its formula loses and where it leaves the range.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Format
from labkit.ops import summation
from labkit.ops.custom.constants import with_rounded_rates
from labkit.ops.custom.jitter import jittered
from labkit.ops.custom.reference import Outputs, Reference, is_float, working_dtype
from labkit.ops.shrinking import Args

_MARGIN = 4  # roundings of each input, and multiples of the error of the reference's own formula
_DRAWS = 2
_MORE_DRAWS = 12

Also = tuple[tuple[Any, Any], ...]


@dataclass(eq=False)
class Budget:
    """For one output, whose exact `value` came from `args`. NumPy's warnings must be off."""

    reference: Reference
    args: Args
    output: str
    value: np.ndarray
    pointwise: bool
    flushes: bool

    def __post_init__(self) -> None:
        self.form: Format = self.reference.signature.format(self.args)
        self.roundoff = self.form.accumulator.unit_roundoff
        self.rng = np.random.default_rng(0)
        arguments = self.reference.signature.arguments
        self.floating = [n for n, x in enumerate(self.args) if is_float(x.dtype)]
        self.arrays = [n for n in self.floating if not arguments[n].scalar]
        self.summed = [n for n in self.arrays if self.args[n].size > 1]
        self.wide = tuple(
            x.astype(self.form.wide) if n in self.arrays else x for n, x in enumerate(self.args)
        )
        # A kernel may round what it computes from its narrowest arguments to their type again.
        self.steps = {
            n: _MARGIN * (self.form.unit_roundoff if arguments[n].dtype is None else self.roundoff)
            for n in self.floating
        }
        # What has been found so far.
        self.conditioning: Any = 0.0
        self.rates: Any = 0.0
        self.walks: Any = 0.0
        self.drifts: Any = 0.0
        self.in_steps: Any = 0.0
        self.unsettled: Any = False  # where rounding decides between infinities and NaN
        self.failed: Any = False  # where the reference's own rounding or overflow made one
        self.noise: Any = 0.0
        self.also: Also = ()

    def widening(self) -> Iterator[Answer]:
        """Answers that allow more and more, the cheapest first. Most results need only one."""
        self.conditioning = self._slopes() if self.pointwise else self._rounded_terms(1)
        yield self._so_far()
        self._try_formula(self.args, self.value)
        self._try_the_range()
        yield self._so_far()
        if not self.pointwise:
            self._try_random_walks(1)
            yield self._so_far()
        self._try_more(_DRAWS)
        self.rates = self._rounded_rates()
        self._try_the_wide_type()
        self._try_finite_inputs()
        yield self._so_far()
        if not self.pointwise:
            self._try_drifts()
            yield self._so_far()

    def after_more_draws(self) -> Answer:
        """For a near miss, which a few unlucky draws could have caused."""
        self._try_more(_MORE_DRAWS)
        return self._so_far()

    def _try_more(self, draws: int) -> None:
        self._try_nearby(draws)
        self._try_rounded_steps(draws // 2)
        if not self.pointwise:
            self.conditioning = np.maximum(self.conditioning, self._rounded_terms(draws))
            self._try_random_walks(draws // 2)
            self._try_underflowing_terms(draws // 2)

    def without_slack(self) -> Answer:
        """For a budget that the user has fixed: only the results of leaving the range are added."""
        self._try_formula(self.args, self.value)
        self._try_nearby(_DRAWS)
        self._try_the_range()
        return replace(self._so_far(), slack=0.0)

    def _so_far(self) -> Answer:
        slack = self.conditioning + self.rates + self.walks + self.drifts
        slack = slack + np.maximum(self.in_steps, _MARGIN * self.noise)
        ends = ((self.unsettled, end) for end in (np.inf, -np.inf, np.nan))
        return Answer(self.value, slack, (*self.also, *ends), self._any_zero, self.failed)

    def neighbours(self, draws: int) -> Answer:
        """For integers and float8: what the reference gives when rounding tips a close call."""
        others = [self._own(self.args)]
        for _ in range(0 if self.pointwise else draws):
            moves = {n: 16 * self.roundoff * self._by_value(self.args[n]) for n in self.arrays}
            others += [self._exact(self._scaled(moves, sign)) for sign in (1, -1)]
        return Answer(self.value, also=tuple((True, x) for x in others), any_zero=True)

    # Running the reference

    def _result(self, run: Callable[[], Outputs]) -> np.ndarray:
        """A run that fails tells nothing, so it counts as the exact one."""
        try:
            result = run().get(self.output)
        except ArgumentError:
            return self.value
        usable = result is not None and result.shape == self.value.shape
        return (
            result.astype(self.value.dtype, copy=False)
            if result is not None and usable
            else self.value
        )

    def _exact(self, args: Args) -> np.ndarray:
        return self._result(lambda: self.reference.exact(args, self.form.wide))

    def _own(self, args: Args) -> np.ndarray:
        return self._result(lambda: self.reference.working(args))

    def _scaled(self, shares: dict[int, Any], sign: int = 1) -> Args:
        """The wide arguments, some of them grown by a share of themselves."""
        moved = list(self.wide)
        for n, share in shares.items():
            x = self.wide[n]
            grown = np.asarray(x + sign * share * x, x.dtype)
            moved[n] = np.where(np.isfinite(grown), grown, x)
        return tuple(moved)

    def _change(self, args: Args) -> np.ndarray:
        return summation.finite_part(self._exact(args) - self.value)

    def _by_value(self, x: np.ndarray, key: int | None = None) -> np.ndarray:
        """Noise of size 1/2 to 1 that is equal for equal magnitudes, as rounding errors are."""
        bits = np.abs(x.astype(np.float64)).view(np.uint64)
        odd = np.uint64(2 * (key or int(self.rng.integers(2**62))) + 1)
        noise = (bits ^ (bits >> np.uint64(29))) * odd / 2.0**64 - 0.5
        return noise + np.copysign(0.5, noise)

    # Conditioning

    def _slopes(self) -> np.ndarray:
        """The gentler side counts, so that a step in the function is not taken for a slope."""
        slack = np.zeros_like(self.value)
        for n, step in self.steps.items():
            up, down = (np.abs(self._change(self._scaled({n: step}, sign))) for sign in (1, -1))
            slack = slack + np.minimum(up, down)
        return slack

    def _rounded_rates(self) -> Any:
        others = with_rounded_rates(self.reference, self.roundoff)
        results = (self._result(partial(one.exact, self.wide, self.form.wide)) for one in others)
        return sum(np.abs(summation.finite_part(result - self.value)) for result in results)

    def _rounded_terms(self, draws: int) -> np.ndarray:
        moves = [
            {n: step * self._by_value(self.args[n]) for n, step in self.steps.items()}
            for _ in range(draws)
        ]
        if draws > 1:  # truncation, as on tensor cores, has a direction
            moves[0] = {self.arrays[0]: self.steps[self.arrays[0]]}
        return np.max([np.abs(self._change(self._scaled(move))) for move in moves], axis=0)

    # Orders of addition

    @cached_property
    def _walk(self) -> float:
        """How far the errors of the longest possible sum wander, as a share of a term."""
        longest = max(self._rows(self.wide[n]).shape[-1] for n in self.summed)
        return float(3 * np.sqrt(longest) * self.roundoff)

    def _try_random_walks(self, draws: int) -> None:
        for _ in range(draws if self.summed else 0):
            self.walks = np.maximum(
                self.walks, self._scatter(dict.fromkeys(self.summed, self._walk))
            )

    def _try_drifts(self) -> None:
        """What sums lose to errors that add up, judged by sums of the arguments' own rows."""
        rank = max((self.wide[n].ndim for n in self.summed), default=0)
        losses = {n: self._losses(self.wide[n]) for n in self.summed if self.wide[n].ndim == rank}
        if not losses:
            return
        size = np.abs(summation.finite_part(self.value))
        drifts = {n: signed for n, (signed, _) in losses.items()}
        if any((drift > self._walk).any() for drift in drifts.values()):
            # A drifting mean matters where the answer is all that is left of a cancellation.
            more = np.maximum(self._scatter(drifts), self._scatter(drifts))
            more = np.where(size <= 4 * self.walks, more, np.minimum(more, size / 32))
            self.walks = np.maximum(self.walks, more)
        shifted = self._scaled({n: drift * np.sign(self.wide[n]) for n, drift in drifts.items()})
        share = np.max(np.broadcast_arrays(*(positive for _, positive in losses.values())), axis=0)
        self.drifts = np.maximum(np.abs(self._change(shifted)), share * size)

    def _rows(self, x: np.ndarray) -> np.ndarray:
        """An argument with the terms of its longest possible sums along the last axis."""
        return x.ravel() if self.value.size == 1 else x.swapaxes(np.argmax(x.shape), -1)

    def _losses(self, x: np.ndarray) -> tuple[Any, Any]:
        """The shares that signed and positive sums lose: for the argument, and for the result."""
        rows = summation.finite_part(self._rows(x))
        signed, positive = summation.relative_losses(self.form, rows)
        mean = rows.mean(axis=-1, keepdims=True)
        if (np.abs(mean) > rows.std(axis=-1, keepdims=True)).any():  # a variance has other terms
            positive = np.maximum(positive, summation.relative_losses(self.form, rows - mean)[1])
        if self.value.size == 1:
            return signed.max(), positive.max()
        axis, rank = np.argmax(x.shape), x.ndim - 1
        by_row = axis == rank and self.value.shape[:rank] == x.shape[:rank]
        rest = (1,) * (self.value.ndim - rank)
        positive = positive.reshape(x.shape[:rank] + rest) if by_row else positive.max()
        return signed.swapaxes(axis, -1), positive

    def _scatter(self, steps: dict[int, Any]) -> np.ndarray:
        """The change when every element moves on its own, one way and then the other."""

        def noise(shape: tuple[int, ...]) -> np.ndarray:
            drawn = self.rng.uniform(-0.125, 0.125, shape)
            return drawn + np.copysign(0.25, drawn)

        moves = {n: step * noise(self.args[n].shape) for n, step in steps.items()}
        up, down = (self._change(self._scaled(moves, sign)) for sign in (1, -1))
        # Parting equal scores hands a softmax to one of them, but no order of addition parts them.
        size, ends = np.abs(self.value), (np.abs(self.value + up), np.abs(self.value + down))
        wiped = (np.minimum(*ends) < size / 16) & (np.abs(up + down) > np.abs(up - down) / 4)
        weights = not any((self.value * (self.value + x) < 0).any() for x in (up, down))
        wiped &= weights and (wiped & (np.maximum(*ends) > 1.5 * size)).any()
        return np.where(wiped, 0, 2 * np.maximum(np.abs(up), np.abs(down)))

    # The reference's own formula

    def _where(self, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The results that may depend on an input whose magnitude passes the test."""
        marks = {n: test(np.abs(self.wide[n])) for n in self.arrays}
        if not any(x.any() for x in marks.values()):
            return np.array(False)
        if self.pointwise:
            return np.asarray(sum(marks.values()) > 0)
        poisoned = (
            np.where(marks[n], np.nan, x) if n in marks else x for n, x in enumerate(self.wide)
        )
        other = self._exact(tuple(poisoned))
        return np.array(True) if other is self.value else other != self.value

    def _in_working(self, change: Callable[[np.ndarray], np.ndarray]) -> Args:
        moved = list(self.args)
        for n in self.arrays:
            form, x = floats.format_of(working_dtype(self.args[n].dtype)), self.wide[n]
            size = np.clip(np.abs(change(x)), form.smallest_subnormal, form.max)
            keep = ~np.isfinite(x) | (x == 0)
            moved[n] = np.where(keep, x, np.copysign(size, change(x))).astype(form.dtype)
        return tuple(moved)

    @cached_property
    def _limits(self) -> tuple[float, float]:
        """Only inputs far from 1 excuse an overflow. exp(100) in a softmax is a fault."""
        form = self.form.accumulator
        return 2.0 ** (form.min_exponent // 4), 2.0 ** (form.max_exponent // 4)

    @cached_property
    def _extreme(self) -> tuple[np.ndarray, np.ndarray]:
        """The results that may depend on a tiny input, and on a huge one."""
        low, high = self._limits
        tiny = self._where(lambda x: (x > 0) & (x < low))
        return tiny, self._where(lambda x: np.isfinite(x) & (x > high))

    def _try_formula(self, args: Args, exact: np.ndarray, far: bool = False) -> None:
        """Run it in a kernel's precision: what does it lose, and where does it overflow?"""
        (tiny, huge), value, got = self._extreme, self.value, self._own(args)
        extreme, smallest = tiny | huge, self.form.accumulator.smallest_normal
        error, size = np.abs(got - exact), np.abs(exact)
        lost = extreme & (error > size / 2) & (size >= smallest)
        # An error elsewhere stands for one here in proportion, or as it is if that is less.
        here = error * np.abs(value / exact)
        here = np.where(size >= smallest, here, 0) if far else np.fmin(here, error)
        self.noise = np.maximum(self.noise, np.where(lost, 0, summation.finite_part(here)))
        if args is self.args:
            unbounded = ~np.isfinite(value) | self._where(lambda x: ~np.isfinite(x))
            self.also += ((extreme | unbounded, got),)
        if extreme.any():
            overflowed = (extreme & ~np.isfinite(got) & np.isfinite(exact)) | (lost & huge)
            self._allow_overflow(overflowed, lost | (overflowed & huge))

    def _allow_overflow(self, where: np.ndarray, vanishing: np.ndarray) -> None:
        ends = ((where & ~np.isnan(self.value), end) for end in (np.inf, -np.inf, np.nan))
        self.also += ((vanishing, 0.0), *ends)

    def _try_rounded_steps(self, draws: int) -> None:
        for key in self.rng.integers(2**62, size=draws).tolist():
            for step in (_MARGIN * self.roundoff, -_MARGIN * self.roundoff):

                def share(x: np.ndarray, step: float = step, key: int = key) -> np.ndarray:
                    return step * self._by_value(x, key)

                reference = jittered(self.reference, share)
                got = self._result(partial(reference.exact, self.wide, self.form.wide))
                change = np.abs(summation.finite_part(got - self.value))
                self.in_steps = np.maximum(self.in_steps, 2 * change)
                unbounded = ~np.isfinite(got) & ~np.isfinite(self.value)
                alike = (got == self.value) | (np.isnan(got) & np.isnan(self.value))
                self.unsettled = self.unsettled | (unbounded & ~alike)
                self.failed = self.failed | (np.isfinite(got) & ~np.isfinite(self.value))

    def _try_the_wide_type(self) -> None:
        """A kernel may be better than the reference, whose 1 + tanh(x) cancels to zero at last."""
        widest = max(self.reference.widest(self.args, self.form.wide)[1], key=lambda x: x.itemsize)
        roundoff = float(np.finfo(widest).eps)
        plain = self._result(partial(self.reference.exact, self.args, np.dtype(np.float32)))
        if widest.itemsize <= self.form.accumulator.dtype.itemsize:
            # It is no wider than the kernel, so the narrow run must show what the formula loses.
            lost = summation.finite_part(plain - self.value) * roundoff / np.finfo(np.float32).eps
            self.noise = np.maximum(self.noise, np.abs(lost))
        sizes = (np.fmax(np.abs(self.wide[n]), 1) for n in self.arrays if self.pointwise)
        floor = summation.finite_part(np.asarray(4 * roundoff * math.prod(sizes)))
        normal = np.abs(self.value) > np.finfo(np.float32).smallest_normal
        cancelled = (self.value == 0) | ((plain == 0) & normal)
        self.noise = np.maximum(self.noise, np.where(cancelled, floor, 0))

    def _try_finite_inputs(self) -> None:
        """Whether two infinities meet is up to the formula: w * (x - m), or w * x - w * m."""
        if self.pointwise or not any(np.isinf(self.wide[n]).any() for n in self.arrays):
            return
        finite = list(self.wide)
        for n in self.arrays:
            finite[n] = np.where(np.isinf(finite[n]), np.sign(finite[n]), finite[n])
        met = np.isnan(self.value) & ~np.isnan(self._exact(tuple(finite)))
        self.also += ((met, np.inf), (met, -np.inf))

    def _try_nearby(self, draws: int) -> None:
        for draw in range(draws):
            factor = 1 + self.rng.uniform(-1, 1) / (4, 64)[draw % 2]
            args = self._in_working(partial(np.multiply, factor))
            self._try_formula(args, self._exact(args))

    def _try_the_range(self) -> None:
        """Another order of operations leaves the range a little sooner, and so does a flush."""
        (low, high), (tiny, huge) = self._limits, self._extreme
        shrink = 2.0 ** -(10 + self.flushes * self.form.accumulator.precision)

        def further(x: np.ndarray) -> np.ndarray:
            return x * np.select([np.abs(x) > high, np.abs(x) < low], [1024, shrink], 1)

        if (tiny | huge).any():
            args = self._in_working(further)
            self._try_formula(args, self._exact(args), far=True)
        if not self.pointwise and huge.any():
            self._try_overflowing_sums()

    def _try_underflowing_terms(self, draws: int) -> None:
        """The products of a subnormal keep only its own few bits."""
        step = self.form.accumulator.smallest_subnormal
        for _ in range(draws if self._extreme[0].any() else 0):
            moves = {n: step / self.wide[n] * self._by_value(self.args[n]) for n in self.arrays}
            self.noise = np.maximum(self.noise, np.abs(self._change(self._scaled(moves))))

    def _try_overflowing_sums(self) -> None:
        """A library's `var` or `norm` may hide a sum of squares that overflows in a sound kernel.

        So what depends on a value that large may be infinite, or have been divided by infinity.
        A mask is as large, but any low value would do as well in its place.
        """
        limit = np.sqrt(self.form.accumulator.max) / 2**10
        lowered, emptied = list(self.wide), list(self.wide)
        for n in self.arrays:
            x = self.wide[n]
            if (large := np.isfinite(x) & (np.abs(x) > limit)).any():
                moderate = np.sign(x) * self.rng.uniform(2**12, 2**13, x.shape)
                lowered[n], emptied[n] = np.where(large, moderate, x), np.zeros_like(x)
        if all(a is b for a, b in zip(lowered, self.wide, strict=True)):
            return
        other, value = (x.astype(np.float64) for x in (self._exact(tuple(lowered)), self.value))
        depends = (other != value) | ~np.isfinite(value)
        divided = depends & (np.abs(self.value) < limit)
        self._allow_overflow(depends, divided)
        self.also += ((divided, self._exact(tuple(emptied))),)

    @cached_property
    def _any_zero(self) -> Any:
        """A zero's sign counts only where it is handed on from a zero input, as by sin(-0.0)."""
        if not self.pointwise:
            return True
        from_zero = (self.value == 0) & self._where(lambda x: x == 0)
        if not from_zero.any():
            return True
        beside = (
            self._exact(
                tuple(
                    np.where(x == 0, near, x) if n in self.arrays else x
                    for n, x in enumerate(self.wide)
                )
            )
            for near in (2.0**-20, -(2.0**-20))
        )
        flat = np.any([x == 0 for x in beside], axis=0)
        disputed = np.signbit(self._own(self.args)) != np.signbit(self.value)
        return ~from_zero | flat | disputed
