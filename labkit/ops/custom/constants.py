"""Copies of a reference with other constants. The user's own function is never changed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from labkit.ops.custom.reference import Reference


def with_rounded_rates(reference: Reference, roundoff: float) -> Iterator[Reference]:
    """Each constant just below 1, or its complement, moved: 1 - 0.999f is 111 ULP from 0.001."""
    seen: list[Any] = []
    rebuilt(reference, lambda value: seen.append(value) or value)  # type: ignore[func-returns-value]
    found = dict.fromkeys(value for value in seen if type(value) is float)
    rates = [value for value in found if 0.75 < value < 1 and float(np.float32(value)) != value]
    for value in found:
        if any(value == rate or abs(value + rate - 1) < 1e-12 for rate in rates):

            def moved(x: Any, value: float = value) -> Any:
                return x - roundoff if type(x) is float and x == value else x

            yield rebuilt(reference, moved)


def rebuilt(reference: Reference, change: Callable[[Any], Any]) -> Reference:
    """`change` meets its params, and the defaults, literals, globals and closure of its code."""
    own = reference.function.function
    home, entered = getattr(own, "__module__", None), list[Any]()

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(changed, value))
        if isinstance(value, CodeType):
            return value.replace(co_consts=changed(value.co_consts))
        beside = isinstance(value, FunctionType) and value.__module__ == home
        if not beside or value in entered:
            return change(value)
        entered.append(value)
        scope = value.__globals__
        used = each({name: scope[name] for name in value.__code__.co_names if name in scope})
        cells = tuple(CellType(changed(cell.cell_contents)) for cell in value.__closure__ or ())
        code, defaults = changed(value.__code__), changed(value.__defaults__)
        copy = FunctionType(code, scope | used, value.__name__, defaults, cells)
        copy.__kwdefaults__ = each(value.__kwdefaults__ or {})
        entered.pop()
        return copy

    def each(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: changed(value) for name, value in values.items()}

    function = replace(reference.function, function=changed(own))
    return replace(reference, function=function, params=each(reference.params))
