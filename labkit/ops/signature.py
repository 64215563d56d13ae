"""What an op takes and gives: each argument's dtype, and its shape in named dimensions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.ops.shrinking import Args, laid_out_like

Shape = tuple[int, ...]

_ANY_AXES = "..."


class Axis(NamedTuple):
    """It is `factor` times as long as its dimension, or just that long if it has none."""

    dimension: str
    factor: int = 1


@dataclass(frozen=True, eq=False)
class Argument:
    """An argument or an output. `dims` is written as in "... heads 2*pairs 3"."""

    name: str
    dims: str = _ANY_AXES
    dtype: Any = None  # None: the dtype under test
    below: str | None = None  # it holds indices into this dimension, and negative markers
    reaches: bool = False  # those are lengths or offsets, which may equal the dimension
    broadcasts: bool = False  # any axis may have length 1, and leading ones may be missing
    optional: bool = False  # a call may end before it
    scalar: Callable[[Any], Any] | None = None  # it is passed as a number of this type
    counts: bool = False  # it holds integers such as steps or positions, and others would do
    example: np.ndarray | None = None  # ordinary values are drawn like these

    def axes(self, ndim: int) -> list[Axis] | None:
        """None if it cannot have that many."""
        words = self.dims.split()
        if _ANY_AXES in words:
            place, count = words.index(_ANY_AXES), ndim - len(words) + 1
            words[place : place + 1] = [f"{_ANY_AXES}{n}" for n in reversed(range(count))]
        if self.broadcasts:
            words = words[max(len(words) - ndim, 0) :]
        return [_axis(word) for word in words] if len(words) == ndim else None

    def shape(self, lengths: Mapping[str, int]) -> Shape:
        """`lengths["..."]`, if it is there, makes one axis of "..."."""
        words = [word for word in self.dims.split() if word != _ANY_AXES or word in lengths]
        return tuple(factor * (lengths[name] if name else 1) for name, factor in map(_axis, words))

    def bound(self, lengths: Mapping[str, int]) -> int | None:
        return Argument("", self.below).shape(lengths)[0] if self.below else None

    @property
    def floating(self) -> bool:
        """Whether it is an array of floats."""
        return not self.scalar and (self.dtype is None or floats.is_float(self.dtype))

    @property
    def named(self) -> list[Axis]:
        """Its axes, with "..." as one."""
        return [_axis(word) for word in self.dims.split()]

    def cast(self, x: Any, under_test: np.dtype) -> np.ndarray:
        """`x` in this argument's dtype, laid out as it was."""
        x, dtype = np.asarray(x), np.dtype(under_test if self.dtype is None else self.dtype)
        if x.dtype == dtype:
            return x
        values = floats.round_to(x, dtype) if floats.is_float(dtype) else x.astype(dtype)
        return laid_out_like(values, x)


def _axis(word: str) -> Axis:
    if word.isdigit():
        return Axis("", int(word))
    factor, _, name = word.rpartition("*")
    return Axis(name, int(factor or 1))


def _blocks(kept: np.ndarray, factor: int) -> np.ndarray:
    return (kept[:, None] * factor + np.arange(factor)).ravel()


@dataclass(frozen=True)
class Dimension:
    """The axes of some arguments that grow and shrink together."""

    name: str
    length: int
    places: list[tuple[int, int, int]] = field(default_factory=list)  # argument, axis, factor


@dataclass(frozen=True, eq=False)
class Signature:
    arguments: tuple[Argument, ...]
    outputs: tuple[Argument, ...] = ()
    lengths: Mapping[str, int] = field(default_factory=dict)  # an ordinary one for each dimension

    @classmethod
    def alike(cls, names: Sequence[str], broadcasts: bool = False) -> "Signature":
        """Arrays of one shape, in the dtype under test."""
        return cls(tuple(Argument(name, broadcasts=broadcasts) for name in names))

    def __str__(self) -> str:
        def spelled(x: Argument) -> str:
            if x.scalar:
                return f"{x.name}: {x.scalar.__name__}"
            dtype = "T" if x.dtype is None else np.dtype(x.dtype).name
            return f"{x.name}: {dtype}[{', '.join(x.dims.split())}]"

        return ", ".join(map(spelled, self.arguments))

    def argument(self, position: int) -> Argument:
        """The last one stands for any more, as `concat` has."""
        return self.arguments[min(position, len(self.arguments) - 1)]

    def passed(self, args: Sequence[Any], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
        """What a function is called with: scalars as numbers, and arrays converted."""
        scalars = (self.argument(position).scalar for position in range(len(args)))
        pairs = zip(scalars, args, strict=True)
        return tuple(scalar(x.item()) if scalar else convert(x) for scalar, x in pairs)

    def format(self, args: Args) -> floats.Format:
        """The format under test, which is that of the first floating-point argument to have it."""
        floating = [n for n, x in enumerate(args) if floats.is_float(x.dtype)]
        if not floating:
            dtypes = ", ".join(str(x.dtype) for x in args)
            raise ArgumentError(
                f"No argument is floating-point ({dtypes}). Convert one with astype."
            )
        first = min(floating, key=lambda n: self.argument(n).dtype is not None)
        return floats.format_of(args[first].dtype)

    def dimensions(self, args: Args) -> list[Dimension]:
        """Where the ranks are not as stated, axes of equal length are taken to go together."""
        named = [self.argument(n).axes(x.ndim) for n, x in enumerate(args)]
        found: dict[tuple[str, int], Dimension] = {}
        for position, (x, axes) in enumerate(zip(args, named, strict=True)):
            if axes is None or None in named:
                axes = [Axis("?" if side > 1 else "") for side in x.shape]
            for number, (side, (name, factor)) in enumerate(zip(x.shape, axes, strict=True)):
                if name and not (side == 1 and self._broadcast(args, position, number)):
                    key = (name, side // factor)
                    dimension = found.setdefault(key, Dimension(*key))
                    dimension.places.append((position, number, factor))
        return list(found.values())

    def _broadcast(self, args: Args, position: int, axis: int) -> bool:
        back = args[position].ndim - axis
        longer = any(x.ndim >= back and x.shape[-back] != 1 for x in args)
        return longer and self.argument(position).broadcasts

    def fits(self, args: Args) -> bool:
        required = sum(not argument.optional for argument in self.arguments)
        if not required <= len(args) <= len(self.arguments):
            return False
        leading = set()
        for argument, x in zip(self.arguments, args, strict=False):
            if (axes := argument.axes(x.ndim)) is None:
                return False
            for side, (name, factor) in zip(x.shape, axes, strict=True):
                if side % factor if name else side != factor:
                    return False
            if _ANY_AXES in argument.dims and not argument.broadcasts:
                leading.add(x.ndim - len(argument.dims.split()))
        names = [dimension.name for dimension in self.dimensions(args)]
        return len(leading) <= 1 and len(set(names)) == len(names)

    def taken(self, args: Args, dimension: Dimension, kept: np.ndarray) -> Args:
        """The arguments at the rising positions `kept` of a dimension. Indices follow suit."""
        parts = list(args)
        for position, axis, factor in dimension.places:
            parts[position] = np.take(parts[position], _blocks(kept, factor), axis)
        for position, x in enumerate(parts):
            argument = self.argument(position)
            if argument.below and (bound := _axis(argument.below)).dimension == dimension.name:
                blocks = _blocks(kept, bound.factor)
                moved = np.minimum(np.searchsorted(blocks, x), blocks.size - 1 + argument.reaches)
                inside = (x >= 0) & (x < dimension.length * bound.factor + argument.reaches)
                parts[position] = np.where(inside, moved, x).astype(x.dtype)
        return tuple(parts)

    def focus(self, dimension: Dimension, index: tuple[int, ...]) -> int | None:
        """The position along a dimension that an index into one of the outputs stands for."""
        for output in self.outputs:
            for place, (name, factor) in zip(index, output.axes(len(index)) or (), strict=False):
                if name == dimension.name and place // factor < dimension.length:
                    return place // factor
        return None

    @property
    def main(self) -> Argument:
        """The first floating-point argument among those with the most axes."""
        return max((x for x in self.arguments if x.floating), key=lambda x: len(x.named))

    @property
    def square(self) -> set[str]:
        """The dimensions that one argument has more than once."""
        names = ([name for name, _ in x.named if name] for x in self.arguments)
        return {name for own in names for name in own if own.count(name) > 1}

    def lengths_of(self, usual: int) -> dict[str, int]:
        """A length for every dimension: its ordinary one, or else `usual`."""
        names = (name for argument in self.arguments for name, _ in argument.named if name)
        return {name: self.lengths.get(name, usual) for name in names}

    def sized(self, rows: int, length: int) -> dict[str, int] | None:
        """The lengths at which the main argument has about this many rows, each this long."""
        axes, lengths = self.main.named, self.lengths_of(2)
        if len(axes) < 2 or not (axes[0].dimension and axes[-1].dimension):
            return None
        for (name, factor), side in ((axes[0], rows), (axes[-1], length)):
            lengths[name] = math.ceil(side / factor)
        return lengths
