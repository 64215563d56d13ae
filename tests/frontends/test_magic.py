"""The %%cuda cell magic."""

import subprocess
import sys

import numpy as np
import pytest

import labkit as lk
from labkit.frontends.cuda.magic import define_kernels

CELL = """\
__global__ void one(float* x) { *x = VALUE; }
namespace ops { __global__ void two(float* x) { *x = 2; } }
template <class T> __global__ void three(T* x) { *x = 3; }
"""


def defined(line, cell=CELL):
    namespace = {}
    define_kernels(line, cell, namespace)
    return {name: kernel.launch(1, 1, (lk.out(()),)) for name, kernel in namespace.items()}


def test_each_plain_kernel_becomes_a_variable():
    assert defined("-D VALUE=1 --arch=sm_80") == {"one": 1, "two": 2}


def test_the_line_names_templates():
    got = defined('-DVALUE=1 three<float> wide="three< double >"')
    assert (got["three"].dtype, got["wide"].dtype) == (np.float32, np.float64)


@pytest.mark.parametrize(
    "line, cell, message",
    [
        ("", CELL, r"cell\.cu\(2\).*VALUE"),
        ("", CELL.splitlines()[2], "%%cuda three<float>"),
        ("", "// nothing", "no __global__"),
        ("-DVALUE=1 three<float> three<int>", CELL, "both be called three"),
    ],
)
def test_a_bad_cell_says_why(line, cell, message):
    with pytest.raises(lk.LabkitError, match=message):
        defined(line, cell)


@pytest.mark.parametrize(
    "line, cell, left",
    [
        ("", CELL, {"wide", "other"}),
        ("wide=three<double>", CELL.splitlines()[2][:-1], {"one", "two", "other"}),
        ("", "__global void one float* x) { other = 1; }", {"two", "wide", "other"}),
        ("'", "__global__ viod two(float* x) {} // one()", {"one", "wide", "other"}),
    ],
)
def test_a_failed_cell_removes_the_kernels_that_it_was_to_replace(line, cell, left):
    namespace = dict.fromkeys(["one", "two", "wide", "other"], lk.elementwise("x").kernel)
    with pytest.raises(lk.LabkitError, match="is undefined until this cell compiles"):
        define_kernels(line, cell, namespace)
    assert set(namespace) == left


@pytest.mark.parametrize("setup", ["import labkit", "%load_ext labkit"])
def test_ipython_has_the_magic(setup):
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell({setup!r}).raise_error()
shell.run_cell("%%cuda -DVALUE=1\\n" + {CELL!r}).raise_error()
shell.run_cell("x = 1\\none.launch(1, 1, (None,))")
shell.run_cell("%%cuda\\n" + {CELL!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "one = <Kernel one(float* x) -DVALUE=1>" in done.stdout, done.stdout + done.stderr
    assert "Line 2: one.launch(1, 1, (None,))\nKernelFault: " in done.stdout
    assert "\nCompileError: NVRTC cannot" in done.stdout
    assert "Traceback" not in done.stdout and "run_cell_magic" not in done.stdout
