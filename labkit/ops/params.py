"""Check the keywords of an op."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from labkit.errors import ArgumentError


def check_params(name: str, params: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    for key, value in params.items():
        if key not in defaults:
            takes = f"It takes {', '.join(defaults)}." if defaults else "It takes none."
            raise ArgumentError(f"{name} has no parameter {key!r}. {takes}")
        if wanted := _unmet(key, value, defaults[key]):
            raise ArgumentError(f"{name}'s {key} must be {wanted}, not {value!r}.")


def axes_of(axis: Any) -> tuple[Any, ...]:
    return tuple(axis) if isinstance(axis, tuple | list) else (axis,)


def _unmet(key: str, value: Any, default: Any) -> str | None:
    """What the value should have been, if it is not that."""
    if key == "axis":
        whole = all(isinstance(axis, int | np.integer) for axis in axes_of(value))
        return None if value is None or whole else "None, an integer or a tuple of integers"
    if isinstance(default, bool):
        return None if isinstance(value, bool | np.bool_) else "True or False"
    if key.endswith("dtype") or (default is None and value is None):  # ops check their own dtypes
        return None
    if isinstance(default, str):
        return None if isinstance(value, str) else "a string"
    return None if isinstance(value, Real) else "a number"
