"""Random cases for a reduction, after the regression test of MXNet's pull request 16884."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

_DTYPES = ("float16", "float32", "float64")
_INFINITIES = ((np.inf,), (-np.inf,), (np.inf, -np.inf))


@np.errstate(all="ignore")
def random_failures(
    op: str, kernel: Callable[..., Any], *, cases: int = 300, seed: int = 0
) -> pd.DataFrame:
    """A row for each case on which `kernel` differs from NumPy in shape, dtype or value.

    A case has 1 to 5 dimensions with sides of 1 to 10, any set of axes, and one of three dtypes.
    Up to a tenth of its elements are NaN, and up to a twentieth are infinite.
    """
    failures = [
        dict(dtype=x.dtype.name, shape=x.shape, **params)
        for x, params in _cases(np.random.default_rng(seed), cases)
        if not _agree(kernel(x, **params), _numpy(op, x, **params))
    ]
    return pd.DataFrame(failures, columns=["dtype", "shape", "axis", "keepdims"])


def _cases(rng: np.random.Generator, count: int) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    for case in range(count):
        shape = rng.integers(1, 11, size=rng.integers(1, 6))
        # Every sum of these eighths is exact in float32, so no order of addition is favoured.
        x = (rng.integers(-32, 33, size=shape) / 8).astype(_DTYPES[case % len(_DTYPES)])
        # Many rows must be free of NaN, or it would hide what becomes of the infinities.
        nan_share = rng.choice([0, rng.uniform(0, 1 / 10)])
        x[rng.random(shape) < nan_share] = np.nan
        infinite = rng.random(shape) < rng.uniform(0, 1 / 20)
        x[infinite] = rng.choice(_INFINITIES[rng.integers(3)], infinite.sum())
        axis = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
        yield x, dict(axis=tuple(axis.tolist()), keepdims=bool(rng.integers(2)))


def _numpy(op: str, x: np.ndarray, axis: tuple[int, ...], keepdims: bool) -> np.ndarray:
    if not op.startswith("arg"):
        # In float64, since NumPy rounds a float16 sum along an outer axis at every step.
        return getattr(np, op)(x.astype(np.float64), axis=axis, keepdims=keepdims).astype(x.dtype)
    # NumPy's argmax takes one axis. Several count as one, in row-major order.
    moved = np.moveaxis(x, sorted(axis), range(len(axis)))
    index = getattr(np, op)(moved.reshape(-1, *moved.shape[len(axis) :]), axis=0)
    return np.expand_dims(index, axis) if keepdims else index


def _agree(got: np.ndarray, want: np.ndarray) -> bool:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    # A float16 mean may be rounded twice.
    tolerance = np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
    return np.allclose(got, want, rtol=tolerance, atol=0, equal_nan=True)
