"""One launch: a Worker for each host thread, with the memory that it points to."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from labkit.errors import LimitExceeded
from labkit.ptx.limits import MAX_SHUFFLED_BLOCKS, MAX_THREADS
from labkit.ptx.llvm import target
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.jit import Library
from labkit.ptx.llvm.values import LANES
from labkit.ptx.passes.recursion import callee_of
from labkit.ptx.runtime.host_calls import SIGNATURES, Abort, Host, lanes_of
from labkit.ptx.runtime.layout import Control, Fault, Region, Worker
from labkit.ptx.runtime.memory import Memory, address_of, aligned_zeros
from labkit.ptx.syntax.tree import Instruction

_HOST_CALL = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, *[ctypes.c_uint32] * 3, ctypes.c_void_p
)
_CHUNKS_FOR_EACH_WORKER = 64


@cache
def load_runtime(define: Callable[[Unit], None], cache_dir: Path | None) -> Library:
    """Compile functions that kernels share, and let kernels call them by name."""
    unit = Unit(target.choose("native"))
    define(unit)
    library = Library(unit, cache_dir)
    _loaded.append(library)  # racing threads may each load one, and either may be called
    for name, function in unit.functions.items():
        if function.inline is None:
            llvm.add_symbol(name, library.address(name))
    return library


_loaded: list[Library] = []


@dataclass(frozen=True)
class Executable:
    library: Library
    run_warp: int
    work: Callable[[object], None]
    sites: list[Instruction]
    warp_bytes: int


@lru_cache(maxsize=64)
def _thread_ids(block: tuple[int, ...]) -> np.ndarray:
    """%tid.x, .y and .z of each thread. Idle lanes count on, so that they look contiguous."""
    thread, (x, y, _) = np.arange(MAX_THREADS, dtype=np.uint32), block
    return np.stack(
        [thread % x if y * block[2] > 1 else thread, thread // x % y, thread // (x * y)]
    )


class Launch:
    def __init__(
        self,
        executable: Executable,
        memory: Memory,
        host: Host,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared: int,
    ) -> None:
        self.executable, self.memory, self.host = executable, memory, host
        self.control = Control()
        self.thread_ids = _thread_ids(block)
        self.template = template = Worker(
            control=ctypes.addressof(self.control),
            run_warp=executable.run_warp,
            parameters=address_of(memory.parameters),
            thread_ids=address_of(self.thread_ids),
            blocks=math.prod(grid),
            threads=math.prod(block),
            warp_bytes=executable.warp_bytes,
            block_bytes=memory.block_bytes,
            dynamic_shared=shared,
        )
        template.ntid_x, template.ntid_y, template.ntid_z = block
        template.nctaid_x, template.nctaid_y, template.nctaid_z = grid

    def shuffle(self, seed: int) -> None:
        if self.template.blocks > MAX_SHUFFLED_BLOCKS:
            raise LimitExceeded(
                f"seed= shuffles at most {MAX_SHUFFLED_BLOCKS:,} blocks, and this grid has "
                f"{self.template.blocks:,}. Use a smaller grid, or no seed."
            )
        generator = np.random.default_rng(seed)
        self.block_order = generator.permutation(self.template.blocks).astype(np.uint64)
        self.template.block_order = address_of(self.block_order)
        self.template.random = int(generator.integers(1, 2**63))

    def jobs(self, count: int) -> list["Job"]:
        self.template.chunk = max(self.template.blocks // (count * _CHUNKS_FOR_EACH_WORKER), 1)
        return [Job(self) for _ in range(count)]


class Job:
    """What one host thread does. While it runs, it keeps alive all that machine code points to."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.abort = ""
        self.worker = worker = Worker.from_buffer_copy(launch.template)
        warp_bytes = -(-worker.threads // LANES) * worker.warp_bytes
        self._space = aligned_zeros(warp_bytes + worker.block_bytes)
        self.block_memory = self._space[warp_bytes:]
        self.regions = launch.memory.region_table(self.block_memory)
        worker.warps = address_of(self._space)
        worker.block_memory = worker.warps + warp_bytes
        worker.regions, worker.last_slot = address_of(self.regions), len(self.regions) - 1

    def trace_into(self, log: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give every buffer a shadow. Returns the writable arguments, each with its own."""
        memory, outputs = self.launch.memory, []
        self._traced = [log]
        self.worker.log = address_of(log)
        for slot, buffer in memory.buffers.items():
            copies = self.worker.threads if buffer.stride else 1
            self._traced.append(shadow := np.zeros(buffer.size * copies, np.uint32))
            self.regions[slot, Region.shadow.offset // 8] = address_of(shadow)
            is_argument = slot >= memory.addresses.first_argument_slot
            if is_argument and buffer.array is not None and buffer.writable:
                outputs.append((buffer.array, shadow))
        return outputs

    def __call__(self) -> None:
        callback = _HOST_CALL(self._serve)
        self.worker.host_call = ctypes.c_void_p.from_buffer(callback).value  # type: ignore[arg-type]
        self.launch.executable.work(ctypes.byref(self.worker))

    def _serve(self, _: int, site: int, first_thread: int, mask: int, data: int) -> int:
        launch, worker = self.launch, self.worker
        function = callee_of(launch.executable.sites[site])
        assert function
        rows = ctypes.c_uint32 * LANES * SIGNATURES[function][0]
        words = np.ctypeslib.as_array(rows.from_address(data))
        for lane in lanes_of(mask):
            thread = first_thread + lane
            view = partial(launch.memory.view, thread=thread, block_memory=self.block_memory)
            try:
                launch.host.serve(function, words, lane, view)
            except Abort as abort:
                self.abort = str(abort)
                worker.fault, worker.fault_site, worker.fault_thread = Fault.HOST_CALL, site, thread
                return 1
        return 0
