"""Each notebook runs once, and each lesson's solution runs after it, in the same kernel."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import nbformat
import pytest

from labkit import bundled, runner
from labkit.course.exercise import SOLVED, UNSOLVED
from tests.course.support import LESSONS, NOTEBOOKS, assert_reads_well, each, read, shown, tagged

# A file is named for its notebook, and gives a repair in a kernel and the code without it.
REPAIRS = sorted(Path(__file__).with_name("repairs").glob("*.toml"))


def solution_and_second_check(notebook):
    (solution,), (check,) = tagged(notebook, "solution"), tagged(notebook, "check")
    (code,) = re.findall(r"```python\n(.*?)```", solution.source, re.DOTALL)
    return [
        nbformat.v4.new_code_cell(code),
        nbformat.v4.new_code_cell(check.source, metadata={"tags": ["check"]}),
    ]


@each(NOTEBOOKS)
def test_a_notebook_passes_and_its_starter_fails_and_its_solution_passes(path, tmp_path):
    notebook = read(path)
    if path in LESSONS:
        notebook.cells += solution_and_second_check(notebook)
    nbformat.write(notebook, tmp_path / path.name)

    (result,) = runner.run([tmp_path / path.name], out=tmp_path / "out")

    assert result.ok, f"{result.message}\n{result.details}"
    executed = read(tmp_path / "out" / path.name)
    assert_reads_well(executed)
    if path in LESSONS:
        starter, solution = shown(tagged(executed, "check"), "text/plain")
        assert starter.startswith(UNSOLVED)
        assert "got" in starter, "the check must name a failing input and what came of it"
        assert solution.startswith(SOLVED)


@pytest.mark.parametrize("recipe", REPAIRS, ids=lambda path: path.stem)
def test_a_lesson_fails_when_the_repair_is_taken_out_of_its_kernel(recipe, tmp_path, monkeypatch):
    if recipe not in REPAIRS[:5] and not os.environ.get("LABKIT_ALL_REPAIRS"):
        pytest.skip("set LABKIT_ALL_REPAIRS=1 for the lessons past the fifth, which take a minute")
    change = tomllib.loads(recipe.read_text(encoding="utf-8"))
    kernels = shutil.copytree(bundled.kernels_dir(), tmp_path / "kernels")
    source = (kernels / change["file"]).read_text(encoding="utf-8")
    assert source.count(change["repair"]) == 1
    broken = source.replace(change["repair"], change["without"])
    (kernels / change["file"]).write_text(broken, encoding="utf-8")
    monkeypatch.setenv("LABKIT_KERNELS", str(kernels))

    (result,) = runner.run([bundled.notebooks_dir() / f"{recipe.stem}.ipynb"], out=tmp_path / "out")

    assert result.status is runner.Status.FAILED
    assert "AssertionError" in result.message
