"""Default cases catch faults in reductions, row ops and matrix products."""

import numpy as np
import pytest

from labkit import floats
from tests.ops.finding import assert_caught, findings, ignoring_strides, in_float32, past, truncated
from tests.ops.orders import serial_sum, tree
from tests.ops.test_sound_formulas import softmax, two_pass


def without(place):
    return lambda x: np.delete(x, place) if x.size > abs(place) else x


def one_pass(x):
    return np.mean(x * x) - np.mean(x) ** 2


def online_softmax(x, tile=32):
    peak, total = x.dtype.type(-np.inf), 0
    for start in range(0, x.size, tile):
        part = x[start : start + tile]
        higher = np.maximum(peak, part.max())
        total = total * np.exp(peak - higher) + np.exp(part - higher).sum()
        peak = higher
    return np.exp(x - peak) / total


def first_tile_softmax(x):
    weights = np.exp(x - x[:128].max())
    return weights / weights.sum()


def partials_in(dtype, x):
    partials = np.add.reduceat(x, np.arange(0, x.size, 1024)).astype(dtype)
    return partials.astype(x.dtype).sum()


def last_argmax(x):
    return x.size - 1 - np.argmax(x[::-1])


def lane_argmax(x, lanes=32):
    """Each lane finds its first maximum, and ties between lanes go to the lower lane."""
    order = np.argsort(np.arange(x.size) % lanes, kind="stable")
    return order[np.argmax(x[order])]


def block_scan(x, block=1024):
    """Carries only the previous block's own total."""
    parts = [np.cumsum(part) for part in np.split(x, range(block, x.size, block))]
    return np.concatenate([p + (parts[i - 1][-1] if i else 0) for i, p in enumerate(parts)])


def sort_by_bits(x):
    return x[np.argsort(floats.ordinal(x))]


def max_by_bits(x):
    return x[np.argmax(floats.ordinal(x))]


def without_warp(x):
    return np.delete(x, np.s_[672:704])


def skipping_zeros(a, b):
    return np.where(b == 0, 0, a[:, :, None] * b).sum(axis=1)


FAULTS = [
    ("sum", "inaccurate", "without the tail", lambda x: x[: max(x.size // 4 * 4, 3)].sum()),
    ("sum", "inaccurate", "without element 40,000", lambda x: without(40000)(x).sum()),
    ("sum", "inaccurate", "without the last of many", past(60000, lambda x: x[:-1].sum(), np.sum)),
    ("sum", "inaccurate", "reading one twice", past(4096, lambda x: x.sum() + x[4096], np.sum)),
    ("sum", "inaccurate", "with bfloat16 partial sums", lambda x: partials_in("bfloat16", x)),
    ("sum", "inaccurate", "ignoring strides", ignoring_strides(np.sum)),
    ("sum", "lost_nan", "past a size", past(30000, np.nansum, np.sum)),
    ("sum", "lost_inf", "saturating", lambda x: np.clip(x.sum(), -3e38, 3e38)),
    ("sum", "flushed", "on input", lambda x: floats.flush(x).sum()),
    ("sum", "flushed", "past a size", past(8192, lambda x: floats.flush(x).sum(), np.sum)),
    ("nansum", "lost_inf", "skipping infinities", lambda x: x[np.isfinite(x)].sum()),
    ("nansum", "spurious_nan", "times a mask", lambda x: (x * (x == x)).sum()),
    ("mean", "inaccurate", "without element 40,000", lambda x: without(40000)(x).sum() / x.size),
    (
        "mean",
        "inaccurate",
        "over a padded length",
        past(30000, lambda x: x.sum() / (x.size + -x.size % 32), np.mean),
    ),
    (
        "prod",
        "inaccurate",
        "without the last of many",
        past(30000, lambda x: x[:-1].prod(), np.prod),
    ),
    ("prod", "inaccurate", "without element 3,000", lambda x: without(3000)(x).prod()),
    ("prod", "lost_nan", "stopping at zero", lambda x: 0 if (x == 0).any() else x.prod()),
    ("prod", "spurious_nan", "through logs", lambda x: np.exp(np.log(x).sum())),
    ("max", "inaccurate", "without element 255", lambda x: without(255)(x).max()),
    ("max", "inaccurate", "without one warp", past(704, lambda x: without_warp(x).max(), np.max)),
    ("max", "lost_nan", "of negative sign, past a size", past(40000, max_by_bits, np.max)),
    ("max", "lost_inf", "past a size", past(40000, lambda x: x.max(initial=-3e38), np.max)),
    ("min", "lost_inf", "past a size", past(40000, lambda x: x.min(initial=3e38), np.min)),
    ("sum", "inaccurate", "in one whole block", lambda x: x[: -1 if x.size == 512 else None].sum()),
    ("max", "inaccurate", "starting from zero", lambda x: x.max(initial=0)),
    (
        "max",
        "lost_inf",
        "starting from the lowest value",
        lambda x: x.max(initial=np.finfo(x.dtype).min),
    ),
    (
        "max",
        "inaccurate",
        "padded with zeros past a size",
        past(2048, lambda x: np.pad(x, (0, -x.size % 256)).max(), np.max),
    ),
    ("max", "inaccurate", "without the first of many", past(10000, lambda x: x[1:].max(), np.max)),
    (
        "max",
        "inaccurate",
        "without the last block",
        past(10000, lambda x: x[: x.size // 256 * 256].max(), np.max),
    ),
    (
        "max",
        "lost_nan",
        "in a merge",
        lambda x: tree(lambda a, b: np.where((b > a) | (a != a) & (b == b), b, a), x),
    ),
    (
        "max",
        "lost_nan",
        "in the first of many tiles",
        past(10000, lambda x: x[32:].max(initial=np.fmax.reduce(x[:32])), np.max),
    ),
    ("min", "lost_nan", "of positive sign", lambda x: sort_by_bits(x)[0]),
    ("argmax", "wrong_index", "last of ties", last_argmax),
    ("argmax", "wrong_index", "ties across lanes", lane_argmax),
    ("argmax", "wrong_index", "ties across blocks", past(10000, last_argmax, np.argmax)),
    ("argmax", "wrong_index", "skipping NaN", lambda x: np.argmax(np.where(x != x, -np.inf, x))),
    ("argmin", "wrong_index", "in sixteen bits", lambda x: np.argmin(x).astype(np.int16)),
    ("var", "inaccurate", "in one pass", one_pass),
    ("var", "inaccurate", "in one pass past a size", past(2048, one_pass, two_pass)),
    ("var", "inaccurate", "in one pass past a large size", past(30000, one_pass, two_pass)),
    ("var", "inaccurate", "over n - 1", lambda x: np.var(x, ddof=min(x.size - 1, 1))),
    ("var", "lost_nan", "clamped by fmax", lambda x: np.fmax(two_pass(x), 0)),
    (
        "layer_norm",
        "inaccurate",
        "in one pass",
        lambda x: (x - x.mean()) / np.sqrt(np.maximum(one_pass(x), 0) + 1e-5),
    ),
    (
        "layer_norm",
        "inaccurate",
        "with eps outside the root",
        lambda x: (x - x.mean()) / (x.std() + 1e-5),
    ),
    ("layer_norm", "spurious_nan", "without eps", lambda x: (x - x.mean()) / x.std()),
    ("vector_norm", "spurious_inf", "naive", lambda x: np.sqrt(np.sum(x * x))),
    (
        "vector_norm",
        "spurious_nan",
        "scaled by zero",
        lambda x: abs(x).max() * np.linalg.norm(x / abs(x).max()),
    ),
    ("cumulative_sum", "inaccurate", "losing a carry", block_scan),
    ("cumulative_sum", "spurious_nan", "by subtraction", lambda x: np.cumsum(x) - x + x),
    ("softmax", "spurious_nan", "unshifted", lambda x: np.exp(x) / np.exp(x).sum()),
    (
        "softmax",
        "spurious_nan",
        "shifted by at least zero",
        lambda x: np.exp(x - x.max(initial=0)) / np.exp(x - x.max(initial=0)).sum(),
    ),
    (
        "softmax",
        "spurious_nan",
        "online with a masked first tile",
        lambda x: online_softmax(x, 256),
    ),
    ("softmax", "spurious_nan", "shifted by the first tile", first_tile_softmax),
    (
        "softmax",
        "spurious_nan",
        "unshifted past a size",
        past(10000, lambda x: np.exp(x) / np.exp(x).sum(), softmax),
    ),
    ("softmax", "inaccurate", "with a finite mask", lambda x: softmax(np.maximum(x, -1e4))),
    ("log_softmax", "spurious_inf", "as log of softmax", lambda x: np.log(softmax(x))),
    ("logsumexp", "spurious_inf", "unshifted", lambda x: np.log(np.exp(x).sum())),
    (
        "logsumexp",
        "spurious_nan",
        "shifted by infinity",
        lambda x: x.max() + np.log(np.exp(x - x.max()).sum()),
    ),
    ("sort", "spurious_nan", "by bits", sort_by_bits),
    ("sort", "lost_nan", "as infinity", lambda x: np.sort(np.where(x != x, np.inf, x))),
    (
        "sort",
        "lost_inf",
        "padded with the largest value",
        lambda x: np.sort(np.pad(x, (0, -x.size % 32), constant_values=3e38))[: x.size],
    ),
    ("matmul", "lost_nan", "skipping zeros", skipping_zeros),
    ("matmul", "inaccurate", "without the last tile", lambda a, b: a[:, :4096] @ b[:4096]),
    (
        "matmul",
        "inaccurate",
        "in TF32 past a size",
        lambda a, b: truncated(a, 13 * (min(a.shape) > 100)) @ b,
    ),
    (
        "matmul",
        "inaccurate",
        "ignoring a transpose",
        lambda a, b: a.ravel("K").reshape(a.shape) @ b,
    ),
]


@pytest.mark.parametrize(
    "name, kind, function",
    [pytest.param(name, kind, fault, id=f"{name} {label}") for name, kind, label, fault in FAULTS],
)
def test_fault_is_caught_with_its_kind(name, kind, function):
    rounded = function if name.startswith("arg") else in_float32(function)
    assert_caught(kind, name, rounded)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "name, function",
    [
        ("sum", serial_sum),
        ("sum", lambda x: tree(np.add, x)),
        ("sum", lambda x: partials_in(x.dtype, x.astype(np.float32)).astype(x.dtype)),
        ("mean", lambda x: (np.float32(serial_sum(x)) / x.size).astype(x.dtype)),
        ("cumulative_sum", np.cumsum),
        ("softmax", softmax),
        ("matmul", lambda a, b: np.cumsum(a[:, :, None] * b, axis=1)[:, -1]),
        ("var", in_float32(one_pass)),
        ("layer_norm", in_float32(lambda x: (x - x.mean()) / np.sqrt(abs(one_pass(x)) + 1e-5))),
    ],
)
def test_too_little_precision_for_a_half_type_is_caught(name, function, dtype):
    assert_caught("inaccurate", name, function, dtype)


@pytest.mark.parametrize("name", ["exp", "tanh", "sum", "var", "softmax", "matmul"])
def test_float64_computed_in_float32_is_caught(name):
    function = softmax if name == "softmax" else getattr(np, name)

    def narrowed(*args):
        return function(*(x.astype(np.float32) for x in args)).astype(np.float64)

    assert_caught("inaccurate", name, narrowed, "float64")


def test_a_wider_result_is_the_wrong_dtype():
    assert list(findings("sum", lambda x: x.sum(dtype=np.float64))) == ["wrong_dtype"]
