"""What a notebook's outputs do not tell: the libraries it skipped, and the threads that failed.

The kernel runs this file before the first cell. It imports nothing of labkit, so that a notebook
starts as it would in JupyterLab.
"""

import json
import logging
import threading
import traceback
from pathlib import Path
from typing import Any


class Journal(logging.Handler):
    def __init__(self, path: str | Path) -> None:
        super().__init__()
        self._path = Path(path)
        self._path.touch()

    def kernel_argument(self) -> str:
        """The option that makes a kernel keep this journal."""
        module = f"__import__('runpy').run_path({__file__!r})"
        return f"--IPKernelApp.exec_lines={module}['Journal']({str(self._path)!r}).keep()"

    def keep(self) -> None:
        skips = logging.getLogger("labkit.skips")
        skips.setLevel(logging.INFO)
        skips.addHandler(self)
        skips.propagate = False
        threading.excepthook = self._thread_failed

    def emit(self, record: logging.LogRecord) -> None:
        self._write("skip", record.args)

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(failure)
        if failure.exc_type is not SystemExit:  # which only ends the thread
            error = {
                "ename": f"{failure.exc_type.__name__} in a thread",
                "evalue": str(failure.exc_value),
                "traceback": traceback.format_exception(failure.exc_value),
            }
            self._write("error", error)

    def _write(self, kind: str, entry: Any) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps([kind, entry]) + "\n")

    def read(self, kind: str) -> list[Any]:
        # A kernel that was killed may have left half a line after the last newline.
        whole_lines = self._path.read_text(encoding="utf-8").split("\n")[:-1]
        return [entry for found, entry in map(json.loads, whole_lines) if found == kind]
