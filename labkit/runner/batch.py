"""Run notebooks side by side, under a time limit, and write the reports."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import nbformat
from tqdm import tqdm

from labkit.errors import ArgumentError
from labkit.runner import inputs, junit, kernel, outputs
from labkit.runner.execution import Execution
from labkit.runner.pages import Pages
from labkit.runner.parameters import inject
from labkit.runner.result import Result, Status

_MOST_DEFAULT_JOBS = 4
_WATCH_INTERVAL = 0.2


def run(
    notebooks: Sequence[str | Path] = (),
    *,
    out: str | Path = "labkit-results",
    parameters: Mapping[str, Any] | None = None,
    device: str | None = None,
    timeout: float = 600,
    jobs: int | None = None,
) -> list[Result]:
    """Run notebooks, or all the lessons, and write executed copies, JUnit XML and HTML to `out`.

    SIGINT and SIGTERM take effect once the kernels are gone and the reports are written.
    """
    if not timeout > 0:
        raise ArgumentError(f"The timeout must be a positive number of seconds, not {timeout}.")
    if jobs is not None and jobs < 1:
        raise ArgumentError(f"The number of jobs must be at least 1, not {jobs}.")
    out = Path(out)
    environment = kernel.environment(_checked_device(device))
    sources = inputs.gather(notebooks)
    inject([source.notebook for source in sources], parameters or {})
    outputs.prepare(out, sources)

    pages = Pages(out, sources)
    batch = [Execution(source, environment) for source in sources]
    finished = {}
    with _deferred_signals() as signals:
        for execution, result in _as_finished(
            batch, jobs or default_jobs(sources), timeout, signals
        ):
            finished[execution] = result
            text = nbformat.v4.writes(execution.source.notebook)
            outputs.write_text(out / f"{result.name}.ipynb", text + "\n")
            pages.write_notebook(execution.source, result)
        results = [finished[execution] for execution in batch]
        junit.write(out / outputs.JUNIT, results)
        pages.write_index(results)
    return results


def default_jobs(sources: Sequence[inputs.Input]) -> int:
    """The lessons are independent. A user's notebooks may feed one another."""
    are_lessons = all(source.is_lesson for source in sources)
    return min(len(os.sched_getaffinity(0)), _MOST_DEFAULT_JOBS) if are_lessons else 1


def _checked_device(device: str | None) -> str:
    device = device or os.environ.get("LABKIT_DEVICE") or "auto"
    if device not in ("auto", "cpu"):
        from labkit.devices.context import resolve

        resolve(device)
    return device


def _as_finished(
    batch: list[Execution], workers: int, timeout: float, signals: list[int]
) -> Iterator[tuple[Execution, Result]]:
    cells = {execution: len(execution.source.notebook.cells) for execution in batch}
    bar = tqdm(total=sum(cells.values()), unit="cell", leave=False, disable=None)
    with bar, ThreadPoolExecutor(workers) as pool:
        # One that is slow and starts last would run on alone.
        in_turn = sorted(batch, key=lambda each: not (workers > 1 and each.source.is_slow))
        pending = {pool.submit(execution.run): execution for execution in in_turn}
        try:
            while pending:
                done, _ = wait(pending, _WATCH_INTERVAL, FIRST_COMPLETED)
                for future in done:
                    result = future.result()
                    line = f"{result.status:<12} {result.seconds:5.1f} s  {result.name}"
                    bar.write(line, file=sys.stderr)
                    yield pending.pop(future), result
                for execution in pending.values():
                    if signals:
                        name = signal.Signals(signals[0]).name
                        execution.stop(Status.INTERRUPTED, f"the run was stopped by {name}")
                    elif (
                        execution.first_cell_at
                        and time.monotonic() > execution.first_cell_at + timeout
                    ):
                        execution.stop(
                            Status.TIMED_OUT, f"still running at the timeout, {timeout:g} s"
                        )
                left = sum(
                    cells[execution] - execution.cells_done for execution in pending.values()
                )
                bar.update(bar.total - left - bar.n)
        finally:
            for execution in pending.values():
                execution.stop(Status.INTERRUPTED, "the runner failed")


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect the signals that would end the process, and deliver the first on the way out."""
    received: list[int] = []
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            # A shell starts background jobs with SIGINT ignored, so that Ctrl-C spares them.
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
