"""No false alarms: textbook formulas, and every order of addition, pass the default cases."""

import numpy as np
import pytest
from scipy.special import erf, erfc

from labkit import floats
from tests.ops.finding import findings, in_float32, is_brief
from tests.ops.orders import serial_sum, strided_sum, tree

ROOT_HALF = 0.5**0.5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def logaddexp(x, y):
    return np.where(x == y, x + np.log(x.dtype.type(2)), np.maximum(x, y) + softplus(-abs(x - y)))


def scaled_hypot(x, y):
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    result = np.where(large == 0, large, large * np.sqrt(1 + (small / large) ** 2))
    return np.where(np.isinf(x) | np.isinf(y), np.inf, result)


def remainder(x, y):
    rest = np.fmod(x, y)
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def gelu_tanh(x, approximate):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def gelu_slope(x):
    return 0.5 * (1 + erf(x * ROOT_HALF)) + x * np.exp(-0.5 * x * x) * 0.3989422804014327


def doubling_scan(x):
    for step in 2 ** np.arange(x.size.bit_length()):
        x = np.concatenate([x[:step], x[step:] + x[:-step]])
    return x


def two_pass(x):
    return serial_sum((x - serial_sum(x) / x.size) ** 2) / x.size


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / serial_sum(weights)


def softmax_base_two(x):
    weights = np.exp2((x - np.fmax.reduce(x)) * 1.4426950408889634)
    return weights * (1 / weights.sum())


def logsumexp(x):
    peak = x.max() if np.isfinite(x.max()) else 0
    return peak + np.log(serial_sum(np.exp(x - peak)))


def scaled_norm(x):
    largest = abs(x).max()
    if largest == 0 or not np.isfinite(largest):
        return largest
    return largest * np.sqrt(serial_sum((x / largest) ** 2))


def serial_matmul(a, b):
    return np.cumsum(a[:, :, None] * b, axis=1)[:, -1]


SOUND = [
    ("relu", "compare", lambda x: np.where(x < 0, 0, x)),
    ("relu", "zero wins ties", lambda x: np.where(x <= 0, 0, x)),
    ("maximum", "first wins ties", lambda x, y: np.where((x >= y) | (x != x), x, y)),
    ("minimum", "second wins ties", lambda x, y: np.where((x < y) | (x != x), x, y)),
    ("clip", "compare", lambda x, lo, hi: np.where(x < lo, lo, np.where(x > hi, hi, x))),
    ("sign", "keeps the zero", lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x))),
    ("leaky_relu", "maximum", lambda x: np.maximum(x, 0.01 * x)),
    (
        "selu",
        "expm1",
        lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    ),
    ("sigmoid", "textbook", sigmoid),
    ("softsign", "textbook", lambda x: x / (1 + abs(x))),
    ("tanhshrink", "textbook", lambda x: x - np.tanh(x)),
    ("softplus", "stable", softplus),
    ("softplus", "threshold", lambda x: np.where(x > 20, x, np.log1p(np.exp(x)))),
    ("logsigmoid", "stable", lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))),
    ("silu", "quotient", lambda x: x / (1 + np.exp(-x))),
    ("silu", "product", lambda x: x * sigmoid(x)),
    ("gelu", "erf", lambda x: 0.5 * x * (1 + erf(x * ROOT_HALF))),
    ("gelu", "erfc", lambda x: x * (0.5 * erfc(-x * ROOT_HALF))),
    ("logaddexp", "stable", logaddexp),
    ("hypot", "scaled", scaled_hypot),
    ("remainder", "from fmod", remainder),
    ("floor_divide", "as Python", np.floor_divide),
    ("floor_divide", "floor of the quotient", lambda x, y: np.floor(x / y)),
    ("relu_backward", "select", lambda dy, x: np.where(x > 0, dy, 0)),
    ("relu_backward", "multiply", lambda dy, x: dy * (x > 0)),
    ("tanh_backward", "from the output", lambda dy, x: dy * (1 - np.tanh(x) ** 2)),
    ("sigmoid_backward", "from the output", lambda dy, x: dy * sigmoid(x) * (1 - sigmoid(x))),
    ("softplus_backward", "sigmoid", lambda dy, x: dy * sigmoid(x)),
    ("silu_backward", "textbook", lambda dy, x: dy * sigmoid(x) * (1 + x * (1 - sigmoid(x)))),
    ("gelu_backward", "textbook", lambda dy, x: dy * gelu_slope(x)),
    ("sum", "serial", serial_sum),
    ("sum", "reversed", lambda x: serial_sum(x[::-1])),
    ("sum", "sorted", lambda x: serial_sum(np.sort(x))),
    ("sum", "pairwise", lambda x: tree(np.add, x)),
    ("sum", "strided", strided_sum),
    ("nansum", "serial", lambda x: serial_sum(np.where(x != x, 0, x))),
    ("mean", "serial", lambda x: serial_sum(x) / x.size),
    ("mean", "times the reciprocal", lambda x: strided_sum(x) * (1 / x.size)),
    ("mean", "scaled first", lambda x: np.sum(x / x.size)),
    ("prod", "serial", lambda x: np.cumprod(x)[-1]),
    ("prod", "pairwise", lambda x: tree(np.multiply, x)),
    ("cumulative_sum", "serial", np.cumsum),
    ("cumulative_sum", "doubling", doubling_scan),
    ("max", "pairwise", lambda x: tree(np.maximum, x)),
    ("var", "two-pass", two_pass),
    ("std", "two-pass", lambda x: np.sqrt(two_pass(x))),
    (
        "layer_norm",
        "two-pass",
        lambda x: (x - serial_sum(x) / x.size) / np.sqrt(two_pass(x) + 1e-5),
    ),
    ("vector_norm", "scaled", scaled_norm),
    ("vector_norm", "hypot", lambda x: tree(np.hypot, abs(x))),
    ("softmax", "shifted", softmax),
    ("softmax", "base two", softmax_base_two),
    ("softmax", "zeros when masked", lambda x: np.where(x.max() == -np.inf, 0, softmax(x))),
    ("log_softmax", "shifted", lambda x: x - x.max() - np.log(np.exp(x - x.max()).sum())),
    ("log_softmax", "minus logsumexp", lambda x: x - logsumexp(x)),
    ("logsumexp", "shifted", logsumexp),
    ("logsumexp", "chained", np.logaddexp.reduce),
    ("logcumsumexp", "chained", np.logaddexp.accumulate),
    ("softmax_backward", "textbook", lambda dy, x: softmax(x) * (dy - serial_sum(dy * softmax(x)))),
    ("matmul", "serial", serial_matmul),
    ("matmul", "blas", np.matmul),
]


@pytest.mark.parametrize(
    "name, function, dtype",
    [
        pytest.param(name, function, dtype, id=f"{name}, {label}, {dtype}")
        for name, label, function in SOUND
        for dtype in floats.FLOATS
    ],
)
def test_sound_formula_passes(name, function, dtype):
    assert findings(name, in_float32(function), dtype, brief=is_brief(name, dtype)) == {}


@pytest.mark.parametrize("dtype", floats.FLOATS)
def test_tanh_form_of_gelu_passes(dtype):
    assert findings("gelu", in_float32(gelu_tanh), dtype, approximate="tanh") == {}


@pytest.mark.parametrize(
    "name, function",
    [
        ("sigmoid", sigmoid),
        ("silu", lambda x: x / (1 + np.exp(-x))),
        ("softplus", softplus),
        ("logaddexp", logaddexp),
        ("hypot", scaled_hypot),
        ("tanhshrink", lambda x: x - np.tanh(x)),
        ("leaky_relu", lambda x: np.where(x < 0, 0.01 * x, x)),
        ("tanh_backward", lambda dy, x: dy * (1 - np.tanh(x) ** 2)),
    ],
)
def test_elementwise_formula_may_round_every_step_to_float16(name, function):
    assert findings(name, function, "float16") == {}


@pytest.mark.parametrize("alpha, beta", [(1.0, 0.0), (0.3, 0.0), (-1.7, 0.6), (0.0, 1.0)])
@pytest.mark.parametrize(
    "name, function",
    [
        ("tanh", np.tanh),
        ("softmax", softmax),
        ("gemm", np.matmul),
        ("gemv", np.matmul),
        ("geam", np.copy),
    ],
)
def test_blend_that_skips_the_old_output_passes(name, function, alpha, beta):
    def blended(*args, alpha, beta):
        new = alpha * function(*args[:-1])
        return new + beta * args[-1] if beta else new

    assert findings(name, blended, brief=True, alpha=alpha, beta=beta) == {}


@pytest.mark.parametrize("axis", [0, -1, (0, 2), (1, -2), ()])
@pytest.mark.parametrize("name, function", [("sum", np.sum), ("min", np.min)])
def test_any_axes_pass(name, function, axis):
    assert findings(name, function, axis=axis, keepdims=axis == 0) == {}


@pytest.mark.parametrize("name", ["logsumexp", "log_softmax"])
def test_a_sum_may_be_stored_in_half_precision_before_its_log(name):
    def stored(x):
        peak = x.max() if np.isfinite(x.max()) else 0
        gaps = x.astype(np.float32) - peak
        log = np.log(np.exp(gaps).sum().astype(x.dtype).astype(np.float32))
        return (peak + log if name == "logsumexp" else gaps - log).astype(x.dtype)

    assert "inaccurate" not in findings(name, stored, "float16", brief=True)
