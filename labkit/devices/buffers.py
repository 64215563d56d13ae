"""Output buffers that show an element which a kernel never writes, or reads first."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit import arrays
from labkit.devices import context
from labkit.errors import ArgumentError, LimitExceeded

_FLOAT_POISON = 0xFF  # in every byte: a NaN in each float format
_INTEGER_POISON = 0xA5  # not 0xFF, because -1 passes for an index


@dataclass(frozen=True)
class Out:
    """A request for an output buffer, which each launch allocates anew."""

    shape: tuple[int, ...]
    dtype: np.dtype | None
    fill: float | None

    def allocate(self, default_dtype: np.dtype, module: Any) -> arrays.Array:
        """A filled array of `module`, which is NumPy or CuPy."""
        dtype = default_dtype if self.dtype is None else self.dtype
        try:
            if context.current().sample:  # the output is huge, and none of it will be written
                return arrays.untouched(self.shape, dtype)
            if self.fill is not None:
                return module.full(self.shape, self.fill, dtype)
            buffer = module.empty(self.shape, dtype)
        except MemoryError:
            raise LimitExceeded(
                f"An output of shape {self.shape} and dtype {dtype} does not fit in memory."
            ) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(
                f"Cannot make a {dtype} output of shape {self.shape}: {error}"
            ) from None
        buffer.reshape(-1).view(np.uint8).fill(poison(arrays.is_float(dtype) or dtype.kind == "c"))
        return buffer


def poison(holds_nan: bool) -> int:
    """What each byte of an unwritten buffer holds."""
    return _FLOAT_POISON if holds_nan else _INTEGER_POISON


def out(shape: int | Sequence[int], dtype: Any = None, *, fill: float | None = None) -> Out:
    """Stand for an output among a launch's arguments. The launch allocates and returns it.

    The buffer is poisoned: floats are NaN, and integers have 0xA5 in every byte. Give `fill` to a
    kernel that accumulates into its output. `dtype` defaults to what the parameter points to.
    """
    try:
        given: Any = shape if np.iterable(shape) else (shape,)
        sides = tuple(map(operator.index, given))
    except (TypeError, ValueError):
        sides = (-1,)
    if any(side < 0 for side in sides):
        raise ArgumentError(f"The shape is {shape!r}. Pass one such as x.shape, 16 or ().")
    try:
        return Out(sides, None if dtype is None else arrays.dtype_named(dtype), fill)
    except TypeError:
        raise ArgumentError(f'dtype is {dtype!r}. Pass one such as "float32".') from None
