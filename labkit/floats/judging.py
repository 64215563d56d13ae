"""Hold a result against the right answer, element by element."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from labkit.floats.formats import format_of, is_float, is_subnormal, same_bits
from labkit.floats.kinds import Kind
from labkit.floats.ulps import round_to, ulp_of

CORRECTLY_ROUNDED = 0.5


@dataclass(frozen=True)
class Answer:
    """What a reference says: the exact value, and what else a sound implementation may give.

    Every field but `value` broadcasts to the shape of `value`.
    """

    value: np.ndarray
    slack: Any = 0.0  # absolute error allowed on top of the op's ULPs
    also: tuple[tuple[Any, Any], ...] = ()  # (where, value): other results that are accepted
    any_zero: Any = False  # where a zero may have either sign
    undefined: Any = False  # where any result is accepted
    bias: Any = 0.0  # a further error that is allowed in one direction only, with its sign

    def or_not_finite(self, where: Any) -> "Answer":
        """Where a step may overflow, or infinities meet, the order decides what comes of it."""
        ends = ((where, end) for end in (np.inf, -np.inf, np.nan))
        return replace(self, also=(*self.also, *ends))

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Answer":
        """The same answer with its elements rearranged by `change`."""

        def moved(part: Any) -> Any:
            if np.ndim(part) == 0:
                return part
            return change(np.broadcast_to(part, np.shape(self.value)))

        also = tuple((moved(where), moved(value)) for where, value in self.also)
        rest = map(moved, (self.any_zero, self.undefined, self.bias))
        return Answer(change(np.asarray(self.value)), moved(self.slack), also, *rest)


@dataclass(frozen=True)
class Verdict:
    """`kind` and `ulp` have the result's shape, or are empty if it is wrong as a whole."""

    got: np.ndarray
    want: np.ndarray
    kind: np.ndarray
    ulp: np.ndarray
    whole: Kind = Kind.OK
    expected: "Expected | None" = None  # what judged it

    @property
    def ok(self) -> bool:
        return self.whole is Kind.OK and not self.kind.any()

    @cached_property
    def worst_ulp(self) -> float:
        """NaN if no error could be measured."""
        return float(np.fmax.reduce(self.ulp, axis=None, initial=np.nan))


@dataclass(frozen=True)
class Expected:
    """An answer made ready to judge many results, with nothing wider than float64 left in it."""

    want: np.ndarray  # correctly rounded
    unit: Any = 1.0  # one ULP of the exact value
    offset: Any = 0.0  # exact - want in ULPs, measured from the largest value if want overflowed
    budget: Any = 0.0  # in ULPs, the slack included
    slack: Any = 0.0  # absolute
    also: tuple[np.ndarray, ...] = ()  # each equals `want` wherever there is no other choice
    any_zero: Any = False
    undefined: Any = False
    bias: Any = 0.0  # absolute, and signed
    # The answer when subnormal inputs are read as zero. Only a wrong result needs it worked out.
    if_flushed: Callable[[], np.ndarray] | None = None
    dtype_kinds: str = ""  # accept every dtype of these NumPy kinds, such as "iu" for an index
    # What `take` took it from, which so stays alive for whoever has a weak reference to it.
    part_of: "Expected | None" = field(default=None, repr=False)
    may_be_float32: bool = False  # in place of a half type; it is then rounded, and judged
    mismatch: Any = Kind.INACCURATE  # what a wrong element is called, when it is not a float

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, answer: Answer, dtype: Any, ulps: float = CORRECTLY_ROUNDED) -> "Expected":
        exact = np.asarray(answer.value)
        if not is_float(dtype):
            want = exact.astype(dtype)
            also = tuple(np.where(where, value, want).astype(dtype) for where, value in answer.also)
            return cls(want, also=also, undefined=answer.undefined)
        form = format_of(dtype)
        want, unit = round_to(exact, dtype), ulp_of(exact, dtype)
        anchor = np.clip(want.astype(np.float64), -form.max, form.max)
        extra = np.asarray(answer.slack / unit, dtype=np.float64)
        also = tuple(
            np.where(where, round_to(value, dtype), want)
            for where, value in answer.also
            if np.any(where)
        )
        return cls(
            want,
            unit,
            offset=np.asarray((exact - anchor) / unit, dtype=np.float64),
            budget=ulps + np.where(np.isfinite(exact) & (extra > 0), extra, 0.0),
            slack=np.asarray(answer.slack, dtype=np.float64),
            also=also,
            any_zero=answer.any_zero,
            undefined=answer.undefined,
            bias=np.asarray(answer.bias, dtype=np.float64),
        )

    @classmethod
    @np.errstate(invalid="ignore")
    def exactly(cls, want: np.ndarray) -> "Expected":
        """Accept these values and no others."""
        if not is_float(want.dtype):
            return cls(want)
        values = want.astype(np.float64)
        return cls(want, ulp_of(values, want.dtype), np.where(np.isinf(values), values, 0.0))

    def take(self, picks: np.ndarray | int) -> "Expected":
        """What is expected of these positions along the result's first axis."""
        taken: dict[str, Any] = {
            name: x[picks, ...] if isinstance(x, np.ndarray) and x.ndim else x
            for name, x in vars(self).items()
        }
        if whole := self.if_flushed:
            taken["if_flushed"] = lambda: whole()[picks, ...]
        taken |= {"also": tuple(other[picks, ...] for other in self.also), "part_of": self}
        return type(self)(**taken)

    @np.errstate(all="ignore")
    def judge(self, got: Any, max_ulp: float | None = None) -> Verdict:
        """Classify each element of `got`. `max_ulp` replaces the budget, conditioning included."""
        if type(got) is float and is_float(self.want.dtype):  # a Python float has no dtype
            got = round_to(got, self.want.dtype)
        got = np.asarray(got)
        if self.may_be_float32 and got.dtype == np.float32 and self.want.itemsize == 2:
            got = round_to(got, self.want.dtype)
        if whole := self._misfit(got):
            return Verdict(got, self.want, np.zeros(0, np.uint8), np.zeros(0), whole, self)
        if is_float(self.want.dtype):
            kind, ulp = self._classify(got, max_ulp)
        else:
            kind = np.where(got == self.want, Kind.OK, self.mismatch).astype(np.uint8)
            ulp = np.full(got.shape, np.nan)
        if np.count_nonzero(kind):
            accepted = np.broadcast_to(self.undefined, got.shape)
            for other in self.also:
                accepted = accepted | same_bits(got, other) | ((got == other) & self.any_zero)
            ulp = np.where(accepted & (kind != Kind.OK), np.nan, ulp)
            kind[accepted] = Kind.OK
        return Verdict(got, self.want, kind, ulp, expected=self)

    def _misfit(self, got: np.ndarray) -> Kind:
        kind = "f" if is_float(got.dtype) else got.dtype.kind
        if got.dtype != self.want.dtype and kind not in self.dtype_kinds:
            return Kind.WRONG_DTYPE
        return Kind.OK if got.shape == self.want.shape else Kind.WRONG_SHAPE

    def _classify(self, result: np.ndarray, max_ulp: float | None) -> tuple[np.ndarray, np.ndarray]:
        # Nearly every result is right, and this is all that it takes to see that.
        error = result.astype(np.float64)
        not_zero = error != 0
        error -= self.want
        error /= self.unit
        error -= self.offset
        np.abs(error, out=error)
        within = (error < (self.budget if max_ulp is None else max_ulp)) & not_zero
        if within.all() or (within | same_bits(result, self.want)).all():
            return np.zeros(result.shape, np.uint8), error

        got, want = result.astype(np.float64), self.want.astype(np.float64)
        form = format_of(result.dtype)
        excess = self._steps(got) - self._steps(want, past=0) - self.offset
        error = np.abs(excess)
        ulp = np.where(np.isfinite(got) & np.isfinite(want), error, np.nan)
        within = self._within(got, want, excess, max_ulp)
        plainly_fine = same_bits(result, self.want) | (within & (got != 0))
        zeros = (got == 0) & (want == 0)
        underflowed = is_subnormal(self.want) & (got == 0)
        skipped = is_subnormal(self.want) & (np.abs(got) == form.smallest_normal)
        rules = [
            (plainly_fine, Kind.OK),
            (np.isnan(got), Kind.SPURIOUS_NAN),
            (np.isnan(want), Kind.LOST_NAN),
            (zeros & self.any_zero, Kind.OK),
            (zeros, Kind.ZERO_SIGN),
            (underflowed & (error > self.budget), Kind.FLUSHED),  # however large max_ulp is
            (within, Kind.OK),
            (np.isinf(got), Kind.SPURIOUS_INF),
            (np.isinf(want), Kind.LOST_INF),
            (underflowed | skipped, Kind.FLUSHED),
        ]
        conditions, kinds = zip(*rules, strict=True)
        kind = np.select(conditions, kinds, Kind.INACCURATE).astype(np.uint8)
        if self.if_flushed and (kind == Kind.INACCURATE).any():
            kind[(kind == Kind.INACCURATE) & (result == self.if_flushed())] = Kind.FLUSHED
        return kind, ulp

    def _within(self, got: Any, want: Any, excess: Any, max_ulp: float | None) -> np.ndarray:
        error, budget, slack = np.abs(excess), self.budget, self.slack
        if max_ulp is not None:
            budget = max_ulp
        elif np.any(self.bias):
            bias = np.fmax(self.bias * np.sign(excess), 0)
            budget, slack = budget + bias / self.unit, slack + bias
        # A correctly rounded result must also break ties the right way.
        within = (error <= budget) & (budget != CORRECTLY_ROUNDED) & np.isfinite(self.offset)
        if max_ulp is not None:
            return within
        # Around zero a float64 ULP is so small that error and budget can both overflow.
        overflowed = np.isinf(error) & ~(np.abs(got - want) <= slack)
        return within & ~overflowed

    def _steps(self, x: np.ndarray, past: int = 1) -> np.ndarray:
        """x in ULPs. Infinity is `past` the largest value, so that a near miss may overflow."""
        largest = format_of(self.want.dtype).max
        beyond = np.where(np.isinf(x), np.copysign(past, x), 0)
        return np.clip(x, -largest, largest) / self.unit + beyond
