"""papermill's engine, made to see every error, and to limit what a cell may print."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

from nbclient.output_widget import OutputWidget
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine

# An endless loop that prints would otherwise fill gigabytes before its timeout.
MOST_PRINTED = 2_000_000

# Silent by default: its messages repeat the results, without naming the notebook.
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


class _PatientOutput(OutputWidget):
    """An Output widget that tells the kernel what it holds only between cells.

    To send on the shell socket while a cell's reply is awaited there can lose the wake-up for it.
    """

    unsent = False

    def sync_state(self) -> None:
        self.unsent = True

    def flush(self) -> None:
        if self.unsent:
            self.unsent = False
            super().sync_state()


class _Client(PapermillNotebookClient):
    def __init__(self, nb_man: Any, on_error: Callable[[dict], None], **options: Any) -> None:
        super().__init__(nb_man, **options)
        self._on_error = on_error
        self.widget_registry["@jupyter-widgets/output"]["OutputModel"] = _PatientOutput

    def execute_cell(self, *args: Any, **options: Any) -> NotebookNode:
        cell = super().execute_cell(*args, **options)
        for widget in self.comm_objects.values():
            widget.flush()
        return cell

    def reset_execution_trackers(self) -> None:
        super().reset_execution_trackers()
        self._printed: Counter[int] = Counter()

    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> Any:
        # The cell's outputs would not do: a widget can capture an error, and a cell can clear it.
        if msg["msg_type"] == "error":
            self._on_error(msg["content"])
        if msg["msg_type"] == "stream":
            text, room = msg["content"]["text"], MOST_PRINTED - self._printed[cell_index]
            if room < 0:
                return None
            self._printed[cell_index] += len(text)
            if len(text) > room:
                notice = f"[labkit keeps only a cell's first {MOST_PRINTED:,} printed characters]"
                msg["content"]["text"] = f"{text[:room]}\n{notice}\n"
        return super().process_message(msg, cell, cell_index)


class BoundedEngine(Engine):
    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> Any:
        client = _Client(nb_man, kernel_name=kernel_name, log=_log, **options)
        try:
            return client.execute()
        finally:
            if client.kc:  # nbclient leaves them open when it is handed its kernel
                client.kc.stop_channels()
