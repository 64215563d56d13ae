"""What a sound kernel may give for a function of which nothing is known but its results.

The reference is run again to see what matters: on inputs moved as far as rounding moves them, and
in a kernel's own precision, where it shows what its formula loses and where it leaves the range.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Format
from labkit.ops import summation
from labkit.ops.custom.reference import Outputs, Reference, is_float, working_dtype
from labkit.ops.shrinking import Args

_MARGIN = 4  # roundings of each input, and multiples of the error of the reference's own formula


@dataclass(eq=False)
class Budget:
    """For one output, whose exact `value` came from `args`."""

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
        self.wide = tuple(
            x.astype(self.form.wide) if n in self.arrays else x for n, x in enumerate(self.args)
        )
        # A kernel may round what it computes from its narrowest arguments to their type again.
        self.steps = {
            n: _MARGIN * (self.form.unit_roundoff if arguments[n].dtype is None else self.roundoff)
            for n in self.floating
        }

    @np.errstate(all="ignore")
    def answer(self, draws: int) -> Answer:
        """With no `draws` there is no slack: only the results of leaving the range are added."""
        also, noise = self._own_formula
        if not draws:
            return Answer(self.value, also=also, any_zero=self._any_zero)
        if self.pointwise:
            slack = self._slopes()
        else:
            slack = self._rounded_terms(draws) + self._orders_of_addition(draws)
        slack = slack + self._rounded_constants() + _MARGIN * noise
        return Answer(self.value, slack, also, any_zero=self._any_zero)

    @np.errstate(all="ignore")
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
        return result.astype(self.value.dtype) if result is not None and usable else self.value

    def _exact(self, args: Args, **keywords: Any) -> np.ndarray:
        return self._result(lambda: self.reference.exact(args, self.form.wide, **keywords))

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

    def _change(self, args: Args, **keywords: Any) -> np.ndarray:
        return summation.finite_part(self._exact(args, **keywords) - self.value)

    def _by_value(self, x: np.ndarray) -> np.ndarray:
        """Noise between -1 and 1 that is equal for equal magnitudes, as rounding errors are."""
        bits = np.abs(x.astype(np.float64)).view(np.uint64)
        hashed = (bits ^ (bits >> np.uint64(29))) * np.uint64(self.rng.integers(2**62) * 2 + 1)
        return hashed / 2.0**63 - 1

    # Conditioning

    def _slopes(self) -> np.ndarray:
        """The gentler side counts, so that a step in the function is not taken for a slope."""
        slack = np.zeros_like(self.value)
        for n, step in self.steps.items():
            up, down = (np.abs(self._change(self._scaled({n: step}, sign))) for sign in (1, -1))
            slack = slack + np.minimum(up, down)
        return slack

    def _rounded_constants(self) -> Any:
        """A kernel's 1 - 0.999f is 200 ULP from 0.001."""
        return sum(
            np.abs(self._change(self.wide, **{name: value * (1 + 2 * self.roundoff)}))
            for name, value in self.reference.constants.items()
            if float(np.float32(value)) != value
        )

    def _rounded_terms(self, draws: int) -> np.ndarray:
        moves = [
            {n: step * self._by_value(self.args[n]) for n, step in self.steps.items()}
            for _ in range(draws)
        ]
        first = self.arrays[0]
        moves.append({first: self.steps[first]})  # truncation, as on tensor cores, has a direction
        return np.max([np.abs(self._change(self._scaled(move))) for move in moves], axis=0)

    def _orders_of_addition(self, draws: int) -> np.ndarray:
        """What sums lose, judged by what sums of the arguments' own rows lose."""
        losses = {n: self._losses(self.wide[n]) for n in self.arrays if self.wide[n].size > 1}
        size = np.abs(summation.finite_part(self.value))
        if not losses:
            return np.zeros_like(size)
        longest = max(self._rows(self.wide[n]).shape[-1] for n in losses)
        step = 3 * np.sqrt(longest) * self.roundoff
        slack = np.max([self._scatter(dict.fromkeys(losses, step)) for _ in range(draws)], axis=0)
        drifts = {n: signed for n, (signed, _) in losses.items()}
        if any((drift > step).any() for drift in drifts.values()):
            # A drifting mean matters where the answer is all that is left of a cancellation.
            more = np.max([self._scatter(drifts) for _ in range(draws)], axis=0)
            slack = np.maximum(
                slack, np.where(size <= 4 * slack, more, np.minimum(more, size / 32))
            )
        shifted = self._scaled({n: drift * np.sign(self.wide[n]) for n, drift in drifts.items()})
        share = np.max(np.broadcast_arrays(*(positive for _, positive in losses.values())), axis=0)
        return slack + np.maximum(np.abs(self._change(shifted)), share * size)

    def _rows(self, x: np.ndarray) -> np.ndarray:
        """An argument with the terms of its longest possible sums along the last axis."""
        return x.ravel() if self.value.size == 1 else x.swapaxes(np.argmax(x.shape), -1)

    def _losses(self, x: np.ndarray) -> tuple[Any, Any]:
        """The shares that signed and positive sums lose: for the argument, and for the result."""
        rows = summation.finite_part(self._rows(x))
        signed, positive = summation.relative_losses(self.form, rows)
        centred = rows - rows.mean(axis=-1, keepdims=True)  # as a variance has its terms
        positive = np.maximum(positive, summation.relative_losses(self.form, centred)[1])
        if self.value.size == 1:
            return signed.max(), positive.max()
        axis, rank = np.argmax(x.shape), x.ndim - 1
        by_row = axis == rank and self.value.shape[:rank] == x.shape[:rank]
        rest = (1,) * (self.value.ndim - rank)
        positive = positive.reshape(x.shape[:rank] + rest) if by_row else positive.max()
        return signed.swapaxes(axis, -1), positive

    def _scatter(self, steps: dict[int, Any]) -> np.ndarray:
        """The change when every element moves on its own, one way and then the other."""
        moves = {n: step * self.rng.uniform(-1, 1, self.args[n].shape) for n, step in steps.items()}
        up, down = (self._change(self._scaled(moves, sign)) for sign in (1, -1))
        # Parting equal scores wipes out a softmax, but no order of addition parts them.
        wiped = np.minimum(*(np.abs(self.value + x) for x in (up, down))) < np.abs(self.value) / 16
        lopsided = np.abs(up + down) > np.abs(up - down) / 4
        return np.where(wiped & lopsided, 0, np.maximum(np.abs(up), np.abs(down)))

    # The reference's own formula

    def _where(self, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The results that may depend on an input whose magnitude passes the test."""
        marks = [test(np.abs(self.wide[n])) for n in self.arrays]
        local = self.pointwise and all(x.shape in (self.value.shape, ()) for x in marks)
        return np.asarray(sum(x if local else x.any() for x in marks) > 0)

    def _in_working(self, change: Callable[[np.ndarray], np.ndarray]) -> Args:
        moved = list(self.args)
        for n in self.arrays:
            form, x = floats.format_of(working_dtype(self.args[n].dtype)), self.wide[n]
            size = np.clip(np.abs(change(x)), form.smallest_subnormal, form.max)
            keep = ~np.isfinite(x) | (x == 0)
            moved[n] = np.where(keep, x, np.copysign(size, change(x))).astype(form.dtype)
        return tuple(moved)

    def _nearby(self) -> Iterator[Args]:
        for _ in range(3):
            factor = self.rng.uniform(0.75, 1.25)
            yield self._in_working(lambda x, factor=factor: x * factor)  # type: ignore[misc]

    @cached_property
    def _own_formula(self) -> tuple[tuple[tuple[Any, Any], ...], np.ndarray]:
        """The results of leaving the range, and the size of the formula's rounding error.

        Only inputs far from 1 excuse an overflow: exp(100) in a softmax is the kernel's fault.
        """
        form, value = self.form.accumulator, self.value
        high, low = 2.0 ** (form.max_exponent // 4), 2.0 ** (form.min_exponent // 4)
        huge = self._where(lambda x: np.isfinite(x) & (x > high))
        tiny = self._where(lambda x: (x > 0) & (x < low))
        own = self._own(self.args)
        runs = [(own, value, False)]
        runs += [(self._own(args), self._exact(args), False) for args in self._nearby()]
        if (huge | tiny).any():
            # Another order of operations leaves the range a little sooner, and so does a flush.
            shrink = 2.0 ** -(10 + self.flushes * form.precision)

            def further(x: np.ndarray) -> np.ndarray:
                return x * np.select([np.abs(x) > high, np.abs(x) < low], [1024, shrink], 1)

            farther = [self._in_working(further)]
            if not self.pointwise and huge.any():  # some order adds the terms of one sign first
                farther.append(self._in_working(lambda x: np.abs(further(x))))
            runs += [(self._own(args), self._exact(args), True) for args in farther]

        noise, overflowed, vanished = np.zeros_like(value), np.False_, np.False_
        for got, exact, far in runs:
            error, size = np.abs(got - exact), np.abs(exact)
            escaped = ~np.isfinite(got) & np.isfinite(exact)
            lost = (error > size / 2) & (size >= form.smallest_normal)
            overflowed = overflowed | (escaped & (huge | tiny)) | (lost & huge)
            vanished = vanished | (lost & (huge | tiny))
            # An error elsewhere stands for one here in proportion, or as it is if that is less.
            here = error * np.abs(value / exact)
            here = np.where(size >= form.smallest_normal, here, 0) if far else np.fmin(here, error)
            noise = np.maximum(
                noise, np.where(lost & (huge | tiny), 0, summation.finite_part(here))
            )
        unbounded = ~np.isfinite(value) | self._where(lambda x: ~np.isfinite(x))
        also = (
            (huge | tiny | unbounded, own),
            (vanished | (overflowed & huge), 0.0),
            *((overflowed & ~np.isnan(value), end) for end in (np.inf, -np.inf, np.nan)),
        )
        return also, noise

    @cached_property
    def _any_zero(self) -> Any:
        """A zero's sign counts only where it is handed on from a zero input, as by sin(-0.0)."""
        from_zero = (self.value == 0) & self._where(lambda x: x == 0)
        if not self.pointwise or not from_zero.any():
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
