"""The lessons' faulty and repaired kernels, as callables.

Each public module here belongs to one lesson and lists its kernels in `VARIANTS`.
"""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from importlib import import_module
from pkgutil import iter_modules

from numpy.typing import DTypeLike

from labkit.course.variants._variant import Variant, dtype_name
from labkit.errors import ArgumentError

__all__ = ["Variant", "declared", "named", "variants"]


def variants(op: str, dtype: DTypeLike | None = None) -> dict[str, Variant]:
    """The lessons' kernels for an op, by name. Each compiles at its first call.

    Without a dtype, each kernel follows the dtype of the arrays that it is called on.
    """
    found = [variant for variant in declared() if variant.op == op]
    if not found:
        hint = _hint(op, {variant.op for variant in declared()})
        raise ArgumentError(f"The lessons have no kernels for {op!r}. {hint}")
    if dtype is not None:
        name = dtype_name(dtype)
        # If no kernel has the dtype, the first one's refusal says which there are.
        found = [variant for variant in found if name in variant.dtypes] or found
    return {variant.name: variant.of(dtype) for variant in found}


def named(name: str) -> Variant:
    """The one kernel with this name, whatever its op."""
    by_name = {variant.name: variant for variant in declared()}
    if name not in by_name:
        raise ArgumentError(f"The lessons have no kernel named {name!r}. {_hint(name, by_name)}")
    return by_name[name].of(None)


def _hint(wrong: str, known: Collection[str]) -> str:
    nearest = get_close_matches(str(wrong), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"There are: {', '.join(sorted(known))}."


def declared() -> Iterator[Variant]:
    for module in iter_modules(__path__):
        if not module.name.startswith("_"):
            yield from import_module(f"{__name__}.{module.name}").VARIANTS
