"""Cross entropy of logits against class indices, and its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit.errors import ArgumentError
from labkit.floats import Answer, Format
from labkit.ops.cases import logits as cases
from labkit.ops.catalogue.softmax import VANISHED, Shifted
from labkit.ops.layers import Layer, or_not_finite
from labkit.ops.op import Op
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import NO_LIBRARY, by_differentiating
from labkit.ops.summation import finite_part, inexact_loss, stored_roundoff

_DEFAULTS: dict[str, Any] = {"ignore_index": -100, "reduction": "mean", "label_smoothing": 0.0}


def _in_rows(logits: Any, target: Any, ignore_index: int) -> tuple[np.ndarray, ...]:
    """The logits as a matrix, each row's class as a column, and which rows count."""
    x, target = logits.reshape(-1, logits.shape[-1]), target.reshape(-1, 1).astype(np.int64)
    counts = target != ignore_index
    if (outside := counts & ((target < 0) | (target >= x.shape[-1]))).any():
        raise ArgumentError(
            f"cross_entropy has a target of {target[outside][0]} among {x.shape[-1]} classes. "
            f"Use 0 to {x.shape[-1] - 1}, or the ignore_index, which is {ignore_index}."
        )
    return x, np.where(counts, target, 0), counts


def _losses(form: Format, x: Any, target: Any, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss and its error, as columns."""
    rows, roundoff = Shifted.of(form, x), form.accumulator.unit_roundoff
    excess = np.log1p(rows.rest)
    value = excess - np.take_along_axis(rows.gaps, target, axis=-1)
    # logsumexp(x) - x[target] rounds at the size of the peak.
    slack = rows.sum_error + rows.log_error(form) + 4 * roundoff * (np.abs(rows.peak) + excess)
    if smoothing:
        uniform = excess - rows.gaps.mean(axis=-1, keepdims=True)
        value = (1 - smoothing) * value + smoothing * uniform if smoothing < 1 else uniform
        sums = [finite_part(terms) for terms in (x, rows.gaps - excess)]
        lost = np.maximum(*(inexact_loss(form, terms, True) for terms in sums))[:, None]
        slack += smoothing * (lost / x.shape[-1] + 2 * stored_roundoff(form) * uniform)
    return rows.unless_infinite(value), slack + 4 * roundoff * value


def _forward(
    form: Format,
    logits: Any,
    target: Any,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Answer:
    x, classes, counts = _in_rows(logits, target, ignore_index)
    value, slack = (
        np.where(counts, part, 0)[:, 0] for part in _losses(form, x, classes, label_smoothing)
    )
    if reduction == "none":
        answer = Answer(value, slack, any_zero=True)
        return or_not_finite(answer).map(lambda y: y.reshape(target.shape))
    # Each loss may be rounded to the dtype, before or after it is divided, and so may their sum.
    total, divisor = value.sum(), counts.sum() if reduction == "mean" else 1
    slack = slack.sum() + inexact_loss(form, finite_part(value), True)
    slack += 2 * (stored_roundoff(form) + form.accumulator.unit_roundoff) * total
    slack = slack / divisor + counts.sum() * form.smallest_subnormal / 2
    answer = Answer(total / divisor, slack, ((divisor == 0, 0.0),), any_zero=True)
    return or_not_finite(answer, (value > form.max).any())


def _backward(
    form: Format,
    dy: Any,
    logits: Any,
    target: Any,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Answer:
    x, classes, counts = _in_rows(logits, target, ignore_index)
    rows, stored, roundoff = (
        Shifted.of(form, x),
        stored_roundoff(form),
        form.accumulator.unit_roundoff,
    )
    p = rows.unless_infinite(rows.weights / (1 + rows.rest))
    wanted = (1 - label_smoothing) * (np.arange(x.shape[-1]) == classes)
    wanted = wanted.astype(x.dtype) + x.dtype.type(label_smoothing) / x.shape[-1]
    factor = dy.reshape(-1, 1) / (max(counts.sum(), 1) if reduction == "mean" else 1)
    # The probability may come from its logarithm, rounded to the dtype, or from logsumexp.
    logs = np.fmin(np.log1p(rows.rest) - rows.gaps, VANISHED)
    error = rows.relative_error(form) + rows.log_error(form) + (stored + 4 * roundoff) * (1 + logs)
    error += 4 * roundoff * np.abs(rows.peak)
    slack = p * np.expm1(np.minimum(error, 1)) + 2 * (stored + 2 * roundoff) * np.abs(p - wanted)
    slack += (stored + roundoff) * wanted + form.accumulator.smallest_normal
    slack = np.abs(factor) * slack + (1 + np.abs(dy.reshape(-1, 1))) * form.smallest_subnormal
    value = np.where(counts, factor * (p - wanted), 0)
    answer = Answer(value, np.where(counts, slack, 0), any_zero=True)
    # An ignored row's zero may be multiplied by what that row would have given.
    answer = or_not_finite(answer, ~np.isfinite(factor * p))
    return answer.map(lambda y: y.reshape(logits.shape))


def _signature(reduction: str, **settings: Any) -> Signature:
    target = Argument("target", "...", np.int64, below="classes")
    loss = Argument("loss", "..." if reduction == "none" else "")
    return Signature((Argument("logits", "... classes"), target), (loss,))


def _backward_signature(**settings: Any) -> Signature:
    forward = _signature(**settings)
    dy, dlogits = replace(forward.outputs[0], name="dy"), Argument("dlogits", "... classes")
    return Signature((dy, *forward.arguments), (dlogits,))


@dataclass(frozen=True, eq=False)
class _CrossEntropy(Layer):
    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        bound = super().bind(params, example)
        settings = bound.settings
        for key, holds, wanted in (
            (
                "reduction",
                settings["reduction"] in ("mean", "sum", "none"),
                "'mean', 'sum' or 'none'",
            ),
            ("label_smoothing", 0 <= settings["label_smoothing"] <= 1, "from 0 to 1"),
            ("ignore_index", settings["ignore_index"] % 1 == 0, "a whole number"),
        ):
            if not holds:
                raise ArgumentError(f"{self.name}'s {key} must be {wanted}, not {settings[key]!r}.")
        return bound


def _in_torch(torch: Any, logits: Any, target: Any, **params: Any) -> Any:
    rows = logits.reshape(-1, logits.shape[-1])
    loss = torch.nn.functional.cross_entropy(rows, target.reshape(-1).long(), **params)
    return loss.reshape(target.shape) if loss.ndim else loss


def _in_jax(jax: Any, logits: Any, target: Any, **params: Any) -> Any:
    """JAX leaves this op to Optax. This is the usual way to write it with `log_softmax`."""
    ignore_index, reduction, smoothing = (_DEFAULTS | params).values()
    jnp, counts = jax.numpy, target != ignore_index
    logs = jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, "float32")))
    loss = -jnp.take_along_axis(logs, jnp.where(counts, target, 0)[..., None], -1)[..., 0]
    if smoothing:
        loss = (1 - smoothing) * loss - smoothing * logs.mean(-1)
    loss = jnp.where(counts, loss, 0)
    if reduction != "none":
        loss = loss.sum() / (counts.sum() if reduction == "mean" else 1)
    return loss.astype(logits.dtype)


_SPELLINGS = {**NO_LIBRARY, "torch": _in_torch, "jax": _in_jax}

OPS = tuple(
    _CrossEntropy(
        name,
        signature,
        reference,
        cases.draw,
        draw_large=cases.many_rows,
        max_ulp=1.0,
        defaults=_DEFAULTS,
        spellings=spellings,
    )
    for name, signature, reference, spellings in (
        ("cross_entropy", _signature, _forward, _SPELLINGS),
        (
            "cross_entropy_backward",
            _backward_signature,
            _backward,
            by_differentiating("cross_entropy", _SPELLINGS),
        ),
    )
)
