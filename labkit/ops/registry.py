"""Find an op by name."""

import difflib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from labkit.errors import ArgumentError
from labkit.ops import catalogue
from labkit.ops.blending import BLEND_DEFAULTS, Blended
from labkit.ops.custom import Recipe
from labkit.ops.op import Op
from labkit.ops.spelling import Spelling

_registered: dict[str, Recipe] = {}


@cache
def _built_in() -> dict[str, Op]:
    modules = pkgutil.iter_modules(catalogue.__path__, f"{catalogue.__name__}.")
    return {op.name: op for module in modules for op in import_module(module.name).OPS}


def names() -> list[str]:
    return sorted(_built_in() | _registered)


def get(
    op: str | Op | Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    example: Sequence[Any] | None = None,
    inputs: Sequence[Sequence[Any]] | None = None,
    dtype: Any = None,
) -> Op:
    """The op with this name or reference, with `params` bound.

    `inputs` are the user's own argument tuples, and `example` is one of them. A reference takes
    its signature from them, with `dtype` as the one under test if they leave that open.
    """
    if not isinstance(params, Mapping | None):
        raise ArgumentError(f"params must be a dict of keywords, not {params!r}.")
    inputs = inputs or ([example] if example else [])
    if isinstance(op, str) and op in _registered:
        return _registered[op].bind(params or {}, inputs, dtype)
    if isinstance(op, str):
        op = _named(op)
    elif callable(op):
        name = getattr(op, "__name__", "")
        recipe = Recipe(name if name.isidentifier() else "reference", op)
        return recipe.bind(params or {}, inputs, dtype)
    elif not isinstance(op, Op):
        raise ArgumentError(f"{op!r} is not an op. Give its name, or a reference function.")
    if params is None and op.params:
        return op
    params, example = dict(params or {}), inputs[0] if inputs else None
    if op.blendable and params.keys() & BLEND_DEFAULTS.keys():
        return Blended.of(op, params)
    return op.bind(params, example)


def _named(name: str) -> Op:
    known = _built_in()
    if name in known:
        return known[name]
    meanings = {word: op.name for op in known.values() for word in op.synonyms}
    meanings |= {word: word for word in names()}
    close = difflib.get_close_matches(name.lower(), meanings, n=3)
    nearest = " or ".join(dict.fromkeys(repr(meanings[word]) for word in close))
    hint = f"Did you mean {nearest}? " if nearest else ""
    raise ArgumentError(
        f"There is no op named {name!r}. {hint}labkit.ops.names() lists them all, "
        "and a reference function can stand in for a name."
    )


def register(
    name: str,
    reference: Callable[..., Any],
    *,
    example: Sequence[Any] | None = None,
    arity: int | None = None,
    max_ulp: float | None = None,
    spellings: Mapping[str, Spelling] | None = None,
) -> None:
    """Add an op, or replace one that was registered before.

    `reference` takes NumPy or PyTorch arrays wider than the dtype under test, and gives one output
    or several. `example` is a tuple of arguments, whose dtypes and shapes give the signature.
    Without `max_ulp`, the budget scales with conditioning. `spellings` names the op in each
    library that has it.
    """
    if not isinstance(name, str) or not name or not callable(reference):
        raise ArgumentError(f"register takes a name and a function, not {name!r}, {reference!r}.")
    if name in _built_in() and _built_in()[name].standard:
        raise ArgumentError(f"{name!r} is one of labkit's own ops. Choose another name.")
    _registered[name] = Recipe.checked(name, reference, example, arity, max_ulp, spellings)
