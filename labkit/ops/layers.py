"""Ops of a model's layers, whose last arrays a kernel may or may not take: a weight, a mask."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format
from labkit.ops.declared import Declared
from labkit.ops.functions import UserFunction
from labkit.ops.op import Args, Case, Op, as_array
from labkit.ops.signature import Argument

# A parameter that defaults to None stands for an array only under a name such as these.
_ARRAY_WORDS = {"w", "weight", "gamma", "b", "bias", "beta", "mask"}
_KEYWORD_WORDS = {"axis", "dim", "eps", "epsilon", "causal", "scale"}


class Drawn(NamedTuple):
    family: str
    arrays: tuple[Any, ...]  # those past the op's last argument are dropped
    optional: str = ""  # what it tries that a kernel may decline


def array_parameters(function: Any, op: Op) -> list[tuple[str, bool]] | None:
    """The names of the arrays that a function takes, and if each is optional. None if unknown."""
    parameters = UserFunction(getattr(function, "plan", function)).parameters
    if not parameters or any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    found = []
    for p in parameters:
        words = set(p.name.lower().split("_"))
        is_keyword = p.name in op.settings or bool(words & _KEYWORD_WORDS)
        if p.name == "scale" and "scale" not in op.settings:  # JAX's name for a norm's weight
            is_keyword = False
        is_array = p.default is p.empty or (p.default is None and words & _ARRAY_WORDS)
        if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) or is_keyword or not is_array:
            break
        found.append((p.name, p.default is None))
    return found


def or_not_finite(answer: Answer, where: Any = False) -> Answer:
    """In a layer, one value that is not finite stands for any other."""
    return answer.or_not_finite(where | ~np.isfinite(answer.value))


@dataclass(frozen=True, eq=False)
class Layer(Declared):
    """`draw(op, form, rng, brief)` and `draw_large(op, form, rng)` yield `Drawn`.

    The user's inputs say which of the optional arrays there are, or else the candidate's
    parameters do. One that does not show them gets the first `usual`.
    """

    draw: Callable[..., Iterator[Any]]
    usual: int = field(default=0, kw_only=True)
    draw_large: Callable[..., Iterator[Drawn]] | None = field(default=None, kw_only=True)
    settled: bool = field(default=False, kw_only=True)

    def takes(self, name: str) -> Argument | None:
        return next((one for one in self.signature.arguments if one.name == name), None)

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        bound = super().bind(params, example)
        assert isinstance(bound, Layer)
        return bound._like([as_array(x) for x in example]) if example else bound

    def _like(self, example: Sequence[np.ndarray]) -> Self:
        """A float32 weight or mask beside half values stays float32, and so does its gradient."""
        signature = self.signature
        given = dict(zip(signature.arguments, example, strict=False))
        main = given.get(signature.main, example[0])
        is_half = floats.is_float(main.dtype) and main.itemsize == 2
        kept = {one.name for one, x in given.items() if is_half and x.dtype == np.float32}

        def typed(parts: tuple[Argument, ...], prefix: str) -> tuple[Argument, ...]:
            names = {prefix + name for name in kept}
            return tuple(replace(x, dtype=np.float32) if x.name in names else x for x in parts)

        arguments, outputs = typed(signature.arguments, ""), typed(signature.outputs, "d")
        stated = replace(signature, arguments=arguments, outputs=outputs)
        return replace(self, stated=stated, settled=True)

    def for_candidate(self, function: Any) -> Op:
        if self.settled or not callable(function):
            return self
        found = array_parameters(function, self)
        if found is None:
            least = most = max(self.usual, self.arity)
        else:
            least, most = sum(not optional for _, optional in found), max(len(found), self.arity)
        arguments = tuple(
            replace(one, optional=one.optional and place >= least)
            for place, one in enumerate(self.signature.arguments[:most])
        )
        # A function whose own default eps differs from the op's is told the op's.
        names = {p.name for p in UserFunction(getattr(function, "plan", function)).parameters}
        told = {"eps": self.settings["eps"]} if "eps" in names & self.settings.keys() else {}
        stated = replace(self.signature, arguments=arguments)
        return replace(self, stated=stated, params={**self.params, **told}, settled=True)

    def beside(self, function: Any) -> Op:
        return self.for_candidate(function)

    def _check(self, args: Args) -> None:
        super()._check(args)
        if any(x.shape[-1:] == (0,) for x in args):
            raise ArgumentError(f"{self.name} of no elements is undefined. Give it some.")

    def _outputs(self, args: Args) -> dict[str, Expected]:
        """A loss or a sum over the rows may be left in float32, as may what float32 went into."""
        mixed = len({x.dtype for x in args if floats.is_float(x.dtype)}) > 1
        axes = max(x.ndim for x in args)
        return {
            name: replace(expected, may_be_float32=mixed or expected.want.ndim < axes)
            for name, expected in super()._outputs(args).items()
        }

    def _rounded(self, drawn: Drawn, form: Format) -> Args:
        pairs = zip(self.signature.arguments, map(np.asarray, drawn.arrays), strict=False)
        return tuple(x if x.dtype == bool else one.cast(x, form.dtype) for one, x in pairs)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        for drawn in self.draw(self, form, rng, brief):
            args = self._rounded(drawn, form)
            fewest = self.arity if drawn.family == "ordinary" else len(args)
            for count in range(len(args), fewest - 1, -1):
                yield Case(drawn.family, args[:count], self.outputs(args[:count]), drawn.optional)

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        form, rng = floats.format_of(dtype), np.random.default_rng(seed)
        for drawn in self.draw_large(self, form, rng) if self.draw_large else ():
            if args := self.fit(self._rounded(drawn, form)):
                yield self._case(drawn.family, args)
