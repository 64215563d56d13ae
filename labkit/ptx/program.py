"""A kernel of a PTX module, ready to run on the CPU."""

import ctypes
import math
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from labkit.errors import ArgumentError
from labkit.ptx.codegen import kernel
from labkit.ptx.codegen.instructions.approximate import is_approximate
from labkit.ptx.limits import check_bytes, check_launch
from labkit.ptx.llvm.jit import Library
from labkit.ptx.llvm.target import choose
from labkit.ptx.llvm.values import LANES
from labkit.ptx.observers import tracing
from labkit.ptx.observers.tracing.instrument import instrument
from labkit.ptx.observers.tracing.log import Reader, new_log
from labkit.ptx.observers.tracing.rules import define_rules
from labkit.ptx.passes.flow import Loop, build_blocks, schedule
from labkit.ptx.passes.link import Routine, link
from labkit.ptx.passes.recursion import callee_of
from labkit.ptx.runtime import faults, scheduler
from labkit.ptx.runtime.addresses import HEAP, assign_addresses
from labkit.ptx.runtime.host_calls import Heap, Host
from labkit.ptx.runtime.launch import Executable, Job, Launch, load_runtime
from labkit.ptx.runtime.layout import Fault
from labkit.ptx.runtime.memory import Argument, Memory, initial_contents
from labkit.ptx.runtime.threads import cores, run_workers
from labkit.ptx.runtime.transfers import TRANSFERS
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Instruction, Module

# Below both of these, waking another core costs more than it saves.
_MANY_THREADS = 2**15
_MANY_BYTES = 2**18


def _depends_on_order(instruction: Instruction) -> bool:
    """Whether blocks could tell, through this instruction, in what order they run."""
    if instruction.opcode == "call":
        return callee_of(instruction) != "__assertfail"
    is_shared = any(modifier.startswith("shared") for modifier in instruction.modifiers)
    is_ordered = not {"volatile", "relaxed", "acquire", "release"}.isdisjoint(instruction.modifiers)
    return not is_shared and (instruction.opcode in ("atom", "red") or is_ordered)


class Program:
    """Nothing is compiled until it is needed. `label` is the kernel's name in messages."""

    def __init__(
        self,
        module: Module,
        name: str,
        *,
        label: str | None = None,
        cache_dir: Path | None = None,
        target: str | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        if name not in module.entries:
            raise ArgumentError(
                f"{module.origin} has no kernel {name!r}. It has: {', '.join(module.entries)}."
            )
        self.function, self._label = module.entries[name], label or name
        self._sources = Sources(module, sources or {})
        self._cache_dir = cache_dir and Path(cache_dir) / "cpu"
        self._target = target
        self._executables: dict[tuple[bool, bool], Executable] = {}

    @cached_property
    def _linked(self) -> "_Linked":
        with self._sources.refusing_by_line():
            return _Linked(link(self._sources.module, self.function), self._sources.module.origin)

    @cached_property
    def modelled(self) -> bool:
        """Whether a GPU's bits could differ: it has an approximate instruction or a fused sum."""
        return any(i.opcode == "fused" or is_approximate(i) for i in self._linked.routine.body)

    def _executable(self, whole_rows: bool, traced: bool) -> Executable:
        if (whole_rows, traced) not in self._executables:
            routine = self._linked.routine
            if traced:
                self._executable(
                    whole_rows, False
                )  # refuses bad PTX, which tracing does not expect
                load_runtime(define_rules, self._cache_dir)
                routine = instrument(routine)
            self._executables[whole_rows, traced] = self._compile(routine, whole_rows)
        return self._executables[whole_rows, traced]

    def _compile(self, routine: Routine, whole_rows: bool) -> Executable:
        with self._sources.refusing_by_line():
            target = choose(self._target)
            lowered = kernel.lower(routine, self._linked.addresses, target, whole_rows)
        for name in lowered.unit.declarations.keys() & TRANSFERS.keys():
            load_runtime(TRANSFERS[name], self._cache_dir)
        runtime = load_runtime(scheduler.define_scheduler, self._cache_dir)
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(runtime.address(scheduler.ENTRY))
        library = Library(lowered.unit, self._cache_dir)
        run_warp = library.address(kernel.ENTRY)
        return Executable(library, run_warp, work, lowered.sites, lowered.warp_bytes)

    def run(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Argument],
        shared: int = 0,
        seed: int | None = None,
        names: Sequence[str] | None = None,
        workers: int | None = None,
    ) -> None:
        """An argument is an array (a pointer), None (a null one), or the bytes of a value."""
        check_launch(self.function, grid, block, shared)
        linked = self._linked
        check_bytes("shared", linked.static_shared + shared)
        memory = Memory(linked.addresses, linked.contents, math.prod(block), shared)
        memory.bind(
            self.function.params, args, names or [f"argument {i + 1}" for i in range(len(args))]
        )
        whole_rows = block[0] % LANES == 0 or block[0] == math.prod(block)
        executable = self._executable(whole_rows, tracing.active())
        launch = Launch(executable, memory, Host(linked.heap), grid, tuple(block), shared)
        if seed is not None:
            launch.shuffle(seed)

        threads = math.prod(grid) * math.prod(block)
        size = sum(buffer.size for buffer in memory.buffers.values())
        is_large = threads >= _MANY_THREADS or (linked.loops and size >= _MANY_BYTES)
        is_parallel = is_large and seed is None and not (linked.is_serial or tracing.active())
        jobs = launch.jobs(min(workers or cores(), math.prod(grid)) if is_parallel else 1)
        is_brief = not (is_large or linked.loops or linked.calls)
        if not tracing.active():
            return self._finish(launch, jobs, is_brief)
        log = new_log(len(executable.sites))
        outputs = jobs[0].trace_into(log)
        self._finish(launch, jobs, is_brief)
        reader = Reader(log, executable.sites, self._sources, self._label)
        return tracing.report(reader.events(outputs))

    def _finish(self, launch: Launch, jobs: list[Job], is_brief: bool) -> None:
        run_workers(jobs, launch.control, is_brief)
        sys.stdout.write(launch.host.printed)
        faulted = [job for job in jobs if job.worker.fault]
        if any(job.worker.fault == Fault.STOPPED for job in faulted):
            raise KeyboardInterrupt
        if job := min(faulted, key=lambda job: job.worker.block, default=None):
            site, memory = launch.executable.sites[job.worker.fault_site], launch.memory
            raise faults.describe(job.worker, site, memory, self._sources, self._label, job.abort)


class _Linked:
    """What is known of a kernel before it is compiled."""

    def __init__(self, routine: Routine, origin: str) -> None:
        self.routine = routine
        self.calls = {name for i in routine.body if (name := callee_of(i))}
        self.addresses = assign_addresses(routine, heap="malloc" in self.calls)
        self.contents = initial_contents(self.addresses, origin)
        self.heap = Heap(self.addresses.symbols.get(HEAP.name, 0), HEAP.size)
        self.static_shared = sum(v.size for v in routine.variables.values() if v.space == "shared")
        self.loops = any(isinstance(node, Loop) for node in schedule(build_blocks(routine.body)))
        self.is_serial = any(map(_depends_on_order, routine.body))
