import sys
import warnings

import numpy as np
import pytest

import labkit as lk
from labkit import floats
from tests.study.compare.faulty import SPECIALS, check, kinds, relu, relu_dropping_nan


def test_the_result_has_its_documented_columns():
    result = lk.compare("relu", {"mine": relu_dropping_nan}, ["numpy"], inputs=SPECIALS)
    assert not result.ok
    fixed = ["op", "dtype", "impl", "role", "kind", "input", "got", "want", "ulp"]
    assert list(result.divergences.columns[:9]) == fixed
    assert list(result.skipped.columns) == ["impl", "reason"]
    assert {"version", "ran_on", "max_ulp", *floats.KINDS} < set(result.summary.columns)
    summary = result.summary.set_index("impl")
    assert summary["lost_nan"].to_dict() == {"mine": 1, "numpy": 0}
    assert summary.loc["numpy", ["version", "ran_on"]].tolist() == [np.__version__, "host"]


def test_a_sound_function_passes_in_every_dtype():
    result = check("relu", relu, dtype=floats.FLOATS)
    assert result.ok and result.divergences.empty
    assert result.summary["dtype"].tolist() == list(floats.FLOATS)
    result.assert_ok()


@pytest.mark.parametrize(
    "function, kind",
    [
        (lambda x: x - x + np.abs(x), "spurious_nan"),
        (lambda x: np.where(np.isnan(x), 0, np.abs(x)), "lost_nan"),
        (lambda x: np.where(x == 3, np.inf, np.abs(x)), "spurious_inf"),
        (lambda x: np.minimum(np.abs(x), 9), "lost_inf"),
        (lambda x: np.where(x < 0, -x, x), "zero_sign"),
        (lambda x: np.abs(x) * np.float32(1.001), "inaccurate"),
        (lambda x: np.abs(x).astype(np.float64), "wrong_dtype"),
        (lambda x: np.abs(x)[:, None], "wrong_shape"),
        (lambda x: None, "wrong_container"),
        (lambda x: 1 / 0, "raised"),
        (lambda x: sys.exit(0), "raised"),
    ],
)
def test_each_fault_gets_its_kind(function, kind):
    assert kinds(check("abs", function, inputs=SPECIALS)) == {kind}


def test_a_library_is_shown_and_not_gated_on():
    squares_overflow = [(np.float32([1e30]),)]
    shown = lk.compare("vector_norm", lambda x: abs(x[0]), ["numpy"], inputs=squares_overflow)
    assert shown.ok and shown.divergences["role"].tolist() == ["library"]
    assert not lk.compare("vector_norm", ["numpy"], [], inputs=squares_overflow).ok


def test_a_candidate_that_raises_or_scribbles_spoils_nothing():
    def scribble(x):
        x[...] = 7
        np.seterr(all="raise")
        raise RuntimeError("oops")

    x, before = np.float32([-1, 2]), np.geterr()
    result = lk.compare("relu", [scribble, relu], ["numpy"], inputs=[(x,)])
    assert result.divergences["impl"].tolist() == ["scribble"]
    assert result.divergences["got"][0] == "RuntimeError: oops"
    assert 7 not in result.divergences["input"][0][0]
    assert x.tolist() == [-1, 2] and np.geterr() == before


def test_warnings_that_are_errors_raise_no_false_alarm():
    with warnings.catch_warnings(action="error"):
        assert check("log", np.log, inputs=SPECIALS).ok


def test_a_python_number_takes_the_dtype_under_test():
    assert check("sum", lambda x: float(x.sum()), inputs=[[1, 2, 3]], dtype="float16").ok
    assert check("argmax", lambda x: int(x.argmax()), inputs=[[1, 5, 3]]).ok


def test_params_reach_every_implementation_and_defaults_only_those_that_need_them():
    x = [(np.arange(6).reshape(2, 3),)]
    assert lk.compare("sum", np.sum, ["numpy"], inputs=x, params={"axis": 1}).divergences.empty
    assert check("leaky_relu", lambda x, negative_slope: np.maximum(x, x * negative_slope)).ok


def test_max_ulp_replaces_the_budget():
    def one_step_up(x):
        return np.nextafter(-x, np.float32(np.inf))

    assert not check("negative", one_step_up, inputs=[[3]]).ok
    assert check("negative", one_step_up, inputs=[[3]], max_ulp=1).ok


def test_a_reference_function_stands_in_for_a_name():
    result = lk.compare(lambda x: np.expm1(x) / 2, {"naive": lambda x: (np.exp(x) - 1) / 2})
    assert "inaccurate" in kinds(result) and result.skipped.empty


def test_masks_and_indices_keep_their_dtypes_and_plain_numbers_do_not():
    def gather(x, where):
        return x[where]

    x = np.float64([1, 2])
    assert check(gather, gather, inputs=[(x, np.array([1, 0])), (x, x > 1)]).ok
    assert check("pow", np.power, inputs=[(x, 2), [x, np.array([2, 3])]]).ok


def test_concat_must_give_back_the_container_that_it_was_handed():
    def pack(*arrays):
        packed = np.empty(2, object)
        packed[:] = arrays
        return packed

    assert kinds(check("concat", pack)) == {"wrong_container"}
    assert check("concat", lambda *arrays: np.concatenate(arrays)).ok


@pytest.mark.parametrize("params", [{}, {"axis": 1}])
def test_concat_may_take_its_arrays_as_one_list(params):
    torch = pytest.importorskip("torch")
    candidates = {
        "np": np.concatenate,
        "cat": torch.cat,
        "own": lambda parts, dim: torch.cat(parts, dim),
        "pair": lambda a, b, axis=0: np.concatenate([a, b], axis),
        "reversed": lambda parts, axis=0: np.concatenate(parts[::-1], axis),
    }
    result = lk.compare("concat", candidates, against=[], params=params)
    assert set(result.divergences["impl"]) == {"reversed"}
    assert "raised" not in kinds(result)


def test_a_kernel_says_where_it_ran():
    candidates = {"exact": lk.elementwise("x * x"), "approximate": lk.elementwise("__powf(x, 2)")}
    result = lk.compare("square", candidates, [], inputs=SPECIALS, device="cpu")
    assert result.summary["ran_on"].tolist() == ["cpu", "cpu-modelled"]
    assert set(result.divergences["impl"]) == {"approximate"}


def test_an_element_that_a_kernel_never_writes_shows(device):
    source = """__global__ void negate(const float* x, float* y, int n) {
      for (int i = threadIdx.x; i < n / 4 * 4; i += blockDim.x) y[i] = -x[i];
    }"""
    kernel = lk.Kernel(source, "negate")
    negate = kernel.bind(lambda x: dict(grid=1, block=64, args=(x, lk.out(x.shape), x.size)))
    result = check("negative", negate)
    assert kinds(result) == {"spurious_nan"} and "ever written" in repr(result)


def test_a_missing_dtype_is_a_skipped_row_that_labkit_run_does_not_report(caplog):
    caplog.set_level("INFO", "labkit.skips")
    result = lk.compare("scal", None, ["openblas"], dtype="float16", inputs=[[1]])
    assert result.skipped.values.tolist() == [["openblas", "openblas has no float16 scal"]]
    assert not caplog.messages


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(op="rellu"), "Did you mean 'relu'"),
        (dict(against=["pytorch"]), "Did you mean 'torch'"),
        (dict(require=["nupmy"]), "Did you mean 'numpy'"),
        (dict(candidates={"k": 3}), "must be a function"),
        (dict(candidates=[lambda x: x, lambda x: x]), "Name them in a dict"),
        (dict(dtype="int32"), "not a floating-point dtype"),
        (dict(dtype=[]), "dtype is empty"),
        (dict(inputs=[]), "nothing to run"),
        (dict(inputs=np.ones(3)), "list of argument tuples"),
        (dict(inputs=[("a",)]), "real numbers"),
        (dict(inputs=[([1, [2]],)]), "ragged"),
        (dict(inputs=[([1], [2])]), "takes 1 array"),
        (dict(max_ulp=-1), "max_ulp"),
        (dict(max_ulp=float("nan")), "max_ulp"),
        (dict(seed=None), "seed"),
        (dict(device="tpu"), "device"),
        (dict(largest=-1), "largest"),
        (dict(largest=2**60), "largest"),
        (dict(inputs=[[1, 2, 3]], multiple_of=2), "None of the inputs"),
    ],
)
def test_misuse_is_refused_with_its_remedy(options, message):
    with pytest.raises(lk.LabkitError, match=message):
        lk.compare(**{"op": "relu", "candidates": relu, "against": [], **options})
