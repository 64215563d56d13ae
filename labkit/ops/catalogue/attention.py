"""Scaled dot-product attention and its gradients, with PyTorch's layout and meaning.

A sound kernel keeps its scores and its sums in float32 or better. It may scale the queries or the
keys first and round them, and round each factor that goes into a second product.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from labkit.errors import ArgumentError
from labkit.floats import Answer, Format
from labkit.ops.cases import attention
from labkit.ops.layers import Layer, array_parameters, or_not_finite
from labkit.ops.op import Args, Index, Op
from labkit.ops.products import TF32_DROPS
from labkit.ops.signature import Argument, Shape, Signature
from labkit.ops.spelling import NO_LIBRARY, by_differentiating
from labkit.ops.summation import SCATTER, finite_part, stored_roundoff, ties

_NAME = "scaled_dot_product_attention"
_DEFAULTS = {"is_causal": False, "scale": None, "enable_gqa": False, "tf32": False}
_SPARE_ROUNDINGS = 8  # besides one for each term of a sum


def _flipped(x: np.ndarray) -> np.ndarray:
    return x.swapaxes(-1, -2)


def _row_sums(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=-1, keepdims=True)


def _seen(visible: Any) -> np.ndarray:
    """As a column, the keys that some query attends to."""
    return np.expand_dims(np.atleast_2d(visible).any(axis=-2), -1)


def _roughly(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b for a budget. BLAS has no long double, so that is scaled to fit float64."""
    if a.dtype != np.longdouble:
        return a @ b
    rows, columns = (np.abs(x).max(axis, keepdims=True) for x, axis in ((a, -1), (b, -2)))
    left, right = (finite_part(x.astype(np.float64)) for x in (a / rows, b / columns))
    return (left @ right) * rows * columns


def _root_sum_square(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(_roughly(np.square(a), np.square(b)))


def _through(weights: np.ndarray, visible: np.ndarray, x: np.ndarray) -> np.ndarray:
    """weights @ x, where a value that is not finite reaches only the rows that can see it."""
    total = weights @ finite_part(x)
    if not np.isfinite(x).all():
        for end, where in (np.inf, x == np.inf), (-np.inf, x == -np.inf), (np.nan, np.isnan(x)):
            total = total + np.where(visible.astype(np.float32) @ where > 0, end, 0)
    return total


@dataclass(frozen=True)
class Precision:
    roundoff: float  # of the accumulator
    stored: float  # of a factor of a product
    tiny: float  # a factor may be this far out, however small it is

    @classmethod
    def of(cls, form: Format, tf32: bool) -> "Precision":
        accumulator, stored = form.accumulator, stored_roundoff(form)
        if tf32 and form.bits == 32:
            stored = 2.0 ** (TF32_DROPS + 2) * form.unit_roundoff  # both factors are cut
        tiny = max(form.smallest_subnormal / 2, accumulator.smallest_normal)
        return cls(accumulator.unit_roundoff, stored, tiny)

    def rate(self, terms: int) -> float:
        """The share that a sum of so many terms loses, as a tensor core's truncation does."""
        return (terms + _SPARE_ROUNDINGS) * self.roundoff

    def of_product(self, weights: Any, moved: Any, x: Any, alike: Any) -> np.ndarray:
        """How far weights @ x may be out, if each weight is `moved` and then rounded.

        The errors scatter, but for those of the `alike` weights that round the same way.
        """
        size, x, rate = np.abs(weights), finite_part(x), self.rate(weights.shape[-1])
        vanishing = np.where(size < 4 * self.tiny, np.minimum(size, self.tiny), 0)
        rounded = np.where(size < 4 * self.tiny, 0, self.stored * size + self.tiny)
        steady = moved + rate * size
        scatter = np.sqrt(alike) * _root_sum_square(steady + SCATTER * rounded, x)
        share = finite_part(_row_sums(steady + rounded) / _row_sums(size))
        scatter += share * np.abs(_roughly(weights, x)) + _roughly(vanishing, np.abs(x))
        return np.minimum(_roughly(steady + rounded + vanishing, np.abs(x)), scatter)


@dataclass(frozen=True)
class Weights:
    """Each query's softmax over the keys, and what moves it."""

    precision: Precision
    scale: Any
    visible: np.ndarray
    scores: np.ndarray  # finite
    logs: np.ndarray  # of the probabilities
    p: np.ndarray  # zeros where a row has no key, or has no answer
    broken: np.ndarray  # as a column: a score is NaN or +inf
    fragile: np.ndarray  # as a column: some score, perhaps a hidden one, is out of range
    alike: np.ndarray
    summing: np.ndarray  # each score's error in the accumulator

    @classmethod
    def of(cls, form: Format, q: Any, k: Any, mask: Any, settings: Mapping[str, Any]) -> "Weights":
        precision, scale = Precision.of(form, settings["tf32"]), settings["scale"]
        scale = 1 / np.sqrt(q.dtype.type(q.shape[-1])) if scale is None else q.dtype.type(scale)
        products = q @ _flipped(k)
        scores, visible = scale * products, np.ones(products.shape, bool)
        if settings["is_causal"]:
            visible &= np.tri(q.shape[-2], k.shape[-2], dtype=np.bool)
        if mask is not None and mask.dtype == bool:
            visible &= mask
        elif mask is not None:
            scores, visible = scores + mask, visible & (mask != -np.inf)
        scores = np.where(visible, scores, -np.inf)
        peak = scores.max(axis=-1, keepdims=True, initial=-np.inf)
        broken = ~(peak < np.inf)
        gaps = np.where(broken, -np.inf, scores - finite_part(peak))
        weights = np.exp(gaps)
        total = np.maximum(_row_sums(weights), 1)
        limit = form.accumulator.max / 2  # a kernel that uses exp2 scales them up
        fragile = ~(np.abs(products) < limit).all(axis=-1, keepdims=True)
        fragile |= np.isfinite(peak) & (np.abs(peak) > limit)
        walk = _root_sum_square(finite_part(q), _flipped(finite_part(k)))
        summing = precision.rate(q.shape[-1]) * abs(scale) * (np.abs(finite_part(products)) + walk)
        scores = finite_part(scores)
        summing += 4 * precision.roundoff * (np.abs(scores) + np.abs(finite_part(peak)))
        alike = ties(np.where(weights > 0, gaps, np.nan), precision.stored / 8 + precision.roundoff)
        logs, p = gaps - np.log(total), weights / total
        return cls(precision, scale, visible, scores, logs, p, broken, fragile, alike, summing)

    def moved(self, q: np.ndarray, k: np.ndarray) -> np.ndarray:
        """How far each probability may be out, the division by their sum aside."""
        error = self.summing
        if self.precision.stored:
            q, k = finite_part(q), _flipped(finite_part(k))
            size = np.minimum(np.abs(q) @ np.abs(k), SCATTER * _root_sum_square(q, k))
            error = error + 1.5 * self.precision.stored * abs(self.scale) * size
        highest = np.exp(self.logs + error + _row_sums(self.p * error))
        return np.minimum(highest * -np.expm1(-error), 1)

    def output(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """p @ v for finite values, and its error."""
        p, precision, v = self.p, self.precision, finite_part(v)
        value = p @ v
        # Rounding a part that all the keys share moves all the scores alike, to no effect.
        moved = self.moved(q, np.where((k == k[..., :1, :]).all(axis=-2, keepdims=True), 0, k))
        # Other errors in the scores only shift weight between the values.
        offsets = v - (middle := v.mean(axis=-2, keepdims=True))

        def spread(weights: np.ndarray) -> np.ndarray:
            mean = value - middle
            moment = _roughly(weights, np.square(offsets)) - 2 * mean * _roughly(weights, offsets)
            return np.abs(moment + np.square(mean) * _row_sums(weights))

        scatter = np.sqrt(self.alike * spread(np.square(moved)))
        # An error in the scale itself sharpens or flattens the whole row.
        tilted = _roughly(p * (self.scores - _row_sums(p * self.scores)), offsets)
        scatter += (2 * precision.stored + precision.rate(q.shape[-1])) * np.abs(tilted)
        slack = np.minimum(np.sqrt(_row_sums(moved) * spread(moved)), scatter)
        used = _seen(self.visible)
        lowest, highest = (sign * np.where(used, sign * v, -np.inf).max(-2) for sign in (-1, 1))
        farthest = np.maximum(highest[..., None, :] - value, value - lowest[..., None, :])
        slack = np.minimum(slack, np.maximum(farthest, 0))
        slack += precision.of_product(p, 0, v, self.alike)
        # The divisor may be the sum of the rounded weights, or of the others.
        return value, slack + (precision.stored + precision.rate(p.shape[-1])) * np.abs(value)


def _ungrouped(q: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Keys or values, with a head for each of the queries'."""
    return x if x.shape[:-2] == q.shape[:-2] else np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3)


def _forward(form: Format, q: Any, k: Any, v: Any, mask: Any = None, **settings: Any) -> Answer:
    k, v = _ungrouped(q, k), _ungrouped(q, v)
    weights = Weights.of(form, q, k, mask, settings)
    value, slack = weights.output(q, k, v)
    if not np.isfinite(v).all():
        value = _through(weights.p, weights.visible, v)
    # 0 * NaN may reach a query from a key that others use, but not from a slot that is masked off.
    used = True if mask is None else _seen(mask if mask.dtype == bool else mask != -np.inf)
    size = np.abs(np.where(used, v, 0)).sum(axis=-2, keepdims=True)
    answer = Answer(np.where(weights.broken, np.nan, value), slack, any_zero=True)
    return or_not_finite(answer, weights.fragile | ~(size < form.accumulator.max))


def _backward(
    form: Format, dy: Any, q: Any, k: Any, v: Any, mask: Any = None, **settings: Any
) -> tuple[Answer, ...]:
    """The probabilities are worked out again, and the forward output has been rounded."""
    shapes, k, v = (k.shape, v.shape), _ungrouped(q, k), _ungrouped(q, v)
    weights = Weights.of(form, q, k, mask, settings)
    p, visible, scale, precision = weights.p, weights.visible, weights.scale, weights.precision
    stored, finite_dy = precision.stored, finite_part(dy)
    moved = weights.moved(q, k)
    moved += _row_sums(moved) * p  # the forward pass's logsumexp is out too

    y, y_error = weights.output(q, k, v)
    dp = dy @ _flipped(v)
    inner = _row_sums(dy * (y if np.isfinite(v).all() else _through(p, visible, v)))
    spoiled = np.where(weights.broken, np.nan, p)
    ds = np.where(visible, spoiled * (dp - inner), 0)
    dp, inner = finite_part(dp), finite_part(inner)
    walk = _root_sum_square(finite_dy, _flipped(finite_part(v)))
    dp_error = (stored + precision.rate(v.shape[-1])) * np.abs(dp)
    dp_error += walk * (precision.rate(v.shape[-1]) + SCATTER * stored * (form.bits == 32))
    y_error = np.square(finite_dy * (y_error + 2 * stored * np.abs(y)))
    inner_error = 2 * np.sqrt(_row_sums(y_error)) + _row_sums(p * dp_error)
    ds_error = (moved + stored * p) * np.abs(dp - inner) + (p + moved) * (dp_error + inner_error)
    ds_error += (p > 0) * precision.tiny / min(abs(scale) or 1, 1)  # it may be scaled, then rounded

    across = ties(_flipped(np.where(p > 0, weights.logs, np.nan)), stored / 8 + precision.roundoff)

    def gradient(terms: Any, error: Any, sees: Any, x: Any, alike: Any, factor: Any) -> Answer:
        value = factor * _through(terms, sees, x)
        slack = abs(factor) * precision.of_product(finite_part(terms), error, x, alike)
        return Answer(value, slack + 2 * stored * np.abs(value), any_zero=True)

    seen = _flipped(visible)
    dq = gradient(ds, ds_error, visible, k, weights.alike, scale)
    # One error in `inner` reaches all of a query's keys alike.
    dq = replace(
        dq, slack=dq.slack + abs(scale) * inner_error * np.abs(_roughly(p, finite_part(k)))
    )
    dk = gradient(_flipped(ds), _flipped(ds_error), seen, q, across, scale)
    dv = gradient(_flipped(np.where(visible, spoiled, 0)), _flipped(moved), seen, dy, across, 1)
    # Within a tile, 0 * NaN takes a value that is not finite anywhere in its head.
    touched = weights.fragile.any(axis=-2, keepdims=True)
    for x in (dy, v):
        touched = touched | ~np.isfinite(x).all(axis=(-2, -1), keepdims=True)
    answers = [or_not_finite(answer, touched) for answer in (dq, dk, dv)]
    return answers[0], *(_grouped(x, shape) for x, shape in zip(answers[1:], shapes, strict=True))


def _grouped(answer: Answer, shape: Shape) -> Answer:
    """A key's gradient is the sum over the heads that share it."""
    if answer.value.shape == shape:
        return answer
    parts = answer.map(lambda x: x.reshape(*shape[:-2], -1, *shape[-2:]))
    total = Answer(parts.value.sum(axis=-3), parts.slack.sum(axis=-3), any_zero=True)
    return or_not_finite(total, parts.also[0][0].any(axis=-3))


def _signature(backward: bool, grouped: bool) -> Signature:
    ours, theirs = ("... heads", "... groups") if grouped else ("...", "...")
    arrays = (
        Argument("query", f"{ours} queries size"),
        Argument("key", f"{theirs} keys size"),
        Argument("value", f"{theirs} keys depth"),
    )
    mask = Argument("mask", f"{ours} queries keys", broadcasts=True, optional=True)
    y = Argument("y", f"{ours} queries depth")
    if not backward:
        return Signature((*arrays, mask), (y,))
    outputs = tuple(replace(one, name=f"d{one.name}") for one in arrays)
    return Signature((replace(y, name="dy"), *arrays, mask), outputs)


@dataclass(frozen=True, eq=False)
class Attention(Layer):
    additive: bool = field(default=False, kw_only=True)  # the cases' masks are floats

    @property
    def _first(self) -> int:
        """The place of the queries."""
        return int(bool(self.takes("dy")))

    def _with_groups(self) -> Self:
        return replace(self, stated=_signature(bool(self._first), grouped=True))

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        heads = {np.shape(x)[:-2] for x in (example or ())[self._first :][:2]}
        grouped = params.get("enable_gqa") or len(heads) > 1
        return Layer.bind(self._with_groups() if grouped else self, params, example)

    def for_candidate(self, function: Any) -> Op:
        names = [name for name, _ in array_parameters(function, self) or ()][self._first + 3 :]
        additive = any(word in name for name in names[:1] for word in ("bias", "additive"))
        return Layer.for_candidate(replace(self, additive=additive), function)

    @property
    def untried(self) -> tuple[str, ...]:
        switches = (key for key in ("is_causal", "enable_gqa") if key not in self.params)
        masks = "masks" if not self.takes("mask") else None
        masks = masks or ("boolean masks" if self.additive else "additive masks")
        return (*(f"{key}=True (pass it in params)" for key in switches), masks)

    def _flaw(self, args: Args) -> str | None:
        q, k = args[self._first :][:2]
        if q.ndim > 2 and (k.shape[-3] == 0 or q.shape[-3] % k.shape[-3]):
            return f"{q.shape[-3]} heads of queries cannot share {k.shape[-3]} of keys"
        scores = (*q.shape[:-1], k.shape[-2])
        if not scores[-1]:
            return "there are no keys"
        for mask in args[self._first + 3 :]:
            if mask.dtype.kind in "iu":
                return f"the mask is {mask.dtype}, and must be bool or floating-point"
            pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
            if mask.ndim > len(scores) or any(side not in (1, full) for side, full in pairs):
                return f"a mask of shape {mask.shape} does not broadcast to the scores' {scores}"
        return None

    def _check(self, args: Args) -> None:
        super()._check(args)
        if flaw := self._flaw(args):
            raise ArgumentError(f"{self.name}: {flaw}. Change the input.")

    def _shorter(self, args: Args, index: Index) -> Iterator[Args]:
        """The head size stays, since most kernels are built for a few."""
        sizes = [x.shape[-1] for x in args[: self._first + 3]]
        for smaller in super()._shorter(args, index):
            if sizes == [x.shape[-1] for x in smaller[: len(sizes)]] and not self._flaw(smaller):
                yield smaller

    def shapes(self, dtype: Any, rows: int, length: int) -> list[tuple[Shape, np.dtype]] | None:
        """As many elements, in many short sequences."""
        head = (2, 128, attention.HEAD_SIZE)
        shape: Shape = (-(-rows * length // math.prod(head)), *head)
        found = [(shape, np.dtype(dtype))] * (self._first + 3)
        mask = ((*shape[:-1], shape[-2]), np.dtype(dtype if self.additive else bool))
        return [*found, mask][: self.arity]


def _in_torch(torch: Any, q: Any, k: Any, v: Any, mask: Any = None, **params: Any) -> Any:
    causal = params.get("is_causal", False)
    if causal and mask is not None:  # it takes one or the other
        earlier = torch.ones(q.shape[-2], k.shape[-2], dtype=bool, device=q.device).tril()
        mask = mask & earlier if mask.dtype == torch.bool else mask.where(earlier, -math.inf)
    return torch.nn.functional.scaled_dot_product_attention(
        *(q, k, v, mask),
        is_causal=causal and mask is None,
        scale=params.get("scale"),
        enable_gqa=q.shape[:-2] != k.shape[:-2],
    )


def _in_jax(jax: Any, q: Any, k: Any, v: Any, mask: Any = None, **params: Any) -> Any:
    def in_four_axes(x: Any) -> Any:
        return x.reshape(-1, *(1, *x.shape)[-3:])

    keywords: dict[str, Any] = {key: params[key] for key in ("is_causal", "scale") if key in params}
    if mask is not None:
        mask = jax.numpy.broadcast_to(mask, (*q.shape[:-1], k.shape[-2]))
        keywords["mask" if mask.dtype == bool else "bias"] = in_four_axes(mask)
    y = jax.nn.dot_product_attention(
        *(in_four_axes(x).swapaxes(1, 2) for x in (q, k, v)), **keywords
    )
    return y.swapaxes(1, 2).reshape(*q.shape[:-1], -1)


_SPELLINGS = {**NO_LIBRARY, "torch": _in_torch, "jax": _in_jax}

OPS = (
    Attention(
        _NAME,
        _signature(backward=False, grouped=False),
        _forward,
        attention.forward,
        max_ulp=1.0,
        defaults=_DEFAULTS,
        synonyms=("attention", "sdpa", "flash_attention", "dot_product_attention"),
        spellings=_SPELLINGS,
    ),
    Attention(
        f"{_NAME}_backward",
        _signature(backward=True, grouped=False),
        _backward,
        attention.backward,
        max_ulp=1.0,
        defaults=_DEFAULTS,
        synonyms=("attention_backward", "sdpa_backward"),
        spellings=by_differentiating(_NAME, _SPELLINGS, 3),
    ),
)
