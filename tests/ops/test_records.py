"""Finding an op, its params and cases, shrinking, conventions, and the user's own ops."""

import numpy as np
import pytest
import scipy.special

import labkit as lk
from labkit import floats, ops, vendors
from labkit.ops import registry
from labkit.study import calling
from tests.ops.finding import assert_caught, findings
from tests.ops.test_sound_formulas import serial_sum


@pytest.mark.parametrize(
    "name, meant",
    [("sofmax", "softmax"), ("clamp", "clip"), ("cumsum", "cumulative_sum"), ("LOGF", "log")],
)
def test_an_unknown_name_suggests_the_nearest(name, meant):
    with pytest.raises(lk.LabkitError, match=f"Did you mean '{meant}'"):
        ops.get(name)


@pytest.mark.parametrize(
    "name, params, args, message",
    [
        ("sum", {"dim": 0}, [[1]], "no parameter 'dim'. It takes axis, keepdims"),
        ("sum", {"axis": "rows"}, [[1]], "axis must be None, an integer or a tuple"),
        ("sum", {"axis": 2}, [[1]], "axis 2 is out of bounds"),
        ("sum", {"axis": (0, 0)}, [[1]], "names an axis twice"),
        ("sum", {"keepdims": 3}, [[1]], "True or False"),
        ("relu", {"beta": "0"}, [[1], [1]], "beta must be a number"),
        ("relu", {"beta": 0}, [[1]], "the old output last"),
        ("gelu", {"approximate": "fast"}, [[1]], "'none' or 'tanh'"),
        ("pow", {}, [[1]], "takes 2 arrays, not 1"),
        ("pow", {}, [[1, 2], [1, 2, 3]], "cannot broadcast"),
        ("max", {}, [[]], "of no elements"),
        ("var", {}, [[]], "of no elements"),
        ("matmul", {}, [[[1, 2]], [[1, 2]]], "cannot multiply"),
        ("concat", {}, [[[1]], [1]], "cannot be joined"),
    ],
)
def test_misuse_is_refused_with_its_cause(name, params, args, message):
    with pytest.raises(lk.LabkitError, match=message):
        ops.get(name, params).expect([np.float32(arg) for arg in args])


@pytest.mark.parametrize("name", ops.names())
def test_every_op_rejects_a_wrong_answer_and_is_spelled_right(name):
    op, dtype = ops.get(name), np.dtype(np.float32)
    cases = op.cases(dtype, brief=True)
    ordinary = next(case for case in cases if case.family == "ordinary")
    for expected in ordinary.outputs.values():
        want = expected.want
        wrong = want * np.float32(1.01) + np.float32(0.01) if want.dtype == dtype else ~want
        assert not expected.judge(wrong).ok
    for library in map(vendors.get, op.libraries):
        if library.on_gpu:
            assert callable(op.vendor("cupy", pytest.importorskip("cupy")))
        elif not library.unavailable():
            # Loosely: this is about calling the right function, not about its last bits.
            with np.errstate(all="ignore"):
                got = calling.prepare(library, op, dtype, ordinary.args)(*ordinary.args)
            outputs = got if len(ordinary.outputs) > 1 else [got]
            for x, expected in zip(outputs, ordinary.outputs.values(), strict=True):
                np.testing.assert_allclose(x, expected.want, rtol=1e-3, atol=1e-4)


def test_cases_repeat_with_their_seed():
    def inputs(seed):
        return [case.args[0].tobytes() for case in ops.get("max").cases("float32", seed, True)]

    assert inputs(1) == inputs(1) != inputs(2)


def test_a_binary_op_meets_every_pair_of_special_values_alone():
    cases = ops.get("maximum").cases("bfloat16")
    met = {(x.tobytes(), y.tobytes()) for x, y in (case.args for case in cases)}
    specials = [value.tobytes() for value in floats.special_values("bfloat16")[:, None]]
    assert {(x, y) for x in specials for y in specials} <= met


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "var", "logsumexp"])
def test_reductions_take_any_axes(name):
    x = np.random.default_rng(0).standard_normal((2, 3, 4))
    for axis in (None, 1, -1, (2, 0)):
        for keepdims in (False, True):
            op = ops.get(name, {"axis": axis, "keepdims": keepdims})
            assert op.expect([x]).judge(op.vendor("numpy", np)(x)).ok


def shrunk(op, function, args):
    def failing(args):
        with np.errstate(all="ignore"):
            kind = op.expect(args).judge(function(*args)).kind
        return np.unravel_index(np.argmax(kind > 0), kind.shape) if kind.any() else None

    while True:
        index = failing(args)
        options = (*op.shorter(args, index), *op.simpler(args, index))
        smaller = next((option for option in options if failing(option) is not None), None)
        if smaller is None:
            return args
        args = smaller


def test_shrinking_finds_the_length_and_the_plainest_value():
    def body_overflows(x):
        return np.sqrt(x * x) if x.size >= 24 else abs(x)

    x = np.float32([*range(99), -3.1234e30])
    (witness,) = shrunk(ops.get("abs"), body_overflows, (x,))
    assert witness.size == 24
    assert 1.8e19 < witness[0] <= 1e23


def test_shrinking_a_reduction_keeps_only_what_matters():
    x = np.random.default_rng(0).standard_normal((5, 300)).astype(np.float32)
    x[3, 111] = np.nan
    (witness,) = shrunk(ops.get("max", {"axis": 1}), lambda x: np.fmax.reduce(x, axis=1), (x,))
    floats.assert_same_bits(np.sort(witness), np.float32([[0, np.nan]]))


def test_shrinking_keeps_strides_that_the_fault_needs():
    def contiguous_only(x):
        return abs(np.lib.stride_tricks.as_strided(x, strides=(4,)))

    (witness,) = shrunk(ops.get("abs"), contiguous_only, (np.arange(40, dtype=np.float32)[::2],))
    assert witness.size == 2
    assert not witness.flags.c_contiguous


def test_flushing_is_a_convention_only_where_it_is_documented_and_explains_the_result():
    op, args = ops.get("log"), (np.float32([1e-40, 2, 3]),)
    verdict = op.expect(args).judge(np.float32([-np.inf, np.log(2), 0]))
    assert op.convention("jax", args, verdict).tolist() == ["flushes subnormals to zero", "", ""]
    assert op.convention("numpy", args, verdict).tolist() == ["", "", ""]


def test_a_reference_function_is_probed_for_its_shape():
    assert ops.get(np.hypot).arity == 2
    assert ops.get(lambda x, y, scale=2: x * y * scale).arity == 2
    assert ops.get(scipy.special.expit).elementwise
    assert not any(ops.get(reference).elementwise for reference in (np.cumsum, np.sort, np.sum))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_reference_function_allows_for_conditioning_and_no_more(dtype):
    assert findings(lambda x: 0.3 * x + 1, lambda x: 0.3 * x + 1, dtype) == {}
    assert_caught("inaccurate", np.log1p, lambda x: np.log(1 + x), dtype)
    assert_caught("inaccurate", np.floor, lambda x: np.ceil(x) - 1, dtype)


def test_a_reference_reduction_accepts_a_serial_sum_but_not_a_dropped_element():
    assert findings(np.sum, serial_sum) == {}
    assert_caught("inaccurate", np.sum, lambda x: x[: max(x.size - 1, 8)].sum())


def test_a_reference_that_raises_is_named_as_the_cause():
    with pytest.raises(lk.LabkitError, match="The reference raised ValueError"):
        list(ops.get(lambda x: x.reshape(5, 7)).cases("float32"))


def test_a_registered_op_has_a_name_params_a_budget_and_spellings(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    lk.register(
        "power_of", lambda x, n=3: x**n, max_ulp=1.5, spellings={"numpy": lambda np, x, n=3: x**n}
    )
    assert "power_of" in ops.names()
    op, x = ops.get("power_of", {"n": 2}), np.float32([3])
    assert op.libraries == ("numpy",)
    assert op.expect([x]).judge(op.vendor("numpy", np)(x)).ok
    assert not op.expect([x]).judge(np.float32([9 + 2 * 2.0**-20])).ok
    with pytest.raises(lk.LabkitError, match="labkit's own"):
        lk.register("relu", abs)
