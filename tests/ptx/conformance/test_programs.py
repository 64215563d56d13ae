"""Ordinary divergent C++, through each compiler, against the same text built for the host."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import labkit as lk

SOURCE = Path(__file__).parent / "kernels" / "programs.cu"
X = np.random.default_rng(0).integers(0, 2**32, 1000, np.uint32)


def run_tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    subprocess.run([name, *arguments], check=True)


@pytest.fixture(scope="module")
def want(tmp_path_factory):
    library = tmp_path_factory.mktemp("host") / "programs.so"
    run_tool("g++", "-x", "c++", "-shared", "-fPIC", SOURCE, "-o", library)
    answers = np.zeros_like(X)
    ctypes.CDLL(library).programs(X.ctypes, answers.ctypes, X.size)
    return answers


def run(kernel):
    return kernel.launch(10, 100, (X, lk.out(X.shape, np.uint32), X.size))


@pytest.mark.parametrize("sm", [75, 86, 100])
def test_nvrtc_output(device, needs_sm, want, sm):
    needs_sm(sm)
    assert np.array_equal(run(lk.Kernel(SOURCE, "programs", arch=f"compute_{sm}")), want)


@pytest.mark.parametrize("flag", ["-O3", "-G"])
def test_nvcc_output(device, tmp_path, want, flag):
    run_tool("nvcc", "-ptx", flag, SOURCE, "-o", tmp_path / "programs.ptx")
    assert np.array_equal(run(lk.Kernel(tmp_path / "programs.ptx", "programs")), want)
