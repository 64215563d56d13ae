"""What a kernel may take for granted, and how arguments are made to satisfy it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from labkit import arrays, floats
from labkit.errors import ArgumentError
from labkit.ops.functions import UserFunction
from labkit.ops.shrinking import Args, laid_out_like
from labkit.ops.signature import Dimension, Signature

Repair = Callable[[np.ndarray], np.ndarray]


def _within(low: float, high: float, signed: bool, x: np.ndarray) -> np.ndarray:
    """Magnitudes outside the range are replaced by their mantissas, so that they still differ."""
    size = np.abs(x)
    mantissa = np.where(np.isfinite(x) & (x != 0), np.frexp(size)[0], 0.75)
    size = np.where((low <= size) & (size < high), size, mantissa * (2 if low >= 1 else 1))
    return np.copysign(size, x) if signed else size


# Ways to bring values into a domain, the gentlest first.
_REPAIRS: tuple[Repair, ...] = (
    lambda x: x,
    lambda x: np.where(np.isnan(x), 1, x),
    lambda x: np.where(np.isnan(x), 1, np.abs(x)),
    lambda x: np.where(np.isnan(x), -1, -np.abs(x)),
    *(
        partial(_within, low, high, signed)
        for low, high in (
            (0, np.inf),
            (2.0**-1074, np.inf),
            (2.0**-30, 2.0**30),
            (2.0**-13, 2.0**13),
            (2.0**-9, 64),
            (2.0**-9, 8),
            (2.0**-9, 1),
            (1, np.inf),
        )
        for signed in (True, False)
    ),
    np.ones_like,
)


@dataclass(frozen=True, eq=False)
class Preconditions:
    multiple_of: int = 1
    assume: UserFunction | None = None
    ftz: bool = False

    @classmethod
    def of(cls, multiple_of: Any, assume: Any, ftz: Any) -> "Preconditions":
        whole = isinstance(multiple_of, int | np.integer) and not isinstance(multiple_of, bool)
        if multiple_of is not None and not (whole and 1 <= multiple_of <= 2**16):
            raise ArgumentError(
                f"multiple_of is {multiple_of!r}. Pass a whole number from 1 to 65,536, or None."
            )
        if assume is not None and not callable(assume):
            raise ArgumentError(
                f"assume is {assume!r}. Pass a function of the op's arguments, "
                "such as lambda m, v: v >= 0."
            )
        if not isinstance(ftz, bool | np.bool_):
            raise ArgumentError(f"ftz is {ftz!r}. Pass True or False.")
        predicate = None if assume is None else UserFunction(assume)
        return cls(int(multiple_of or 1), predicate, bool(ftz))

    @property
    def phrases(self) -> tuple[str, ...]:
        phrases = []
        if self.multiple_of > 1:
            phrases.append(f"the last dimension is a multiple of {self.multiple_of}")
        if self.assume:
            name = getattr(self.assume.function, "__name__", "")
            which = f"assume={name}" if name.isidentifier() else "assume="
            phrases.append(f"the arguments satisfy {which}")
        if self.ftz:
            phrases.append("subnormals may be flushed to zero (ftz)")
        return tuple(phrases)

    def admit(self, signature: Signature, args: Args) -> bool:
        uneven = next(self._uneven(signature, args), None)
        return uneven is None and bool(self._holds(signature, args).all())

    def resized(self, signature: Signature, args: Args) -> Args:
        """The arguments, stretched to the next multiple. What was first or last stays there."""
        while uneven := next(self._uneven(signature, args), None):
            dimension, step = uneven
            args = _stretched(signature, args, dimension, step * -(-dimension.length // step))
        return args

    def fit(self, signature: Signature, args: Args) -> Args | None:
        """Arguments as like these as the preconditions allow: the very same, if they can be."""
        args = self.resized(signature, args)
        if self._holds(signature, args).all():
            return args
        contiguous = tuple(np.array(x, order="C") for x in args)
        # A kernel that assumes something of its length mostly assumes a power of two.
        layouts = []
        for start in (args, contiguous, self._to_power_of_two(signature, contiguous)):
            layout = [(x.shape, x.strides) for x in start]
            if layout not in layouts and (fitted := self._repaired(signature, start)):
                return fitted
            layouts.append(layout)
        return None

    def elements(self, signature: Signature, args: Args) -> np.ndarray:
        """Which tuples of elements from some vectors satisfy `assume` on their own."""
        holds = self._holds(signature, args)
        if holds.shape == args[0].shape or holds.all():
            return np.broadcast_to(holds, args[0].shape)
        singles = (tuple(x[n : n + 1] for x in args) for n in range(args[0].size))
        return np.array([self._holds(signature, single).all() for single in singles])

    def _uneven(self, signature: Signature, args: Args) -> Iterator[tuple[Dimension, int]]:
        """The last dimensions that are no multiple, each with what its length must be one of."""
        if self.multiple_of > 1:
            for dimension, factor in _last_dimensions(signature, args):
                step = self.multiple_of // math.gcd(self.multiple_of, factor)
                if dimension.length % step:
                    yield dimension, step

    def _to_power_of_two(self, signature: Signature, args: Args) -> Args:
        for dimension, _ in _last_dimensions(signature, args):
            args = _stretched(signature, args, dimension, 1 << (dimension.length - 1).bit_length())
        return self.resized(signature, args)

    def _holds(self, signature: Signature, args: Args) -> np.ndarray:
        if self.assume is None:
            return np.array(True)
        try:
            holds = arrays.to_numpy(self.assume(signature, [lambda: args])[0])
        except Exception as error:
            raise ArgumentError(
                f"assume raised {type(error).__name__}: {error}. It is called with all of the "
                f"op's arguments, here of shapes {[x.shape for x in args]}."
            ) from error
        if holds.dtype != bool:
            raise ArgumentError(f"assume gave {holds.dtype}. Return one bool, or a mask of them.")
        return holds

    @np.errstate(all="ignore")
    def _repaired(self, signature: Signature, args: Args) -> Args | None:
        """Repair every argument alike until `assume` holds, then spare each as much as it can."""
        holds = self._holds(signature, args)

        def versions(position: int) -> Iterator[np.ndarray]:
            return _versions(args[position], holds, signature.argument(position).example)

        everything = zip(*map(versions, range(len(args))), strict=True)
        best = next((each for each in everything if self._holds(signature, each).all()), None)
        if best is None:
            return None
        for position in range(len(args)):
            gentler = ((*best[:position], x, *best[position + 1 :]) for x in versions(position))
            best = next((each for each in gentler if self._holds(signature, each).all()), best)
        return best


def _versions(x: np.ndarray, holds: np.ndarray, example: np.ndarray | None) -> Iterator[np.ndarray]:
    """`x` after each repair, and then like the example. It stays as it is where the mask holds."""
    if holds.shape == x.shape[: holds.ndim]:  # a bool for each element, each row or the whole
        keep = holds.reshape(holds.shape + (1,) * (x.ndim - holds.ndim))
    else:
        keep = holds if holds.shape == x.shape[-holds.ndim :] else np.array(False)
    if not floats.is_float(x.dtype):
        yield x
        for bits in reversed(range(len(_REPAIRS))):  # integers lose their top bits one by one
            low = True if x.dtype == bool else np.maximum(x, 0).astype(np.int64) % 2**bits
            yield laid_out_like(np.where(keep, x, low).astype(x.dtype), x)
        return
    usual = x if example is None else np.resize(example, x.shape)
    *gentler, harshest = ((repair, x) for repair in _REPAIRS)
    for repair, source in (*gentler, (_REPAIRS[0], usual), harshest):
        if x.itemsize == 2 and source is x:
            repaired = _for_every_half(repair, x.dtype)[floats.to_bits(x)]
        else:
            repaired = floats.round_to(repair(source.astype(np.float64)), x.dtype)
        yield laid_out_like(np.where(keep, x, repaired), x)


@cache
def _for_every_half(repair: Repair, dtype: np.dtype) -> np.ndarray:
    """An assumption about shapes sends each case that it rules out through every repair."""
    values = floats.from_bits(np.arange(2**16), dtype).astype(np.float64)
    return floats.round_to(repair(values), dtype)


def _last_dimensions(signature: Signature, args: Args) -> Iterator[tuple[Dimension, int]]:
    """The dimensions that end the floating-point arguments with the most axes, and their factor."""
    ranks = {n: x.ndim for n, x in enumerate(args) if floats.is_float(x.dtype)}
    most = max(ranks.values(), default=0)
    for dimension in signature.dimensions(args):
        for position, axis, factor in dimension.places:
            if ranks.get(position) == most == axis + 1:
                yield dimension, factor


def _stretched(signature: Signature, args: Args, dimension: Dimension, length: int) -> Args:
    kept = np.arange(length) * dimension.length // length
    return tuple(map(laid_out_like, signature.taken(args, dimension, kept), args))
