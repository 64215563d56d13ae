"""Ops whose arguments differ in shape or dtype, or which give several outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format
from labkit.ops.conventions import noting_flushes
from labkit.ops.op import Args, Case, Op
from labkit.ops.signature import Signature


@dataclass(frozen=True, eq=False)
class Declared(Op):
    """`stated` is the signature, or a function of the settings that gives it.

    `reference(form, *arguments, **settings)` gets its floats wide, and gives an `Answer` for each
    output. `draw(form, rng, brief, **settings)` yields each case's family and its arrays, which
    the signature rounds.
    """

    stated: Signature | Callable[..., Signature]
    reference: Callable[..., Any]
    draw: Callable[..., Iterator[tuple[str, Any]]]
    large: Callable[[Op, Any, int], Iterator[Case]] | None = field(default=None, kw_only=True)
    standard: bool = field(default=False, kw_only=True)  # each model spells these its own way

    def __post_init__(self) -> None:
        required = sum(not argument.optional for argument in self.signature.arguments)
        object.__setattr__(self, "arity", required)

    @cached_property
    def signature(self) -> Signature:
        return self.stated(**self.settings) if callable(self.stated) else self.stated

    def _check(self, args: Args) -> None:
        if not self.signature.fits(args):
            raise ArgumentError(
                f"{self.name} takes ({self.signature}), "
                f"and these have shapes {[x.shape for x in args]}."
            )

    def answers(self, args: Args) -> tuple[Answer, ...]:
        form = self.signature.format(args)
        wide = (x.astype(form.wide) if floats.is_float(x.dtype) else x for x in args)
        answers = self.reference(form, *wide, **self.settings)
        return answers if isinstance(answers, tuple) else (answers,)

    def answer(self, args: Args) -> Answer:
        return self.answers(args)[0]

    def _outputs(self, args: Args) -> dict[str, Expected]:
        under_test, found = self.signature.format(args).dtype, {}
        answers = self.answers(args)
        for number, (output, answer) in enumerate(
            zip(self.signature.outputs, answers, strict=False)
        ):
            dtype = np.dtype(under_test if output.dtype is None else output.dtype)
            ulps = self.ulps(dtype) if floats.is_float(dtype) else 0.0
            found[output.name if len(answers) > 1 else ""] = noting_flushes(
                Expected.of(answer, dtype, ulps), args, lambda x, n=number: self.answers(x)[n].value
            )
        return found

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        for family, drawn in self.draw(form, rng, brief, **self.settings):
            pairs = zip(self.signature.arguments, drawn, strict=False)
            yield self._case(family, tuple(argument.cast(x, form.dtype) for argument, x in pairs))

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        return self.large(self, dtype, seed) if self.large else iter(())
