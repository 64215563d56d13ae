"""What someone without a checkout relies on: `labkit copy`, `labkit doctor` and the file lookup."""

import re
import shutil
import subprocess
import sys
import tomllib

import nbformat
import pytest

from labkit import ArgumentError, bundled, vendors
from labkit.frontends.cuda import nvrtc
from labkit.runner.inputs import gather
from tests.runner.support import labkit


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.delenv("LABKIT_KERNELS", raising=False)
    monkeypatch.chdir(tmp_path)
    assert labkit("copy", "my lab").exit_code == 0
    return tmp_path / "my lab"


def test_a_copy_has_every_lesson_and_kernel(copy):
    for pattern in ("notebooks/*.ipynb", "kernels/*"):
        originals = {path.name for path in bundled.ROOT.glob(pattern)}
        assert originals
        assert {path.name for path in copy.glob(pattern)} == originals


def test_copying_again_overwrites_nothing_and_restores_what_is_missing(copy):
    edited, deleted, *_ = sorted(copy.glob("kernels/*.cu"))
    edited.write_text("mine")
    deleted.unlink()
    command = labkit("copy", copy)
    assert f"kept {edited}" in command.stdout
    assert edited.read_text() == "mine"
    assert deleted.read_bytes() == (bundled.ROOT / "kernels" / deleted.name).read_bytes()


def test_copying_onto_a_file_is_misuse(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert labkit("copy", tmp_path / "file").exit_code == 2
    assert (tmp_path / "file").read_text() == "mine"


def test_a_copy_is_used_from_inside_even_after_a_move(copy, monkeypatch):
    assert bundled.kernels_dir() == bundled.ROOT / "kernels"
    moved = shutil.move(copy, copy.with_name("moved"))
    monkeypatch.chdir(moved / "notebooks")
    assert bundled.kernels_dir() == moved / "kernels"
    assert [source.path.parent for source in gather(["01"])] == [moved / "notebooks"]


def test_a_copied_lesson_finds_its_kernels_from_outside(copy):
    cells = nbformat.read(next(copy.glob("notebooks/*.ipynb")), 4).cells
    first = next(cell.source for cell in cells if cell.cell_type == "code")
    code = f"{first}\nfrom labkit import bundled\nprint(bundled.kernels_dir())"
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert found.strip() == str(copy / "kernels")


def test_another_projects_kernels_are_not_taken_for_a_copy(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    monkeypatch.chdir(tmp_path)
    assert bundled.lab_dir() == bundled.ROOT


def test_labkit_kernels_wins_and_must_exist(copy, monkeypatch):
    monkeypatch.chdir(copy)
    monkeypatch.setenv("LABKIT_KERNELS", "..")
    assert bundled.kernels_dir() == copy.parent
    monkeypatch.setenv("LABKIT_KERNELS", "gone")
    with pytest.raises(ArgumentError, match="LABKIT_KERNELS"):
        bundled.kernels_dir()


def test_doctor_reports_every_library_and_how_to_get_a_missing_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    command = labkit("doctor")
    assert command.exit_code == 0, command.stdout
    lines = {line.split()[1]: line for line in command.stdout.splitlines()}
    assert set(vendors.names()) < set(lines)
    assert lines["CPU"].startswith("ok")
    assert lines["jax"].startswith("no")
    assert "pip install" in lines["jax"]


def test_doctor_exits_1_when_the_compiler_is_broken(monkeypatch):
    monkeypatch.delattr(nvrtc, "version")
    command = labkit("doctor")
    assert command.exit_code == 1
    assert "BROKEN  NVRTC" in command.stdout


def test_importing_labkit_and_its_command_loads_nothing_heavy():
    code = "import sys, labkit.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "pandas", "llvmlite", "matplotlib", "torch", "papermill"}


def test_the_conda_environment_lists_every_dependency():
    conda_names = {
        "cuda-toolkit": "cuda-nvrtc",
        "cupy-cuda13x": "cupy",
        "matplotlib": "matplotlib-base",
        "nbconvert": "nbconvert-core",
    }
    project = tomllib.loads((bundled.ROOT / "pyproject.toml").read_text())["project"]
    needed = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    listed = re.findall(r"^ +- ([\w-]+)", (bundled.ROOT / "environment.yml").read_text(), re.M)
    assert {conda_names.get(name, name) for name in needed} <= set(listed)
