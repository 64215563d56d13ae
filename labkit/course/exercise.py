"""The check under an exercise."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from IPython import get_ipython
from IPython.display import display

from labkit.course.page import Note
from labkit.errors import LabkitError

SOLVED = "Solved."
UNSOLVED = "Not yet."

# By pattern, since the cell that failed may not even parse.
_DEFINITION = re.compile(r"^(\w+) *=|(?:^def|__global__\s+void)\s+(\w+)", re.MULTILINE)


class _Cells:
    """A cell that fails leaves its names as they were, and a check must not judge those."""

    def __init__(self, shell: Any) -> None:
        self._failed: dict[str, set[str]] = {}  # by cell, the names that it was to define
        self._id = self._code = ""
        self._shell = shell
        shell.events.register("pre_run_cell", self._started)
        shell.events.register("post_run_cell", self._finished)

    def _started(self, cell: Any) -> None:
        self._id, self._code = cell.cell_id or cell.raw_cell, cell.raw_cell
        self._failed.pop(self._id, None)

    def _finished(self, result: Any) -> None:
        for names in self._failed.values():
            names -= _defined(self._code)
        if result is not None and not result.success:
            self._failed[self._id] = _defined(self._code)

    def left_over(self) -> set[str]:
        """Those that the running cell uses."""
        tree = ast.parse(self._shell.transform_cell(self._code))
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        used = {name.id for name in names} - stored - _defined(self._code)
        return used & set().union(*self._failed.values())


def _defined(cell: str) -> set[str]:
    return {"".join(groups) for groups in _DEFINITION.findall(cell)}


@cache
def _cells_of(shell: Any) -> _Cells:
    return _Cells(shell)


if _shell := get_ipython():  # from the import on, since an exercise comes before its check
    _cells_of(_shell)


@contextmanager
def check() -> Iterator[None]:
    """Show whether the assertions inside hold, and if not, why. The notebook goes on either way."""
    shell = get_ipython()
    left_over = _cells_of(shell).left_over() if shell else set()
    verdict = Note(f"{SOLVED} Your kernel passes every case.", "good")
    try:
        yield
    except (AssertionError, LabkitError) as error:
        verdict = Note(f"{UNSOLVED} {error}", "caution")
    except Exception:
        if not left_over:
            raise
    if left_over:
        names = " and ".join(sorted(left_over))
        remedy = "Mend it and run it again, and then this check."
        verdict = Note(f"{UNSOLVED} The cell that defines {names} failed. {remedy}", "caution")
    display(verdict)
