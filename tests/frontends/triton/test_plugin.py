"""`pytest --emulate` runs a project's GPU tests, and without the option does nothing."""

import os
import subprocess
import sys
from pathlib import Path

CONFTEST = "import torch\nHAS_GPU = torch.cuda.is_available()\n"
TEST = """
import pytest, torch
from conftest import HAS_GPU
from tests.frontends.triton import kernels

@pytest.mark.skipif(not HAS_GPU, reason="no GPU")
def test_add():
    x = torch.ones(3, device="cuda", dtype=torch.bfloat16)
    assert kernels.add(x, x).tolist() == [2, 2, 2]
"""


def run(folder, *options):
    command = [sys.executable, "-m", "pytest", "-p", "labkit.frontends.pytest_plugin", *options]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_gpu_tests_run_and_even_a_quiet_run_says_where(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_add.py").write_text(TEST)
    printed = run(tmp_path, "--emulate=H100", "-q").stdout
    assert "1 passed" in printed
    assert "emulating H100 (sm_90)" in printed and "No result comes from a GPU" in printed


def test_without_the_option_nothing_is_loaded(tmp_path):
    test = "import sys\ndef test(): assert not {'torch', 'triton', 'llvmlite'} & set(sys.modules)"
    (tmp_path / "test_nothing.py").write_text(test)
    printed = run(tmp_path).stdout
    assert "1 passed" in printed and "emulating" not in printed


def test_an_unknown_card_is_a_usage_error(tmp_path):
    done = run(tmp_path, "--emulate=V100")
    assert done.returncode == 4 and "Choose from" in done.stderr
