"""Each script runs in a new process, in a folder where the tests cannot be imported."""

import functools
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit import ops, vendors
from labkit.study.compare.literals import array_source
from labkit.study.compare.source import Program
from tests.study.compare import faulty
from tests.study.compare.faulty import SPECIALS, check, relu_dropping_nan

FLOOR = np.float32(0)
WITHOUT_LABKIT = "import sys; sys.modules['labkit'] = None\n"


@pytest.fixture
def last_line(tmp_path):
    def run(script):
        (tmp_path / "witness.py").write_text(script, encoding="utf-8")
        (tmp_path / "path").mkdir(exist_ok=True)
        if not (link := tmp_path / "path" / "labkit").exists():
            link.symlink_to(Path(lk.__file__).parent)
        environment = {**os.environ, "PYTHONPATH": str(link.parent)}
        command = [sys.executable, "witness.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.stderr.splitlines()[-1] if done.returncode else "passed"

    return run


def test_a_script_fails_until_the_function_is_repaired(last_line):
    script = check("relu", relu_dropping_nan, inputs=SPECIALS).script()
    assert "labkit" not in script and "pickle" not in script
    assert last_line(script) == "AssertionError: lost_nan"
    assert last_line(script.replace("np.fmax", "np.maximum")) == "passed"


class Clamp:
    def __call__(self, x):
        return relu_dropping_nan(x)


@pytest.mark.parametrize("function", [Clamp(), lambda x: faulty.relu_dropping_nan(x)])
def test_an_object_or_a_local_module_travels_with_the_script(last_line, function):
    script = check("relu", function, inputs=SPECIALS).script()
    assert last_line(script) == "AssertionError: lost_nan"


def test_a_kernel_brings_its_headers_and_flags(last_line, tmp_path):
    folder = tmp_path / "my kernels"
    folder.mkdir()
    (folder / "square.cuh").write_text("#pragma once\n#define SQUARE(x) powf(x, 2)\n")
    (folder / "k.cu").write_text(
        '#include "square.cuh"\n#include "square.cuh"\n'
        "__global__ void k(const float* x, float* y) { y[blockIdx.x] = SQUARE(x[blockIdx.x]); }"
    )
    kernel = lk.Kernel(folder / "k.cu", "k", flags=["--use_fast_math"])
    square = kernel.bind(lambda x: dict(grid=x.size, block=1, args=(x, lk.out(x.shape))))
    script = check("square", square, inputs=[[-2]]).script()
    (folder / "square.cuh").unlink()
    assert "my kernels" not in script and "pickle" not in script
    assert last_line(script) == "AssertionError: spurious_nan"


def test_a_library_script_needs_only_that_library(last_line):
    pytest.importorskip("torch")
    script = lk.compare("sign", None, ["torch"], dtype="bfloat16", inputs=SPECIALS).script()
    assert "labkit" not in script
    assert last_line(script) == "AssertionError: lost_nan"


@pytest.mark.parametrize("library", ["numpy", "openblas", "torch", "jax"])
def test_every_library_call_is_written_without_labkit(library, monkeypatch):
    vendor, dtype = vendors.get(library), np.dtype("float32")
    if reason := vendor.unavailable():
        pytest.skip(reason)
    for op in filter(vendor.has, map(ops.get, ops.names())):
        spelt = library != "openblas"
        function = op.vendor(library, import_module(library)) if spelt else vendor.native(op, dtype)
        program = Program(set(), standalone=True)
        program.define("f", function)
        source = "\n".join([*program.imports, *program.statements])
        with monkeypatch.context() as patch:
            for name in [name for name in sys.modules if name.startswith("labkit")]:
                patch.setitem(sys.modules, name, None)
            exec(source, {})


def test_a_spelling_from_the_catalogue_is_copied_into_the_script(last_line):
    pytest.importorskip("torch")
    script = lk.compare("vector_norm", None, ["torch"], inputs=[[1e30, 1e30]]).script()
    assert last_line(WITHOUT_LABKIT + script) == "AssertionError: spurious_inf"


def test_a_jitted_function_runs_in_float64(last_line):
    jax = pytest.importorskip("jax")
    scaled = jax.jit(lambda x: x * 1.000000001)
    script = check("abs", scaled, dtype="float64", inputs=[[3]]).script()
    assert last_line(script) == "AssertionError: inaccurate"


@pytest.mark.parametrize(
    "op, function, error",
    [
        ("abs", lambda x: np.where(x == 3, np.inf, np.abs(x)), "spurious_inf"),
        ("abs", lambda x: np.minimum(np.abs(x), 9), "lost_inf"),
        ("abs", lambda x: np.where(x < 0, -x, x), "zero_sign"),
        ("abs", lambda x: np.where(x == 3, np.nextafter(x, x + 1), abs(x)), "inaccurate"),
        ("abs", lambda x: np.abs(x).astype(float), "float64"),
        ("abs", lambda x: np.abs(x)[:, None], "1, 1"),
        ("abs", lambda x: None, "NoneType"),
        ("abs", lambda x: {}["key"], "key"),
        ("argmax", lambda x: 0, "wrong_index"),
        ("max", lambda x: float(np.nanmax(x)), "lost_nan"),
        ("abs", lk.elementwise("fmaxf(fabsf(x), 0)"), "lost_nan"),
    ],
)
def test_each_kind_has_a_check_that_fails(op, function, error):
    script = check(op, function, inputs=SPECIALS).script()
    with pytest.raises((AssertionError, KeyError), match=error):
        exec(script, {})


def scaled_by(factor):
    def scale(x, *, offset: float = FLOOR):
        return x * factor + offset

    return scale


def twice(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(function(x))

    return wrapper


@twice
def increment(x):
    return x + 1


def countdown(x):
    return x if x <= 0 else countdown(x - 1)


DOUBLE, TRIPLE = scaled_by(2), scaled_by(3)
PAIR = (lambda x: x + 10, lambda x: x + 20)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: DOUBLE(x) + TRIPLE(x), id="two closures with the same names"),
        pytest.param(PAIR[1], id="the second lambda on its line"),
        pytest.param((lambda k: lambda x, j=4: x * k + j)(3), id="a lambda inside a lambda"),
        pytest.param(increment, id="decorated"),
        pytest.param(countdown, id="recursive"),
        pytest.param(functools.partial(DOUBLE, offset=float("inf")), id="partial"),
        pytest.param(lambda x: {"a": [np.float16, PAIR]}["a"][1][0](x), id="containers"),
    ],
)
def test_a_function_is_written_out_with_all_that_it_uses(function):
    program, namespace = Program(set(), standalone=False), {}
    program.define("f", function)
    source = "\n".join([*program.imports, *program.statements])
    exec(source, namespace)
    assert namespace["f"](5) == function(5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_an_array_is_written_to_the_bit(dtype):
    bits = np.random.default_rng(0).integers(0, 256, 1600, np.uint8).view(dtype)
    nans = np.full(8, 0xFF, np.uint8).view(dtype)
    zeros = np.array([0.0, -0.0, np.nan, -np.nan], dtype)
    shaped = bits[:60].reshape(6, 10)
    for x in (bits, bits[:40], bits[::-3], shaped, shaped.T, nans, zeros, zeros.repeat(50)):
        program, namespace = Program(set(), standalone=False), {}
        source = program.noted(array_source(x))
        exec("\n".join([*program.imports, f"x = {source}"]), namespace)
        back = namespace["x"]
        assert (back.dtype, back.strides, back.tobytes()) == (x.dtype, x.strides, x.tobytes())


def test_a_name_cannot_put_code_in_a_script():
    result = lk.compare("relu", {"a\nimport this #": relu_dropping_nan}, [], inputs=SPECIALS)
    assert "\nimport this" not in result.script()


def test_a_row_that_is_not_there_is_refused():
    with pytest.raises(lk.ArgumentError, match="Nothing diverges"):
        check("abs", np.abs, inputs=SPECIALS).script()
    with pytest.raises(lk.ArgumentError, match="from 0 to 0"):
        check("relu", relu_dropping_nan, inputs=SPECIALS).script(1)


def test_a_witness_from_cupy_s_source_is_a_script_for_a_gpu_without_labkit():
    pytest.importorskip("cupy")
    script = lk.compare("multiply", None, ["cupy"], inputs=[([1e-40], [2])]).script()
    assert "cupy.asarray(x)" in script and "result[0].item()" in script
    assert "labkit" not in script and "pickle" not in script
