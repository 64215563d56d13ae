"""How the error of a square grows as it sinks into the subnormals."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from labkit import floats


def underflow_errors(
    squares: Mapping[str, Callable[..., Any]], dtype: str, seed: int = 0
) -> pd.DataFrame:
    """The worst relative error of each kernel, by the result over the smallest normal number."""
    form = floats.format_of(dtype)
    depths = np.geomspace(form.unit_roundoff / 8, 100, 50)
    jitter = np.random.default_rng(seed).uniform(1, 1.1, 64)
    x = floats.round_to(np.outer(np.sqrt(depths), jitter) * np.sqrt(form.smallest_normal), dtype)
    want = np.square(floats.widen(x))
    errors = {
        name: np.abs(floats.widen(square(x)) / want - 1).max(axis=1).astype(np.float64)
        for name, square in squares.items()
    }
    return pd.DataFrame(errors, depths)
