"""Replace what moves in a live notebook, widgets and progress lines, with what a reader sees."""

from itertools import groupby
from typing import Any

import nbformat
from nbformat import NotebookNode

_VIEW = "application/vnd.jupyter.widget-view+json"
_STATE = "application/vnd.jupyter.widget-state+json"


def make_static(notebook: NotebookNode) -> None:
    """Keep a widget's own picture if it has one, else whatever its output areas last showed."""
    models = notebook.metadata.pop("widgets", {}).get(_STATE, {}).get("state", {})
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = _join_streams(_static(cell.outputs, models))


def _join_streams(outputs: list[NotebookNode]) -> list[NotebookNode]:
    # nbclient can do this too, but takes quadratic time over a long line.
    joined = []
    for stream, run in groupby(outputs, lambda output: output.get("name")):
        if stream is None:
            joined += list(run)
            continue
        lines = "".join(output.text for output in run).split("\n")
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
        joined.append(nbformat.v4.new_output("stream", name=stream, text=text))
    return joined


def _static(outputs: list[Any], models: dict[str, Any]) -> list[NotebookNode]:
    kept = []
    for output in map(nbformat.from_dict, outputs):
        if output.get("data") in ({}, {"text/plain": ""}):  # a progress line that was wiped
            continue
        view = output.get("data", {}).pop(_VIEW, None)
        if view is None or set(output.data) - {"text/plain"}:
            kept.append(output)
        else:
            kept += _shown_by(view["model_id"], models)
    return kept


def _shown_by(model_id: str, models: dict[str, Any]) -> list[NotebookNode]:
    state = models.get(model_id, {}).get("state", {})
    shown = _static(state.get("outputs", []), models)
    for child in state.get("children", []):
        shown += _shown_by(child.removeprefix("IPY_MODEL_"), models)
    return shown
