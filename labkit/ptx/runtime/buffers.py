"""Stretches of memory that a kernel may use, and how its array arguments are gathered into them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

_word_at, _HEAD = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: np.ndarray) -> int:
    """As NumPy's PyArray_DATA reads it. Every way that Python offers is several times slower."""
    return _word_at(id(array) + _HEAD).value


class View(NamedTuple):
    name: str
    array: np.ndarray
    offset: int  # of its first element, in its buffer

    @property
    def extent(self) -> range:
        """The bytes of its buffer from its lowest to its highest."""
        low, high = (bound - address_of(self.array) for bound in byte_bounds(self.array))
        return range(self.offset + low, self.offset + high)

    def distance_to(self, offset: int) -> int:
        return max(self.extent.start - offset, offset - self.extent.stop + 1, 0)

    @property
    def has_gaps(self) -> bool:
        array = self.array
        if array.flags.forc:
            return False
        covered = array.itemsize
        for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if length > 1 and stride > covered:
                return True
            covered += stride * (length - 1)
        return False


@dataclass
class Buffer:
    """A variable, or the arguments that overlap one another."""

    name: str
    size: int
    start: int  # its first byte's address in the kernel
    host: int | None = None  # None: a part of each resident's block memory, from `offset`
    writable: bool = True  # at least in part
    views: Sequence[View] = ()
    offset: int = 0
    stride: int = 0  # between the threads' copies of local memory
    is_folded: bool = False  # all its accesses go to its first pages

    @cached_property
    def array(self) -> np.ndarray | None:
        """Its bytes."""
        if self.host is None:
            return None
        interface = {"shape": (self.size,), "typestr": "u1", "data": (self.host, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owners=self.views))

    @cached_property
    def permits(self) -> np.ndarray | None:
        """1 for each byte that may be written, where only some may."""
        writable = [view for view in self.views if view.array.flags.writeable]
        if not writable or (
            len(writable) == len(self.views) and not any(v.has_gaps for v in writable)
        ):
            return None
        permits = np.zeros(self.size, np.uint8)
        for _, array, offset in writable:
            shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
            np.ndarray(shape, np.uint8, permits, offset, strides).fill(1)
        return None if permits.all() else permits

    def view_at(self, offset: int) -> View:
        return min(self.views, key=lambda view: view.distance_to(offset))

    def position(self, offset: int) -> str:
        """Such as "element 3 of x". Elements are counted in memory, as a kernel's index does."""
        if not self.views:
            return f"byte {offset} of {self.name}"
        name, array, first = self.view_at(offset)
        index, rest = divmod(offset - first, array.itemsize or 1)
        return f"byte {offset - first} of {name}" if rest else f"element {index} of {name}"


def owner_of(array: object) -> object:
    """The object that the memory under an array belongs to."""
    while (
        base := array.obj if type(array) is memoryview else getattr(array, "base", None)
    ) is not None:
        array = base
    return array


def gather(arrays: Sequence[tuple[str, np.ndarray]]) -> list[list[Buffer]]:
    """The allocations that named arrays lie in, each as its buffers from the lowest to the highest.

    Every `start` is still the host's address.
    """
    placed = []
    for number, (_, array) in enumerate(arrays):
        first = address_of(array)
        low, high = (first, first + array.nbytes) if array.flags.forc else byte_bounds(array)
        placed.append((low, number, high, first))
    allocations: dict[int, list[Buffer]] = {id(owner_of(array)): [] for _, array in arrays}
    end = -1
    for low, number, high, first in sorted(placed):
        name, array = arrays[number]
        if low >= end:
            buffer, views = Buffer(name, 0, low, low, writable=False), []
            allocations[id(owner_of(array))].append(buffer)
        end = max(end, high)
        views.append(View(name, array, first - buffer.start))
        buffer.size, buffer.views = end - buffer.start, views
        buffer.writable |= array.flags.writeable
    return list(filter(None, allocations.values()))


def origin_of(owner: object, lowest: int) -> int:
    """The host address that stands for the start of an allocation, which a GPU aligns."""
    return (min(address_of(owner), lowest) if isinstance(owner, np.ndarray) else lowest) & -16
