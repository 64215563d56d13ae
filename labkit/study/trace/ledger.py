"""What is known of the memory of each tensor: whether it is all finite, and if not, why."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labkit import arrays
from labkit.study.trace.chain import Cause, report

_SAMPLED = 61

Causes = frozenset[Cause]
NO_CAUSES: Causes = frozenset()


@dataclass(eq=False)
class Held:
    """A storage that may hold more than finite, rightly computed numbers."""

    nans: Causes = NO_CAUSES
    infs: Causes = NO_CAUSES
    swayed: Causes = NO_CAUSES  # of NaNs that decided its bools or integers
    is_test: bool = False  # and they were looked for, as by isnan
    is_new: bool = False  # it comes from outside the trace
    # Each of these is flat, with an element for each of the storage's.
    truth: Tensor | None = None  # what it would hold in float64, had nothing overflowed
    garbage: Tensor | bool = False  # which elements nothing has written; True is all
    sample: Tensor | None = None  # of the bytes of one that is all garbage
    itemsize: int = 0
    ops_since_finite: int = 0
    _waiting: Causes = field(default=NO_CAUSES, init=False)

    def await_use(self) -> "Held":
        """Its causes matter until something has used it."""
        self.use()
        self._waiting = self.nans | self.infs | self.swayed
        report(self._waiting)
        return self

    def use(self) -> None:
        for cause in self._waiting:
            cause.holders -= 1
        self._waiting = NO_CAUSES

    def truth_of(self, x: Tensor) -> Tensor | None:
        is_known = self.truth is not None and x.element_size() == self.itemsize
        return laid_like(self.truth, x) if is_known else None

    def garbage_of(self, x: Tensor) -> Tensor | None:
        if self.garbage is False:
            return None
        if self.garbage is True or x.element_size() != self.itemsize:
            return x.new_ones((), dtype=torch.bool).expand(x.shape)
        return laid_like(self.garbage, x)


_UNSEEN = Held()


class Ledger:
    """By storage, which views share. None stands for one that is all finite."""

    def __init__(self) -> None:
        self._storages: weakref.WeakKeyDictionary[Any, Held | None] = weakref.WeakKeyDictionary()
        # What kernels left in arrays that torch may yet adopt, by their first byte.
        self._left: dict[int, tuple[weakref.ref[Any], int, Held]] = {}

    def of(self, x: Tensor) -> Held | None:
        storage = x.untyped_storage()
        held = self._storages.get(storage, _UNSEEN)
        if held is _UNSEEN or (held and _was_written_unseen(held, x)):
            held = self._storages[storage] = self._first_sight(x, storage)
        return held

    def put_blank(self, x: Tensor) -> None:
        self.put(x, Held(garbage=True, sample=_sample(x)))

    def known(self, x: Tensor) -> Held | None:
        return self._known(x.untyped_storage())

    def _known(self, storage: Any) -> Held | None:
        held = self._storages.get(storage)
        return None if held is _UNSEEN else held

    def put(self, x: Tensor, held: Held | None) -> None:
        self._storages[x.untyped_storage()] = held

    def _first_sight(self, x: Tensor, storage: Any) -> Held | None:
        if is_all_finite(x):
            return None
        start = storage.data_ptr()
        for low, (array, high, held) in self._left.items():
            if low < start + storage.nbytes() and start < high and array() is not None:
                return held
        return Held(is_new=True)

    def behind(self, array: np.ndarray) -> Held | None:
        """Of the storage that a kernel's array lies in."""
        return next(filter(None, map(self._known, self._under(array))), None)

    def rewritten(self, array: np.ndarray, held: Held | None) -> None:
        """A kernel may have written the array."""
        for storage in self._under(array):
            self._storages[storage] = held or _UNSEEN
        low, high = arrays.bounds(array)
        alive = ((at, one) for at, one in self._left.items() if one[0]() is not None)
        self._left = {at: one for at, one in alive if at != low}
        if held:
            self._left[low] = weakref.ref(array), high, held

    def _under(self, array: np.ndarray) -> list[Any]:
        owner: Any = array
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        if isinstance(owner, torch.UntypedStorage):
            return [owner]
        low, high = arrays.bounds(array)
        starts = ((storage, storage.data_ptr()) for storage in self._storages)
        return [one for one, start in starts if start < high and low < start + one.nbytes()]


def _sample(x: Tensor) -> Tensor:
    memory = whole(x)
    return memory[:: max(1, len(memory) // _SAMPLED)].clone().view(torch.uint8)


def _was_written_unseen(held: Held, x: Tensor) -> bool:
    """As an extension writes through a pointer. `lk.emulate` fills an empty tensor with ones."""
    if held.sample is None:
        return False
    now = _sample(x)
    return not (torch.equal(now, held.sample) or bool((now == 0xFF).all()))


def has_numbers(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def computable(x: Tensor) -> Tensor:
    """torch has little arithmetic in float8, and no order for complex numbers."""
    if x.is_complex():
        return x.abs()
    return x.float() if x.element_size() == 1 and x.is_floating_point() else x


def extremes(x: Tensor) -> tuple[float, float]:
    """The least and the greatest element. They are NaN if any is."""
    if not x.numel():
        return 0.0, 0.0
    x = computable(x)
    if not x.is_contiguous():  # torch would copy it
        x = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    low, high = torch.aminmax(x)
    return low.item(), high.item()


def is_all_finite(x: Tensor) -> bool:
    """Of its whole storage."""
    return not has_numbers(x) or all(map(math.isfinite, extremes(whole(x))))


def length_of_storage(x: Tensor) -> int:
    return int(x.untyped_storage().nbytes() // x.element_size())


def fills_storage(x: Tensor) -> bool:
    return x.numel() == length_of_storage(x)


def whole(x: Tensor) -> Tensor:
    return x.as_strided((length_of_storage(x),), (1,), 0)


def laid_like(flat: Any, x: Tensor) -> Tensor:
    return flat.as_strided(x.shape, x.stride(), x.storage_offset())
