"""A large input is judged a block at a time, to the same verdict."""

import tracemalloc

import numpy as np
import pytest

from labkit.study.compare import blocks
from tests.study.compare.faulty import check

X = np.random.default_rng(0).standard_normal((6, 50, 1000)).astype(np.float32)


def spoilt(function):
    def wrong_for_large_values(*args, **params):
        y = np.array(function(*args, **params))
        return np.where(y == y.max(), y + 1, y).astype(y.dtype)

    return wrong_for_large_values


@pytest.mark.parametrize(
    "op, function, args, params",
    [
        ("exp", np.exp, (X.T,), {}),
        ("add", np.add, (X, X[::-1]), {}),
        ("sum", np.sum, (X,), {"axis": (1, -1), "keepdims": True}),
        ("sum", np.sum, (X,), {"axis": -3}),
        ("argmax", np.argmax, (X,), {"axis": 2}),
        ("exp", lambda x: np.exp(x).astype(float), (X,), {}),
        ("exp", lambda x: np.exp(x).ravel(), (X,), {}),
    ],
)
def test_blocks_give_the_verdict_of_the_whole(op, function, args, params, monkeypatch):
    monkeypatch.setattr("labkit.study.compare.shrinking._MOST_CALLS", 0)
    in_blocks = check(op, spoilt(function), inputs=[args], params=params)
    monkeypatch.setattr(blocks, "_LARGE", np.inf)
    whole = check(op, spoilt(function), inputs=[args], params=params)
    assert not whole.ok and repr(in_blocks) == repr(whole)


def test_a_comparison_holds_a_few_times_its_input():
    x = np.tile(X.ravel(), 7)
    check("square", np.square, inputs=[[1]])
    tracemalloc.start()
    try:
        assert check("square", np.square, inputs=[x]).ok
        assert tracemalloc.get_traced_memory()[1] < 24 * x.size
    finally:
        tracemalloc.stop()
