"""The marks of a launch's memory, and those that outlast it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from labkit.ptx.llvm.values import LANES
from labkit.ptx.observers.marks.engine import ALL_LANES, MARKED, State
from labkit.ptx.observers.marks.flow import Flow
from labkit.ptx.observers.shadows import install, untouched
from labkit.ptx.runtime.buffers import Buffer, View, address_of
from labkit.ptx.runtime.memory import Memory
from labkit.ptx.runtime.resident import Resident

MAX_CARRIED_BYTES = 2**28  # of marked arrays. Past this the oldest are forgotten


class _Kept(NamedTuple):
    buffer: Buffer  # it keeps the memory from being used for another array
    contents: np.ndarray
    marks: np.ndarray


class Carried:
    """Marks by host address. They hold for as long as the host leaves the elements as they are."""

    def __init__(self) -> None:
        self._kept: list[_Kept] = []

    def _overlaps(self, buffer: Buffer) -> list[tuple[_Kept, slice, slice]]:
        found = []
        for kept in self._kept:
            start, other = buffer.host or 0, kept.buffer.host or 0
            low, high = max(start, other), min(start + buffer.size, other + kept.buffer.size)
            if low < high:
                found.append(
                    (kept, slice(low - start, high - start), slice(low - other, high - other))
                )
        return found

    def restore(self, buffer: Buffer, marks: np.ndarray) -> bool:
        overlaps = self._overlaps(buffer)
        for kept, here, there in overlaps:
            assert buffer.array is not None
            is_same = buffer.array[here] == kept.contents[there]
            size = kept.buffer.views[0].array.itemsize if kept.buffer.views else 1
            if is_same.size % size == 0:
                is_same = is_same.reshape(-1, size).all(axis=1).repeat(size)
            np.copyto(marks[here], kept.marks[there], where=is_same & (kept.marks[there] != 0))
        return bool(overlaps)

    def keep(self, buffer: Buffer, marks: np.ndarray) -> None:
        for kept, _, there in self._overlaps(buffer):
            kept.marks[there] = 0
            if not kept.marks.any():
                self._kept = [other for other in self._kept if other is not kept]
        if buffer.array is not None and buffer.size <= MAX_CARRIED_BYTES and marks.any():
            self._kept.append(_Kept(buffer, buffer.array.copy(), marks))
            while sum(kept.buffer.size for kept in self._kept) > MAX_CARRIED_BYTES:
                del self._kept[0]


class Shadows:
    """A mark for each byte that a launch can write, or that an earlier one marked."""

    def __init__(self, flow: Flow, memory: Memory, carried: Carried) -> None:
        self._flow, self._memory, self._carried = flow, memory, carried
        self._dtype = np.dtype(f"u{flow.engine.mark.bits // 8}")
        self._alive: list[object] = []
        self.flags = np.zeros(memory.last_slot + 1, np.uint8)
        self.marks: dict[int, np.ndarray] = {}
        for number, buffer in memory.buffers.items():
            if buffer.host is not None and (buffer.writable or buffer.views):
                self.marks[number] = untouched(buffer.size, self._dtype)
                self.flags[number] = MARKED * carried.restore(buffer, self.marks[number])

    def attach(self, resident: Resident, own: Callable[[np.ndarray], int]) -> None:
        """`own` gets the marks of the resident's block memory, and gives the observer's state."""
        flow, memory = self._flow, self._memory
        private = untouched(memory.block_bytes, self._dtype)
        shadows, start = np.zeros(memory.last_slot + 1, np.uint64), address_of(private)
        for number, buffer in memory.buffers.items():
            if number in self.marks:
                shadows[number] = address_of(self.marks[number])
            elif buffer.host is None:
                shadows[number] = start + buffer.offset * self._dtype.itemsize
        masks = np.zeros(flow.mask_count, np.int32)
        masks[ALL_LANES] = -1
        warps = -(-resident.worker.threads // LANES)
        slots = untouched(warps * flow.slot_count * LANES, self._dtype)
        arrays = (flow.program, masks, flow.tables.copy(), slots, shadows, self.flags)
        state = State(*map(address_of, arrays), own(private), block=-1, slot_count=flow.slot_count)
        install(resident.worker, flow.engine.field, state, f"{flow.engine.name}_piece")
        self._alive += [state, private, arrays]

    def marked(self) -> list[tuple[int, Buffer, np.ndarray]]:
        """The arrays and variables that may hold a mark, each with its region's number."""
        buffers = self._memory.buffers
        return [(n, buffers[n], marks) for n, marks in self.marks.items() if self.flags[n]]

    def carry(self) -> None:
        for _, buffer, marks in self.marked():
            self._carried.keep(buffer, marks)


def by_element(view: View, marks: np.ndarray) -> np.ndarray:
    """A buffer's marks in the shape of one of its arrays, with one more axis for the bytes."""
    array, width = view.array, marks.itemsize
    strides = [stride * width for stride in (*array.strides, 1)]
    return np.ndarray(
        (*array.shape, array.itemsize), marks.dtype, marks, view.offset * width, strides
    )
