"""The whole check, rehearsed with the CPU executor on both sides, on a few of its subjects."""

import os
import re
import shutil
import subprocess
import sys
import tarfile

import nbformat
import numpy as np
import psutil
import pytest

from gpu_check import ROOT, STAGES, archives, bundle
from gpu_check.__main__ import main, why_no_gpu
from tests.gpu import recordings, special_functions
from tests.gpu.subjects import Outdated, replay

pytestmark = pytest.mark.xdist_group("gpu-check")

KERNEL, INSTRUCTIONS, FUSION = "relu_less-float32", "integers-sm90-0", "determinant_f32"
FEW = f"^({KERNEL}|{INSTRUCTIONS}|{FUSION}|logf|rcp-from-1|CUDA|test_marked|00_.*)$"

# Added to a copy's conftest. A subject's first run is the one on the device under test.
SABOTAGE = f"""
import os, time
from tests.gpu import subjects

def flip_a_bit(output):
    output.reshape(-1).view("u1")[8 * output.itemsize] ^= 1

def hang(output):
    open(f"{{os.getpid()}}.pid", "w").close()
    time.sleep(600)

MISHAPS = {{
    "{KERNEL}": flip_a_bit,
    "{INSTRUCTIONS}": flip_a_bit,
    "{FUSION}": flip_a_bit,
    "relu_less-float16": lambda output: os.abort(),
    "relu_less-float64": hang,
}}

def sabotaged(run):
    def once(self, inputs, device):
        output = run(self, inputs, device).copy()
        MISHAPS.pop(self.name, id)(output)
        return output
    return once

for kind in (subjects.BundledKernel, subjects.Instructions, subjects.Fusion):
    kind.run = sabotaged(kind.run)
"""


def copy_of_the_tree(root):
    """A plain copy, with one test for a GPU and a lesson of one cell."""
    for name in ("gpu_check", "kernels", "labkit", "tests"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("*.npz", "test_*"))
    shutil.copytree(ROOT / "tests/gpu/check", root / "tests/gpu/check", dirs_exist_ok=True)
    shutil.copy(ROOT / "pyproject.toml", root)
    (root / "tests" / "test_two.py").write_text(
        "import pytest\n@pytest.mark.gpu\ndef test_marked(): pass\ndef test_unmarked(): 1 / 0\n"
    )
    cell = nbformat.v4.new_code_cell(f"import labkit; assert {str(root)!r} in labkit.__file__")
    (root / "notebooks").mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), root / "notebooks" / "00_short.ipynb")
    return root


def rehearse(root, *arguments):
    command = [sys.executable, "-m", "gpu_check", "--rehearse", "--jobs=1", "--out=out", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def last_table(report):
    """Each step's result, then its counts of passed and failed."""
    rows = [re.split(r" {2,}", line) for line in report.split("\n\n")[-1].splitlines()[2:]]
    return {step: (outcome, int(passed), int(failed)) for step, outcome, passed, failed, _ in rows}


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    root = copy_of_the_tree(tmp_path_factory.mktemp("tree"))
    return rehearse(root, "--match", FEW), root / "out"


def test_a_rehearsal_runs_every_step_and_ends_with_a_table(rehearsal):
    done, out = rehearsal
    assert done.returncode == 0, done.stdout + done.stderr
    table = last_table(done.stdout)
    assert list(table) == [step for stage in STAGES for step in stage]
    for step in ("lessons", "kernels", "instructions", "fusions", "special-functions", "sweep"):
        assert table[step] == ("ok", 1, 0)
    assert re.search(rf"^{KERNEL} +[\d.,]+ +relu_greater( +[\d.,]+){{3}}$", done.stdout, re.M)
    assert "test_marked" in (out / "logs" / "lessons.log").read_text()
    with tarfile.open(out / "archives" / "gpu-check-1.tar.gz") as archive:
        assert archive.getnames()[0].startswith("recordings/")
        assert archive.extractfile("report.txt").read().decode() == done.stdout


def test_a_rehearsal_never_passes_for_a_gpu(rehearsal):
    done, out = rehearsal
    assert "Rehearsal, with the CPU on both sides" in done.stdout
    assert not list((out.parent / "tests" / "hardware").glob("*.npz"))
    made, _ = recordings.read_runs(out / "recordings" / "kernels.npz")
    assert (made.card, made.driver) == (None, None)
    assert made.compiler.startswith("NVRTC 13.")


@pytest.mark.parametrize("kind", recordings.KINDS)
def test_a_recording_replays_and_a_changed_bit_in_it_does_not(rehearsal, kind):
    _, runs = recordings.read_runs(rehearsal[1] / "recordings" / f"{kind}.npz")
    assert [replay(kind, run) for run in runs] == [[]] * len(runs)
    run = runs[0]
    run.output.reshape(-1).view(f"u{run.output.itemsize}")[:32] ^= 1
    assert len(replay(kind, run)) == 1
    with pytest.raises(Outdated, match="has changed"):
        replay(kind, run._replace(fingerprint="another"))
    with pytest.raises(Outdated, match="no longer exists"):
        replay(kind, run._replace(subject="removed"))


def test_a_special_function_decodes_to_its_outputs(rehearsal):
    x, got = special_functions.load(rehearsal[1] / "special-functions" / "rcp-from-1.npz")
    assert (x[0], x.size) == (1, 2**14)
    np.testing.assert_array_max_ulp(got, 1 / x, 1)


def test_each_mishap_fails_by_name_and_the_recordings_are_still_written(tmp_path):
    root = copy_of_the_tree(tmp_path)
    with (root / "tests/gpu/check/conftest.py").open("a") as conftest:
        conftest.write(SABOTAGE)
    (root / "tests" / "test_broken.py").write_text("import a_missing_package")
    (root / "papermill.py").write_text("raise ImportError('no Jupyter here')")
    steps = ["kernels", "instructions", "fusions", "lessons", "tests"]
    few = f"^(relu_less-.*|{INSTRUCTIONS}|{FUSION}|00_.*)$"
    done = rehearse(root, "--match", few, "--timeout=15", "--only", *steps)

    assert done.returncode == 1
    table = last_table(done.stdout)
    assert [table[step] for step in steps] == [("FAILED", 1, 3), *[("FAILED", 0, 1)] * 4]
    assert f"{KERNEL}\n    Failed: 1 of 600 results differ, first at [8]" in done.stdout
    for dtype in ("float16", "float64"):
        assert re.search(f"FAILED in kernels: relu_less-{dtype}\n.*crashed", done.stdout)
    assert "No module named 'a_missing_package'" in done.stdout
    assert "no Jupyter here" in done.stdout
    assert table["recordings"] == ("ok", 3, 0)
    (hung,) = root.glob("*.pid")
    assert not psutil.pid_exists(int(hung.stem))


def test_what_has_not_run_when_the_time_is_up_fails(tmp_path, capsys):
    assert main(["--rehearse", f"--out={tmp_path}", "--minutes=0.002", "--only", "tests", "sweep"])
    table = last_table(capsys.readouterr().out)
    assert [table[step][0] for step in ("tests", "sweep")] == ["FAILED"] * 2


def test_archives_stay_small_and_hold_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MOST_BYTES", 50_000)
    names = [f"{folder}/{n}.npz" for folder in ("recordings", "special-functions") for n in "abc"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(os.urandom(20_000))
    archives.pack(tmp_path)
    packed = []
    for path in sorted((tmp_path / "archives").iterdir()):
        assert path.stat().st_size < 50_000
        with tarfile.open(path) as archive:
            packed += archive.getnames()
    assert packed == names


def test_the_bundle_has_jupyter_and_the_headers_and_nothing_large():
    names = {re.match(r"[\w-]+", each)[0] for each in bundle.requirements()}
    assert {"papermill", "gmpy2", "nvidia-cuda-cccl", "cuda-pathfinder", "pytest-xdist"} <= names
    assert not {"cupy-cuda13x", "cuda-toolkit", "llvmlite", "scipy"} & names


def test_a_folder_of_the_users_is_not_cleared(tmp_path, capsys):
    (tmp_path / "logs").mkdir()
    assert main(["--rehearse", f"--out={tmp_path}"]) == 2
    assert "another --out" in capsys.readouterr().err
    assert (tmp_path / "logs").exists()


@pytest.mark.skipif(not why_no_gpu(), reason="shows what happens without a GPU")
def test_without_a_gpu_it_exits_2_even_on_a_bare_python(tmp_path):
    command = [sys.executable, "-S", "-m", "gpu_check", f"--out={tmp_path / 'out'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("gpu-check needs a GPU")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "argument, cause",
    [
        (f"--out={recordings.HARDWARE / 'inside'}", "outside tests/hardware"),
        ("--match=(", "not a regular expression"),
        ("--jobs=0", "at least 1"),
        ("--minutes=nan", "not a positive number"),
        ("--only=kernel", "invalid choice"),
    ],
)
def test_misuse_exits_2(capsys, argument, cause):
    with pytest.raises(SystemExit, match="2"):
        main(["--rehearse", argument])
    assert cause in capsys.readouterr().err
