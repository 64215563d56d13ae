"""Lesson 7: activations whose formula overflows on the way to a modest result."""

from typing import Any

from labkit.course.variants._launch import Launch, each, vectors
from labkit.course.variants._variant import Variant, twins
from labkit.errors import ArgumentError


def _tanh_form(launch: Launch, *arrays: Any, approximate: str = "tanh") -> Any:
    if approximate != "tanh":
        raise ArgumentError(f'These gelu kernels are approximate="tanh", not {approximate!r}.')
    return each()(launch, *arrays)


_FORWARD: dict[str, Any] = dict(file="overflow.cu", entry="map<{T}, {name}<{W}>>")
_BACKWARD: dict[str, Any] = dict(file="overflow.cu", inputs=vectors(2))

VARIANTS = [
    *twins("tanh", "tanh_by_exp", "tanh_by_expm1", run=each(), **_FORWARD),
    Variant("tanh", "tanh_clamped", "partial", twin="tanh_by_exp", run=each(), **_FORWARD),
    *twins("gelu", "gelu_by_exp", "gelu_by_expm1", run=_tanh_form, **_FORWARD),
    *twins(
        "softplus",
        "softplus_direct",
        "softplus_split",
        file="overflow.cu",
        entry="map<{T}, {name}<{W}>, {W}>",
        run=each(beta=1),
    ),
    *twins(
        "softplus_backward",
        "softplus_backward_chained",
        "softplus_backward_sigmoid",
        entry="map2<{T}, {name}<{W}>, {W}>",
        run=each(beta=1),
        **_BACKWARD,
    ),
    *twins(
        "gelu_backward",
        "gelu_backward_product_rule",
        "gelu_backward_saturating",
        entry="map2<{T}, {name}<{W}>>",
        run=_tanh_form,
        **_BACKWARD,
    ),
]
