"""Reading the bundled notebooks."""

import re
from importlib.util import find_spec

import nbformat
import pytest

from labkit import bundled

NOTEBOOKS = sorted(bundled.notebooks_dir().glob("*.ipynb"))
# The others are the opening notebook, the tour of the tools and the survey.
LESSONS = [path for path in NOTEBOOKS if path.name[:2] not in ("00", "16", "17")]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def skip_without_what_it_needs(notebook):
    for cell in notebook.cells:
        for packages in re.findall(r"lesson\.needs\((.*)\)", cell.source):
            for package in re.findall(r"\w+", packages):
                if not find_spec(package):
                    pytest.skip(f"needs {package}")


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def solution(notebook):
    (cell,) = tagged(notebook, "solution")
    (code,) = re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL)
    return code


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def shown(cells, mime):
    return [output.data[mime] for output in outputs(cells) if mime in output.get("data", {})]


def assert_reads_well(notebook):
    assert any("<table" in html for html in shown(notebook.cells, "text/html")), "no table"
    assert shown(notebook.cells, "image/png"), "no plot"
    noise = [o for o in outputs(notebook.cells) if o.get("name") == "stderr" or "ename" in o]
    assert not noise
    assert not [text for text in shown(notebook.cells, "text/plain") if "%|" in text], "a bar"
