"""Every way that a notebook can end, in one run, and what the reports say of each."""

import json
import signal
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import nbformat
import psutil
import pytest
from bs4 import BeautifulSoup

from tests.runner.support import labkit, start_labkit, write_notebook

pytestmark = pytest.mark.xdist_group("runner-endings")

# In a session of its own, with no environment, and orphaned at once: hard to find again.
START_DAEMON = """
import os, subprocess
command = "sleep 600 > /dev/null 2>&1 & echo $!"
daemon = subprocess.check_output(command, shell=True, env={}, start_new_session=True, text=True)
with open("pids.part", "w") as pids:
    print(os.getpid(), daemon, file=pids)
os.rename("pids.part", "pids")
"""
HANG_IN_C = """
import ctypes, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_IGN)
ctypes.PyDLL(None).sleep(600)
"""
ENDINGS = {
    "raises": (r"raise ValueError('<b>no</b> \x00\x1b[31m\uffff')", "failed", "ValueError: <b>no"),
    "bad_repr": ("type('A', (), {'_repr_html_': lambda _: 1 / 0})()", "failed", "ZeroDivision"),
    "in_a_widget": ("import ipywidgets\nwith ipywidgets.Output(): 1 / 0", "failed", "ZeroDiv"),
    "cleared": (
        "get_ipython().run_cell_magic('capture', '', '1 / 0')\n"
        "from IPython.display import clear_output; clear_output()",
        "failed",
        "ZeroDivision",
    ),
    "in_a_thread": (
        "from threading import Thread; t = Thread(target=lambda: 1 / 0); t.start(); t.join()",
        "failed",
        "ZeroDivisionError in a thread",
    ),
    "sys_exit": ("import sys; sys.exit(0)", "exited early", "SystemExit: 0"),
    "exit": ("exit()", "exited early", "exit()"),
    "os_exit": ("os._exit(0)", "exited early", "status 0"),
    "segfault": ("import ctypes; ctypes.string_at(0)", "died", "SIGSEGV"),
}


def survivors(folder):
    pids = list(map(int, (folder / "pids").read_text().split()))
    assert len(pids) == 2
    return [pid for pid in pids if psutil.pid_exists(pid)]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    root = tmp_path_factory.mktemp("endings")
    paths = [
        write_notebook(root / name / f"{name}.ipynb", START_DAEMON, source, "print('last')")
        for name, (source, _, _) in ENDINGS.items()
    ]
    paths.append(write_notebook(root / "passes" / "passes.ipynb", START_DAEMON))
    command = labkit("run", *paths, "--out", root / "out", "--jobs", 3)
    cases = ElementTree.parse(root / "out" / "junit.xml").iter("testcase")
    return SimpleNamespace(root=root, command=command, cases={c.get("name"): c for c in cases})


def test_failures_exit_1_and_do_not_stop_the_others(batch):
    assert batch.command.exit_code == 1
    assert "1 passed, 5 failed, 3 exited early, 1 died" in batch.command.stdout
    assert batch.cases["passes"].find("failure") is None


@pytest.mark.parametrize("name", ENDINGS)
def test_each_report_names_the_cell_and_the_cause(batch, name):
    _, status, cause = ENDINGS[name]
    failure = batch.cases[name].find("failure")
    assert failure.get("type") == status
    assert failure.get("message").startswith("cell 2 (")
    assert cause in failure.get("message").partition("): ")[2]
    assert f"{status.upper()}  {name}: cell 2 (" in batch.command.stdout

    page = BeautifulSoup((batch.root / "out" / f"{name}.html").read_text(), "html.parser")
    assert f"This notebook {status}." in page.select_one(".failure").text
    assert "last" in page.select_one(".celltag_labkit-pending").text

    banner, *cells = nbformat.read(batch.root / "out" / f"{name}.ipynb", 4).cells
    assert status in banner.source
    assert [cell.metadata.papermill.status for cell in cells] == ["completed", "failed", "pending"]


def test_the_index_shows_failures_and_keeps_messages_as_text(batch):
    index = BeautifulSoup((batch.root / "out" / "index.html").read_text(), "html.parser")
    statuses = [cell.text for cell in index.select("td.status")]
    assert statuses == [status for _, status, _ in ENDINGS.values()] + ["passed"]
    assert "<b>no</b>" in index.text


def test_no_ending_leaves_a_process(batch):
    for name in [*ENDINGS, "passes"]:
        assert survivors(batch.root / name) == []


def test_a_notebook_whose_code_did_not_all_run_is_incomplete(tmp_path):
    write_notebook(tmp_path / "empty.ipynb", "# to do", "", title="Only prose")
    path = write_notebook(tmp_path / "tagged.ipynb", "1", "open('no', 'w')", "open('yes', 'w')")
    notebook = nbformat.read(path, 4)
    notebook.cells[1].metadata.tags = ["skip-execution"]
    notebook.cells[2].metadata.tags = ["papermill-error-cell-tag"]
    nbformat.write(notebook, path)
    command = labkit("run", tmp_path, "--out", tmp_path / "out")
    assert command.exit_code == 1
    assert "INCOMPLETE  empty: before the first cell: it has no code" in command.stdout
    assert "INCOMPLETE  tagged: cell 2 (open('no', 'w')): it is tagged" in command.stdout
    assert [(tmp_path / name).exists() for name in ("no", "yes")] == [False, True]


def test_a_kernel_that_cannot_start_is_reported_with_its_last_words(tmp_path):
    (tmp_path / "ipykernel_launcher.py").write_text("raise ImportError('a broken install')")
    notebook = write_notebook(tmp_path / "a.ipynb", "1")
    command = labkit("run", notebook, "--out", tmp_path / "out", env={"PYTHONPATH": str(tmp_path)})
    assert "DIED  a: before the first cell: the kernel exited with status 1" in command.stdout
    assert "a broken install" in (tmp_path / "out" / "a.html").read_text()


def test_a_hang_in_native_code_times_out_and_replaces_an_earlier_pass(tmp_path):
    notebook = write_notebook(tmp_path / "hang.ipynb", START_DAEMON, HANG_IN_C)
    out = tmp_path / "out"
    out.mkdir()
    (out / "hang.ipynb").write_text(json.dumps({"metadata": {"papermill": {}}, "stale": 1}))
    command = labkit("run", notebook, "--out", out, "--timeout", 4)
    assert command.exit_code == 1
    assert "TIMED OUT  hang: cell 2 (import ctypes, signal)" in command.stdout
    assert "stale" not in (out / "hang.ipynb").read_text()
    assert survivors(tmp_path) == []


@pytest.mark.parametrize(
    "number, status", [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_stopping_the_runner_stops_the_kernel(tmp_path, number, status):
    first = write_notebook(tmp_path / "first.ipynb", START_DAEMON, HANG_IN_C)
    second = write_notebook(tmp_path / "second.ipynb", "1")
    with start_labkit("run", first, second, "--out", tmp_path / "out") as runner:
        wait_until((tmp_path / "pids").exists)
        runner.send_signal(number)
        assert "Traceback" not in runner.communicate()[1]
    assert runner.returncode == status
    if number == signal.SIGKILL:
        wait_until(lambda: not survivors(tmp_path))
    else:
        assert survivors(tmp_path) == []
        failures = ElementTree.parse(tmp_path / "out" / "junit.xml").iter("failure")
        assert [failure.get("type") for failure in failures] == ["interrupted"] * 2


def test_a_background_run_goes_on_through_ctrl_c(tmp_path):
    wait_for_go = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\ntime.sleep(1)"
    notebook = write_notebook(tmp_path / "calm.ipynb", "open('started', 'w').close()", wait_for_go)
    with start_labkit("run", notebook, "--out", tmp_path / "out", sigint=signal.SIG_IGN) as runner:
        wait_until((tmp_path / "started").exists)
        runner.send_signal(signal.SIGINT)
        (tmp_path / "go").touch()
        errors = runner.communicate()[1]
    assert runner.returncode == 0, errors
