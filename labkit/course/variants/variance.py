"""Lesson 9: variance and layer norm. The variance divides by n."""

from functools import partial
from typing import Any

from labkit.course.variants._launch import Launch, along_rows, matrices, reduce_rows
from labkit.course.variants._variant import Variant


def _normalise(launch: Launch, x: Any, axis: int = -1, eps: float = 1e-5) -> Any:
    return along_rows(lambda *args: launch(*args, eps), x, axis=axis)


def _var(method: str, role: Any, twin: str) -> Variant:
    entry = f"var_rows<{{T}}, {method}<{{T}}>>"
    run = reduce_rows(parallel=True)
    return _variant("var", f"var_{method}", role, twin=f"var_{twin}", entry=entry, run=run)


def _layer_norm(name: str, role: Any, twin: str, method: str, spread: str = "{W}") -> Variant:
    entry = f"layer_norm_rows<{{T}}, {method}<{{T}}>, {spread}>"
    name, twin = f"layer_norm_{name}", f"layer_norm_{twin}"
    return _variant("layer_norm", name, role, twin=twin, entry=entry, run=_normalise)


_variant = partial(Variant, file="variance.cu", inputs=matrices(1))

VARIANTS = [
    _var("one_pass", "faulty", twin="welford"),
    _var("two_pass", "repaired", twin="one_pass"),
    _var("welford", "repaired", twin="one_pass"),
    _layer_norm("narrow", "faulty", twin="welford", method="two_pass", spread="{T}"),
    _layer_norm("one_pass", "faulty", twin="welford", method="one_pass"),
    _layer_norm("welford", "repaired", twin="one_pass", method="welford"),
]
