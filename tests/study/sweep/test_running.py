"""What a sweep takes as a candidate, where it runs, and how it is shown."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pytest

import labkit as lk
from tests.study.sweep.test_results import assert_same_result

SQRT = """__global__ void root(float* x, float* y) {
  int i = blockIdx.x * 256 + threadIdx.x;
  y[i] = sqrtf(x[i]);
  x[i] = 0;
}"""


def bound_root():
    return lk.Kernel(SQRT).bind(
        lambda x: dict(grid=-(-x.size // 256), block=min(x.size, 256), args=(x, lk.out(x.shape)))
    )


def test_a_bound_kernel_may_overwrite_its_input(device):
    s = lk.sweep("sqrt", bound_root(), samples=2**19)
    assert s.misrounded == 0 and s.ran_on.startswith(device)


def test_a_function_may_reuse_its_output_buffer():
    buffer = np.empty(2**20, np.float32)
    s = lk.sweep("sqrt", lambda x: np.sqrt(x, out=buffer[: x.size]), samples=2**22)
    assert (s.misrounded, s.ran_on) == (0, "host")


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_library_is_swept_by_name_or_by_its_function(library):
    module = pytest.importorskip(library)
    by_name = lk.sweep("tanh", library, "float16")
    assert by_name.name.startswith(library) and by_name.max_ulp < 1
    assert_same_result(by_name, lk.sweep("tanh", module.tanh, "float16"))


def test_params_reach_the_reference_and_the_candidate():
    def leaky(x, negative_slope):
        return np.where(x < 0, x * np.float32(negative_slope), x)

    s = lk.sweep("leaky_relu", leaky, params={"negative_slope": 0.25}, samples=2**17)
    assert s.ok and s.misrounded == 0


def test_a_reference_function_stands_for_an_op():
    s = lk.sweep(lambda x: x * x * x, lk.elementwise("x * x * x", "bfloat16"))
    assert s.count == 2**16 and s.misrounded > 0 and s.max_ulp < 1.5


@pytest.fixture(params=["processes", "dask"])
def executor(request):
    if request.param == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool
        return
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client.get_executor()


def test_an_executor_gives_the_identical_result(executor):
    for op, candidate in [("pow", lk.elementwise("__powf(x, y)")), ("sqrt", bound_root())]:
        here, there = (
            lk.sweep(op, candidate, samples=2**20, seed=3, executor=e) for e in (None, executor)
        )
        assert repr(here) == repr(there)
        assert here.bins.equals(there.bins) and here.histogram.equals(there.histogram)


def test_a_long_sweep_writes_nothing_to_a_log_and_stays_under_500_mb():
    script = """
import labkit as lk
lk.sweep("log", lambda x: x * 2, samples=2**26, device="cpu")
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == ""
    assert int(done.stdout) * 1024 < 500e6


def test_a_candidates_own_error_ends_the_sweep():
    calls = []

    def fails_late(x):
        calls.append(x.size)
        if len(calls) > 3:
            raise ZeroDivisionError("mine")
        return x

    threads = threading.active_count()
    with pytest.raises(ZeroDivisionError, match="mine"):
        lk.sweep("abs", fails_late, progress=False)
    assert len(calls) < 64 and threading.active_count() <= threads + 1  # tqdm keeps a monitor


@pytest.mark.parametrize(
    "op, candidate, options, message",
    [
        ("sum", np.sum, {}, "lk.compare"),
        ("lgo", np.log, {}, "log"),
        ("log", "nunpy", {}, "numpy"),
        ("log", "openblas", {}, "Cannot sweep openblas"),
        ("log", 3, {}, "function on arrays"),
        ("log", lambda x: x.astype(float), {}, "returned float64"),
        ("log", lambda x: x[1:], {}, "one result an input"),
        ("log", lambda x: None, {}, "returned nothing"),
        ("log", np.log, {"dtype": "int32"}, "floating-point"),
        ("log", np.log, {"samples": 0}, "samples"),
        ("log", np.log, {"samples": 2**60}, "limit"),
        ("log", np.log, {"seed": -1}, "seed"),
        ("log", np.log, {"executor": "dask"}, "get_executor"),
    ],
)
def test_misuse_is_refused(op, candidate, options, message):
    with pytest.raises(lk.LabkitError, match=message):
        lk.sweep(op, candidate, **options)


def test_an_elementwise_function_must_fit_the_sweep():
    with pytest.raises(lk.ArgumentError, match="has 1 in float16"):
        lk.sweep("log", lk.elementwise("logf(x)"), "float16")


def test_a_result_is_shown_with_its_witnesses_and_its_name_escaped():
    s = lk.sweep("relu", lambda x: np.fmax(x, 0), "float16", name="<b>$a$")
    assert "all 65,536 float16 values (host)" in repr(s)
    assert "lost_nan  2,046  nan (0x7c01)" in repr(s)
    assert "&lt;b&gt;" in s._repr_html_() and "lost_nan" in s._repr_html_()


def test_sweeps_share_a_plot_that_keeps_the_worst_point():
    fine = lk.sweep("exp", "numpy", "float16")
    broken = lk.sweep("exp", lambda x: np.exp(x / 3) ** 3, "float16", name="cubed")
    ax = broken.plot(fine.plot())
    lines = {line.get_label().strip(): line for line in ax.lines}
    assert max(lines["cubed"].get_ydata()) == broken.max_ulp
    assert [line.get_label().strip() for line in ax.lines].count(fine.name) == 1
    assert ax.get_title("left").startswith("cubed is off by up to")
    assert "misrounds" in broken.plot_histogram().get_title("left")
    plt.close("all")
