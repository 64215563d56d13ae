"""An output that picks several places in each row, as topk does, may pick any of equal values."""

import numpy as np

from labkit.errors import ArgumentError
from labkit.ops.custom.reference import Reference, is_float
from labkit.ops.shrinking import Args

_WIDE = np.dtype(np.float64)


def tied(
    reference: Reference, args: Args, name: str, want: np.ndarray, got: np.ndarray
) -> np.ndarray:
    """Where `got` is as good a pick as `want`. Nowhere, unless the output holds such places."""
    signature = reference.signature
    x = args[signature.arguments.index(signature.main)]
    if not x.ndim or want.shape[:-1] != x.shape[:-1] or want.ndim != x.ndim or want.shape[-1] < 2:
        return np.array(False)
    length = x.shape[-1]

    def mirrored(given: Args) -> Args:
        return tuple(y[..., ::-1].copy() if y.shape[-1:] == (length,) else y for y in given)

    rng = np.random.default_rng(0)
    distinct = tuple(rng.random(y.shape) if y.ndim and is_float(y.dtype) else y for y in args)
    try:
        there, back = (
            reference.exact(each, _WIDE)[name] for each in (distinct, mirrored(distinct))
        )
        if (there + back == length - 1).mean() < 0.99:
            return np.array(False)
        others = [reference.exact(mirrored(args), _WIDE), reference.working(mirrored(args))]
    except ArgumentError:
        return np.array(False)

    def same_value(places: np.ndarray) -> np.ndarray:
        a, b = (np.take_along_axis(x, np.clip(at, 0, length - 1), -1) for at in (places, want))
        return (a == b) | (np.isnan(a) & np.isnan(b))

    # Unequal values may tie further on, as scores do whose softmax is zero or NaN.
    later = np.any([~same_value(length - 1 - other[name]) for other in others], axis=(0, -1))
    later |= ~(x < np.inf).all(axis=-1)
    once = np.diff(np.sort(got)).all(axis=-1, keepdims=True) & (got >= 0) & (got < length)
    return once & (same_value(got.astype(np.int64)) | later[..., None])
