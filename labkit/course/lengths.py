"""How the error of a sum grows with its length."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

_MOST_ROWS = 16


def errors_by_length(sums: Mapping[str, Callable[..., Any]], x: np.ndarray) -> pd.DataFrame:
    """The relative error of each sum of 16-bit `x`, at each power of two up to its size.

    One row's error is a matter of luck, so it is the root mean square over several, if they fit.
    """
    errors = {}
    for length in (2**power for power in range(1, x.size.bit_length())):
        count = min(_MOST_ROWS, x.size // length)
        rows = x[: count * length].reshape(count, length)
        want = rows.sum(axis=1, dtype=np.float64)
        errors[length] = {
            name: np.linalg.norm(add(rows, axis=1).astype(np.float64) - want) / np.linalg.norm(want)
            for name, add in sums.items()
        }
    return pd.DataFrame(errors).T
