"""Functions written for another library's arrays need no wrapper."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats, vendors
from tests.study.compare.faulty import SPECIALS, check, kinds


def test_torch_functions_methods_and_modules_run_in_every_dtype():
    torch = pytest.importorskip("torch")
    candidates = {
        "function": torch.relu,
        "method": lambda x: x.clamp(min=0),
        "module": torch.nn.ReLU(inplace=True),
    }
    lk.compare("relu", candidates, [], dtype=floats.FLOATS, inputs=SPECIALS).assert_ok()
    check("sort", torch.sort, inputs=SPECIALS).assert_ok()


def test_a_torch_function_is_blamed_for_its_own_error():
    torch = pytest.importorskip("torch")
    result = check("relu", lambda x: torch.relu(x).reshape(7, 11), inputs=SPECIALS)
    assert "invalid for input" in result.divergences["got"][0]


def test_an_annotation_settles_a_method_that_numpy_has_too():
    torch = pytest.importorskip("torch")

    def unbiased(x: torch.Tensor):
        return x.var()

    assert kinds(check("var", unbiased, inputs=[[1, 2, 3]])) == {"inaccurate"}


def test_a_function_that_converts_for_itself_is_handed_numpy_arrays():
    torch = pytest.importorskip("torch")
    assert check("relu", lambda x: torch.from_numpy(x).relu(), inputs=SPECIALS).ok


def test_jax_runs_in_float64_and_its_global_setting_stays():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    candidates = {"jitted": jax.jit(lambda x: x * x), "at": lambda x: x.at[:].multiply(x)}
    result = lk.compare("square", candidates, ["jax"], dtype="float64", inputs=[[0.1, 1e100]])
    assert result.divergences.empty and len(result.summary) == 3
    assert jax.config.jax_enable_x64 == before


def test_a_cupy_function_runs_on_the_gpu_or_is_skipped():
    cupy = pytest.importorskip("cupy")
    result = check("abs", lambda x: cupy.abs(x), inputs=[[-1, 2]])
    if vendors.get("cupy").unavailable():
        assert "it needs cupy" in result.skipped["reason"][0]
        assert result.divergences.empty and not result.ok
    else:
        assert result.ok and result.summary["ran_on"][0].startswith("gpu")


def test_a_function_that_moves_its_tensor_to_a_missing_gpu_is_skipped():
    torch = pytest.importorskip("torch")
    result = check("abs", lambda x: x.cuda().abs(), inputs=[[-1, 2]])
    assert result.divergences.empty and result.ok == torch.cuda.is_available()


def test_inputs_may_be_tensors():
    torch = pytest.importorskip("torch")
    x = torch.tensor([-1.5, 2], dtype=torch.bfloat16)
    assert check("abs", np.abs, inputs=[(x,)], dtype=torch.bfloat16).summary["results"][0] == 2
