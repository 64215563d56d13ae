"""What a reader finds in the notebooks, without running them."""

import json
import re

from labkit import bundled
from tests.course.support import LESSONS, NOTEBOOKS, assert_reads_well, each, read, tagged


@each(NOTEBOOKS)
def test_a_notebook_is_committed_with_its_outputs(path):
    notebook = read(path)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert_reads_well(notebook)
    assert path.stat().st_size < 400_000


@each(NOTEBOOKS)
def test_a_notebook_has_a_title_and_a_parameters_cell(path):
    notebook = read(path)
    assert notebook.cells[0].source.startswith("# ")
    assert [cell.cell_type for cell in tagged(notebook, "parameters")] == ["code"]


@each(NOTEBOOKS)
def test_a_notebook_names_no_folder_of_the_machine_that_ran_it(path):
    notebook = read(path)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop("image/png", None)
    assert not re.findall(r"(?<![\w.])/(?:tmp|home|root|work|usr|opt)/\S*", json.dumps(notebook))


@each(LESSONS)
def test_a_lesson_links_its_report_and_has_an_exercise(path):
    notebook = read(path)
    assert "https://" in notebook.cells[0].source
    (starter,), (check,), (solution,) = (
        tagged(notebook, tag) for tag in ("exercise", "check", "solution")
    )
    order = [notebook.cells.index(cell) for cell in (starter, check, solution)]
    assert order == sorted(order)
    assert re.findall(r"<summary>(.*)</summary>", solution.source) == ["Hint", "Solution"]


def test_every_link_between_notebooks_leads_somewhere_and_the_index_has_them_all():
    folder = bundled.notebooks_dir()
    link = re.compile(r"\]\((\w+\.ipynb)\)")
    names = {path.name for path in NOTEBOOKS}
    assert set(link.findall((folder / "README.md").read_text(encoding="utf-8"))) == names
    for path in NOTEBOOKS:
        assert set(link.findall(path.read_text(encoding="utf-8"))) <= names, path.name
