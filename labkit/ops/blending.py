"""alpha * result + beta * old output, where beta = 0 promises not to read the old output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Format
from labkit.ops.cases.values import ordinary
from labkit.ops.op import Args, Case, Index, Op, format_among, widened
from labkit.ops.params import check_params
from labkit.ops.spelling import NO_LIBRARY

BLEND_DEFAULTS = {"alpha": 1.0, "beta": 0.0}
_LONGEST_CASE = 4097


def blend(form: Format, new: Answer, ulps: float, old: Any, alpha: float, beta: float) -> Answer:
    """`new` is right to within `ulps`, and may have been stored in `form` before it is scaled."""
    kept = beta * old if beta else np.zeros_like(old)
    scaled = alpha * new.value
    slack = abs(alpha) * (new.slack + ulps * floats.ulp_of(new.value, form.dtype))
    if (alpha, beta) != (1, 0):
        # Each of the two factors, the two products and the sum may be rounded.
        slack = slack + 3 * form.unit_roundoff * (np.abs(scaled) + np.abs(kept))
        slack = slack + form.smallest_subnormal
    also = [(where, alpha * value + kept) for where, value in new.also]
    if alpha == 0:  # some libraries then skip the new result, and some multiply it
        also.append((True, kept))
    terms = np.abs([new.value, scaled, kept])
    overflowed = (np.isfinite(terms) & (terms > form.max)).any(axis=0)
    answer = Answer(scaled + kept, slack, tuple(also), True, new.undefined, alpha * new.bias)
    return answer.or_not_finite(overflowed)


def old_outputs(
    form: Format, shape: tuple[int, ...], beta: float, rng: np.random.Generator
) -> np.ndarray:
    """What the output holds beforehand: poison if it must not be read, else mostly numbers."""
    poison = floats.round_to(rng.choice([np.nan, np.inf, -np.inf], shape), form.dtype)
    if beta == 0:
        return poison
    return np.where(rng.random(shape) < 0.05, poison, ordinary(form, shape, rng))


@dataclass(frozen=True, eq=False)
class Blended(Op):
    """Another op, blended as cuDNN does it."""

    inner: Op

    @classmethod
    def of(cls, op: Op, params: Mapping[str, Any]) -> "Blended":
        defaults = {**op.defaults, **BLEND_DEFAULTS}
        check_params(op.name, params, defaults)
        inner = op.bind({key: params[key] for key in params if key not in BLEND_DEFAULTS})
        arity = op.arity + 1
        return cls(
            op.name, inner, arity=arity, defaults=defaults, params=params, spellings=NO_LIBRARY
        )

    def batched(self) -> Op | None:
        inner = self.inner.batched()
        return replace(self, inner=inner) if inner and self.inner.blendable else None

    def _usual_names(self, count: int) -> list[str]:
        return [*self.inner.argument_names(count - 1), "out"]

    @property
    def blends(self) -> bool:
        return True

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        return replace(self.of(self.inner, params), spellings=self.spellings)

    def _check(self, args: Args) -> None:
        if len(args) != self.arity or len({arg.shape for arg in args}) > 1:
            raise ArgumentError(
                f"With alpha and beta, {self.name} takes {self.arity} arrays of one shape, the old "
                f"output last. These have shapes {[arg.shape for arg in args]}."
            )

    def answer(self, args: Args) -> Answer:
        form, settings = format_among(args), self.settings
        new, old = self.inner.answer(args[:-1]), widened(args)[-1]
        ulps = self.inner.ulps(form.dtype)
        return blend(form, new, ulps, old, settings["alpha"], settings["beta"])

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        seen = set()
        for case in self.inner._cases(form, rng, brief):
            shape = case.args[0].shape
            # The inner op's own cases test its values. Long ones are needed once, for their size.
            if shape in seen and case.args[0].size > _LONGEST_CASE:
                continue
            seen.add(shape)
            args = (*case.args, old_outputs(form, shape, self.settings["beta"], rng))
            yield Case(case.family, args, self.expect(args))

    def inputs_at(self, args: Args, index: Index) -> tuple[Any, ...]:
        return self.inner.inputs_at(args, index)

    def _shorter(self, args: Args, index: Index) -> Iterator[Args]:
        return self.inner._shorter(args, index)

    def _simpler(self, args: Args, index: Index) -> Iterator[Args]:
        return self.inner._simpler(args, index)
