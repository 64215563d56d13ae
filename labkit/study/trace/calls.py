"""What labkit knows of torch's ops, and one call of one."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

_BLANK = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty"}
_BLANK |= {"new_empty_strided"}
# These take no more than the shape of their first argument, or overwrite it unread.
_SHAPE_ONLY = {"copy", "fill", "zero", "new_zeros", "new_ones", "new_full", "_foreach_zero"}
_SHAPE_ONLY |= {"uniform", "normal", "random", "exponential", "_foreach_copy"}
# These choose among elements, so that to drop a NaN is no loss unless it swayed the choice.
_SELECTING = {"where", "masked_fill"}
_ALSO_POINTWISE = {"_to_copy", "copy", "clone", *_SELECTING}
# Ops that are not pointwise, and should answer for every NaN that they are given.
_LOSING = {"nansum", "nanmedian", "argmax", "argmin"}
_MEANT_FOR_NAN = {"nansum", "nanmedian", "nan_to_num", "isnan"}
_PLAIN = (Tensor, torch.nn.Parameter)


@dataclass(frozen=True)
class Traits:
    name: str
    is_view: bool
    is_blank: bool
    is_pointwise: bool
    can_lose_nan: bool
    is_meant_for_nan: bool
    can_run_twice: bool
    written: frozenset[int | str]  # the places and names of the arguments that it changes
    unread: frozenset[int | str]


@cache
def traits_of(op: Any) -> Traits:
    schema = op._schema
    name = schema.name.partition("::")[2].removesuffix("_")
    changed = [
        (n, x) for n, x in enumerate(schema.arguments) if x.alias_info and x.alias_info.is_write
    ]
    unread: set[int | str] = {x.name for _, x in changed if x.is_out}
    fills = name in _SHAPE_ONLY or name in _BLANK or name.endswith("_like")
    if (fills and (changed or name != "normal")) or (name == "bernoulli" and changed):
        unread.add(0)
    is_pointwise = torch.Tag.pointwise in op.tags or name in _ALSO_POINTWISE
    selects = name in _SELECTING or name.endswith("_backward")
    is_torchs = op.namespace == "aten"
    return Traits(
        f"{op.namespace}.{op.overloadpacket.__name__}",
        is_view=(op.is_view and name != "lift_fresh") or torch.Tag.inplace_view in op.tags,
        is_blank=name in _BLANK,
        is_pointwise=is_pointwise,
        can_lose_nan=(is_pointwise and not selects) or name in _LOSING or not is_torchs,
        is_meant_for_nan=name in _MEANT_FOR_NAN,
        can_run_twice=is_torchs and torch.Tag.nondeterministic_seeded not in op.tags,
        written=frozenset(key for n, x in changed for key in (n, x.name)),
        unread=frozenset(unread),
    )


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def is_readable(x: Tensor) -> bool:
    """Whether its memory holds its values, as that of a sparse or a distributed one does not."""
    is_dense = x.layout is torch.strided and not (x.is_meta or x.is_nested or x.is_quantized)
    return type(x) in _PLAIN and is_dense


@dataclass
class Call:
    op: Any
    traits: Traits
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def _tensors(self, chosen: Callable[[int | str], bool]) -> list[Tensor]:
        arguments: tuple[Any, ...] = (*enumerate(self.args), *self.kwargs.items())
        return [x for key, value in arguments if chosen(key) for x in tensors_in(value)]

    def read(self) -> list[Tensor]:
        unread = self.traits.unread
        if self.kwargs.get("beta") == 0:  # as in BLAS, the term that it scales is not read
            unread |= {0}
        return self._tensors(lambda key: key not in unread)

    def written(self) -> list[Tensor]:
        return self._tensors(self.traits.written.__contains__) if self.traits.written else []

    def outputs(self, result: Any) -> list[Tensor]:
        return list({id(x): x for x in (*tensors_in(result), *self.written())}.values())

    def numbers(self) -> list[float]:
        """The arguments that are Python's own floats. A mask's -inf is usually one."""
        return [x for x in (*self.args, *self.kwargs.values()) if isinstance(x, float)]

    def has_number(self, test: Callable[[float], bool] = math.isinf) -> bool:
        return any(map(test, self.numbers()))

    def in_float64(self, value_of: Callable[[Tensor], Tensor | None]) -> list[Tensor] | None:
        """The outputs from other values of the tensors. None if they cannot be had."""

        def widened(x: Any) -> Any:
            if isinstance(x, Tensor):
                value: Any = value_of(x)
                return value.to(widened(x.dtype), copy=True)
            return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

        with suppress(Exception):  # A value is lost, or the op has no float64.
            if self.traits.can_run_twice:
                wide = Call(self.op, self.traits, *tree_map(widened, (self.args, self.kwargs)))
                return wide.outputs(self.op(*wide.args, **wide.kwargs))
        return None

    def by_tensor(self, result: Any) -> Iterator[tuple["Call", Any]]:
        """An optimizer's `_foreach_` op as one call for each tensor in its lists."""
        if "._foreach_" not in self.traits.name:
            yield self, result
            return
        count = len(self.args[0])
        for n in range(count):
            args = tuple(x[n : n + 1] if isinstance(x, list | tuple) else x for x in self.args)
            yield Call(self.op, self.traits, args, self.kwargs), result and result[n : n + 1]
