"""What a notebook sees when it runs, and the pages that come of it."""

import json
import sys
from types import SimpleNamespace
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup

from labkit.runner.batch import default_jobs
from labkit.runner.inputs import gather
from labkit.runner.refresh import refresh
from tests.runner.support import labkit, write_notebook

pytestmark = pytest.mark.xdist_group("runner-passing")

WIDGET = """
import ipywidgets
from IPython.display import Image
area = ipywidgets.Output()
with area:
    display(Image(data=b"\\x89PNG\\r\\n\\x1a\\n", format="png"))
ipywidgets.VBox([ipywidgets.IntSlider(), area])
"""
REMOTE_SCRIPT = """
from IPython.display import HTML
HTML('<script src="https://example.invalid/x.js"></script><p>kept</p>')
"""


def printed(path):
    cells = nbformat.read(path, 4).cells
    return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    root = tmp_path_factory.mktemp("passing")
    first = write_notebook(
        root / "a {b}" / "same.ipynb",
        "import os, sys; print(tol, fill, low, sys.executable, os.getcwd())",
        "print(os.environ['LABKIT_DEVICE'])",
        "from labkit import skips; skips.note('cupy', 'no <GPU>'); skips.note('cupy', 'no <GPU>')",
        WIDGET,
        "assert area.outputs",
        REMOTE_SCRIPT,
        parameters="tol = 1.0  # where x == y\nfill = low = 0",
        title="First <i>one</i>\n[next](../other/same.ipynb) [gone](gone.cu) [source](kernel.cu) "
        '2<sup>23</sup> <a href="kernel.cu#L2">inline</a> <img alt="mine" src="../my.png">',
    )
    first.with_name("kernel.cu").touch()
    (root / "my.png").write_bytes(b"png")
    second = write_notebook(
        root / "other" / "same.ipynb", "print(tol, 'fill' in dir())", "1 / 0", parameters="tol = 1"
    )
    notebook = nbformat.read(second, 4)
    notebook.cells[-1].metadata.tags = ["raises-exception"]
    notebook.metadata.kernelspec = {"name": "gone", "display_name": "Gone"}
    second.write_bytes(b"\xef\xbb\xbf" + nbformat.writes(notebook).replace("\n", "\r\n").encode())

    decoy = root / "jupyter" / "kernels" / "python3" / "kernel.json"
    decoy.parent.mkdir(parents=True)
    decoy.write_text(json.dumps({"argv": ["false"], "display_name": "", "language": "python"}))

    chatty = write_notebook(
        root / "chatty.ipynb", "for _ in range(9): print('x' * 10**6, flush=True)"
    )
    before = {path: path.read_bytes() for path in (first, second)}
    command = labkit(
        *(
            "run",
            first,
            second,
            first,
            chatty,
            "--out",
            root / "out",
            "--device",
            "cpu",
            "--jobs",
            2,
        ),
        *("-p", "tol", "1e-3", "-p", "fill", "nan", "-p", "low", "-inf"),
        env={"JUPYTER_PATH": str(root / "jupyter"), "JUPYTER_DATA_DIR": str(root / "jupyter")},
    )
    return SimpleNamespace(out=root / "out", first=first, before=before, command=command)


def test_it_passes_and_leaves_its_inputs_alone(batch):
    assert batch.command.exit_code == 0, batch.command.output
    assert "3 passed" in batch.command.stdout
    assert {path: path.read_bytes() for path in batch.before} == batch.before


def test_a_notebook_runs_in_its_folder_on_this_interpreter_with_its_parameters(batch):
    expected = f"0.001 nan -inf {sys.executable} {batch.first.parent}\ncpu\n"
    assert printed(batch.out / "same.ipynb") == expected


def test_a_namesake_has_its_own_output_and_only_its_own_parameters(batch):
    assert printed(batch.out / "same-2.ipynb") == "0.001 False\n"


def test_only_the_lessons_run_side_by_side_unasked(batch, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2})
    assert default_jobs(gather(["01", "02"])) == 3
    assert default_jobs(gather(["01", batch.first])) == 1


def test_endless_printing_is_cut_short(batch):
    kept, _, notice = printed(batch.out / "chatty.ipynb").rstrip().rpartition("\n")
    assert len(kept) == 2_000_000
    assert "keeps only" in notice


def test_a_nan_parameter_leaves_the_notebook_strict_json(batch):
    saved = json.loads((batch.out / "same.ipynb").read_text(), parse_constant=pytest.fail)
    assert saved["metadata"]["papermill"]["parameters"]["tol"] == 0.001


def test_skips_reach_every_report(batch):
    assert batch.command.stdout.count("cupy, in same: no <GPU>") == 1
    assert "skipped cupy: no &lt;GPU&gt;" in (batch.out / "junit.xml").read_text()
    assert "no &lt;GPU&gt;" in (batch.out / "index.html").read_text()


@pytest.mark.parametrize("name", ["index", "same", "same-2"])
def test_pages_read_offline_and_every_link_leads_somewhere(batch, name):
    page = BeautifulSoup((batch.out / f"{name}.html").read_text(), "html.parser")
    assert page.select("script, link") == []
    assert all(element["src"].startswith("data:") for element in page.select("[src]"))
    targets = [link["href"].partition("#")[0] for link in page.select("a[href]")]
    assert targets
    assert all((batch.out / unquote(target)).exists() for target in targets)


def test_a_page_shows_a_widgets_picture_and_links_to_the_next_page(batch):
    page = BeautifulSoup((batch.out / "same.html").read_text(), "html.parser")
    assert len(page.select(".output_area img")) == 1
    assert "VBox(children" not in page.text
    assert page.find("a", string="next")["href"] == "same-2.html"


def test_a_page_keeps_inline_tags_links_to_files_and_local_pictures(batch):
    page = BeautifulSoup((batch.out / "same.html").read_text(), "html.parser")
    assert page.sup.text == "23"
    assert page.find("a", string="inline")["href"] == "../a%20%7Bb%7D/kernel.cu#L2"
    assert page.find("img", alt="mine")["src"] == "data:image/png;base64,cG5n"


def test_refresh_stores_outputs_that_say_nothing_of_the_machine(tmp_path):
    good = write_notebook(tmp_path / "good.ipynb", "import labkit; print(labkit.__file__)", WIDGET)
    bad = write_notebook(tmp_path / "bad.ipynb", "1 / 0")
    before = bad.read_bytes()
    assert not refresh([good, bad])
    assert bad.read_bytes() == before
    assert printed(good) == "labkit/__init__.py\n"
    assert "image/png" in good.read_text()
    for trace in ("papermill", "iopub", "model_id"):
        assert trace not in good.read_text()
