"""Activations, as torch.nn.functional defines them. Every one of them keeps NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError, Unsupported
from labkit.floats import Answer, Format
from labkit.ops.catalogue.arithmetic import maximum, minimum
from labkit.ops.elementwise import Elementwise, either_zero
from labkit.ops.spelling import Spelling, array_functions, in_scipy, numpy_and_cupy

FORMULA_ULPS = 8.0  # a library function, and the few roundings around it
SCALED_ULPS = 2.0  # a product whose constant factor was rounded too
SOFTPLUS_THRESHOLD = 20.0
GELU_CUBIC = "0.044715"

_SELU_SCALE = "1.0507009873554804934193349852946"
_SELU_ALPHA = "1.6732632423543772848170429916717"


def sigmoid(m: Any, x: Any) -> Any:
    small = m.exp(-abs(x))
    return m.where(x < 0, small, 1.0) / (1 + small)


def gated(m: Any, x: Any, gate: Any) -> Any:
    """x * gate, where a gate that has closed wins even against an infinite x."""
    return m.where(gate == 0, m.copysign(0.0, x), x * gate)


def gelu_argument(m: Any, x: Any) -> Any:
    """u, where the tanh form of gelu is x * (1 + tanh(u)) / 2, which is x * sigmoid(2u)."""
    return m.sqrt(2 / m.pi) * (x + m.constant(GELU_CUBIC) * x * x * x)


def gelu_gate(m: Any, x: Any, approximate: str) -> Any:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu's approximate must be 'none' or 'tanh', not {approximate!r}.")
    return m.normcdf(x) if approximate == "none" else sigmoid(m, 2 * gelu_argument(m, x))


def _softplus(m: Any, x: Any, beta: float = 1.0, threshold: float = SOFTPLUS_THRESHOLD) -> Any:
    return m.where(beta * x > 0, x, 0.0) + m.log1p(m.exp(-abs(beta * x))) / beta


def _leaky(m: Any, x: Any, negative_slope: Any) -> Any:
    return m.where(x < 0, x * negative_slope, x)


def _elu(m: Any, x: Any, alpha: Any) -> Any:
    return m.where(x > 0, x, alpha * m.expm1(m.where(x > 0, 0.0, x)))


def _tanhshrink(m: Any, x: Any) -> Any:
    # Lambert's continued fraction, x / (1 + s), leaves x * s / (1 + s) with nothing to cancel.
    rest: Any = 0.0
    for odd in range(25, 1, -2):
        rest = x * x / (odd + rest)
    return m.where(abs(x) < 0.5, x * rest / (1 + rest), x - m.tanh(x))


def _library_error(form: Format) -> float:
    """The relative error of a library function, computed in float32 or better and then stored."""
    return form.unit_roundoff + 7 * form.accumulator.unit_roundoff


def _zero_input(form: Format, value: Any, x: Any, **settings: Any) -> Answer:
    return Answer(value, any_zero=x == 0)


def _sigmoid_leeway(form: Format, value: Any, x: Any) -> Answer:
    """In 1 / (1 + exp(-x)) the exponential overflows just as the result turns subnormal."""
    return Answer(value, also=((value < form.smallest_normal, 0.0),))


def _silu_leeway(form: Format, value: Any, x: Any) -> Answer:
    slack = np.where(x < np.log(form.smallest_normal), 2 * np.abs(value), 0)  # as for sigmoid
    return Answer(value, slack, ((x == -np.inf, np.nan),), any_zero=True)


def _gelu_leeway(form: Format, value: Any, x: Any, approximate: str) -> Answer:
    """1 + erf and 1 + tanh cancel for a negative x, until they reach exactly zero."""
    slack = _library_error(form) * np.clip(-x, 0, 10)
    return Answer(value, slack, ((x == -np.inf, np.nan),), any_zero=True)


def _softplus_leeway(form: Format, value: Any, x: Any, beta: float, threshold: float) -> Answer:
    """PyTorch returns x itself past the threshold. Rounding beta * x moves the exponential."""
    slack = (beta != 1) * 2 * form.unit_roundoff * np.clip(-beta * x, 0, 1e3) * np.abs(value)
    return Answer(value, slack, ((beta * x > threshold, x),), any_zero=True)


def _hardshrink_leeway(form: Format, value: Any, x: Any, lambd: float) -> Answer:
    at_rounded_bound = np.abs(x) == floats.widen(floats.round_to(lambd, form.dtype))
    return Answer(value, also=((at_rounded_bound, 0.0),), any_zero=True)


def _tanhshrink_leeway(form: Format, value: Any, x: Any) -> Answer:
    """Its definition cancels, which leaves the error of tanh."""
    return Answer(value, _library_error(form) * np.abs(np.tanh(x)), any_zero=True)


def _softsign_leeway(form: Format, value: Any, x: Any) -> Answer:
    return Answer(value, also=((np.isinf(x), np.nan),), any_zero=True)


def _activation(
    name: str,
    formula: Callable[..., Any],
    jax: Spelling = None,
    numpy: Spelling = None,
    **rest: Any,
) -> Elementwise:
    rest.setdefault("leeway", either_zero)
    return Elementwise(name, formula, spellings={**numpy_and_cupy(numpy), "jax": jax}, **rest)


def _jax_gelu(jax: Any, x: Any, approximate: str = "none") -> Any:
    return jax.nn.gelu(x, approximate=approximate == "tanh")


def _plain_softplus(library: Any, x: Any, beta: float = 1.0, threshold: float = 0.0) -> Any:
    if beta != 1:
        raise Unsupported(f"{library.__name__}'s softplus has no beta")
    return array_functions(library).logaddexp(x, x.dtype.type(0))  # which is jax.nn.softplus


def _numpy_hardtanh(numpy: Any, x: Any, min_val: float = -1.0, max_val: float = 1.0) -> Any:
    return numpy.minimum(numpy.maximum(x, x.dtype.type(min_val)), x.dtype.type(max_val))


def _jax_hardtanh(jax: Any, x: Any, **bounds: float) -> Any:
    return _numpy_hardtanh(jax.numpy, x, **bounds) if bounds else jax.nn.hard_tanh(x)


OPS = (
    _activation(
        "relu",
        lambda m, x: m.where(x <= 0, 0.0, x),
        jax="relu",
        numpy=lambda numpy, x: numpy.maximum(x, x.dtype.type(0)),
        leeway=_zero_input,
        blendable=True,
    ),
    _activation(
        "relu6",
        lambda m, x: minimum(m, maximum(m, x, 0.0), 6.0),
        jax="relu6",
        numpy=lambda numpy, x: _numpy_hardtanh(numpy, x, 0, 6),
        leeway=_zero_input,
    ),
    _activation(
        "hardtanh",
        lambda m, x, min_val, max_val: minimum(m, maximum(m, x, min_val), max_val),
        jax=_jax_hardtanh,
        numpy=_numpy_hardtanh,
        defaults={"min_val": -1.0, "max_val": 1.0},
    ),
    _activation(
        "hardshrink",
        lambda m, x, lambd: m.where(abs(x) <= lambd, 0.0, x),
        leeway=_hardshrink_leeway,
        defaults={"lambd": 0.5},
    ),
    _activation(
        "leaky_relu", _leaky, "leaky_relu", max_ulp=SCALED_ULPS, defaults={"negative_slope": 0.01}
    ),
    _activation(  # as in evaluation, where the slope is not random
        "rrelu",
        lambda m, x, lower, upper: _leaky(m, x, (lower + upper) / 2),
        max_ulp=SCALED_ULPS,
        defaults={"lower": 1 / 8, "upper": 1 / 3},
    ),
    _activation("elu", _elu, "elu", max_ulp=FORMULA_ULPS, defaults={"alpha": 1.0}),
    _activation(
        "selu",
        lambda m, x: m.constant(_SELU_SCALE) * _elu(m, x, m.constant(_SELU_ALPHA)),
        jax="selu",
        max_ulp=FORMULA_ULPS,
    ),
    Elementwise(
        "sigmoid",
        sigmoid,
        spellings=in_scipy("expit"),
        leeway=_sigmoid_leeway,
        max_ulp=FORMULA_ULPS,
        synonyms=("expit", "logistic"),
        blendable=True,
    ),
    _activation(
        "logsigmoid",
        lambda m, x: -_softplus(m, -x),
        jax="log_sigmoid",
        numpy=lambda numpy, x: -_plain_softplus(numpy, -x),
        max_ulp=FORMULA_ULPS,
    ),
    _activation(
        "softplus",
        _softplus,
        jax=_plain_softplus,
        numpy=_plain_softplus,
        leeway=_softplus_leeway,
        max_ulp=FORMULA_ULPS,
        defaults={"beta": 1.0, "threshold": SOFTPLUS_THRESHOLD},
    ),
    _activation(
        "softsign",
        lambda m, x: m.where(m.isinf(x), m.copysign(1.0, x), x / (1 + abs(x))),
        jax="soft_sign",
        leeway=_softsign_leeway,
        max_ulp=SCALED_ULPS,
    ),
    _activation("tanhshrink", _tanhshrink, leeway=_tanhshrink_leeway, max_ulp=SCALED_ULPS),
    _activation(
        "silu",
        lambda m, x: gated(m, x, sigmoid(m, x)),
        jax="silu",
        leeway=_silu_leeway,
        max_ulp=FORMULA_ULPS,
        synonyms=("swish",),
    ),
    _activation(
        "gelu",
        lambda m, x, approximate: gated(m, x, gelu_gate(m, x, approximate)),
        jax=_jax_gelu,
        leeway=_gelu_leeway,
        max_ulp=FORMULA_ULPS,
        defaults={"approximate": "none"},
    ),
)
