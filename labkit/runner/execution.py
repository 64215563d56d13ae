"""Run one notebook and judge it.

papermill reports success after sys.exit(0), and marks every cell completed after a crash. So
this follows the kernel's replies itself, and passes only when each cell has given one.
"""

import asyncio
import html
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from jupyter_core.utils import ensure_event_loop
from nbconvert.filters import strip_ansi
from nbformat import NotebookNode
from papermill.execute import ERROR_MARKER_TAG

from labkit.runner.engine import BoundedEngine
from labkit.runner.inputs import Input
from labkit.runner.journal import Journal
from labkit.runner.kernel import OwnKernel
from labkit.runner.result import Result, Status

_LONGEST_CAUSE = 1000
_LONGEST_LOG = 4000
_SKIP_TAG = "skip-execution"


class _Ended(Exception):
    """The notebook did not pass."""

    def __init__(self, status: Status, cause: str, details: str = "") -> None:
        self.status, self.cause, self.details = status, cause, details


class Execution:
    """`run` blocks its thread. Another thread may watch it, and `stop` it."""

    def __init__(self, source: Input, environment: dict[str, str]) -> None:
        self.source = source
        self.cells_done = 0
        self.first_cell_at: float | None = None
        self._environment = environment
        self._cell_index: int | None = None
        self._kernel: OwnKernel | None = None
        self._stopped: _Ended | None = None
        self._errors: list[dict] = []  # those of the running cell
        self._thread_errors_seen = 0

    def stop(self, status: Status, cause: str) -> None:
        """Kill the kernel. If it is still being launched, call this again."""
        self._stopped = self._stopped or _Ended(status, cause)
        if process := self._process():
            process.terminate()

    def run(self) -> Result:
        """Execute the notebook in place."""
        started = time.monotonic()
        status, message, details = Status.PASSED, "", ""
        with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
            self._journal = Journal(Path(scratch, "journal"))
            try:
                self._execute(Path(scratch))
                self._require_every_cell()
            except _Ended as ended:
                status, details = ended.status, ended.details
                message = f"{self._place()}: {ended.cause}"
                self._mark_failure(status, message)
            skipped = sorted({(name, reason) for name, reason in self._journal.read("skip")})
        seconds = time.monotonic() - started
        source = self.source
        return Result(source.name, source.title, status, seconds, message, details, skipped)

    def _execute(self, scratch: Path) -> None:
        if self._stopped:
            self._stopped.cause = "it was not started"
            raise self._stopped
        kernel = self._kernel = OwnKernel(scratch)
        loop = ensure_event_loop()
        log = scratch / "kernel.log"
        try:
            with log.open("wb") as sink:
                loop.run_until_complete(
                    kernel.start_kernel(
                        extra_arguments=[
                            "--HistoryManager.hist_file=:memory:",
                            self._journal.kernel_argument(),
                        ],
                        cwd=str(self.source.path.parent),
                        env=self._environment,
                        stdout=sink,
                        stderr=sink,
                    )
                )
            self._run_papermill(log)
        finally:
            loop.run_until_complete(_shut_down(kernel))

    def _run_papermill(self, log: Path) -> None:
        process = self._process()
        try:
            BoundedEngine.execute_notebook(
                self.source.notebook,
                "python3",
                km=self._kernel,
                progress_bar=False,
                autosave_cell_every=0,
                iopub_timeout=60,
                skip_cells_with_tag=_SKIP_TAG,
                on_error=self._errors.append,
                on_cell_execute=self._before_cell,
                on_cell_executed=self._after_cell,
            )
        except _Ended:
            raise
        except Exception as error:  # a lost kernel surfaces under many types
            if self._stopped:
                raise self._stopped from None
            last_words = strip_ansi(log.read_text(errors="replace"))[-_LONGEST_LOG:]
            raise _Ended(*_explain_death(process.poll(), error), last_words) from None

    def _process(self) -> Any:
        return getattr(self._kernel and self._kernel.provisioner, "process", None)

    def _before_cell(self, cell: NotebookNode, cell_index: int) -> None:
        self.first_cell_at = self.first_cell_at or time.monotonic()
        self._cell_index = cell_index
        self._errors.clear()

    def _after_cell(self, cell: NotebookNode, cell_index: int, execute_reply: dict) -> None:
        reply = execute_reply["content"]
        if any(payload.get("source") == "ask_exit" for payload in reply.get("payload", [])):
            raise _Ended(Status.EXITED, "it called exit()")
        # The reply does not tell of an error in a plot, a repr, a widget or a thread.
        in_threads = self._journal.read("error")[self._thread_errors_seen :]
        self._thread_errors_seen += len(in_threads)
        errors = self._errors + in_threads
        if reply["status"] != "ok":
            errors.append(reply)
        for error in errors:
            name = error.get("ename", "Aborted")
            cause = strip_ansi(f"{name}: {error.get('evalue', '')}").strip(": ")[:_LONGEST_CAUSE]
            details = strip_ansi("\n".join(error.get("traceback", [])))
            if name == "SystemExit":
                raise _Ended(Status.EXITED, cause, details)
            if "raises-exception" not in cell.metadata.tags:
                raise _Ended(Status.FAILED, cause, details)
        self.cells_done = cell_index + 1

    def _require_every_cell(self) -> None:
        cells = self.source.notebook.cells
        code = [index for index, cell in enumerate(cells) if _has_code(cell)]
        if not code:
            self._cell_index = None
            raise _Ended(Status.INCOMPLETE, "it has no code, so nothing was checked")
        if skipped := [index for index in code if _SKIP_TAG in cells[index].metadata.tags]:
            for index in skipped:
                cells[index].metadata.papermill = {"status": "pending"}
            self._cell_index = skipped[0]
            remedy = "Remove the tag, or make it a raw cell if it is not meant to run"
            raise _Ended(Status.INCOMPLETE, f"it is tagged {_SKIP_TAG}, and did not run. {remedy}")

    def _place(self) -> str:
        """The cell at fault, counted from 1 among the cells of the input file."""
        if self._cell_index is None:
            return "before the first cell"
        cells = self.source.notebook.cells[: self._cell_index + 1]
        number = sum("injected-parameters" not in cell.metadata.tags for cell in cells)
        first_line = cells[-1].source.strip().splitlines()[0]
        if len(first_line) > 60:
            first_line = first_line[:57] + "..."
        return f"cell {number} ({first_line})"

    def _mark_failure(self, status: Status, message: str) -> None:
        """Correct papermill's record of the cells, and say at the top what happened."""
        notebook = self.source.notebook
        notebook.metadata.papermill.exception = True
        if status is not Status.INCOMPLETE:
            last = -1 if self._cell_index is None else self._cell_index
            for cell in notebook.cells[last + 1 :]:
                cell.metadata.papermill = {"status": "pending"}
            if self._cell_index is not None:
                notebook.cells[last].metadata.papermill.update(status="failed", exception=True)
        text = html.escape(f"This notebook did not pass ({status}): {message}").replace(
            "\n", "<br>"
        )
        banner = f'<pre style="color: #d1242f; white-space: pre-wrap">{text}</pre>'
        marker = nbformat.v4.new_markdown_cell(banner, metadata={"tags": [ERROR_MARKER_TAG]})
        notebook.cells.insert(0, marker)


def _has_code(cell: NotebookNode) -> bool:
    lines = (line.strip() for line in cell.source.splitlines())
    return cell.cell_type == "code" and any(line and not line.startswith("#") for line in lines)


def _explain_death(exit_status: int | None, error: Exception) -> tuple[Status, str]:
    if exit_status is None:
        return Status.DIED, f"the kernel stopped answering ({error})"
    if exit_status - 128 in set(signal.Signals):
        return Status.DIED, f"the kernel died of {signal.Signals(exit_status - 128).name}"
    status = Status.DIED if exit_status else Status.EXITED
    return status, f"the kernel exited with status {exit_status}"


async def _shut_down(kernel: OwnKernel) -> None:
    """Let the kernel flush its files if it can; the supervisor then kills whatever is left."""
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()  # polls that nbclient leaves behind when a kernel dies
    if await kernel.is_alive():
        await kernel.shutdown_kernel()
    await kernel.cleanup_resources()
