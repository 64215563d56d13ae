"""The keywords that a candidate is called with."""

import numpy as np
import pytest

import labkit as lk
from tests.study.compare.faulty import check

MATRIX = [(np.arange(-3, 3).reshape(2, 3),)]
LEAKY = """__global__ void leaky(const float* x, float* y, float slope) {
  y[threadIdx.x] = x[threadIdx.x] * (x[threadIdx.x] < 0 ? slope : 1);
}"""


def test_a_param_may_be_built_into_a_candidate():
    kernel = lk.Kernel(LEAKY)

    def plan(x, negative_slope):
        return {"grid": 1, "block": x.size, "args": (x, lk.out(x.shape), negative_slope)}

    candidates = {
        "expression": lk.elementwise("x < 0 ? 0.25f * x : x"),
        "function": lambda x: np.maximum(x, x / 4),
        "kernel": kernel.bind(lambda x: plan(x, 0.25)),
        "kernel that takes it": kernel.bind(plan),
        "any keywords": lambda x, **params: np.maximum(x, x * params["negative_slope"]),
        "another slope": lambda x: np.maximum(x, x / 2),
    }
    params = {"negative_slope": 0.25}
    found = lk.compare("leaky_relu", candidates, [], inputs=MATRIX, params=params).divergences
    assert found[["impl", "kind"]].values.tolist() == [["another slope", "inaccurate"]]
    assert check("leaky_relu", kernel.bind(plan), inputs=MATRIX).ok  # it is given the default


def test_params_go_by_the_names_that_libraries_give_them():
    def variance(x, dim=None, keepdim=False, ddof=0):
        return x.var(dim, keepdims=keepdim, ddof=ddof)

    params = {"axis": 1, "keepdims": True, "correction": 1}
    assert check("var", variance, inputs=MATRIX, params=params).ok


def test_a_candidate_that_lacks_an_argument_hears_of_the_params():
    result = check("clip", lambda x, low: x, inputs=MATRIX, params={"min": 0})
    assert "'min'" in result.divergences["got"][0]


def test_a_param_that_was_not_passed_on_is_named_beside_the_divergence():
    def leaky(x, slope=0.01):
        return np.maximum(x, x * slope)

    result = check("leaky_relu", leaky, inputs=MATRIX, params={"negative_slope": 0.25})
    assert "no parameter for negative_slope=0.25" in repr(result)
    with pytest.raises(AssertionError, match=r"no parameter for negative_slope=0\.25"):
        result.assert_ok()
    assert not check("leaky_relu", leaky, inputs=MATRIX, params={"negative_slope": 0.01}).notes
