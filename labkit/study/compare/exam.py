"""What an implementation is tried on, in order, and what is said of whatever is left out."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import EndlessKernel, KernelFault, Unsupported
from labkit.frontends.cuda import BoundKernel
from labkit.ops import Case
from labkit.study.compare import shelf
from labkit.study.compare.layouts import are_contiguous, ignores_strides, in_each_layout
from labkit.study.compare.long_rows import TooLong, refusing_one_block_for
from labkit.study.compare.run import Run
from labkit.study.compare.trials import Arrays, Entrant, Trial, largest_of, size_of

_MOST_REFUSALS = 50  # in a row; each may cost a compilation
_LARGE_CASE_SECONDS = 10
_ROUGHLY = 2**-5
_FLAT = "answers as if for one long row"
_EXAMPLE_SIZE = 2**12


@dataclass
class Exam:
    run: Run
    own_cases: bool  # labkit chose them, so a candidate need not take every layout
    tick: Callable[[], object]
    refusals: list[str] = field(default_factory=list)  # the reason for each case that could not run
    tried: list[Case] = field(default_factory=list)
    batched: Entrant | None = None  # if it takes batches
    stopped: bool = False
    fails_on_ordinary_numbers: bool = False

    def listed(self, cases: Sequence[Case]) -> None:
        """The op's own cases, or the user's."""
        in_a_row = 0
        for case in cases:
            in_a_row = 0 if self._sit(case, self.run.entrant, record=True) else in_a_row + 1
            self.tick()
            if self.stopped or (in_a_row > _MOST_REFUSALS and not self.run.entrant.caller.vendor):
                return

    def batches(self, seed: int) -> None:
        """Nothing obliges a function to take more than vectors. One that does must be right."""
        op = self.run.entrant.op.batched()
        if op is None or self.stopped:
            return
        judge = replace(self.run.entrant, op=op)
        cases = shelf.cases(op, floats.dtype_of(self.run.dtype), seed)
        first = next(cases)
        try:
            trial = judge.attempt(first.args, first.outputs)
            why = _why_not_batches(trial, judge, self.run.entrant)
        except Unsupported as reason:
            self.refusals.append(str(reason))
            return
        if why:
            self._leave_out("batches", f"for a {_shape(first.args)} matrix it {why}")
            return
        may_be_flat = not op.elementwise
        for case in chain([first], cases):
            # The rows' answers may happen to be those of one long row, until a batch tells.
            if may_be_flat and not case.optional:
                with suppress(Unsupported):
                    trial = self._attempt(case, judge)
                    may_be_flat = _is_as_for_one_row(trial, self.run.entrant)
                    if may_be_flat and trial.divergences and len(case.args[0]) > 1:
                        self._leave_out("batches", f"for a {_shape(case.args)} matrix it {_FLAT}")
                        return
            self._sit(case, judge)
        self.batched = judge

    def layouts(self) -> None:
        """A kernel that is given strides must follow each argument's own."""
        caller = self.run.entrant.caller
        if not any(launch.strided for launch in caller.launches.values()):
            if isinstance(getattr(caller.function, "func", caller.function), BoundKernel):
                self.run.untried.append("strides (bind copies views, without strided=True)")
            return
        for case in self._examples():
            judge = (largest_of(case.args).ndim > 1 and self.batched) or self.run.entrant
            for args in in_each_layout(case.args):
                self._sit(replace(case, args=args), judge)

    def large(self, seed: int) -> None:
        """Arrays past the sizes at which a capped grid runs out. They hold ordinary numbers."""
        for judge in filter(None, [self.run.entrant, self.batched]):
            if judge is self.batched and judge.op.elementwise:
                return
            pace = 0.0  # seconds for each element
            only_reads = not (self.run.changed or judge.op.blends)
            borrower = replace(judge, borrows=only_reads and judge.caller.container == "numpy")
            for case in judge.op.large_cases(self.run.dtype, seed):
                size = largest_of(case.args).size
                start, beyond = time.process_time(), f"{size:,} elements or more"
                if pace * size > _LARGE_CASE_SECONDS:
                    self.run.untried.append(f"{beyond} (too slow)")
                    break
                try:
                    trial = self._attempt(case, borrower)
                except Unsupported as reason:
                    self._leave_out(
                        *reason.args if isinstance(reason, TooLong) else (beyond, str(reason))
                    )
                    break
                if why := _declined(trial):
                    self.run.untried.append(f"{beyond} (it {why})")
                    break
                self.run.enter(trial, judge, large=True)
                self.run.calls += 1
                if trial.divergences:
                    return
                pace = (time.process_time() - start) / size

    def _examples(self) -> list[Case]:
        """An ordinary case with each number of axes, whose shortest side is long."""

        def merit(case: Case) -> tuple[Any, ...]:
            fits = size_of(case.args) <= _EXAMPLE_SIZE
            return _is_plain(case), not case.optional, fits, min(largest_of(case.args).shape)

        ranked = sorted((case for case in self.tried if largest_of(case.args).ndim), key=merit)
        return list({largest_of(case.args).ndim: case for case in ranked}.values())

    def _sit(self, case: Case, judge: Entrant, record: bool = False) -> bool:
        """Whether the case could be run."""
        if self.stopped:
            return False
        try:
            trial = self._attempt(case, judge, record)
        except Unsupported as reason:
            self.run.calls += 1
            if isinstance(reason, TooLong):
                self._leave_out(*reason.args)
            elif case.optional:
                self._leave_out(case.optional, str(reason).rstrip("."))
            else:
                self.refusals.append(str(reason))
                return False
            return True
        if case.optional and (why := _declined(trial)):
            self._leave_out(case.optional, f"it {why}")
        else:
            trial = self._without_strides(trial, case, judge)
            self.run.enter(trial, judge)
            if not _declined(trial):
                self.tried.append(
                    case if trial.args is case.args else replace(case, args=trial.args)
                )
            self.fails_on_ordinary_numbers |= bool(trial.divergences) and _is_plain(case)
        self.run.calls += 1
        if isinstance(trial.error, EndlessKernel):  # Every other such input would cost as long.
            self.refusals.append("the remaining cases were left out, after one that never ended")
            self.stopped = True
        return True

    def _attempt(self, case: Case, judge: Entrant, record: bool = False) -> Trial:
        if judge.caller.vendor or not self.own_cases or "triton" not in sys.modules:
            return judge.attempt(case.args, case.outputs, record)
        with refusing_one_block_for(max(largest_of(case.args).shape, default=0)):
            return judge.attempt(case.args, case.outputs, record)

    def _leave_out(self, what: str, why: str) -> None:
        if not any(phrase.startswith(f"{what} (") for phrase in self.run.untried):
            self.run.untried.append(f"{what} ({why})")

    def _without_strides(self, trial: Trial, case: Case, judge: Entrant) -> Trial:
        """The trial, or one on copies if the function makes no claim to take these views."""
        caller = judge.caller
        if not (self.own_cases and trial.divergences) or caller.vendor or are_contiguous(case.args):
            return trial
        why = _declined(trial)
        if not why and ignores_strides(caller, case.args):
            why = "does not read them all, and is right only for contiguous tensors"
        if not why:
            return trial
        with_copies = judge.attempt(tuple(x.copy() for x in case.args), case.outputs)
        if _extent(with_copies) != _extent(trial):
            self._leave_out("strides", f"it {why}")
        return with_copies


def _extent(trial: Trial) -> list[Any]:
    return [(found.key, found.positions.size) for found in trial.divergences]


def _declined(trial: Trial) -> str | None:
    """How a call turned its arguments down. A kernel that faults has taken them."""
    if trial.error is None or isinstance(trial.error, KernelFault):
        return None
    return f"raises {type(trial.error).__name__}"


def _why_not_batches(trial: Trial, judge: Entrant, for_vectors: Entrant) -> str | None:
    """What shows that a function was written for one row, given its answer to several."""
    if judge.caller.needs_rows:
        return None
    if trial.error:
        return _declined(trial)
    if trial.refusal:
        return f"gives {trial.refusal.kind.label} {trial.refusal.got}"
    verdict = next(iter(trial.verdicts.values()))
    right = _right_rows(verdict.got, verdict.want)
    if judge.op.elementwise or not trial.divergences or right.all():
        return None
    x = trial.args[0]
    if _is_as_for_one_row(trial, for_vectors):
        return _FLAT
    others = verdict.got.reshape(len(x), -1)[1:]
    unwritten = np.unique(floats.to_bits(others)).size == 1 or np.array_equal(others, x[1:])
    if right[0] and unwritten:
        return "answers for the first row alone"
    one_row = tuple(arg[:1] if arg.shape == x.shape else arg for arg in trial.args)
    alone = next(iter(judge.attempt(one_row, judge.op.outputs(one_row)).verdicts.values()), None)
    if right.any() or (alone and _right_rows(alone.got, alone.want).all()):
        return None
    return "is wrong, as it is for a matrix of one row"


def _is_as_for_one_row(trial: Trial, for_vectors: Entrant) -> bool:
    x, verdict = trial.args[0], next(iter(trial.verdicts.values()), None)
    if verdict is None or any(arg.ndim and arg.shape != x.shape for arg in trial.args):
        return False
    want = for_vectors.op.expect(tuple(arg.ravel() if arg.ndim else arg for arg in trial.args)).want
    return want.size == verdict.got.size and bool(_right_rows(verdict.got, want).all())


def _shape(args: Arrays) -> str:
    return "×".join(map(str, largest_of(args).shape))


@np.errstate(all="ignore")
def _right_rows(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Roughly so: a function may be less accurate than it should be, and still take batches."""
    got, want = (x.astype(np.float64).reshape(len(got), -1) for x in (got, want))
    scale = np.abs(want).max(1, keepdims=True, initial=0, where=np.isfinite(want))
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    return (same | (np.abs(got - want) <= _ROUGHLY * scale)).all(1)


def _is_plain(case: Case) -> bool:
    return (
        case.family == "ordinary" and largest_of(case.args).ndim > 0 and are_contiguous(case.args)
    )
