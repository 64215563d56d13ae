"""Judge results against a user's reference. The costly part of a budget waits until it matters."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import CORRECTLY_ROUNDED, Answer, Expected, Kind, Verdict
from labkit.ops.conventions import noting_flushes
from labkit.ops.custom.budget import Budget
from labkit.ops.custom.reference import Reference, is_float
from labkit.ops.custom.ties import tied
from labkit.ops.second_look import with_second_look
from labkit.ops.shrinking import Args

DEFAULT_ULPS = 8.0  # room for a formula of a few library calls

_NEAR = 16  # times the budget
_TIPPING_DRAWS = 6


@dataclass(frozen=True, eq=False)
class Judge:
    reference: Reference
    max_ulp: float | None
    pointwise: bool = False
    flushes: bool = False  # the kernel flushes subnormals, and means to
    itself: bool = False  # the candidate is the reference

    @property
    def ulps(self) -> float:
        return DEFAULT_ULPS if self.max_ulp is None else self.max_ulp

    def outputs(self, args: Args) -> dict[str, Expected]:
        form = self.reference.signature.format(args)
        values, given = self.reference.widest(args, form.wide)
        found = {}
        for name, value in values.items():
            cast = value.dtype not in given and value.itemsize < 8
            dtype = value.dtype if cast or not is_float(value.dtype) else form.dtype
            # Among several outputs, a cast is how the reference states a dtype.
            pinned = not is_float(dtype) or (cast and len(values) > 1)
            if is_float(dtype):
                value = value.astype(form.wide)
            first = self._expected(args, name, Answer(value), dtype)
            found[name] = with_second_look(first, partial(self._look, args, name, value, pinned))
        return found

    def _expected(self, args: Args, name: str, answer: Answer, dtype: np.dtype) -> Expected:
        if not floats.is_float(dtype):
            expected = Expected.of(answer, dtype)
            if dtype.kind == "b":
                return expected
            kind = Kind.INACCURATE if dtype.itemsize == 1 else Kind.WRONG_INDEX
            return replace(expected, dtype_kinds="iu", mismatch=kind)
        expected = Expected.of(
            answer, dtype, self.ulps if dtype.itemsize > 1 else CORRECTLY_ROUNDED
        )
        wide = self.reference.signature.format(args).wide
        return noting_flushes(expected, args, lambda x: self.reference.exact(x, wide)[name])

    @np.errstate(all="ignore")
    def _look(
        self,
        args: Args,
        name: str,
        value: np.ndarray,
        pinned: bool,
        verdict: Verdict,
        max_ulp: float | None,
    ) -> Verdict:
        got, dtype = verdict.got, verdict.want.dtype
        if verdict.whole is Kind.WRONG_DTYPE and not pinned and self._may_be(args, name, got.dtype):
            dtype = got.dtype
            verdict = self._expected(args, name, Answer(value), dtype).judge(got, max_ulp)
        if verdict.whole or verdict.ok:
            return verdict
        fixed = max_ulp is not None or self.max_ulp is not None
        if self.itself and not fixed and (native := self._native(args, name)) is not None:
            answer = Answer(value, also=((True, native),))
            return self._expected(args, name, answer, dtype).judge(got)
        budget = Budget(self.reference, args, name, value, self.pointwise, self.flushes)
        if not floats.is_float(dtype) or dtype.itemsize == 1:
            answer = budget.neighbours(0 if fixed else _TIPPING_DRAWS)
            if dtype.kind in "iu" and dtype.itemsize > 1:
                answer = replace(answer, undefined=tied(self.reference, args, name, value, got))
            return self._expected(args, name, answer, dtype).judge(got, max_ulp)
        if fixed:
            return self._expected(args, name, budget.without_slack(), dtype).judge(got, max_ulp)
        doubtful = verdict.kind != Kind.OK
        for answer in budget.widening():
            again = self._rejudged(answer, got, doubtful)
            if again.ok:
                break
        if not again.ok and (_is_near_miss(again) or np.any(budget.unsettled)):
            again = self._rejudged(answer := budget.after_more_draws(), got, doubtful)
        if not again.ok:
            return self._expected(args, name, answer, dtype).judge(got)
        ulp = np.array(verdict.ulp)
        ulp[doubtful] = again.ulp
        return replace(verdict, kind=np.zeros_like(verdict.kind), ulp=ulp)

    def _rejudged(self, answer: Answer, got: np.ndarray, which: np.ndarray) -> Verdict:
        return Expected.of(answer.map(lambda x: x[which]), got.dtype, self.ulps).judge(got[which])

    def _native(self, args: Args, name: str) -> np.ndarray | None:
        try:
            return self.reference.native(args).get(name)
        except ArgumentError:
            return None

    def _may_be(self, args: Args, name: str, dtype: np.dtype) -> bool:
        """A plain reference leaves open whether float16 times float32 is the one or the other."""
        signature = self.reference.signature
        form = signature.format(args)
        if not floats.is_float(dtype):
            return False
        shapes = {x.dims for x in signature.arguments if x.dtype is None}
        statistic = any(x.name == name and x.dims not in shapes for x in signature.outputs)
        if dtype == form.dtype or (statistic and dtype == form.accumulator.dtype):
            return True
        native = self._native(args, name)
        fixed = {
            np.dtype(x.dtype) for x in signature.arguments if x.floating and x.dtype is not None
        }
        return dtype in fixed if native is None else dtype == native.dtype


def _is_near_miss(verdict: Verdict) -> bool:
    assert verdict.expected
    near = verdict.ulp < _NEAR * verdict.expected.budget
    return bool(near[verdict.kind != Kind.OK].mean() > 0.5)
