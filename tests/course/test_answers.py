"""A lesson's assertions can fail: on a wrong answer to its exercise, and without its repair.

Each file in answers/ is named for its notebook. Only the cells that a test needs are run.
"""

import linecache
import shutil
import symtable
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from labkit import bundled
from labkit.course import exercise
from tests.course.support import LESSONS, each, read, skip_without_what_it_needs, solution, tagged


def recipe(path):
    file = Path(__file__).with_name("answers") / f"{path.stem}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def answers(group):
    cases = [
        pytest.param(path, answer, id=f"{path.stem}: {name}")
        for path in LESSONS
        for name, answer in recipe(path).get(group, {}).items()
    ]
    return pytest.mark.parametrize("path, answer", cases)


def globals_of(table):
    """The global names that some code reads, and those that it defines."""
    symbols = table.get_symbols()
    is_top = table.get_type() == "module"
    read = {s.get_name() for s in symbols if s.is_referenced() and s.is_global()}
    defined = {s.get_name() for s in symbols if is_top and (s.is_assigned() or s.is_imported())}
    return read.union(*(globals_of(child)[0] for child in table.get_children())), defined


def run_last(cells):
    """Run the last cell, after those that it depends on."""
    needed, wanted = [], set()
    for code in reversed(cells):
        read, defined = globals_of(symtable.symtable(code, "cell", "exec"))
        if not needed or defined & wanted:
            needed.insert(0, code)
            wanted = (wanted | read) - defined
    namespace = {"__name__": "__main__"}
    for code in needed:
        name = f"<cell {hash(code)}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)  # Triton reads it
        exec(compile(code, name, "exec"), namespace)
    plt.close("all")


def code_before(notebook, last):
    cells = notebook.cells[: notebook.cells.index(last)]
    return [cell.source for cell in cells if cell.cell_type == "code"]


def verdict(path, answer, monkeypatch):
    """`answer` is code to run after the starter, or an [old, new] edit of the solution."""
    notebook = read(path)
    skip_without_what_it_needs(notebook)
    if not isinstance(answer, str):
        assert answer[0] in solution(notebook)
        answer = solution(notebook).replace(*answer)
    (starter,), (check,) = tagged(notebook, "exercise"), tagged(notebook, "check")
    notes = []
    monkeypatch.setattr(exercise, "display", notes.append)
    run_last([*code_before(notebook, starter), f"{starter.source}\n{answer}", check.source])
    return notes[0].text


@answers("wrong")
def test_a_likely_wrong_answer_is_not_solved(path, answer, monkeypatch):
    text = verdict(path, answer, monkeypatch)
    assert text.startswith(exercise.UNSOLVED)
    assert "error:" not in text, "a wrong answer must compile, or it shows nothing"


@answers("right")
def test_another_right_answer_is_solved(path, answer, monkeypatch):
    assert verdict(path, answer, monkeypatch).startswith(exercise.SOLVED)


@each([path for path in LESSONS if "repair" in recipe(path)])
def test_a_lesson_fails_when_the_repair_is_taken_out_of_its_kernel(path, tmp_path, monkeypatch):
    change, notebook = recipe(path)["repair"], read(path)
    (guard,) = (cell for cell in notebook.cells if change["caught_by"] in cell.source)
    cells = [*code_before(notebook, guard), guard.source]
    run_last(cells)

    kernels = shutil.copytree(bundled.kernels_dir(), tmp_path / "kernels")
    source = (kernels / change["file"]).read_text(encoding="utf-8")
    assert source.count(change["repair"]) == 1
    broken = source.replace(change["repair"], change["without"])
    (kernels / change["file"]).write_text(broken, encoding="utf-8")
    monkeypatch.setenv("LABKIT_KERNELS", str(kernels))
    with pytest.raises(AssertionError):
        run_last(cells)
