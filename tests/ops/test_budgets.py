"""Budgets follow the input: sound orders pass on long rows of any kind, and faults do not."""

from itertools import cycle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops
from labkit.ops.cases import rows
from tests.ops.finding import findings, in_float32, truncated
from tests.ops.orders import SUMS, padded, serial_sum, tensor_core, threads_adding_in, tree

LONG = 2**20

ROWS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "uniform": lambda rng, n: rng.random(n),
    "equal": lambda rng, n: np.full(n, rng.uniform(0.1, 0.2)),
    "sorted": lambda rng, n: np.sort(rng.standard_normal(n)),
    "offset": lambda rng, n: rng.uniform(1e3, 2e3) + rng.standard_normal(n),
    "sorted offset": lambda rng, n: rng.uniform(50, 100) + np.sort(rng.standard_normal(n)),
    "evenly spaced": lambda rng, n: np.linspace(0, rng.uniform(1, 2), n),
    "alternating": lambda rng, n: np.resize(rng.random(2) * [1, -1], n),
    "a period that cancels": lambda rng, n: np.resize(np.diff(rng.random(3)[[0, 1, 2, 0]]), n),
    "two values": lambda rng, n: rng.choice(rng.random(2), n),
    "equal, then a peak": lambda rng, n: np.append(np.full(n - 1, rng.random()), 3),
    "a giant first": lambda rng, n: np.append(1e7, rng.random(n - 1)),
}
LONG_ROWS = [(kind, LONG) for kind in ("equal", "sorted")]
each_row = pytest.mark.parametrize(
    "kind, length", [(kind, length) for kind in ROWS for length in (300, 10000)] + LONG_ROWS
)


def row(kind, length, dtype="float32", seed=0):
    return floats.round_to(ROWS[kind](np.random.default_rng(seed), length), dtype)


def softmax(add, x):
    weights = np.exp(x - x.max())
    return weights / add(weights)


def variance(add, x):
    return add((x - add(x) / x.size) ** 2) / x.size


def logsumexp(add, x):
    return x.max() + np.log(add(np.exp(x - x.max())))


# Each op, given a way to add.
BY_ADDING = {
    "sum": lambda add, x: add(x),
    "nansum": lambda add, x: add(np.where(x != x, 0, x)),
    "mean": lambda add, x: add(x) / x.size,
    "var": variance,
    "std": lambda add, x: np.sqrt(variance(add, x)),
    "layer_norm": lambda add, x: (x - add(x) / x.size) / np.sqrt(variance(add, x) + 1e-5),
    "vector_norm": lambda add, x: np.sqrt(add(x * x)),
    "softmax": softmax,
    "log_softmax": lambda add, x: x - x.max() - np.log(add(np.exp(x - x.max()))),
    "logsumexp": logsumexp,
    "softmax_backward": lambda add, dy, x: (y := softmax(np.sum, x)) * (dy - add(dy * y)),
    "log_softmax_backward": lambda add, dy, x: dy - softmax(np.sum, x) * add(dy),
}


def arguments(name, x):
    return (x[::-1].copy(), x) if name.endswith("backward") else (x,)


def passes(name, args, got, **params):
    return ops.get(name, params).expect(args).judge(np.asarray(got, args[0].dtype)).ok


@each_row
def test_every_real_order_passes(kind, length):
    x = row(kind, length)
    orders = SUMS if length < LONG else {"serial": serial_sum}
    for name in BY_ADDING if length < LONG else ("sum", "mean", "layer_norm", "softmax"):
        function, args = BY_ADDING[name], arguments(name, x)
        expected = ops.get(name).expect(args)
        failing = [
            key for key, add in orders.items() if not expected.judge(function(add, *args)).ok
        ]
        assert not failing, name


@each_row
def test_scans_and_chains_pass(kind, length):
    x = row(kind, length)
    blocks = np.cumsum(padded(x, 32), axis=1)
    blocks[1:] += np.cumsum(blocks[:-1, -1:], axis=0)
    for name, results in {
        "cumulative_sum": (np.cumsum(x), blocks.ravel()[:length]),
        "logcumsumexp": (np.logaddexp.accumulate(x),),
        "logsumexp": (np.logaddexp.reduce(x), tree(np.logaddexp, x)),
        "mean": (serial_sum(x / x.size),),
    }.items():
        expected = ops.get(name).expect([x])
        assert all(expected.judge(got).ok for got in results), name


@each_row
def test_welford_and_online_softmax_pass(kind, length):
    x = row(kind, length)
    for name, entry in {
        "var": "reduce<Welford<float>, float>",
        "layer_norm": "normalise<Welford<float>, float>",
        "softmax": "normalise<OnlineSoftmax<float>, float>",
    }.items():
        kernel = lk.Kernel(Path(__file__).with_name("sound.cu"), entry)
        expected = ops.get(name).expect([x])
        for threads in (1, 32):
            got = kernel.launch(1, threads, (x, lk.out(expected.want.shape), x.size))
            assert expected.judge(got).ok, (name, threads)


@pytest.mark.parametrize("spread", [1e-2, 1e-3, 1e-5, 0])
def test_a_long_product_passes_in_real_orders_but_not_without_its_tail(spread):
    x = np.float32(1 + 3e-5 + spread * np.random.default_rng(0).standard_normal(50000))
    x[-1] = 1.01
    for got in np.cumprod(x)[-1], tree(np.multiply, x), padded(x, 96, fill=1).prod(axis=0).prod():
        assert passes("prod", [x], got)
    assert not any(passes("prod", [x], got) for got in (x[:-1].prod(), 0, np.inf, np.nan))


@pytest.mark.parametrize("length", [4096, 2**18])
@pytest.mark.parametrize("name", [name for name in BY_ADDING if name != "logsumexp"])
def test_a_sum_that_drops_its_tail_fails_at_any_length(name, length):
    args = arguments(name, row("uniform", length))
    got = BY_ADDING[name](lambda x: x[: -length // 128].sum(), *args)
    assert not passes(name, args, got)


@pytest.mark.parametrize("length", [4096, 2**18])
@pytest.mark.parametrize(
    "name, fault",
    [
        ("sum", lambda x: 0),
        ("sum", lambda x: x[:-256].sum()),
        ("sum", lambda x: padded(x, 256).sum(axis=1).astype("bfloat16").sum()),
        ("mean", lambda x: 0),
        ("cumulative_sum", lambda x: np.cumsum(x).astype("float16")),
        ("layer_norm", lambda x: x),
        ("softmax", lambda x: 1.01 * softmax(np.sum, x)),
        ("softmax", lambda x: softmax(np.sum, x).astype("bfloat16")),
        ("logsumexp", lambda x: logsumexp(np.sum, x[: -x.size // 8])),
        ("logcumsumexp", lambda x: np.logaddexp.accumulate(x).astype("float16")),
    ],
)
def test_a_gross_fault_fails_on_normal_values(name, fault, length):
    x = row("normal", length)
    assert not passes(name, [x], fault(x))


@pytest.mark.parametrize("name, dtype", list(zip(BY_ADDING, cycle(["float16", "bfloat16"]))))
def test_default_cases_catch_a_half_accumulator_in_each_thread(name, dtype):
    op = ops.get(name)
    with mock.patch.object(rows, "batches", return_value=()):  # the others only cost time here
        cases = list(op.cases(dtype))
    for threads, at_once in (128, 1), (256, 2), (1024, 1), (1024, 8):
        add = threads_adding_in(dtype, threads, at_once)
        faulty = in_float32(lambda *args, add=add: BY_ADDING[name](add, *args))
        with np.errstate(all="ignore"):
            verdicts = (case.expected.judge(faulty(*case.args)) for case in reversed(cases))
            assert not all(verdict.ok for verdict in verdicts), (threads, at_once)


CARDS = {"A100": (8, 24), "H100": (16, 25)}


def operands(kind, length, dtype):
    a, b = (np.stack([row(kind, length, dtype, seed + n) for n in range(6)]) for seed in (0, 6))
    return a, b.T


@pytest.mark.parametrize("kind", [kind for kind in ROWS if kind != "a giant first"])
@pytest.mark.parametrize("length", [5, 300, 8192])
def test_products_pass_in_any_order_and_on_tensor_cores(kind, length):
    a, b = operands(kind, length, "float32")
    expected = ops.get("matmul").expect([a, b])
    for add in SUMS.values():
        assert expected.judge(np.float32([[add(x * y) for y in b.T] for x in a])).ok
    # A float32 result shows all that is cut off, which rounding it to a half type would hide.
    a, b = truncated(a, 13), truncated(b, 13)
    expected = ops.get("matmul").expect([a, b])
    for block, kept_bits in (*CARDS.values(), (4, 24)):
        assert expected.judge(tensor_core(a, b, block, kept_bits)).ok


@pytest.mark.parametrize(
    "narrow, kind, length",
    [
        *(("bfloat16", "normal", length) for length in (64, 4096, 65536)),
        *(("float16", "normal", length) for length in (64, 4096)),
        ("bfloat16", "uniform", 4096),
        ("float16", "uniform", 1024),
    ],
)
def test_a_float32_product_of_narrowed_operands_fails(narrow, kind, length):
    rng = np.random.default_rng(0)
    a, b = (np.float32(ROWS[kind](rng, 16 * length)).reshape(16, -1) for _ in range(2))
    got = a.astype(narrow).astype(np.float32) @ b.T.astype(narrow).astype(np.float32)
    assert not passes("matmul", [a, b.T], got)


@pytest.mark.parametrize("kind", ["normal", "uniform"])
@pytest.mark.parametrize("length", [256, 16384])
def test_a_tensor_core_that_accumulates_in_half_fails(kind, length):
    a, b = operands(kind, length, "float16")
    assert passes("matmul", [a, b], tensor_core(a, b, 16, 25))
    assert not passes("matmul", [a, b], tensor_core(a, b, 16, 25, "float16"))


def test_tf32_has_an_op_of_its_own():
    def cut(bits):
        return lambda a, b: truncated(a, bits) @ truncated(b, bits)

    assert "inaccurate" in findings("matmul", cut(13), brief=True)
    assert findings("matmul_tf32", cut(13)) == {}
    assert "inaccurate" in findings("matmul_tf32", cut(16), brief=True)


def capped(function, most, unwritten=np.nan):
    def covers_too_few(x, *rest):
        got = function(x, *rest)
        got[most:] = unwritten
        return got

    return covers_too_few


def large_verdicts(op, function):
    return [case.expected.judge(function(*case.args)).ok for case in op.large_cases("float32")]


@pytest.mark.parametrize(
    "op, function, caps",
    [
        (ops.get("negative"), np.negative, (1024 * 1024, 65535 * 256)),
        (ops.get("sort").batched(), np.sort, (4096, 65535)),
        (ops.get("max", {"axis": 1}), lambda x: x.max(axis=1), (4096, 65535)),
        (ops.get("matmul"), np.matmul, (4096, 65535)),
    ],
    ids=["elements", "rows", "rows that are reduced", "rows of a product"],
)
def test_large_cases_catch_a_capped_grid(op, function, caps):
    assert large_verdicts(op, function) == [True, True]
    assert large_verdicts(op, capped(function, caps[0])) == [False, False]
    assert large_verdicts(op, capped(function, caps[1])) == [True, False]


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "var", "argmax"])
def test_large_cases_catch_a_reduction_that_reads_too_little(name):
    op, function = ops.get(name), getattr(np, name)
    assert all(large_verdicts(op, function))
    assert not any(large_verdicts(op, lambda x: function(x[: 1024 * 1024])))


def test_a_large_case_says_where_it_went_wrong():
    case = next(ops.get("sort").batched().large_cases("float32"))
    verdict = case.expected.judge(capped(np.sort, 4000)(*case.args))
    assert np.flatnonzero(verdict.kind.any(axis=1)).tolist() == list(range(4000, len(verdict.got)))
    floats.assert_same_bits(verdict.want, np.sort(case.args[0]))


@pytest.mark.parametrize(
    "name, dtype, args, accepted",
    [
        ("tanh_backward", "float16", [[1000], [0]], [1000]),
        ("silu_backward", "float32", [[2.0**100], [0]], [np.inf, np.nan]),
        ("clip", "float32", [[1000], [123], [0]], [0, 123]),
        ("difference_of_products", "float16", [[1000]] * 4, [0, np.inf, np.nan]),
        ("softmax_backward", "float32", [[1], [-np.inf]], [0, np.inf, np.nan]),
        ("gemm", "float16", [[[1000]]] * 3, [np.inf, np.nan]),
    ],
)
def test_where_libraries_differ_only_their_answers_pass(name, dtype, args, accepted):
    expected = ops.get(name).expect([floats.round_to(x, dtype) for x in args])
    results = {x: np.full(expected.want.shape, x) for x in (0, 123, 1000, np.inf, np.nan)}
    passing = [x for x, got in results.items() if expected.judge(floats.round_to(got, dtype)).ok]
    assert passing == accepted


def test_default_cases_catch_an_add_that_overflows_half_before_a_norm():
    def add_norm(x, residual, stored=np.float32):
        total = (np.float32(x) + residual).astype(stored).astype(np.float32)
        return np.float16(total / np.sqrt((total * total).mean(-1, keepdims=True) + 1e-6))

    def reference(x, residual):
        return (x + residual) / np.sqrt(np.square(x + residual).mean(-1, keepdims=True) + 1e-6)

    candidates = {"sound": add_norm, "half": lambda x, residual: add_norm(x, residual, np.float16)}
    result = lk.compare(reference, candidates, against=[], dtype="float16")
    found = result.divergences
    assert set(found["impl"]) == {"half"} and "spurious_nan" in set(found["kind"])
