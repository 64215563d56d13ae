"""RMS and layer normalisation, and their gradients.

A sound kernel takes its statistics in float32 or better. It may round the normalised row to the
dtype before the weight, and the product before the bias.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from labkit.floats import Answer, Expected, Format, Kind
from labkit.ops.cases import norms
from labkit.ops.catalogue.moments import Moments
from labkit.ops.conventions import Convention, of_kind
from labkit.ops.layers import Layer, array_parameters, or_not_finite
from labkit.ops.op import Args, Op
from labkit.ops.rowwise import Rowwise
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import NO_LIBRARY, Spelling, by_differentiating
from labkit.ops.summation import SCATTER, finite_part, inexact_loss, loss, stored_roundoff, ties

_LAYER_EPS = 1e-5
_RMS_EPS = 1e-6
_ROUNDINGS = 8  # a division, the sum with eps, an approximate root and a product or two
_LONG_ROW, _OFF_CENTRE = 2048, 16  # in deviations. Short of these, the budget is small as it is
_LOOSE = 1 / 64


@dataclass(frozen=True)
class Normalised:
    """The rows of a matrix before their weight, and how far a sound method may be from them."""

    value: np.ndarray
    scale: np.ndarray  # the reciprocal root, as a column, like the rest
    larger: np.ndarray  # the share by which the scale may be too large
    smaller: np.ndarray
    shift: Any  # how far a wrong mean moves each value
    overflows: np.ndarray  # the scale may come out as 0 or NaN
    vanishes: np.ndarray  # eps and the squares are all too small to hold
    lean: Any = 0.0  # what one wrong mean and scale for the whole row do to each value

    @property
    def slack(self) -> np.ndarray:
        return self.shift * (1 + self.larger) + np.abs(self.value) * self.larger

    @property
    def bias(self) -> np.ndarray:
        return self.lean - self.value * np.maximum(self.smaller - self.larger, 0)


def _by_rms(form: Format, x: np.ndarray, eps: float) -> Normalised:
    accumulator, squares = form.accumulator, np.square(x)
    total = squares.sum(axis=-1, keepdims=True)
    spread = total / x.shape[-1] + eps
    scale = 1 / np.sqrt(spread)
    lost = inexact_loss(form, finite_part(squares), rescaled=True)[:, None] / x.shape[-1]
    share = (lost + accumulator.smallest_subnormal) / spread
    error = 1 / np.sqrt(1 - np.minimum(share, 0.99)) - 1 + _ROUNDINGS * accumulator.unit_roundoff
    overflows = total * (1 + share) > accumulator.max
    vanishes = spread <= accumulator.smallest_normal
    underflow = accumulator.smallest_subnormal * scale
    return Normalised(x * scale, scale, error, error, underflow, overflows, vanishes)


def _by_moments(form: Format, x: np.ndarray, eps: float) -> Normalised:
    moments = Moments.of(form, x)
    spread = moments.variance + eps
    scale = 1 / np.sqrt(spread)
    rounding = _ROUNDINGS * form.accumulator.unit_roundoff
    larger = 1 / np.sqrt(1 - np.minimum(moments.variance_error / spread, 0.99)) - 1
    smaller = 1 - 1 / np.sqrt(1 + (moments.variance_error + moments.excess) / spread)
    # The second pass divides by a spread that includes the error of the first.
    shift = np.minimum(moments.mean_error, moments.running_error + np.sqrt(spread))
    shift = (shift + rounding * np.abs(x)) * scale
    # With eps = 0 a constant row is 0 / 0, or not, according to how its mean rounds.
    vanishes = spread <= form.accumulator.smallest_normal
    errors = larger + rounding, smaller + rounding
    return Normalised(moments.centred * scale, scale, *errors, shift, moments.overflows, vanishes)


def _as_one_row(form: Format, x: np.ndarray, rows: Normalised, got: Any, weight: Any) -> Normalised:
    """A long row's mean may be far out, but all of the row has the same one, and the same scale.

    So fit those two to `got`, which has no bias in it, and allow only what they explain.
    """
    total = partial(np.sum, axis=-1, keepdims=True)
    ones, values = np.broadcast_arrays(weight, weight * rows.value)
    size, overlap = total(ones * ones), total(ones * values)
    apart = values - ones * overlap / size
    scale = total(got * apart) / total(apart * apart)
    shift = (total(got * ones) - scale * overlap) / size
    most = np.max(rows.shift * (1 + rows.larger), axis=-1, keepdims=True)
    fits = (most > 2 * _LOOSE) & np.isfinite(scale + shift) & ~rows.overflows
    growth = np.clip(scale - 1, -rows.smaller, rows.larger)
    own = 2 * _ROUNDINGS * form.accumulator.unit_roundoff * np.abs(x) * rows.scale + _LOOSE
    fits &= (own < most).all(axis=-1, keepdims=True)
    return replace(
        rows,
        larger=np.where(fits, np.minimum(rows.larger, _LOOSE), rows.larger),
        smaller=np.where(fits, 0, rows.smaller),
        shift=np.where(fits, own, rows.shift),
        lean=np.where(fits, growth * rows.value + np.clip(shift, -most, most), 0),
    )


def _scaled(form: Format, rows: Normalised, weight: Any = None, bias: Any = None) -> Answer:
    stored, roundoff = stored_roundoff(form), form.accumulator.unit_roundoff
    value, slack, towards, collapsed = rows.value, rows.slack, rows.bias, np.zeros(1)
    if weight is not None:
        slack = slack + (stored + roundoff) * np.abs(value) + form.smallest_subnormal / 2
        value, slack, towards = value * weight, slack * np.abs(weight), towards * weight
    slack = slack + stored * np.abs(value)  # the scale may be rounded too
    if bias is not None:
        slack = slack + stored * np.abs(value) + 2 * roundoff * np.abs(bias)
        value, collapsed = value + bias, bias
    also = ((rows.overflows & ~np.isnan(value), collapsed),)
    return Answer(value, slack, also, True, rows.vanishes, towards).or_not_finite(rows.overflows)


def _forward(
    normalise: Callable[..., Normalised], form: Format, x: Any, *rest: Any, eps: float
) -> Answer:
    rows = normalise(form, x.reshape(-1, x.shape[-1]), eps)
    return _scaled(form, rows, *rest).map(lambda y: y.reshape(x.shape))


def _in_view(got: np.ndarray, form: Format, x: Any, *rest: Any, eps: float) -> Answer:
    """Layer norm, for this result."""
    matrix, (weight, bias) = x.reshape(-1, x.shape[-1]), rest + (1.0, 0.0)[len(rest) :]
    unbiased = got.astype(x.dtype).reshape(matrix.shape) - bias
    rows = _as_one_row(form, matrix, _by_moments(form, matrix, eps), unbiased, weight)
    return _scaled(form, rows, *rest).map(lambda y: y.reshape(x.shape))


@np.errstate(all="ignore")
def _may_be_loose(x: np.ndarray, got: np.ndarray, axes: tuple[int, ...]) -> bool:
    if got.shape != x.shape or math.prod(x.shape[axis] for axis in axes) < _LONG_ROW:
        return False
    x = x.astype(np.result_type(np.float32, x.dtype))
    return bool((np.abs(x.mean(axes)) > _OFF_CENTRE * x.std(axes)).any())


def _backward(
    normalise: Callable[..., Normalised], form: Format, dy: Any, x: Any, *rest: Any, eps: float
) -> tuple[Answer, ...]:
    shape, centred = x.shape, normalise is _by_moments
    dy, x = dy.reshape(-1, shape[-1]), x.reshape(-1, shape[-1])
    rows = normalise(form, x, eps)
    dx = _through_rows(form, rows, dy * rest[0] if rest else dy, centred)
    answers = [dx.map(lambda y: y.reshape(shape))]
    if rest:
        lost = (rows.overflows | rows.vanishes).any()
        error = rows.slack + np.abs(rows.bias) + form.smallest_subnormal
        answers.append(replace(_over_rows(form, dy * rows.value, dy * error), undefined=lost))
        answers += [_over_rows(form, dy, np.zeros(1))] * centred
    return tuple(answers)


def _through_rows(form: Format, rows: Normalised, g: np.ndarray, centred: bool) -> Answer:
    """scale * (g - y * mean(g * y) - mean(g)), where y is the normalised row."""
    accumulator, y, count = form.accumulator, rows.value, g.shape[-1]
    rounding = stored_roundoff(form) + 2 * accumulator.unit_roundoff
    y_error = rows.slack + np.abs(rows.bias) + rounding * np.abs(y)
    g_error = rounding * np.abs(g) + form.smallest_subnormal

    def mean(terms: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lost = inexact_loss(form, finite_part(terms), rescaled=True)[:, None] / count
        return terms.mean(axis=-1, keepdims=True), errors.mean(axis=-1, keepdims=True) + lost

    along, along_error = mean(
        g * y, np.abs(g) * y_error + np.abs(y) * (g_error + rounding * abs(g))
    )
    # The cube of the scale, which most kernels form, may underflow.
    along_error += np.abs(along) * np.minimum(accumulator.smallest_subnormal / rows.scale**3, 1)
    inner = g - y * along
    slack = g_error + (np.abs(y) + y_error) * along_error + 2 * y_error * np.abs(along)
    if centred:
        level, level_error = mean(g, g_error)
        inner, slack = inner - level, slack + level_error + rounding * np.abs(level)
    slack += np.abs(inner) * (rows.smaller + rows.larger + 2 * rounding)
    slack = slack * rows.scale + form.smallest_subnormal
    answer = Answer(inner * rows.scale, slack, ((rows.overflows, 0.0),), True, rows.vanishes)
    return or_not_finite(answer, rows.overflows)


def _over_rows(form: Format, terms: np.ndarray, errors: np.ndarray) -> Answer:
    """The sum of each column. Its terms and its partial sums may each be rounded once."""
    columns = np.ascontiguousarray(finite_part(terms).T)
    roundoff = 2 * stored_roundoff(form) + form.accumulator.unit_roundoff
    rounded = roundoff * np.abs(columns) + form.smallest_subnormal / 2 * (columns != 0)
    alike = ties(np.log(np.abs(columns)), form.unit_roundoff / 8)[:, 0]
    scatter = SCATTER * np.sqrt(alike * np.square(rounded).sum(axis=-1))
    total = terms.sum(axis=0)
    slack = np.minimum(rounded.sum(axis=-1), scatter + roundoff * np.abs(total))
    # The rows' own errors are bounds with a margin already, and few of them agree in sign.
    errors = np.abs(finite_part(errors))
    share = errors.sum(axis=0) / np.abs(columns).sum(axis=-1)
    scatter = 2 * np.sqrt(alike * np.square(errors).sum(axis=0)) + share * np.abs(total)
    slack += np.fmin(errors.sum(axis=0), scatter) + loss(form, columns)
    return or_not_finite(Answer(total, slack, any_zero=True))


class _AffineLayerNorm(Layer):
    def in_view_of(
        self, args: Args, wanted: Mapping[str, Expected], got: Sequence[np.ndarray]
    ) -> Mapping[str, Expected]:
        if not _may_be_loose(args[0], got[0], (-1,)):
            return wanted
        return replace(self, reference=partial(_in_view, got[0])).outputs(args)


@dataclass(frozen=True, eq=False)
class _LayerNorm(Rowwise):
    """Of x alone it is a row op, along any axis. With a weight it is `affine`."""

    affine: Layer = field(kw_only=True)

    def _with_weight(self, example: Sequence[Any] | None = None) -> Op:
        params = {key: value for key, value in self.params.items() if (key, value) != ("axis", -1)}
        return replace(self.affine, preconditions=self.preconditions).bind(params, example)

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        bound = super().bind(params, example)
        assert isinstance(bound, _LayerNorm)
        if example and len(example) > 1:
            return bound._with_weight(example)
        return replace(bound, affine=replace(self.affine, settled=bool(example)))

    def for_candidate(self, function: Any) -> Op:
        found = array_parameters(function, self) or []
        arrays = [name for name, optional in found if not (optional and "axis" in self.params)]
        if len(arrays) > 1 and not self.affine.settled:
            return self._with_weight().for_candidate(function)
        return self

    def beside(self, function: Any) -> Op:
        return self.for_candidate(function)

    def outputs(self, args: Sequence[Any]) -> dict[str, Expected]:
        return self._with_weight().outputs(args) if len(args) > 1 else super().outputs(args)

    def in_view_of(
        self, args: Args, wanted: Mapping[str, Expected], got: Sequence[np.ndarray]
    ) -> Mapping[str, Expected]:
        if len(args) > 1:
            return self._with_weight().in_view_of(args, wanted, got)
        if not _may_be_loose(args[0], got[0], axes := self._axes(args[0].ndim)):
            return wanted
        in_rows = np.moveaxis(got[0], axes, range(-len(axes), 0))
        return replace(self, reference=partial(_in_view, in_rows)).outputs(args)


def _torch_rms_norm(torch: Any, x: Any, weight: Any = None, eps: float = _RMS_EPS) -> Any:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def _jax_rms_norm(jax: Any, x: Any, weight: Any = None, eps: float = _RMS_EPS) -> Any:
    """JAX leaves this op to Flax. With a mean of zero, `standardize` is its nearest call."""
    wide = x.astype(jax.numpy.promote_types(x.dtype, "float32"))
    y = jax.nn.standardize(
        wide, mean=0, variance=(wide * wide).mean(-1, keepdims=True), epsilon=eps
    )
    return _affine(y, weight).astype(x.dtype)


def _torch_layer_norm(
    torch: Any, x: Any, *rest: Any, axis: int = -1, eps: float = _LAYER_EPS
) -> Any:
    rows = x.movedim(axis, -1)
    return torch.nn.functional.layer_norm(rows, rows.shape[-1:], *rest, eps=eps).movedim(-1, axis)


def _jax_layer_norm(jax: Any, x: Any, *rest: Any, axis: int = -1, eps: float = _LAYER_EPS) -> Any:
    return _affine(jax.nn.standardize(x, axis=axis, epsilon=eps), *rest)


def _affine(y: Any, weight: Any = None, bias: Any = None) -> Any:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _with_zero_bias(backward: Any) -> Spelling:
    """The gradient of the bias does not depend on it, and is given whenever there is a weight."""

    def spelling(library: Any, dy: Any, x: Any, *rest: Any, **params: Any) -> Any:
        return backward(library, dy, x, *rest, *(0 * w for w in rest if len(rest) == 1), **params)

    return spelling


# From the docstring of jax.nn.standardize.
_JAX_ONE_PASS = Convention(
    "takes the variance in one pass",
    ("jax",),
    of_kind(Kind.INACCURATE, Kind.SPURIOUS_NAN, Kind.SPURIOUS_INF),
)

_X, _DY = Argument("x", "... n"), Argument("dy", "... n")
_WEIGHT, _BIAS = (Argument(name, "n", optional=True) for name in ("weight", "bias"))
_RMS = {**NO_LIBRARY, "torch": _torch_rms_norm, "jax": _jax_rms_norm}
_LAYER = {**NO_LIBRARY, "torch": _torch_layer_norm, "jax": _jax_layer_norm}


def _pair(
    name: str, normalise: Any, rest: tuple[Argument, ...], gradients: Any, **common: Any
) -> tuple[Layer, Layer]:
    """The op, and its gradient."""
    common |= {"draw_large": norms.many_rows, "max_ulp": 1.0}
    forward = (_AffineLayerNorm if normalise is _by_moments else Layer)(
        name,
        Signature((_X, *rest), (Argument("y", _X.dims),)),
        partial(_forward, normalise),
        norms.forward,
        usual=2,
        **common,
    )
    outputs = tuple(Argument(f"d{one.name}", one.dims) for one in (_X, *rest))
    backward = Layer(
        f"{name}_backward",
        Signature((_DY, _X, *rest), outputs),
        partial(_backward, normalise),
        norms.backward,
        usual=3,
        **common | {"spellings": gradients},
    )
    return forward, backward


_affine_layer_norm, _layer_norm_backward = _pair(
    "layer_norm",
    _by_moments,
    (_WEIGHT, _BIAS),
    {
        library: spelling and _with_zero_bias(spelling)
        for library, spelling in by_differentiating("layer_norm", _LAYER, 3).items()
    },
    defaults={"eps": _LAYER_EPS},
    spellings=_LAYER,
    conventions=(_JAX_ONE_PASS,),
)

OPS = (
    *_pair(
        "rms_norm",
        _by_rms,
        (_WEIGHT,),
        by_differentiating("rms_norm", _RMS, 2),
        defaults={"eps": _RMS_EPS},
        spellings=_RMS,
    ),
    _LayerNorm(
        "layer_norm",
        partial(_forward, _by_moments),
        max_ulp=1.0,
        defaults={"eps": _LAYER_EPS},
        spellings=_LAYER,
        conventions=(_JAX_ONE_PASS,),
        affine=_affine_layer_norm,
    ),
    _layer_norm_backward,
)
