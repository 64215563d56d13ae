"""What a comparison will run, and the running of it."""

import os
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from labkit import vendors
from labkit.devices import context
from labkit.errors import Unsupported
from labkit.frontends import emulation
from labkit.ops import Case, Op
from labkit.study import calling, progress
from labkit.study.compare import probes, shelf
from labkit.study.compare.blocks import expected_of
from labkit.study.compare.exam import Exam
from labkit.study.compare.profile import Profile
from labkit.study.compare.run import Run
from labkit.study.compare.shrinking import shrink
from labkit.study.compare.trials import (
    OBSERVED,
    Arrays,
    Divergence,
    Entrant,
    Recording,
    is_huge,
    size_of,
)
from labkit.vendors import Vendor, recorded

# An input this short was typed by hand, and its author wants to recognise it in the witness.
_READABLE_SIZE = 16
_STEPS_WHILE_SHRINKING = 2**20

Source = Callable[..., Any] | Vendor


@dataclass(frozen=True)
class Skip:
    impl: str
    reason: str
    role: str
    required: bool


@dataclass
class Outcome:
    plan: "Plan"
    runs: list[Run] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)

    @property
    def candidates(self) -> list[Run]:
        return [run for run in self.runs if run.role == "candidate"]

    @property
    def in_order(self) -> list[Run]:
        """As `divergences` lists them: candidates first."""
        return sorted(self.runs, key=lambda run: run.role)


@dataclass(frozen=True)
class Plan:
    """Everything that decides a comparison, so that it can be run again."""

    op: Op
    candidates: Mapping[str, Source]
    libraries: Mapping[str, Vendor]
    dtypes: list[np.dtype]
    inputs: Mapping[np.dtype, list[Arrays]] | None = None
    max_ulp: float | None = None
    require: tuple[str, ...] = ()
    seed: int = 0
    device: str | None = None
    largest: int | None = None
    # A run over the whole catalogue uses few shapes, keeps nothing for a plot, and shrinks only
    # the witnesses of faults.
    surveying: bool = False

    def run(self) -> Outcome:
        place = context.resolve(self.device)
        outcome = Outcome(self)
        sources = [(name, "candidate", source) for name, source in self.candidates.items()]
        sources += [(name, "library", vendor) for name, vendor in self.libraries.items()]
        for vendor in self.libraries.values():
            vendor.get_ready(self.op)
        for dtype in self.dtypes:
            cases_of = cache(partial(self._cases, dtype))
            for name, role, source in sources:
                op = self._op_for(role, source)
                enter = partial(self._enter, op, name, role, source, dtype, cases_of)
                if role == "library" and self._is_repeatable(source):
                    how = name, source, self.max_ulp, place, context.current()
                    run, reasons = shelf.row(op, dtype, self.seed, how, enter)
                else:
                    run, reasons = enter()
                required = isinstance(source, Vendor) and source.name in self.require
                outcome.skips += [Skip(name, one.rstrip("."), role, required) for one in reasons]
                outcome.runs += [run] if run.results else []
        outcome.skips = list(dict.fromkeys(outcome.skips))
        return outcome

    def _op_for(self, role: str, source: Source) -> Op:
        first = next(iter(self.candidates.values()), source)
        return self.op.for_candidate(source) if role == "candidate" else self.op.beside(first)

    def _is_repeatable(self, source: Source) -> bool:
        """Whether a library's row would come out as it last did, with nothing to watch it run."""
        settings = context.current()
        if self.inputs is not None or settings.observers or settings.logs:
            return False
        return isinstance(source, Vendor) and source.is_stateless and not source.unavailable()

    def _cases(self, dtype: np.dtype, op: Op, brief: bool) -> list[Case]:
        if self.inputs is None:
            return list(shelf.cases(op, dtype, self.seed, brief))
        is_shared = len(self.candidates) + len(self.libraries) > 1
        return [Case("yours", x, expected_of(op, x, is_shared)) for x in self.inputs[dtype]]

    def _enter(
        self,
        op: Op,
        name: str,
        role: str,
        source: Source,
        dtype: np.dtype,
        cases_of: Callable[[Op, bool], list[Case]],
    ) -> shelf.Row:
        """The run, which is empty if no case ran, and the reasons why some did not."""
        # A library that is only on show must not make every comparison slow.
        slow = role == "library" and isinstance(source, Vendor) and source.is_slow
        cases = cases_of(op, self.surveying or (slow and self.inputs is None))
        example = min(cases, key=lambda case: (case.family != "ordinary", size_of(case.args))).args

        def entrant() -> Entrant:
            return Entrant(calling.prepare(source, op, dtype, example, name), op, self.max_ulp)

        try:
            with launching(self.device):
                exam = self._examine(entrant(), role, dtype, cases, entrant)
            caller = exam.run.entrant.caller
            if caller.container == "torch" and not (caller.launches or caller.vendor):
                # It is skipped if only emulation let it run, for its ops were not a GPU's.
                with context.using(self.device):
                    entrant()
            if exam.run.results or not (exam.refusals and caller.vendor):
                return exam.run, exam.refusals
            reason, *others = dict.fromkeys(exam.refusals)
        except Unsupported as error:
            reason, others = str(error), []
        # A recording is never a candidate: it says nothing about this machine.
        vendor = source if isinstance(source, Vendor) else None
        caller = calling.Caller(
            name, partial(recorded.lookup, getattr(vendor, "name", ""), op.name), "numpy", vendor
        )
        real = vendor and vendors.get(vendor.name)
        is_recorded = real and recorded.has(real.name) and real.has(op) and real.unavailable()
        exam = self._examine(
            Recording(caller, op, self.max_ulp), "library", dtype, cases if is_recorded else []
        )
        if exam.run.results and exam.refusals:
            reason += f" (its recording has {len(exam.tried):,} of {len(cases):,} {dtype} cases)"
        return exam.run, [reason, *others]

    def _examine(
        self,
        entrant: Entrant,
        role: str,
        dtype: np.dtype,
        cases: list[Case],
        anew: Callable[[], Entrant] | None = None,
    ) -> Exam:
        who = entrant.op.name, dtype.name, entrant.caller.name, role
        profile = None if self.surveying else Profile()
        run = Run(*who, entrant=entrant, profile=profile, checksums=self._checksums(cases, role))
        own_cases = self.inputs is None
        with progress.bar(len(cases), run.impl, "cases", shown=not self.surveying) as bar:
            exam = Exam(run, own_cases, bar.update)
            _warm_up(entrant, dtype, cases)
            exam.listed(cases)
            if anew is None or not run.results:
                return exam
            if role == "candidate" and not self.surveying and not exam.stopped:
                bar.set_description(f"{run.impl}, in other shapes", refresh=False)
                self._go_further(exam, anew)
            bar.set_description(f"{run.impl}, shrinking", refresh=False)
            self._shrink(run)
        return exam

    def _go_further(self, exam: Exam, anew: Callable[[], Entrant]) -> None:
        run, own_cases = exam.run, exam.own_cases
        if own_cases:
            exam.batches(self.seed)
            exam.layouts()
            run.untried += run.entrant.op.untried
            if not (exam.stopped or exam.fails_on_ordinary_numbers):
                exam.large(self.seed)
        if exam.stopped or not run.entrant.caller.has_kernels or not exam.tried:
            run.untried += [f"{self.largest:,} elements (no kernel ran)"] if self.largest else []
            return
        if not run.findings:
            given = None if own_cases else max((case.args for case in exam.tried), key=size_of)
            probes.batch_dependence(run, exam.batched or run.entrant, given)
        with launching("cpu"):
            on_cpu = anew()
            probes.observe(run, on_cpu, exam.tried, own_cases)
            run.observed_apart = run.entrant.ran_on.startswith("gpu") and bool(
                on_cpu.caller.launches
            )
            if self.largest:
                ranks = {max(x.ndim for x in case.args) for case in exam.tried}
                exam.refusals += probes.index_overflow(run, on_cpu, self.largest, ranks)

    def _shrink(self, run: Run) -> None:
        for finding in run.findings:
            found, judge = run.plainest.pop(finding.key), run.judges[finding.key]
            if (self.surveying and finding.convention) or is_huge(found.args):
                continue
            typed = self.inputs is not None and all(x.size <= _READABLE_SIZE for x in found.args)
            steps = _STEPS_WHILE_SHRINKING if "EndlessKernel" in found.causes else True
            with launching("cpu" if finding.kind in OBSERVED else self.device, steps):
                rerun = partial(_divergences, judge, finding.kind in OBSERVED)
                run.show(finding, shrink(found, judge.op, rerun, keep_values=typed))

    def _checksums(self, cases: Sequence[Case], role: str) -> list[str]:
        """Equal for two runs as far as they were judged on the same inputs."""
        checksum, sums = zlib.crc32(str(self.max_ulp and float(self.max_ulp)).encode()), []
        for case in cases if role == "candidate" else ():
            for x in case.args:
                checksum = zlib.crc32(x.tobytes(), checksum)
            sums.append(f"{checksum:08x}")
        return sums


@contextmanager
def launching(device: str | None, max_steps: Any = True) -> Iterator[None]:
    """Kernels run on `device`, Triton's too, and on the CPU are stopped if they never end."""
    with context.using(device, max_steps=max_steps), emulation.if_needed():
        yield


def _divergences(judge: Entrant, observed: bool, args: Arrays) -> list[Divergence]:
    if observed:
        return judge.observe(args)[0]
    return judge.attempt(args, expected_of(judge.op, args, False)).divergences


def _warm_up(entrant: Entrant, dtype: np.dtype, cases: Sequence[Case]) -> None:
    """Have a library that compiles for each shape do so on all cores at once."""
    vendor = entrant.caller.vendor
    if vendor and vendor.compiles_per_shape and cases:
        by_shape = {tuple(x.shape for x in case.args): case.args for case in cases}
        threads = len(os.sched_getaffinity(0))
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
            for args in by_shape.values():
                pool.submit(entrant.caller, *args)  # Any error recurs in `attempt`, to be judged.
