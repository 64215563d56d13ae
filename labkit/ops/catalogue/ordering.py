"""Extremes and sorting. NaN beats every number, and sorts last."""

from functools import partial
from typing import Any

import numpy as np

from labkit.floats import Answer, Format
from labkit.ops.rowwise import Rowwise
from labkit.ops.spelling import (
    Spelling,
    array_functions,
    everywhere,
    over_any_axes,
    torch_reduction,
)


def _first_extreme(sign: int, form: Format, x: np.ndarray) -> Answer:
    """The first NaN, else the first of the largest `sign * x`."""
    x, nan = sign * x, np.isnan(x)
    best = nan | (~nan.any(axis=-1, keepdims=True) & (x == x.max(axis=-1, keepdims=True)))
    above_negative_zero = best & ~np.signbit(x)  # a GPU's max ranks +0 above -0
    tied_zeros = (above_negative_zero & (x == 0)).any(axis=-1)
    return Answer(best.argmax(axis=-1), also=((tied_zeros, above_negative_zero.argmax(axis=-1)),))


def _extreme(sign: int, form: Format, x: np.ndarray) -> Answer:
    place = _first_extreme(sign, form, x).value
    return Answer(np.take_along_axis(x, place[:, None], axis=-1)[:, 0], any_zero=True)


def _index_spellings(name: str) -> dict[str, Spelling]:
    """Over several axes, an index counts through them in row-major order."""

    def last_axis(library: Any, x: Any) -> Any:
        return getattr(array_functions(library), name)(x, -1)

    return everywhere(over_any_axes(last_axis))


OPS = (
    *(
        Rowwise(
            name,
            partial(_extreme, sign),
            reduces=True,
            filler=0,
            synonyms=(f"a{name}",),
            spellings={"torch": torch_reduction(f"a{name}")},
        )
        for name, sign in (("max", 1), ("min", -1))
    ),
    *(
        Rowwise(
            name,
            partial(_first_extreme, sign),
            reduces=True,
            indices=True,
            spellings=_index_spellings(name),
        )
        for name, sign in (("argmax", 1), ("argmin", -1))
    ),
    Rowwise(
        "sort",
        lambda form, x: Answer(np.sort(x, axis=-1, kind="stable"), any_zero=True),
        spellings={"torch": lambda torch, x, axis=-1: torch.sort(x, axis).values},
    ),
)
