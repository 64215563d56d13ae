"""One launch: its memory, and the residents that run its blocks."""

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np

from labkit.errors import ExecutorLimit
from labkit.ptx.limits import MAX_SHUFFLED_BLOCKS, MAX_THREADS, check_bytes
from labkit.ptx.llvm.values import LANES
from labkit.ptx.runtime import faults
from labkit.ptx.runtime.buffers import address_of
from labkit.ptx.runtime.executable import Executable
from labkit.ptx.runtime.host_calls import Host
from labkit.ptx.runtime.image import Image
from labkit.ptx.runtime.layout import Control, Worker
from labkit.ptx.runtime.memory import Argument, Memory
from labkit.ptx.runtime.resident import Resident
from labkit.ptx.runtime.threads import cores, run_workers
from labkit.ptx.syntax.source import Sources

# Below both of these, waking another core costs more than it saves.
_MANY_THREADS = 2**15
_MANY_BYTES = 2**18
_CHUNKS_FOR_EACH_WORKER = 64
_MULTIPROCESSORS = 148  # of a B200; each holds up to 32 blocks or 64 warps
_DEFAULT_MAX_STEPS = 2**29
_TURNS_ALLOWED, _TURNS_FOR_EACH_ELEMENT = 2**16, 4
_SAMPLED_STEPS = 2**31  # some seconds
_BYTES_FOR_EACH_RUN = 1024
_HUGE = 2**24  # bytes


@lru_cache(maxsize=64)
def _thread_ids(block: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """%tid.x, .y and .z of each thread. Idle lanes count on, so that they look contiguous."""
    thread, (x, y, z) = np.arange(MAX_THREADS, dtype=np.uint32), block
    ids = np.stack([thread % x if y * z > 1 else thread, thread // x % y, thread // (x * y)])
    return ids, address_of(ids)


def is_large(image: Image, threads: int, size: int) -> bool:
    """Whether several cores should share a launch, whose arguments have `size` bytes."""
    is_much = threads >= _MANY_THREADS or (image.loops and size >= _MANY_BYTES)
    return is_much and not image.is_serial


def limit_steps(worker: Worker, max_steps: int | None, args: Sequence[Argument]) -> None:
    elements = sum(x.size for x in args if isinstance(x, np.ndarray))
    worker.max_steps = _DEFAULT_MAX_STEPS if max_steps is True else max_steps or 0
    worker.max_turns = _TURNS_ALLOWED + _TURNS_FOR_EACH_ELEMENT * elements


class Launch:
    """An argument is an array (a pointer), None (a null one), or the bytes of a value.

    With `strided`, a lone array keeps its alignment. `reachable` are further arrays whose host
    addresses the kernel may use. `max_steps` stops a kernel that never ends: it is True, or
    the warp instructions that a block may run before a loop of very many turns counts as endless.
    With `sample`, only a few blocks run and their results mean nothing: that is enough for an
    executable that checks its indices.
    """

    def __init__(
        self,
        image: Image,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Argument],
        shared: int = 0,
        *,
        seed: int | None = None,
        names: Sequence[str] | None = None,
        workers: int | None = None,
        strided: bool = False,
        reachable: Sequence[np.ndarray] = (),
        max_steps: int | None = None,
        sample: bool = False,
    ) -> None:
        check_bytes("shared", image.static_shared + shared)
        self.image, self.grid, self.block = image, grid, block
        self.blocks, self.threads = math.prod(grid), math.prod(block)
        # No warp spans two rows of its block, so %tid.x rises across it.
        self.whole_rows = block[0] % LANES == 0 or block[0] == self.threads
        self.memory = memory = Memory(image, self.threads, shared)
        names = names or [f"argument {i + 1}" for i in range(len(args))]
        memory.bind(args, names, reachable, strided)
        self.control, self._workers = Control(), workers
        self._thread_ids, thread_ids = _thread_ids(tuple(block))
        self._template = worker = Worker(
            control=ctypes.addressof(self.control),
            parameters=memory.parameters_address,
            thread_ids=thread_ids,
            blocks=self.blocks,
            threads=self.threads,
            warp_count=-(-self.threads // LANES),
            block_bytes=memory.block_bytes,
            needs_poison=True,
            has_shared=image.static_shared + shared > 0,
            dynamic_shared=shared,
            first_argument=image.addresses.first_argument_slot,
            last_slot=memory.last_slot,
        )
        worker.ntid_x, worker.ntid_y, worker.ntid_z = block
        worker.nctaid_x, worker.nctaid_y, worker.nctaid_z = grid
        self.residents: list[Resident] = []
        if max_steps:
            limit_steps(worker, max_steps, [*args, *reachable])
        if sample:
            self._sample()
        elif seed is not None:
            self._shuffle(seed)

    @property
    def runs(self) -> int:
        """About how many times a warp will run through the kernel."""
        size = sum(buffer.size for buffer in self.memory.arguments()) if self.image.loops else 0
        return max(self._template.blocks * self._template.warp_count, size // _BYTES_FOR_EACH_RUN)

    def _sample(self) -> None:
        """The grid's corners, where indices are at their extremes, and two blocks in its middle."""
        (x, y, _), worker = self.grid, self._template
        corners = product(*((0, side - 1) for side in self.grid))
        numbers = {i + x * (j + y * k) for i, j, k in corners}
        numbers |= {self.blocks // 2, 3 * self.blocks // 4}
        self.order_blocks(np.array(sorted(numbers), np.uint64))
        for buffer in self.memory.arguments():
            buffer.is_folded = buffer.size >= _HUGE
            worker.largest_index = max(worker.largest_index, 2 * buffer.size)
        worker.max_steps, worker.max_turns = _SAMPLED_STEPS // len(numbers), 0

    def _shuffle(self, seed: int) -> None:
        if self.blocks > MAX_SHUFFLED_BLOCKS:
            raise ExecutorLimit(
                f"seed= shuffles at most {MAX_SHUFFLED_BLOCKS:,} blocks, and this grid has "
                f"{self.blocks:,}. Use a smaller grid, or no seed."
            )
        generator = np.random.default_rng(seed)
        self.order_blocks(generator.permutation(self.blocks))
        self._template.random = int(generator.integers(1, 2**63))

    def order_blocks(self, numbers: np.ndarray) -> None:
        """Run only these blocks, in this order."""
        self._order = numbers.astype(np.uint64)
        self._template.block_order, self._template.blocks = address_of(self._order), len(numbers)

    def run(
        self,
        executable: Executable,
        sources: Sources,
        label: str,
        prepare: Callable[[Resident], None] | None = None,
    ) -> None:
        """`prepare` sees each resident before its first block, and keeps all on one host thread."""
        image, memory, template = self.image, self.memory, self._template
        template.run_block, template.run_warp = executable.run_block, executable.run_warp
        template.warp_bytes = executable.warp_bytes
        template.block_steps = executable.length * template.warp_count
        template.may_park = bool(image.is_serial and executable.run_warp and self.blocks > 1)
        count = 1 if template.block_order or prepare else self._cores_to_use()
        chunk = template.blocks // (count * _CHUNKS_FOR_EACH_WORKER)
        template.chunk = 1 if template.may_park else max(chunk, 1)
        host, residents = Host(image.heap), self.residents

        def admit() -> Resident:
            residents.append(Resident(template, executable, memory, host))
            if prepare:
                prepare(residents[-1])
            return residents[-1]

        jobs = (
            [partial(self._take_turns, admit)]
            if template.may_park
            else [admit() for _ in range(count)]
        )
        run_workers(jobs, self.control, calls_back=bool(image.calls - {"__assertfail"}))
        executable.patience -= sum(r.worker.steps for r in residents) / executable.length
        if host.printed:
            sys.stdout.write(host.printed)
        if stopped := [r for r in residents if r.worker.fault or r.worker.is_parked]:
            raise faults.describe(stopped, sources, label)

    def _cores_to_use(self) -> int:
        size = sum(buffer.size for buffer in self.memory.arguments())
        is_shared = is_large(self.image, self.blocks * self.threads, size)
        return min(self._workers or cores(), self.blocks) if is_shared else 1

    def _take_turns(self, admit: Callable[[], Resident]) -> None:
        """Run the blocks one by one. When one waits for another, let more in, as a GPU has room."""
        control, blocks = self.control, self._template.blocks
        room = _MULTIPROCESSORS * min(32, 64 // self._template.warp_count)
        residents, is_sorted = [admit()], not self._template.block_order
        while residents:
            has_moved = has_finished = False
            for resident in residents:
                worker = resident.worker
                before, worker.has_moved = (worker.is_parked, worker.block), 0
                resident()
                if worker.fault:
                    return
                has_moved |= bool(worker.has_moved)
                has_finished |= not worker.is_parked or before != (worker.is_parked, worker.block)
                if not is_sorted:  # a GPU starts blocks in order, and a look-back relies on it
                    self._order[control.next_block :].sort()
                    is_sorted = True
            residents = [resident for resident in residents if resident.worker.is_parked]
            if not has_finished:
                more = min(len(residents), room - len(residents), blocks - control.next_block)
                if more <= 0 and not has_moved:
                    return
                residents += [admit() for _ in range(more)]
