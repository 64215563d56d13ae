"""Extremes and sorting. NaN beats every number, and sorts last."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format, Kind
from labkit.ops import large
from labkit.ops.cases import rows
from labkit.ops.conventions import Convention
from labkit.ops.declared import Declared
from labkit.ops.op import Args
from labkit.ops.rowwise import Rowwise
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import (
    NO_LIBRARY,
    Spelling,
    array_functions,
    everywhere,
    over_any_axes,
    torch_reduction,
)

# They are few, since Triton compiles for each power of two.
_TOPK_LENGTHS = (5, 17, 31, 64, 257, 1024, 1025)
_LONGEST = 4099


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


def _topk_signature(k: Any, **settings: Any) -> Signature:
    if not (isinstance(k, int | np.integer) and k > 0):
        raise ArgumentError(f"topk's k must be a whole number from 1, not {k!r}.")
    outputs = Argument("values", f"... {k}"), Argument("indices", f"... {k}", np.int64)
    return Signature((Argument("x", "... n"),), outputs, {"n": max(int(k), 64)})


def _ranked(x: np.ndarray, largest: bool) -> np.ndarray:
    """The places in each row from the best down, with equal values in their order."""
    return np.lexsort((-x, ~np.isnan(x)) if largest else (x,))


def _topk(
    form: Format, x: np.ndarray, k: int, largest: bool, sorted: bool, given: Any = None
) -> tuple[Answer, Answer]:
    """`given` holds an implementation's indices. They stand wherever they pick the right value."""
    if x.shape[-1] < k:
        raise ArgumentError(f"topk needs rows of at least k = {k} elements, not {x.shape[-1]}.")
    best = _ranked(x, largest)[..., :k]
    if given is not None:
        given = np.clip(given, 0, x.shape[-1] - 1).astype(np.int64)
        picked = np.take_along_axis(x, given, -1)
        if not sorted:
            best = np.take_along_axis(best, _ranked(picked, largest).argsort(), -1)
        top = np.take_along_axis(x, best, -1)
        right = (picked == top) | (np.isnan(picked) & np.isnan(top))
        # A row that repeats an index is held to the first of equal values.
        distinct = np.diff(np.sort(given)).all(axis=-1, keepdims=True)
        best = np.where(right & distinct, given, best)
    return Answer(np.take_along_axis(x, best, -1), any_zero=True), Answer(best)


def _topk_cases(
    form: Format, rng: np.random.Generator, brief: bool, k: int, **settings: Any
) -> Iterator[tuple[str, Any]]:
    for shape in (
        [(3, 257 + k)] if brief else [(3, k), (1, k + 1), (129, 16 * k), (2, _LONGEST + k)]
    ):
        yield "ordinary", (rng.standard_normal(shape),)
    for _, batch in rows.batches(form, rng, brief, many=False):
        if (length := batch.shape[1]) >= k and length in _TOPK_LENGTHS:
            yield "rows of every family", (batch,)
            # One thread may meet all of the winners, and keep too few of them.
            for stride in (1, 32, 128, 256, 1024):
                if stride * (k - 1) < length and not brief:
                    x = rng.uniform(-1, 1, (2, length))
                    x[:, ::stride][:, :k] += np.outer([3, -3], 1 + rng.permutation(k))
                    yield "winners a stride apart", (x,)


@dataclass(frozen=True, eq=False)
class _TopK(Declared):
    @property
    def untried(self) -> tuple[str, ...]:
        return (f"rows longer than {_LONGEST + self.settings['k']:,}",)

    def _outputs(self, args: Args) -> dict[str, Expected]:
        found = super()._outputs(args)
        indices = replace(found["indices"], dtype_kinds="iu", mismatch=Kind.WRONG_INDEX)
        return {**found, "indices": indices}

    def in_view_of(
        self, args: Args, wanted: Mapping[str, Expected], got: Sequence[np.ndarray]
    ) -> Mapping[str, Expected]:
        if got[1].dtype.kind not in "iu" or got[1].shape != wanted["indices"].want.shape:
            return wanted
        if np.array_equal(got[1], wanted["indices"].want):
            return wanted
        return replace(self, reference=partial(_topk, given=got[1])).outputs(args)


def _jax_topk(jax: Any, x: Any, k: int = 4, largest: bool = True, sorted: bool = True) -> Any:
    values, indices = jax.lax.top_k(x if largest else -x, k)
    return values if largest else -values, indices


OPS = (
    _TopK(
        "topk",
        _topk_signature,
        _topk,
        _topk_cases,
        large=large.many_rows,
        defaults={"k": 4, "largest": True, "sorted": True},
        synonyms=("top_k",),
        spellings={
            **NO_LIBRARY,
            "torch": lambda torch, x, k=4, **params: torch.topk(x, k, **params),
            "jax": _jax_topk,
        },
    ),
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
        conventions=(
            Convention(
                "sorts a NaN by its bits", ("cub",), lambda op, args, _: np.isnan(args[0]).any()
            ),
        ),
    ),
)
