"""Launch again with the resident of an earlier launch, which is most of the cost of a small one."""

import ctypes
from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np

from labkit.ptx.runtime.addresses import start_of
from labkit.ptx.runtime.buffers import address_of, origin_of, owner_of
from labkit.ptx.runtime.launch import Launch, is_large, limit_steps
from labkit.ptx.runtime.memory import REGION, UNFOLDED, Argument, words_in
from labkit.ptx.runtime.resident import Resident
from labkit.ptx.runtime.threads import is_main_thread, running

_MOST_BYTES = 2**20  # of block memory that is kept


class Standby:
    """It takes only the common launch: on one core, with arrays that are whole and apart.

    They are all parameters, or else all are reached through addresses on the host.
    """

    @classmethod
    def after(cls, launch: Launch) -> "Standby | None":
        image, (resident, *_) = launch.image, launch.residents
        worker = resident.worker
        if image.calls or (image.is_serial and worker.run_warp):
            return None
        is_small = launch.memory.block_bytes <= _MOST_BYTES
        return cls(launch, resident) if is_small and not worker.block_order else None

    def __init__(self, launch: Launch, resident: Resident) -> None:
        image, memory = launch.image, launch.memory
        self.grid, self.resident = launch.grid, resident
        self._image, self._threads, self._control = image, launch.threads, launch.control
        self._worker, self._launch = resident.worker, launch  # it owns what the worker points to
        self._last_step = (
            resident.worker.steps + resident.executable.patience * resident.executable.length
        )
        self._work, self._pointer = resident.executable.work, ctypes.addressof(self._worker)
        self._table, self._parameters = resident.regions.data.cast("B"), memory.parameters.data
        offsets = image.addresses.parameter_offsets
        self._places: list[slice | None] = [
            slice(offsets[p.name], offsets[p.name] + p.size) for p in image.routine.params
        ]
        self._is_stored = [p.name in image.parameters_stored for p in image.routine.params]
        slots = range(image.addresses.first_argument_slot, memory.last_slot)
        self._slots = [(slot * REGION.size, start_of(slot)) for slot in slots]
        for slot in slots:
            del memory.buffers[slot]  # so that the arrays are let go

    def run(
        self,
        grid: tuple[int, ...],
        args: Sequence[Argument],
        reachable: Sequence[np.ndarray],
        strided: bool,
        max_steps: int | None,
        workers: int | None,
    ) -> bool:
        """Whether it could take the launch. If so, the launch has ended or faulted."""
        try:
            spans = self._bind(args, reachable, strided)
        except (ValueError, StopIteration):  # other arguments than the last time's
            return False
        if spans is None:
            return False
        worker, blocks = self._worker, grid[0] * grid[1] * grid[2]
        if worker.steps > self._last_step:
            self.resident.executable.patience = 0
            return False
        if blocks > 1 and workers != 1:
            size = sum(high - low for low, high in spans)
            if is_large(self._image, blocks * self._threads, size):
                return False
        if grid != self.grid:
            worker.nctaid_x, worker.nctaid_y, worker.nctaid_z = self.grid = grid
            worker.blocks = worker.chunk = blocks
        if max_steps or worker.max_steps:
            limit_steps(worker, max_steps, [*args, *reachable])
        worker.hears_signals = is_main_thread()
        self._control.next_block = self._control.stop = 0
        running[self._pointer] = self._control
        try:
            self._work(self._pointer)
        finally:
            del running[self._pointer]
        return True

    def _bind(
        self, args: Sequence[Argument], reachable: Sequence[np.ndarray], strided: bool
    ) -> list[tuple[int, int]] | None:
        """As Memory.bind. Returns each array's lowest and highest address on the host."""
        for argument in compress(args, self._is_stored):
            if isinstance(argument, np.ndarray):
                return None
        slots, spans, owners = iter(self._slots), [], set()
        words: list[int] = []
        places = self._places + [None] * len(reachable) if reachable else self._places
        for place, argument in zip(places, (*args, *reachable), strict=True):
            if isinstance(argument, np.ndarray):
                flags, host, size = argument.flags, address_of(argument), argument.nbytes
                if not flags.forc or argument.dtype.hasobject or (place and reachable):
                    return None
                row, start = next(slots)
                owner = argument if argument.base is None else owner_of(argument)
                if strided:
                    start += host - origin_of(owner, host)
                writable = size * flags.writeable
                fields = host, start, size, writable, 0, size, writable, 0, UNFOLDED
                REGION.pack_into(self._table, row, *fields)
                spans.append((host, host + size))
                owners.add(id(owner))
                if place:
                    self._parameters[place] = start.to_bytes(8, "little")
                    if argument.itemsize >= 8:
                        words += words_in(argument)
            elif place:
                self._parameters[place] = argument = argument or bytes(8)
                if len(argument) >= 8 and not reachable:
                    words += words_in(argument)
        if len(owners) != len(self._slots) or len(spans) != len(owners):
            return None
        spans.sort()
        for (_, high), (low, _) in pairwise(spans):
            if low < high:
                return None
        if spans and words and any(spans[0][0] <= word <= spans[-1][1] for word in words):
            return None
        return spans
