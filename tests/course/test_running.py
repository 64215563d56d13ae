"""Each notebook runs once, as `labkit run` runs it, with its solution and its check after it."""

import nbformat

from labkit import runner
from labkit.course.exercise import SOLVED, UNSOLVED
from tests.course.support import (
    LESSONS,
    NOTEBOOKS,
    assert_reads_well,
    each,
    read,
    shown,
    skip_without_what_it_needs,
    solution,
    tagged,
)


@each(NOTEBOOKS)
def test_a_notebook_passes_and_its_starter_fails_and_its_solution_passes(path, tmp_path):
    notebook = read(path)
    skip_without_what_it_needs(notebook)
    if path in LESSONS:
        (check,) = tagged(notebook, "check")
        again = nbformat.v4.new_code_cell(check.source, metadata={"tags": ["check"]})
        notebook.cells += [nbformat.v4.new_code_cell(solution(notebook)), again]
    nbformat.write(notebook, tmp_path / path.name)

    (result,) = runner.run([tmp_path / path.name], out=tmp_path / "out")

    assert result.ok, f"{result.message}\n{result.details}"
    executed = read(tmp_path / "out" / path.name)
    assert_reads_well(executed)
    if path in LESSONS:
        verdicts = shown(tagged(executed, "check"), "text/plain")
        starter, solved = filter(None, verdicts)  # a progress line ends empty
        assert starter.startswith(UNSOLVED)
        assert " at " in starter or "got" in starter, "the check must name a failing input"
        assert solved.startswith(SOLVED), solved
