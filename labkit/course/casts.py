"""Conversions side by side, for kernels that each have one target type."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from labkit.course.variants import Variant
from labkit.display.tables import Table
from labkit.study.compare import compare


def conversions(
    x: Sequence[float], kernels: Iterable[Variant], against: Sequence[str], **params: Any
) -> Table:
    """What each kernel and library makes of float32 `x`. `params` are those of `astype`."""
    candidates = {kernel.name: _as_astype(kernel) for kernel in kernels}
    inputs = [(np.array(x, np.float32),)]
    return compare("astype", candidates, against=against, inputs=inputs, params=params).answers()


def _as_astype(kernel: Variant) -> Callable[..., np.ndarray]:
    """A float8 kernel widens its result, so narrowing it again changes no value."""
    return lambda x, dtype, saturate=False: kernel(x).astype(dtype)
