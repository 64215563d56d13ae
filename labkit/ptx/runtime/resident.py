"""A place for one block at a time, like a slot of a multiprocessor."""

import ctypes
import mmap
from functools import partial

import numpy as np

from labkit.ptx.llvm.values import LANES
from labkit.ptx.passes.recursion import callee_of
from labkit.ptx.runtime.buffers import address_of
from labkit.ptx.runtime.executable import Executable
from labkit.ptx.runtime.host_calls import SIGNATURES, Abort, Host, lanes_of
from labkit.ptx.runtime.layout import Fault, Region, Warp, Worker
from labkit.ptx.runtime.memory import ALIGNMENT, Memory
from labkit.ptx.runtime.threads import is_main_thread

_HOST_CALL = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, *[ctypes.c_uint32] * 3, ctypes.c_void_p
)


class Resident:
    """A Worker, with its warps and its block memory. It keeps alive all that they point to."""

    def __init__(
        self, template: Worker, executable: Executable, memory: Memory, host: Host
    ) -> None:
        self.executable, self.memory, self.host = executable, memory, host
        self.abort = ""
        self.worker = worker = Worker.from_buffer_copy(template)
        self._table_bytes = (memory.last_slot + 1) * ctypes.sizeof(Region)
        warp_bytes = worker.warp_count * worker.warp_bytes
        self._space = np.zeros(
            self._table_bytes + ALIGNMENT + warp_bytes + memory.block_bytes, np.uint8
        )
        worker.regions = regions = address_of(self._space)
        worker.warps = warps = (regions + self._table_bytes + ALIGNMENT) & -ALIGNMENT
        worker.block_memory = warps + warp_bytes
        memory.write_regions(self._space, warps + warp_bytes)
        if executable.copy_bytes:  # little of it is ever touched
            self._copies = np.frombuffer(mmap.mmap(-1, executable.copy_bytes), np.uint8)
            worker.copies = address_of(self._copies)

    @property
    def regions(self) -> np.ndarray:
        """The table, with a row of words for each Region."""
        words = self._space[: self._table_bytes].view(np.uint64)
        return words.reshape(self.memory.last_slot + 1, -1)

    @property
    def block_memory(self) -> np.ndarray:
        start = self.worker.block_memory - self.worker.regions
        return self._space[start : start + self.memory.block_bytes]

    @property
    def warps(self) -> list[Warp]:
        worker = self.worker
        starts = range(worker.warps, worker.block_memory, worker.warp_bytes)
        return [Warp.from_address(start) for start in starts]

    def __call__(self) -> None:
        self.worker.hears_signals = is_main_thread()
        if self.memory.image.calls:
            callback = _HOST_CALL(self._serve)
            self.worker.host_call = ctypes.c_void_p.from_buffer(callback).value  # type: ignore[arg-type]
        self.executable.work(ctypes.byref(self.worker))

    def _serve(self, _: int, site: int, first_thread: int, mask: int, data: int) -> int:
        worker, function = self.worker, callee_of(self.executable.sites[site])
        assert function
        rows = ctypes.c_uint32 * LANES * SIGNATURES[function][0]
        words = np.ctypeslib.as_array(rows.from_address(data))
        for lane in lanes_of(mask):
            thread = first_thread + lane
            view = partial(self.memory.view, thread=thread, block_memory=self.block_memory)
            try:
                self.host.serve(function, words, lane, view)
            except Abort as abort:
                self.abort = str(abort)
                worker.fault, worker.fault_site, worker.fault_thread = Fault.HOST_CALL, site, thread
                return 1
        return 0
