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
from labkit.ops.second_look import with_second_look
from labkit.ops.shrinking import Args

DEFAULT_ULPS = 8.0  # room for a formula of a few library calls

_DRAWS = 3
_MORE_DRAWS = 16  # for a near miss, which a few unlucky draws could have caused
_NEAR = 16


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
        discrete = not floats.is_float(dtype) or dtype.itemsize == 1
        if discrete:
            answer = budget.neighbours(0 if fixed else 2 * _DRAWS)
        else:
            answer = budget.answer(0 if fixed else _DRAWS)
        verdict = self._expected(args, name, answer, dtype).judge(got, max_ulp)
        if verdict.ok or fixed or discrete or self.pointwise or not _is_near_miss(verdict):
            return verdict
        return self._expected(args, name, budget.answer(_MORE_DRAWS), dtype).judge(got)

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
    return bool((near | (verdict.kind == Kind.OK)).all())
