"""Make an op from a user's reference function, and from example arguments if there are any."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from labkit import arrays, floats
from labkit.errors import ArgumentError
from labkit.ops import ordinary
from labkit.ops.custom.example import agree, is_pointwise, roles, shaped
from labkit.ops.custom.judge import Judge
from labkit.ops.custom.op import ElementwiseReference, ExampleReference, RowReference
from labkit.ops.custom.reference import Reference, is_float
from labkit.ops.functions import UserFunction
from labkit.ops.op import Args, Op, as_array
from labkit.ops.signature import Signature
from labkit.ops.spelling import NO_LIBRARY, Spelling

_PROBE = 4099  # elements: more than the usual limits on a position


@dataclass(frozen=True)
class Recipe:
    """What the user said of an op. It becomes one when its params and inputs are known."""

    name: str
    function: Callable[..., Any]
    example: tuple[Any, ...] | None = None
    arity: int | None = None
    max_ulp: float | None = None
    spellings: Mapping[str, Spelling] | None = None
    in_torch: bool = False  # the example holds tensors

    @classmethod
    def checked(
        cls, name: str, function: Any, example: Any, arity: Any, max_ulp: Any, spellings: Any
    ) -> "Recipe":
        if max_ulp is not None and not (isinstance(max_ulp, Real) and float(max_ulp) >= 0):
            raise ArgumentError(f"max_ulp must be a number of at least 0, not {max_ulp!r}.")
        max_ulp = None if max_ulp is None else float(max_ulp)
        if arity is not None and not (isinstance(arity, int) and arity >= 1):
            raise ArgumentError(f"arity must be the number of arrays, at least 1, not {arity!r}.")
        if unknown := set(spellings or ()) - set(NO_LIBRARY):
            raise ArgumentError(f"spellings are for {', '.join(NO_LIBRARY)}, not {min(unknown)!r}.")
        if example is None:
            return cls(name, function, None, arity, max_ulp, spellings)
        example = (example,) if arrays.container_of(example) else example
        if not isinstance(example, tuple | list) or not example:
            raise ArgumentError(f"example must be a tuple of arguments, not {example!r}.")
        if arity not in (None, len(example)):
            raise ArgumentError(f"arity is {arity}, but the example has {len(example)} arguments.")
        values = [as_array(value) for value in example]
        if not any(floats.is_float(x.dtype) for x in values) or not all(x.size for x in values):
            raise ArgumentError(
                "The example needs a floating-point array, and no empty one. It has "
                f"{', '.join(f'{x.dtype}{list(x.shape)}' for x in values)}."
            )
        containers = [arrays.container_of(value) or "" for value in example]
        copies = tuple(
            value if isinstance(value, int | float | np.generic) else x
            for value, x in zip(example, values, strict=True)
        )
        in_torch = any(container.startswith("torch") for container in containers)
        return cls(name, function, copies, len(example), max_ulp, spellings, in_torch)

    def bind(self, params: Mapping[str, Any], inputs: Sequence[Sequence[Any]], dtype: Any) -> Op:
        function = UserFunction(self.function, self.in_torch)
        examples = [self.example] if self.example else inputs
        arity = self.arity or (len(inputs[0]) if inputs else _count_arrays(function, params))
        if other := {len(each) for each in examples} - {arity}:
            raise ArgumentError(
                f"{self.name} takes {arity} argument{'s' * (arity != 1)}, not {min(other)}. "
                "Give each input as a tuple of that many, and keywords in params=."
            )
        names = _names(function, arity)
        signature, tested = Signature.alike(names), np.dtype(np.float32)
        if examples:
            signature, tested = roles(names, examples[0], dtype)
        judge = Judge(Reference(function, signature, dict(params)), self.max_ulp)
        spellings = {**NO_LIBRARY, **(self.spellings or {})}
        common: dict[str, Any] = {"arity": arity, "params": dict(params), "spellings": spellings}
        op = RowReference(self.name, judge=judge, **common)
        given = [op.rounded(each, tested) for each in examples]

        uniform = all(argument.dtype is None for argument in signature.arguments)
        if self.example is None and uniform and _is_elementwise(judge.reference, given[:1]):
            reference = replace(judge.reference, signature=Signature.alike(names, broadcasts=True))
            judge = replace(judge, reference=reference, pointwise=True)
            return ElementwiseReference(self.name, self.function, judge=judge, **common)
        if not given:
            return replace(op, judge=replace(judge, pointwise=_probe(judge.reference)))
        given.sort(key=lambda args: sum(x.size for x in args) or np.inf)
        reference = replace(judge.reference, signature=shaped(judge.reference, given))
        judge = replace(judge, reference=reference, pointwise=_probe(reference))
        # Inputs of one dtype are numbers to round, and say nothing of the kernel's.
        mixed = any(x.floating and x.dtype is not None for x in signature.arguments)
        tested = tested if self.example or mixed else np.dtype(np.float32)
        return ExampleReference(self.name, judge=judge, example=given[0], tested=tested, **common)


def _positional(function: UserFunction) -> list[Any]:
    return [
        p for p in function.parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]


def _count_arrays(function: UserFunction, params: Mapping[str, Any]) -> int:
    if isinstance(function.function, np.ufunc):
        return function.function.nin
    return max(sum(p.default is p.empty and p.name not in params for p in _positional(function)), 1)


def _names(function: UserFunction, arity: int) -> list[str]:
    own = [] if isinstance(function.function, np.ufunc) else [p.name for p in _positional(function)]
    if len(own) >= arity:
        return own[:arity]
    return list("xyz"[:arity]) if arity <= 3 else [f"x{n}" for n in range(arity)]


def _probe(reference: Reference) -> bool:
    """Whether it is pointwise, on arguments that are larger than an example need be."""
    signature = reference.signature
    side = max(round(_PROBE ** (1 / max(len(signature.main.named), 1))), 3)
    lengths = dict.fromkeys(signature.lengths_of(side), side)
    if any(math.prod(x.shape(lengths)) > 16 * _PROBE for x in signature.arguments):
        return False
    form, rng = floats.format_of("float64"), np.random.default_rng(0)
    args = ordinary.arguments(signature, lengths, form, rng)
    try:  # a bias is pointwise too, if spelling it out for every row changes nothing
        shape = np.broadcast_shapes(*(x.shape for x in args))
        whole = tuple(np.broadcast_to(x, shape).copy() if x.ndim else x for x in args)
        results = (reference.exact(each, form.dtype).values() for each in (args, whole))
        return all(map(agree, *results)) and is_pointwise(reference, whole)
    except (ValueError, ArgumentError):
        return False


def _is_elementwise(reference: Reference, given: Sequence[Args]) -> bool:
    """Whether it has one float output, which is for a vector what it is for each element."""
    count, wide = len(reference.signature.arguments), np.dtype(np.float64)
    args = tuple(np.random.default_rng(0).uniform(-1, 3, (count, _PROBE)))
    if not is_pointwise(reference, args):
        return False
    try:
        together = reference.exact(args, wide)[""]
        apart = [reference.exact(tuple(x[n : n + 1] for x in args), wide)[""] for n in range(8)]
        shapes = [(reference.exact(x, wide)[""].shape, np.broadcast(*x).shape) for x in given]
    except (ArgumentError, ValueError, KeyError):
        return False
    floating = is_float(together.dtype) and together.itemsize > 1
    broadcasts = all(got == wanted for got, wanted in shapes)
    return floating and broadcasts and agree(together[:8, None], np.array(apart))
