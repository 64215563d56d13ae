"""Ops that reduce a row to one value, or map it to another row."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format, Kind
from labkit.ops import large, shrinking
from labkit.ops.cases import accumulating, rows
from labkit.ops.cases.values import ordinary
from labkit.ops.op import Args, Case, Index, Op, format_among, widened
from labkit.ops.params import axes_of

_in_use: WeakValueDictionary[Any, Expected] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Rowwise(Op):
    """`reference(form, *matrices, **settings)` answers for each row of some wide 2-D arrays.

    This class deals with `axis` and `keepdims`, so the reference never sees them.
    """

    reference: Callable[..., Answer]
    reduces: bool = field(default=False, kw_only=True)
    indices: bool = field(default=False, kw_only=True)  # the result is a position in the row
    scans: bool = field(default=False, kw_only=True)  # many blocks may share one row
    filler: float | None = field(default=None, kw_only=True)  # more of it changes no result
    in_batches: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        layout = {"axis": None, "keepdims": False} if self.reduces else {"axis": -1}
        object.__setattr__(self, "defaults", {**layout, **self.defaults})

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        bound = super().bind(params, example)
        axes = axes_of(params.get("axis", 0))
        if len(set(axes)) < len(axes):
            raise ArgumentError(f"{self.name}'s axis {params['axis']} names an axis twice.")
        return bound

    def _axes(self, ndim: int) -> tuple[int, ...]:
        axis = self.settings["axis"]
        if axis is None or (ndim == 0 and "axis" not in self.params):
            return tuple(range(ndim))
        try:
            return tuple(sorted(normalize_axis_tuple(axis, ndim)))
        except ValueError as error:
            raise ArgumentError(f"{self.name}: {error}. Change axis, or the input.") from None

    def _check(self, args: Args) -> None:
        super()._check(args)
        shape = args[0].shape
        if any(arg.shape != shape for arg in args):
            shapes = [arg.shape for arg in args]
            raise ArgumentError(f"{self.name} needs arrays of one shape, not {shapes}.")

    def answer(self, args: Args) -> Answer:
        shape = args[0].shape
        axes = self._axes(len(shape))
        others = [axis for axis in range(len(shape)) if axis not in axes]
        order = [*others, *axes]
        outer = [shape[axis] for axis in others]
        length = math.prod(shape[axis] for axis in axes)
        matrices = [
            np.ascontiguousarray(x.transpose(order)).reshape(math.prod(outer), length)
            for x in widened(args)
        ]
        settings = {k: v for k, v in self.settings.items() if k not in ("axis", "keepdims")}
        try:
            answer = self.reference(format_among(args), *matrices, **settings)
        except ValueError:
            if length:
                raise
            raise ArgumentError(f"{self.name} of no elements is undefined. Give it some.") from None
        if not self.reduces:
            moved = [shape[axis] for axis in order]
            return answer.map(lambda x: x.reshape(moved).transpose(np.argsort(order)))
        if self.settings["keepdims"]:
            outer = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return answer.map(lambda x: x.reshape(outer))

    def _expect(self, args: Args) -> Expected:
        if not self.indices:
            return super()._expect(args)
        expected = Expected.of(self.answer(args), np.int64)
        return replace(expected, dtype_kinds="iu", mismatch=Kind.WRONG_INDEX)

    def batched(self) -> Op | None:
        """The same op, called the same way, on matrices. None if its cases are matrices already."""
        if self.in_batches or "axis" in self.params:
            return None
        return replace(self, defaults={**self.defaults, "axis": -1}, in_batches=True)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        axis = -1 if self.in_batches else self.params.get("axis")
        if self.in_batches:
            apart = rng.spawn(1)[0]  # so that the batches are those that the vectors came from
            args = tuple(ordinary(form, (3, 40), apart) for _ in range(self.arity))
            yield Case("ordinary", args, self.expect(args))
        for families, batch in self._families(form, rng, brief, many=axis is not None):
            together = self._of_rows(batch) if axis is None or self.in_batches else None
            for row, (family, args) in enumerate(rows.laid_out(families, batch, axis)):
                expected = together.take(row) if together and axis is None else together
                yield Case(family, args, expected or self.expect(args))

    def _of_rows(self, batch: Args) -> Expected:
        """The rows share one run of the reference, as vectors and again as a batch."""
        by_row = replace(self, params={**self.params, "axis": -1})
        digests = ((x.shape, x.dtype, zlib.crc32(x.tobytes())) for x in batch)
        key = self.reference, self.max_ulp, repr(by_row.settings), *digests
        _in_use[key] = expected = _in_use.get(key) or by_row.expect(batch)
        return expected

    def _families(
        self, form: Format, rng: np.random.Generator, brief: bool, many: bool
    ) -> Iterator[tuple[list[str], Args]]:
        # A gradient's first argument is dy; the row that matters is the last.
        for families, x in rows.batches(form, rng, brief, many):
            yield families, (*(rows.companion(x, rng) for _ in range(self.arity - 1)), x)
        if self.arity == 1:
            yield from ((families, (x,)) for families, x in rows.later_batches(form, rng, brief))
        elif not brief:
            yield accumulating.gradients(form, rng)

    def large_cases(self, dtype: Any, seed: int = 0) -> Iterator[Case]:
        if self.in_batches or "axis" in self.params:
            if self.settings["axis"] in (-1, 1):
                yield from large.many_rows(self, dtype, seed)
        elif self.reduces or self.scans:
            yield from self._long_rows(floats.format_of(dtype), np.random.default_rng(seed))

    def _long_rows(self, form: Format, rng: np.random.Generator) -> Iterator[Case]:
        """A few values, the last of them decisive, in a row that is otherwise all filler."""
        # Without a filler that changes nothing, the reference must read the whole row.
        for size in large.ELEMENTS[: 1 if self.filler is None else None]:
            few = np.append(rng.choice([-1, 1, 2], 5), [-7, 9]) * (64 if self.filler is None else 1)
            multiple = self.preconditions.multiple_of
            x = np.full(-(-(size + 2) // multiple) * multiple, self.filler or 0, form.dtype)
            x[[*np.linspace(0, x.size // 2, 5, dtype=int), -2, -1]] = few
            if self.admits((x,)):
                compact = x if self.filler is None else np.append(few, x[1]).astype(form.dtype)
                yield Case("more than a capped grid covers", (x,), self.expect((compact,)))

    def _focus(self, ndim: int, index: Index) -> list[int | None]:
        """The position along each axis of the input that a result's index stands for."""
        if not self.reduces:
            return list(index)
        axes = self._axes(ndim)
        if self.settings["keepdims"]:
            return [None if axis in axes else index[axis] for axis in range(ndim)]
        remaining = iter(index)
        return [None if axis in axes else next(remaining) for axis in range(ndim)]

    def inputs_at(self, args: Args, index: Index) -> tuple[Any, ...]:
        ndim = args[0].ndim
        focus, axes = self._focus(ndim, index), self._axes(ndim)
        row = tuple(slice(None) if axis in axes else focus[axis] for axis in range(ndim))
        return tuple(arg[row] for arg in args)

    def _shorter(self, args: Args, index: Index) -> Iterator[Args]:
        ndim = args[0].ndim
        focus, axes = self._focus(ndim, index), self._axes(ndim)
        for axis in sorted(range(ndim), key=lambda axis: axis in axes):  # other rows go first
            yield from shrinking.cut(args, [(i, axis) for i in range(len(args))], focus[axis])
