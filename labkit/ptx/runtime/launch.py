"""One launch: its memory, and the residents that run its blocks."""

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from labkit.errors import ExecutorLimit
from labkit.ptx.limits import MAX_SHUFFLED_BLOCKS, MAX_THREADS, check_bytes
from labkit.ptx.llvm.values import LANES
from labkit.ptx.runtime import faults
from labkit.ptx.runtime.buffers import address_of
from labkit.ptx.runtime.executable import Executable
from labkit.ptx.runtime.host_calls import Host
from labkit.ptx.runtime.image import Image
from labkit.ptx.runtime.layout import Control, Fault, Worker
from labkit.ptx.runtime.memory import Argument, Memory
from labkit.ptx.runtime.resident import Resident
from labkit.ptx.runtime.threads import cores, run_workers
from labkit.ptx.syntax.source import Sources

# Below both of these, waking another core costs more than it saves.
_MANY_THREADS = 2**15
_MANY_BYTES = 2**18
_CHUNKS_FOR_EACH_WORKER = 64


@lru_cache(maxsize=64)
def _thread_ids(block: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """%tid.x, .y and .z of each thread. Idle lanes count on, so that they look contiguous."""
    thread, (x, y, z) = np.arange(MAX_THREADS, dtype=np.uint32), block
    ids = np.stack([thread % x if y * z > 1 else thread, thread // x % y, thread // (x * y)])
    return ids, address_of(ids)


class Launch:
    """An argument is an array (a pointer), None (a null one), or the bytes of a value.

    With `strided`, a lone array keeps its alignment. `reachable` are further arrays whose host
    addresses the kernel may use. `max_steps` stops a kernel that never ends.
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
        max_steps: int = 0,
    ) -> None:
        check_bytes("shared", image.static_shared + shared)
        self.image, self.grid, self.block = image, grid, block
        self.blocks, self.threads = math.prod(grid), math.prod(block)
        # No warp spans two rows of its block, so %tid.x rises across it.
        self.whole_rows = block[0] % LANES == 0 or block[0] == self.threads
        self.memory = memory = Memory(image, self.threads, shared)
        names = names or [f"argument {i + 1}" for i in range(len(args))]
        memory.bind(args, names, reachable, strided)
        self._control, self._workers = Control(), workers
        self._thread_ids, thread_ids = _thread_ids(tuple(block))
        self._template = worker = Worker(
            control=ctypes.addressof(self._control),
            parameters=memory.parameters_address,
            thread_ids=thread_ids,
            blocks=self.blocks,
            threads=self.threads,
            block_bytes=memory.block_bytes,
            dynamic_shared=shared,
            first_argument=image.addresses.first_argument_slot,
            last_slot=memory.last_slot,
        )
        worker.ntid_x, worker.ntid_y, worker.ntid_z = block
        worker.nctaid_x, worker.nctaid_y, worker.nctaid_z = grid
        if seed is not None:
            self._shuffle(seed)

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
        template.run_warp, template.warp_bytes = executable.run_warp, executable.warp_bytes
        size = sum(buffer.size for buffer in memory.buffers.values())
        is_large = self.blocks * self.threads >= _MANY_THREADS
        is_large |= image.loops and size >= _MANY_BYTES
        is_parallel = is_large and not (template.block_order or image.is_serial or prepare)
        count = min(self._workers or cores(), self.blocks) if is_parallel else 1
        template.chunk = max(template.blocks // (count * _CHUNKS_FOR_EACH_WORKER), 1)
        host = Host(image.heap)
        residents = [Resident(template, executable, memory, host) for _ in range(count)]
        if prepare:
            prepare(residents[0])
        run_workers(residents, self._control, not (is_large or image.loops or image.calls))
        if host.printed:
            sys.stdout.write(host.printed)
        faulted = [resident for resident in residents if resident.worker.fault]
        if any(resident.worker.fault == Fault.STOPPED for resident in faulted):
            raise KeyboardInterrupt
        if first := min(faulted, key=lambda resident: resident.worker.block, default=None):
            site = executable.sites[first.worker.fault_site]
            raise faults.describe(first.worker, site, memory, sources, label, first.abort)
