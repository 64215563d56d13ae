"""The ops that users' references become."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format
from labkit.ops.cases import rows
from labkit.ops.custom.example import agree, is_pointwise
from labkit.ops.custom.judge import Judge
from labkit.ops.elementwise import Direct
from labkit.ops.layout import SHORT
from labkit.ops.op import Args, Case, Op
from labkit.ops.shrinking import laid_out_like
from labkit.ops.signature import Signature
from labkit.ops.varying import Drawn, Varying

_LARGE_EXAMPLE = 2**20  # elements

# A reference that takes this long, and this long an element, is not linear or not vectorised.
_SLOW_SECONDS = 0.25
_SLOW_SECONDS_AN_ELEMENT = 2e-6


@dataclass(frozen=True, eq=False)
class _FromReference(Op):
    judge: Judge = field(kw_only=True)
    # Filled as cases are made, and shared by the variants of one op.
    left_out: dict[str, None] = field(default_factory=dict, kw_only=True)

    @property
    def untried(self) -> tuple[str, ...]:
        return tuple(self.left_out)

    @cached_property
    def signature(self) -> Signature:
        return self.judge.reference.signature

    def ulps(self, dtype: Any) -> float:
        return self.judge.ulps

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        reference = replace(self.judge.reference, params=dict(params))
        return replace(self, params=dict(params), judge=replace(self.judge, reference=reference))

    def assuming(self, multiple_of: Any = None, assume: Any = None, ftz: Any = False) -> Op:
        op = replace(self, judge=replace(self.judge, flushes=True)) if ftz is True else self
        return Op.assuming(op, multiple_of, assume, ftz)

    def for_candidate(self, function: Any) -> Op:
        if function is not self.judge.reference.function.function:
            return self
        return replace(self, judge=replace(self.judge, itself=True))

    @property
    def calls_users_code(self) -> bool:
        return True

    @property
    def assumptions(self) -> tuple[str, ...]:
        itself = "the reference, which is also a candidate, is right by definition"
        return (*super().assumptions, *(itself,) * self.judge.itself)

    def answer(self, args: Args) -> Answer:
        outputs = self.judge.reference.exact(args, self.signature.format(args).wide)
        return Answer(next(iter(outputs.values())))

    def _outputs(self, args: Args) -> dict[str, Expected]:
        return self.judge.outputs(args)

    def _varying(self, signature: Signature, form: Format, rng: np.random.Generator) -> Varying:
        slow_from: list[int] = []

        def usable(args: Args) -> bool:
            longest = max(max(x.shape, default=1) for x in args)
            if longest > min(slow_from, default=longest) or not (fitted := self.fit(args)):
                return False
            start = time.thread_time()
            taken = self.judge.reference.takes(fitted)
            allowed = _SLOW_SECONDS_AN_ELEMENT * sum(x.size for x in args)
            if time.thread_time() - start > max(_SLOW_SECONDS, allowed) and longest > SHORT:
                slow_from.append(longest)
                self.left_out[f"lengths above {longest:,}, for which the reference is slow"] = None
            return taken

        return Varying(signature, form, rng, usable)

    def _taken(self, drawn: Iterable[tuple[str, Args]]) -> Iterator[Case]:
        for family, given in drawn:
            if args := self.fit(given):
                try:
                    yield self._case(family, args)
                except ArgumentError:
                    self.left_out["values on which the reference raises"] = None


@dataclass(frozen=True, eq=False)
class ElementwiseReference(_FromReference, Direct):
    """A bare reference that was seen to work element by element."""

    @np.errstate(all="ignore")
    def wide(self, *args: np.ndarray) -> np.ndarray:
        return self.judge.reference.exact(args, args[0].dtype)[""].astype(args[0].dtype)

    def _picked(self, family: str, args: Args, of_pool: Expected, picks: np.ndarray) -> Case:
        # Each case has a run of its own, since position may yet matter in a longer array.
        return self._case(family, args)

    def batched(self) -> Op | None:
        rng = np.random.default_rng(0)
        matrices = tuple(rng.uniform(0.25, 3, (self.arity, 31, 33)))
        return super().batched() if is_pointwise(self.judge.reference, matrices) else None

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        if self.in_matrices:
            return
        form, rng = floats.format_of(dtype), np.random.default_rng(seed)
        for case in self._taken(self._varying(self.signature, form, rng).large()):
            yield case
            if is_pointwise(self.judge.reference, case.args):  # then a tile stands for the rest
                yield from islice(super().large_cases(dtype, seed), 1, None)


@dataclass(frozen=True, eq=False)
class ExampleReference(_FromReference):
    """A reference whose signature came from an example, and whose cases come from that."""

    example: Args = field(kw_only=True)
    tested: np.dtype = field(kw_only=True)

    @property
    def dtype(self) -> np.dtype:
        return self.tested

    @property
    def untried(self) -> tuple[str, ...]:
        tied = "unequal lengths for axes that are equal in the example"
        return (*super().untried, *(tied,) * bool(self.signature.square))

    def _example(self, form: Format, large: bool) -> Drawn:
        if (max(x.size for x in self.example) > _LARGE_EXAMPLE) == large:
            pairs = zip(self.signature.arguments, self.example, strict=True)
            yield "the example", tuple(argument.cast(x, form.dtype) for argument, x in pairs)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        drawn = self._varying(self.signature, form, rng).cases(brief, self.judge.pointwise)
        return self._taken(chain(self._example(form, large=False), drawn))

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        form, rng = floats.format_of(dtype), np.random.default_rng(seed)
        drawn = self._varying(self.signature, form, rng).large()
        return self._taken(chain(self._example(form, large=True), drawn))


@dataclass(frozen=True, eq=False)
class RowReference(_FromReference):
    """A bare reference that is not elementwise. Its arguments are taken to be rows alike."""

    in_matrices: bool = field(default=False, kw_only=True)

    @property
    def _of_matrices(self) -> Signature:
        arguments = tuple(replace(x, dims="rows n") for x in self.signature.arguments)
        return Signature(arguments, lengths={"rows": 3, "n": 40})

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        if self.in_matrices:
            varying = self._varying(self._of_matrices, form, rng)
            drawn = chain(self._telling_rows(varying), varying.cases(brief))
            return self._taken((family, _same_in_every_row(args)) for family, args in drawn)
        fitted = ((family, self.fit(args)) for family, args in self._rows(form, rng, brief))
        return (self._case(family, args) for family, args in fitted if args)

    def _telling_rows(self, varying: Varying) -> Drawn:
        """A first case that shows a candidate which reads a matrix as one long row."""
        wide, reference = np.dtype(np.float64), self.judge.reference
        for length in (40, SHORT, 65537):
            if args := varying.drawn({"rows": 3, "n": length}):
                args = _same_in_every_row(args)
                by_row = reference.exact(args, wide).values()
                as_one = reference.exact(tuple(x.ravel() for x in args), wide).values()
                if not all(
                    agree(a.ravel(), b.ravel()) for a, b in zip(by_row, as_one, strict=True)
                ):
                    yield "ordinary", args
                    return

    def _rows(self, form: Format, rng: np.random.Generator, brief: bool) -> Drawn:
        axis = self.params.get("axis")
        first = rows.batches(form, rng, brief, many=axis is not None)
        for families, x in chain(first, rows.later_batches(form, rng, brief)):
            batch = (x, *(rows.companion(x, rng) for _ in range(self.arity - 1)))
            yield from rows.laid_out(families, batch, axis)
        if self.arity > 1:
            for family, batch in Varying(self._of_matrices, form, rng).values(brief):
                yield from islice(rows.laid_out([family] * len(batch[0]), batch, axis), 2)

    def batched(self) -> Op | None:
        if self.in_matrices or "axis" in self.params or not self._works_by_row():
            return None
        return replace(self, in_matrices=True)

    def _works_by_row(self) -> bool:
        batch = np.random.default_rng(0).uniform(0.25, 3, (self.arity, 3, 40))
        args = _same_in_every_row(tuple(batch))
        reference, wide = self.judge.reference, np.dtype(np.float64)
        try:
            together = reference.exact(args, wide)
            apart = [reference.exact(row, wide) for row in zip(*args, strict=True)]
            stacked = [np.stack([row[name] for row in apart]) for name in together]
        except (ArgumentError, ValueError):
            return False
        return all(map(agree, stacked, together.values()))

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        form, rng = floats.format_of(dtype), np.random.default_rng(seed)
        if self.params.get("axis") is None and not self.in_matrices:
            return self._taken(self._varying(self.signature, form, rng).large())
        drawn = self._varying(self._of_matrices, form, rng).large()
        if self.in_matrices:
            return self._taken((family, _same_in_every_row(args)) for family, args in drawn)
        return self._taken(drawn if self.params["axis"] in (0, 1, -1) else ())


def _same_in_every_row(args: Args) -> Args:
    """Nothing says whether a later argument is a weight or has rows, so both readings agree."""
    return (args[0], *(laid_out_like(np.broadcast_to(x[0], x.shape), x) for x in args[1:]))
