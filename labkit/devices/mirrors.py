"""Copy a launch's arrays to the other device and back, without changing how they lie."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from labkit import arrays
from labkit.devices.arguments import Argument

_ALIGNMENT = 256  # of every allocation on the device


class Mirrors:
    """`args` are the given ones with every array in `module`, which is NumPy or CuPy.

    Views of one allocation keep their distances and their alignment. A pointer to a copied array
    that is stored in a struct or a table points to the copy.
    """

    def __init__(self, given: Sequence[Argument], module: Any) -> None:
        self._given, self.args = given, list(given)
        self._moved = [
            index
            for index, arg in enumerate(given)
            if arg is not None and not isinstance(arg, bytes | module.ndarray)
        ]
        self._moves: list[tuple[int, int, int]] = []  # start, end, and the distance to the copy
        self._has_stored_pointers = False
        if not self._moved:
            return
        cupy.cuda.runtime.deviceSynchronize()  # another stream may still be writing
        for start, end, indices in _spans({index: given[index] for index in self._moved}):
            memory = module.empty(end - start + _ALIGNMENT, np.uint8)
            distance = arrays.address_of(memory) - start
            padding = -distance % _ALIGNMENT
            _copy(start + distance + padding, start, end - start)
            self._moves.append((start, end, distance + padding))
            for index in indices:
                offset = arrays.address_of(given[index]) - start + padding
                self.args[index] = arrays.laid_over(memory, offset, given[index])
        for index, arg in enumerate(given):
            if isinstance(arg, bytes):
                self.args[index] = self._redirected(arg, self._moves)
        self._redirect_tables(self._moves)
        cupy.cuda.runtime.deviceSynchronize()  # the copies went by the default stream

    def copy_back(self, const: Sequence[bool]) -> list[int]:
        """Update the given arrays. Returns the indices of read-only ones that were written."""
        self._redirect_tables([(start + by, end + by, -by) for start, end, by in self._moves])
        changeable = [i for i in self._moved if self._has_stored_pointers or not const[i]]
        read_only = [i for i in changeable if not arrays.is_writable(self._given[i])]
        for index in changeable:
            if index not in read_only:
                start, end = arrays.bounds(self._given[index])
                _copy(start, arrays.bounds(self.args[index])[0], end - start)
        cupy.cuda.runtime.deviceSynchronize()
        return [i for i in read_only if _bytes_of(self.args[i]) != _bytes_of(self._given[i])]

    def _redirect_tables(self, moves: Sequence[tuple[int, int, int]]) -> None:
        for index in self._moved:
            table: Any = self.args[index]
            if table.dtype.names or table.dtype in (np.int64, np.uint64):
                content = _bytes_of(table)
                if (new := self._redirected(content, moves)) != content:
                    source = arrays.address_of(np.frombuffer(new, np.uint8))
                    _copy(arrays.bounds(table)[0], source, len(new))

    def _redirected(self, content: bytes, moves: Sequence[tuple[int, int, int]]) -> bytes:
        """Nothing says which words are pointers, but no other is likely to be such a number."""
        old = np.frombuffer(content, np.int64, len(content) // 8)
        new = old.copy()
        for start, end, distance in moves:
            inside = (start <= old) & (old <= end)
            new[inside] = old[inside] + distance
            self._has_stored_pointers |= bool(inside.any())
        return new.tobytes() + content[new.nbytes :]


def _spans(views: dict[int, arrays.Array]) -> list[tuple[int, int, list[int]]]:
    """The stretches of memory to copy, each with the keys of the views that lie in it."""
    by_owner: dict[int, list[int]] = {}
    for index, view in views.items():
        by_owner.setdefault(arrays.allocation_of(view), []).append(index)
    allocations = []
    for indices in by_owner.values():
        starts, ends = zip(*(arrays.bounds(views[index]) for index in indices), strict=True)
        allocations.append((min(starts), max(ends), indices))
    spans: list[tuple[int, int, list[int]]] = []
    for start, end, indices in sorted(allocations):
        if spans and start < spans[-1][1]:  # one allocation, lent to two libraries
            start, last_end, others = spans.pop()
            end, indices = max(end, last_end), others + indices
        spans.append((start, end, indices))
    return spans


def _bytes_of(array: arrays.Array) -> bytes:
    start, end = arrays.bounds(array)
    content = np.empty(end - start, np.uint8)
    _copy(arrays.address_of(content), start, end - start)
    return content.tobytes()


def _copy(to: int, source: int, size: int) -> None:
    if size:
        cupy.cuda.runtime.memcpy(to, source, size, cupy.cuda.runtime.memcpyDefault)
