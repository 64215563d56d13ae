"""References as users write them: their signatures, their cases, and what their budgets pass."""

import re

import numpy as np
import pytest
import scipy.special

import labkit as lk
from labkit import arrays, ops
from labkit.ops import large, registry

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def no_registered_ops(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def normal(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def own(reference, *example, **preconditions):
    lk.register("own", reference, example=example)
    return ops.get("own").assuming(**preconditions)


@np.errstate(all="ignore")
def first_fault(op, function, container="numpy"):
    """The family and output of the first brief case that diverges, or None."""
    for case in op.cases(op.dtype, brief=True):
        got = function(*op.passed(case.args, lambda x: arrays.from_numpy(x, container)))
        got = got if isinstance(got, tuple) else (got,)
        for x, (name, expected) in zip(got, case.outputs.items(), strict=True):
            if not expected.judge(arrays.to_numpy(x)).ok:
                return case.family, name
    return None


def add_norm(x, residual, weight, eps=1e-6):
    h = x + residual
    return h / np.sqrt((h * h).mean(-1, keepdims=True) + eps) * weight, h


def rotate(x, positions, cos=np.cos, sin=np.sin, dtype=np.float64):
    n = x.shape[-1] // 2
    angle = (positions[:, None] * (10000.0 ** (-np.arange(n) / n)).astype(dtype)).astype(dtype)
    a, b = x[:, :n], x[:, n:]
    return np.concatenate([a * cos(angle) - b * sin(angle), b * cos(angle) + a * sin(angle)], -1)


def adam(p, g, m, v, lr, step):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return p - lr * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


def within(x, lengths):
    return np.where(np.arange(x.shape[1]) < lengths[:, None], x, 0)


HALF = normal(4, 64, dtype="float16")


@pytest.mark.parametrize(
    "reference, example, signature",
    [
        (add_norm, (HALF, HALF, normal(64)), "T[d0, d1]; T[d0, d1]; float32[d1]"),
        (add_norm, (normal(8, 8), normal(8, 8), normal(8)), "T[rows, d0]; T[rows, d0]; T[d0]"),
        (rotate, (normal(5, 16), np.arange(5)), "T[d0, 2*d1]; int64[d0]"),
        (lambda a, b: a @ b, (normal(3, 5), normal(5, 7)), "T[d0, d1]; T[d1, d2]"),
        (lambda a, b: a @ b, (normal(5, 5), normal(5, 5)), "T[d0, d0]; T[d0, d0]"),
        (lambda a, x: a * x, (2.0, normal(9)), "float; T[d0]"),
    ],
)
def test_the_example_gives_the_signature(reference, example, signature):
    assert re.sub(r"(, )?\w+: ", "; ", str(own(reference, *example).signature)) == f"; {signature}"


def test_integers_are_told_apart_as_indices_lengths_and_positions():
    def role(reference, *example):
        argument = own(reference, *example).signature.arguments[1]
        return argument.below, argument.counts

    assert role(lambda table, ids: table[ids], normal(50, 8), np.array([3, 9])) == ("d0", False)
    assert role(within, normal(3, 20), np.array([4, 17, 9])) == ("d1", False)
    assert role(rotate, normal(5, 16), np.arange(5)) == (None, True)
    assert role(lambda x, axis: x.cumsum(axis), normal(4, 6), 1) == (None, False)
    assert role(lambda x, step: x / step, normal(4, 6), 1) == (None, True)


def test_axes_that_a_square_example_ties_are_said_to_be_untried():
    assert "equal in the example" in own(np.matmul, normal(5, 5), normal(5, 5)).untried[0]


def fused(x, residual, weight, h=np.float32, w=np.float32, eps=1e-6):
    total = np.float32(h(np.float32(x) + residual))
    y, total = add_norm(total, 0, np.float32(w(weight)), eps)
    return np.float16(y), np.float16(total)


@pytest.mark.parametrize(
    "fault, family",
    [
        ({}, None),
        ({"w": np.float16}, "too large for float16"),
        ({"h": np.float16}, "their sum overflows"),
        ({"eps": 1e-5}, "small throughout"),
    ],
)
def test_a_fused_add_and_norm_with_a_float32_weight(fault, family):
    op = own(add_norm, HALF, HALF, normal(64))
    assert first_fault(op, lambda *args: fused(*args, **fault)) == (family and (family, "0"))


def test_inputs_keep_a_float32_weight_and_shrink_to_consistent_shapes():
    inputs = [(HALF / 64, HALF / 64, np.where(np.arange(64) == 7, 1e5, 1).astype("float32"))]
    inputs[0][0][:, 7] = inputs[0][1][:, 7] = 0.002
    assert lk.compare(add_norm, fused, inputs=inputs).ok
    result = lk.compare(add_norm, lambda *args: fused(*args, w=np.float16), inputs=inputs)
    x, residual, weight = result.divergences["input"][0]
    assert x.shape == residual.shape == (1, weight.size) and weight.size <= 2
    assert (x.dtype, weight.dtype) == (np.float16, np.float32)


def test_a_rate_may_be_rounded_and_a_step_must_be_read():
    def kernel(p, g, m, v, lr, step):
        b1, b2 = np.float32([0.9, 0.999])
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        return p - lr * m / (1 - b1**step) / (np.sqrt(v / (1 - b2**step)) + 1e-8), m, v

    example = (*normal(3, 50), normal(50) ** 2, 1e-3, 10)
    op = own(adam, *example, assume=lambda p, g, m, v, lr, step: v >= 0)
    assert first_fault(op, kernel) is None
    assert first_fault(op, lambda *args: kernel(*args[:-1], 10))
    assert first_fault(op, lambda *args: kernel(*args[:-2], 1e-3, args[-1]))


def in_turns(function):
    """As the fast sine has it: the angle is first multiplied by 1 / 2π in float32."""
    return lambda x: np.float32(function(np.float64(x * np.float32(0.5 / np.pi)) * 2 * np.pi))


def rotate_in_torch(x, positions):
    torch, n = pytest.importorskip("torch"), x.shape[-1] // 2
    angle = torch.outer(positions.float(), 1 / 10000 ** (torch.arange(n).float() / n)).repeat(1, 2)
    return x * angle.cos() + torch.cat([-x[:, n:], x[:, :n]], -1) * angle.sin()


@pytest.mark.parametrize("reference", [lambda x, at: rotate(x, at), rotate_in_torch])
def test_an_angle_may_be_rounded_but_not_its_position_or_an_exact_one(reference):
    pytest.importorskip("torch")
    op = own(reference, normal(10, 32), np.arange(10))
    fast = {"cos": in_turns(np.cos), "sin": in_turns(np.sin), "dtype": np.float32}
    assert first_fault(op, lambda x, at: rotate(x, at, dtype=np.float32)) is None
    assert first_fault(op, lambda x, at: rotate(x, at, **fast))
    assert first_fault(op, lambda x, at: rotate(x, np.float16(at), dtype=np.float32))


def test_a_kernel_may_be_better_than_a_formula_that_cancels():
    def inner(x, bias, cubic=0.044715):
        return (2 / np.pi) ** 0.5 * (x + bias + cubic * (x + bias) ** 3)

    def kernel(x, bias, **constant):
        return (x + bias) * scipy.special.expit(2 * inner(x, bias, **constant))

    op = own(lambda x, b: (x + b) / 2 * (1 + np.tanh(inner(x, b))), normal(4, 32), normal(32))
    assert first_fault(op, kernel) is None
    assert first_fault(op, lambda x, bias: kernel(x, bias, cubic=0.0447))


def test_a_module_may_hide_the_sums_that_a_sound_kernel_overflows():
    torch = pytest.importorskip("torch")

    def two_pass(x, eps=1e-5):
        centred = x - x.mean(-1, keepdim=True)
        return (centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)

    module = torch.nn.LayerNorm(32).half()
    op = own(module, torch.from_numpy(normal(4, 32)))
    assert first_fault(op, two_pass, "torch") is None
    assert first_fault(op, lambda x: two_pass(x, 1e-6), "torch")
    assert module.weight.dtype == torch.float16


def test_a_mask_of_the_lowest_value_excuses_nothing():
    def softmax(x):
        return scipy.special.softmax(x, -1)

    def spoiled(x):
        return np.where((x < -1e38).any(-1, keepdims=True), np.nan, softmax(x))

    x = np.float32([[1, 2, -3e38, -3e38]])
    assert lk.compare(softmax, lambda x: softmax(x), inputs=[(x,)]).ok
    assert not lk.compare(softmax, spoiled, inputs=[(x,)]).ok


def test_picks_may_tie_but_not_repeat():
    def best_two(x):
        return np.argsort(-x, -1, kind="stable")[:, :2]

    inputs = [(np.float32([[5, 1, 5, 5], [0, 7, 3, 3]]),)]
    for picks, ok in (
        ([[3, 0], [1, 3]], True),
        ([[0, 0], [1, 2]], False),
        ([[0, 2], [1, 0]], False),
    ):
        result = lk.compare(best_two, lambda x, picks=picks: np.int32(picks), inputs=inputs)
        assert result.ok == ok


def test_a_quantiser_may_tip_a_close_call_but_not_truncate():
    def quantize(x, whole=np.rint):
        scale = np.maximum(np.abs(x).max(-1), 1e-6) / 127
        return whole(x / scale[:, None]).astype(np.int8), scale.astype(np.float32)

    def by_reciprocal(x):
        scale = quantize(np.float32(x))[1]
        return np.rint(x * (1 / scale[:, None])).astype(np.int8), scale

    op = own(quantize, HALF, assume=np.isfinite)
    assert first_fault(op, by_reciprocal) is None
    assert first_fault(op, lambda x: quantize(np.float32(x), np.trunc))


@pytest.mark.parametrize(
    "reference, inputs",
    [
        (lambda a, b, c: a * b + c, [(8.632937e-38, 2.9554343, -2.5514078e-37)]),
        (lambda dy: np.where(np.arange(dy.shape[-1]) < 200, dy, 0), [(normal(300),)]),
    ],
)
def test_a_reference_never_fails_against_itself_or_its_twin(reference, inputs):
    twins = {"itself": reference, "twin": lambda *args: reference(*args)}
    assert lk.compare(reference, twins, inputs=inputs).ok


def test_a_reference_that_depends_on_position_is_not_elementwise():
    op = ops.get(lambda dy: np.where(np.arange(dy.shape[-1]) < 200, dy, 0))
    assert not op.elementwise
    # The first batch tells a kernel for rows from one for a single vector.
    assert next(op.batched().cases("float32")).args[0].shape[1] > 200


def test_cases_and_their_shrinking_keep_to_the_preconditions():
    def holds(x, positions):
        return positions < 4096

    op = ops.get("rope").assuming(8, holds)
    cases = [case.args for case in op.cases("float16")]
    smaller = list(op.shorter(cases[0], (0, 0, 0)))
    assert smaller
    assert all(x.shape[-1] % 8 == 0 and holds(x, at).all() for x, at in cases + smaller)
    assert max(at.max() for _, at in cases) > 4000


def test_a_table_grows_past_32_bits_with_an_index_at_its_end():
    op = own(lambda table, ids: table[ids], normal(50, 16), np.array([3, 9, 4]))
    table, ids = next(large.huge(op, "float32", 2**32, {2}))
    assert table.size == 2**32 and (ids == len(table) - 1).all()


@pytest.mark.parametrize(
    "example, message",
    [
        (3.0, "a tuple of arguments"),
        ((np.arange(3),), "needs a floating-point array"),
        ((normal(0),), "no empty one"),
    ],
)
def test_a_bad_example_is_refused_with_its_cause(example, message):
    with pytest.raises(lk.LabkitError, match=message):
        lk.register("own", np.abs, example=example)


@pytest.mark.parametrize("name", ["swiglu", "rms_norm", "rope"])
def test_a_model_op_may_be_registered_under_its_usual_name(name):
    lk.register(name, np.negative)
    assert ops.get(name).expect([np.float32([2])]).want == -2


def test_infinities_that_meet_only_in_the_references_formula_need_not_meet():
    def folded(x, w):
        return x * w - x.mean() * w

    inputs = [([3.0, 1.0], [np.inf, 1.0])]
    assert lk.compare(folded, lambda x, w: (x - x.mean()) * w, inputs=inputs).ok
    assert not lk.compare(folded, lambda x, w: np.nan_to_num(folded(x, w)), inputs=inputs).ok
    given = [([3.0, np.nan], [np.inf, 1.0])]
    assert not lk.compare(folded, lambda x, w: (x - np.nanmin(x) + 1) * w, inputs=given).ok
