"""Gradients of the activations: `<op>_backward(dy, x)` is dy times the op's slope at x."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Answer, Format
from labkit.ops.catalogue import activations, math_library
from labkit.ops.catalogue.activations import FORMULA_ULPS, SCALED_ULPS, gated, sigmoid
from labkit.ops.elementwise import Elementwise
from labkit.ops.spelling import by_differentiating

_FORWARD = {op.name: op for op in (*activations.OPS, *math_library.OPS)}


def _backward(name: str, formula: Callable[..., Any], **rest: Any) -> Elementwise:
    forward = _FORWARD[name]
    return Elementwise(
        f"{name}_backward",
        formula,
        arity=2,
        defaults=forward.defaults,
        blendable=forward.blendable,
        spellings=by_differentiating(name, forward.spellings),
        **rest,
    )


def _piecewise(
    name: str,
    passes: Callable[..., Any],
    corners: Callable[..., tuple[float, ...]],
    may_block_nan: bool = True,
) -> Elementwise:
    """A gradient that is dy where `passes(x)`, and zero or `negative_slope * dy` elsewhere."""

    def otherwise(dy: Any, settings: dict[str, float]) -> Any:
        return dy * settings["negative_slope"] if "negative_slope" in settings else 0.0

    def formula(m: Any, dy: Any, x: Any, **settings: float) -> Any:
        return m.where(m.isnan(x), x, m.where(passes(x, **settings), dy, otherwise(dy, settings)))

    def leeway(form: Format, value: Any, dy: Any, x: Any, **settings: float) -> Answer:
        """Libraries take either side of a corner, or their mean; some select and some multiply."""
        corner = np.isin(x, floats.widen(floats.round_to(corners(**settings), form.dtype)))
        nan, blocked = np.isnan(x), otherwise(dy, settings)
        also = (
            (corner | nan, dy),
            (corner, (dy + blocked) / 2),
            (~np.isfinite(dy) & ~passes(x, **settings), np.nan),
            (nan & may_block_nan, 0.0),
            (nan & may_block_nan, blocked),
            (
                nan & may_block_nan,
                floats.round_to(otherwise(np.ones(1), settings), form.dtype) * dy,
            ),
        )
        return Answer(value, also=also, any_zero=True)

    max_ulp = SCALED_ULPS if name == "leaky_relu" else floats.CORRECTLY_ROUNDED
    return _backward(name, formula, leeway=leeway, max_ulp=max_ulp)


def _smooth(name: str, slope: Callable[..., Any], error: Callable[..., Any]) -> Elementwise:
    """`error(x)` is the absolute error of the textbook slope, in units of roundoff."""

    def formula(m: Any, dy: Any, x: Any, **settings: Any) -> Any:
        return dy * slope(m, x, **settings)

    def leeway(form: Format, value: Any, dy: Any, x: Any, **settings: Any) -> Answer:
        near = np.clip(x, -_SATURATED, _SATURATED)
        reach = 2 + np.abs(np.clip(x, -1e3, 1e3))  # what a factor that underflows is multiplied by
        underflow = reach * (np.abs(dy) * form.smallest_normal + form.smallest_subnormal)
        slack = np.abs(dy) * form.unit_roundoff * error(near, **settings) + underflow
        also = [(np.isinf(x) & (name in ("gelu", "silu")), np.nan)]  # inf * 0, as in the op itself
        if name == "softplus":
            also.append((settings["beta"] * x > settings["threshold"], dy))
        # The factors may be multiplied in any order, so a huge dy may overflow on the way.
        huge = np.abs(dy) > np.minimum(np.sqrt(form.accumulator.max), form.max / reach)
        return Answer(value, slack, tuple(also), True).or_not_finite(huge)

    return _backward(name, formula, leeway=leeway, max_ulp=FORMULA_ULPS)


_SATURATED = 40.0  # every gate here is 0 or 1 beyond this, even in float64


def _bell(m: Any, x: Any) -> Any:
    """The slope of sigmoid."""
    return sigmoid(m, x) * sigmoid(m, -x)


def _gelu_slope(m: Any, x: Any, approximate: str) -> Any:
    gate = activations.gelu_gate(m, x, approximate)
    if approximate == "none":
        return gate + gated(m, x, m.exp(-x * x / 2) / m.sqrt(2 * m.pi))
    inner = 2 * m.sqrt(2 / m.pi) * (1 + 3 * m.constant(activations.GELU_CUBIC) * x * x)
    return gate + gated(m, x * inner, _bell(m, 2 * activations.gelu_argument(m, x)))


def _gelu_error(x: Any, approximate: str) -> Any:
    size = np.minimum(np.abs(x), 10)
    return 8 + (approximate == "tanh") * size * (4 + size * size / 2)  # 1 - tanh^2 cancels


def _from_rounded_output(x: Any, beta: float = 1.0, **settings: float) -> Any:
    """Slopes are usually computed from the op's output, whose rounding shows as it nears 1."""
    return (8 + np.abs(beta * x)) / (1 + np.exp(-beta * x))


OPS = (
    _piecewise("relu", lambda x: x > 0, lambda: (0,)),
    _piecewise("relu6", lambda x: (x > 0) & (x < 6), lambda: (0, 6)),
    _piecewise("leaky_relu", lambda x, negative_slope: x > 0, lambda negative_slope: (0,)),
    _piecewise(
        "hardtanh",
        lambda x, min_val, max_val: (x > min_val) & (x < max_val),
        lambda min_val, max_val: (min_val, max_val),
    ),
    _piecewise(
        "hardshrink",
        lambda x, lambd: abs(x) > lambd,
        lambda lambd: (-lambd, lambd),
        may_block_nan=False,
    ),
    _smooth("tanh", lambda m, x: 4 * _bell(m, 2 * x), lambda x: 12 * np.abs(np.tanh(x))),
    _smooth("sigmoid", _bell, lambda x: 8 / (1 + np.exp(-x))),
    _smooth("softplus", lambda m, x, beta, threshold: sigmoid(m, beta * x), _from_rounded_output),
    _smooth(
        "silu",
        lambda m, x: sigmoid(m, x) + gated(m, x, _bell(m, x)),
        lambda x: 4 * _from_rounded_output(x),
    ),
    _smooth("gelu", _gelu_slope, _gelu_error),
)
