"""Lesson 5: activations that swallow NaN."""

from math import inf
from typing import Any

import numpy as np

from labkit.course.variants._launch import Launch, along_rows, each, matrices, vectors
from labkit.course.variants._variant import Variant, twins

_FILE = "activations.cu"


def _mapped(kernel: str = "map", **scalars: float) -> dict[str, Any]:
    entry = kernel + "<{T}, {name}<{W}>" + ", {W}" * len(scalars) + ">"
    return dict(file=_FILE, entry=entry, run=each(**scalars))


def _never_faulty(op: str, **how: Any) -> Variant:
    return Variant(op, f"{op}_plain", "repaired", **how)


def _clip(launch: Launch, x: Any, min: Any = None, max: Any = None) -> Any:
    bounds = (-inf if min is None else min, inf if max is None else max)
    return each()(launch, x, *(np.asarray(b, x.dtype) if np.isscalar(b) else b for b in bounds))


def _values_and_bounds(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    return rng.standard_normal(size), -rng.random(size), rng.random(size)


_CLIP: dict[str, Any] = dict(file=_FILE, entry="map3<{T}, {name}<{W}>>", run=_clip)
_ROWS: dict[str, Any] = dict(
    file=_FILE, entry="normalise_rows<{T}, {name}<{T}>>", run=along_rows, inputs=matrices(1)
)

VARIANTS = [
    *twins("relu", "relu_greater", "relu_less", **_mapped()),
    *twins("relu6", "relu6_bound_last", "relu6_x_last", **_mapped()),
    *twins("clip", "clip_in_range", "clip_out_of_range", inputs=_values_and_bounds, **_CLIP),
    *twins("hardtanh", "hardtanh_bound_last", "hardtanh_x_last", **_mapped(min_val=-1, max_val=1)),
    *twins("hardshrink", "hardshrink_outside", "hardshrink_inside", **_mapped(lambd=0.5)),
    *twins(
        "hardshrink_backward",
        "hardshrink_backward_outside",
        "hardshrink_backward_inside",
        inputs=vectors(2),
        **_mapped("map2", lambd=0.5),
    ),
    *twins("sigmoid", "sigmoid_clamped", "sigmoid_plain", **_mapped()),
    _never_faulty("hardtanh_backward", inputs=vectors(2), **_mapped("map2", min_val=-1, max_val=1)),
    Variant(
        "hardtanh_backward",
        "hardtanh_backward_two_loops",
        "partial",
        file=_FILE,
        entry="{name}<{T}>",
        run=each(min_val=-1, max_val=1),
        inputs=vectors(2),
    ),
    _never_faulty("leaky_relu", **_mapped(negative_slope=0.01)),
    _never_faulty("rrelu", **_mapped(lower=1 / 8, upper=1 / 3)),
    _never_faulty("elu", **_mapped(alpha=1)),
    _never_faulty("selu", **_mapped()),
    _never_faulty("tanh", **_mapped()),
    _never_faulty("tanhshrink", **_mapped()),
    _never_faulty("logsigmoid", **_mapped()),
    _never_faulty("softsign", **_mapped()),
    _never_faulty("softmax", **_ROWS),
    _never_faulty("softmin", **_ROWS),
    _never_faulty("log_softmax", **_ROWS),
]
