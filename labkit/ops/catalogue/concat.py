"""Concatenation, where the container, dtype and shape go wrong more often than the values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format
from labkit.ops.cases import values
from labkit.ops.layout import along_axes, strided
from labkit.ops.op import Args, Case, Index, Op
from labkit.ops.shrinking import cut
from labkit.ops.spelling import array_functions, everywhere

# The arrays' lengths along the axis that is joined.
_PIECES = ((1, 1), (5, 5), (1, 17), (10, 5), (31, 33), (256, 257), (4097, 1025), (1, 65535))


@dataclass(frozen=True, eq=False)
class _Concat(Op):
    """concat(*arrays). Mixed dtypes promote as in NumPy."""

    native: ClassVar[bool] = True
    variadic: ClassVar[bool] = True

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        if not isinstance(params.get("axis", 0), int | np.integer):
            raise ArgumentError(f"concat's axis must be an integer, not {params['axis']!r}.")
        return replace(super().bind(params), arity=len(example) if example else 2)

    def _check(self, args: Args) -> None:
        """Any number of arrays will do, and `answer` finds out whether they fit."""

    def answer(self, args: Args) -> Answer:
        try:
            return Answer(np.concatenate(args, self.settings["axis"]))
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"These arrays cannot be joined: {error}.") from None

    def _expect(self, args: Args) -> Expected:
        return Expected.exactly(self.answer(args).value)

    def _cases(self, form: Format, rng: np.random.Generator, brief: bool) -> Iterator[Case]:
        for lengths in _PIECES[3:4] if brief else _PIECES:
            pieces = [self._shaped(values.ordinary(form, (5, n), rng)) for n in lengths]
            for family, args in _variations(form, tuple(pieces), rng):
                yield Case(family, args, self.expect(args))

    def _shaped(self, rows: np.ndarray) -> np.ndarray:
        return along_axes(rows, (self.params["axis"],)) if "axis" in self.params else rows[0]

    def inputs_at(self, args: Args, index: Index) -> tuple[Any, ...]:
        return args

    def _shorter(self, args: Args, index: Index) -> Iterator[Args]:
        joined = self.settings["axis"] % args[0].ndim
        for axis in range(args[0].ndim):
            if axis != joined:
                yield from cut(args, [(position, axis) for position in range(len(args))])
        for position in range(len(args)):
            yield from cut(args, [(position, joined)])


def _variations(form: Format, pieces: Args, rng: np.random.Generator) -> Iterator[tuple[str, Args]]:
    yield "ordinary", pieces
    specials = floats.special_values(form.dtype)
    yield "special values", tuple(rng.choice(specials, piece.shape) for piece in pieces)
    yield "strided", tuple(map(strided, pieces))
    for narrower in (np.int8, np.float16)[: 1 + (form.bits > 16)]:
        other = np.clip(np.rint(floats.widen(pieces[0])), -9, 9).astype(narrower)
        yield "a narrower dtype first", (other, pieces[1])
        yield "a narrower dtype last", (pieces[1], other)


def _join(library: Any, *arrays: Any, axis: int = 0) -> Any:
    return array_functions(library).concatenate(arrays, axis)


OPS = (
    _Concat(
        "concat",
        arity=2,
        defaults={"axis": 0},
        synonyms=("concatenate", "cat", "hstack", "vstack"),
        spellings=everywhere(_join),
    ),
)
