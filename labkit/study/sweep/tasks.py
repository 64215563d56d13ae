"""Cut a sweep into tasks, and run them on this machine's cores, its GPU, or an executor."""

import functools
import importlib
import os
import pickle
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

import cloudpickle
import numpy as np

from labkit import ptx
from labkit.devices import context
from labkit.errors import ArgumentError
from labkit.frontends import emulation
from labkit.ops.elementwise import Elementwise
from labkit.study import progress
from labkit.study.sweep import scorer
from labkit.study.sweep.bins import Bins
from labkit.study.sweep.candidate import Candidate
from labkit.study.sweep.inputs import Inputs

_CPU_CHUNK = 2**20  # enough inputs to hide the cost of a launch, in a few megabytes
_HOST_CHUNK = 2**16
_MAX_THREADS = 4  # each holds its own chunks, so further cores go to each launch
_CHUNKS_PER_TASK = 64
_WARM_UP = 2**12
_MIN_TASKS, _MAX_TASKS = 16, 1024


class Part(NamedTuple):
    bins: Bins
    size: int
    ran_on: str


@dataclass(frozen=True)
class Work:
    op: Elementwise
    candidate: Candidate
    inputs: Inputs
    device: str | None
    arch: str | None = None  # the card that is emulated

    @property
    def home(self) -> str:
        """Where inputs are made and results scored: on the GPU, if the candidate's arrays are."""
        return context.resolve(self.device) if self.candidate.takes_gpu_arrays else "cpu"

    @property
    def cpu_chunk(self) -> int:
        if not scorer.can_compile(self.op, self.inputs):
            return _HOST_CHUNK
        return _CPU_CHUNK // 4 if self.inputs.arity > 1 or self.op.cuda is None else _CPU_CHUNK

    def tasks(self) -> list[range]:
        """Stretches of inputs. They depend on the sweep alone, and not on who runs it."""
        count, size = self.inputs.count, _CHUNKS_PER_TASK * self.cpu_chunk
        size = min(size, max(count // _MIN_TASKS, 2**18), count)
        size = max(size, count // _MAX_TASKS)
        return [range(first, first + size) for first in range(0, count, size)]

    def run(self, task: range, cores: int = 1, stop: threading.Event | None = None) -> Part:
        home, inputs = self.home, self.inputs
        module = importlib.import_module("cupy") if home == "gpu" else np
        total = Bins(inputs, task)
        chunk = min(self.cpu_chunk, len(task))
        judge = scorer.HostScorer(self.op, total)
        if scorer.can_compile(self.op, inputs):
            chunk = min(scorer.MAX_CHUNK, len(task)) if home == "gpu" else chunk
            judge = scorer.CompiledScorer(self.op, total, chunk, module)

        spare = module.empty(chunk, inputs.dtype)
        settings = {"cores": cores, "arch": self.arch, "repeats": inputs.count // chunk}
        with context.watch(self.device, **settings) as log, emulation.if_needed():
            for first, bits in zip(task[::chunk], inputs.chunks(task, chunk, module), strict=True):
                got = self.candidate([x.view(inputs.dtype) for x in bits], spare)
                judge.score(first, [*bits, got.view(inputs.bits_dtype)])
                if stop and stop.is_set():
                    break
        ran_on = context.ran_on(log) if log else self.candidate.caller.ran_on
        return Part(judge.finish(), len(task), ran_on)


def complete(work: Work, executor: Executor | None, shows_progress: bool) -> Part:
    """Run every task, and add up the parts."""
    total, places = Bins(work.inputs, range(work.inputs.count)), set()
    parts = _run_here(work) if executor is None else _run_on(executor, work)
    bar = progress.bar(work.inputs.count, work.candidate.name, "inputs", shows_progress)
    with closing(parts), bar:
        for part in parts:
            total.add(part.bins)
            places.add(part.ran_on)
            bar.update(part.size)
    return Part(total, work.inputs.count, ", ".join(sorted(places)))


def _run_here(work: Work) -> Generator[Part, None, None]:
    cores, tasks = len(os.sched_getaffinity(0)), work.tasks()
    if work.home == "gpu" or len(tasks) == 1:
        yield from (work.run(task, cores) for task in tasks)
        return
    threads, stop = min(cores, _MAX_THREADS, len(tasks)), threading.Event()
    work.run(range(_WARM_UP))  # compiles the kernels, so that the threads do not each do it
    with ThreadPoolExecutor(threads) as pool, ExitStack() as on_exit:
        on_exit.callback(stop.set)
        on_exit.push(_stop_launches_on_interrupt)
        run = functools.partial(work.run, cores=-(-cores // threads), stop=stop)
        yield from _results(pool.submit(run, task) for task in tasks)


def _stop_launches_on_interrupt(error_type: type[BaseException] | None, *_: object) -> None:
    if error_type is KeyboardInterrupt:  # only this thread hears it, and a kernel may never end
        ptx.stop_all()


def _run_on(executor: Executor, work: Work) -> Generator[Part, None, None]:
    try:
        packed = cloudpickle.dumps(work)  # plain pickle refuses the lambdas in ops and plans
    except (TypeError, pickle.PicklingError) as error:
        raise ArgumentError(
            f"{work.candidate.name} cannot be sent to the executor's workers: {error}. "
            "Pass a function that holds no such object, or leave the executor out."
        ) from None
    yield from _results(executor.submit(_run_packed, packed, task) for task in work.tasks())


def _results(submissions: Iterable[Future[Part]]) -> Generator[Part, None, None]:
    """Each result as it comes. An error or an interrupt cancels the tasks that have not begun."""
    pending = set(submissions)
    try:
        while pending:
            # With a timeout, because Ctrl-C may be delivered to some other thread.
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)
    finally:
        for future in pending:
            future.cancel()


def _run_packed(packed: bytes, task: range) -> Part:
    return _unpack(packed).run(task)


_unpack: Callable[[bytes], Work] = functools.lru_cache(maxsize=2)(cloudpickle.loads)
