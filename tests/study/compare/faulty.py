"""Small functions with one planted fault each, and a quick way to compare them."""

import numpy as np

import labkit as lk

SPECIALS = [(np.float32([-2, -0.0, 0.5, 3, np.inf, np.nan]),)]


def relu(x):
    return np.maximum(x, 0)


def relu_dropping_nan(x):
    return np.fmax(x, 0)


def check(op, function, **options):
    return lk.compare(op, {"mine": function}, **{"against": [], **options})


def kinds(result):
    return set(result.divergences["kind"])


def each(source, **options):
    """A kernel of (x, y, n) with a thread for each element."""
    return lk.Kernel(source).bind(
        lambda x: dict(grid=-(-x.size // 256), block=256, args=(x, lk.out(x.shape), x.size)),
        **options,
    )
