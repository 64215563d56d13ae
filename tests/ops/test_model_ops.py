"""swiglu, rope, adamw, quantize and topk pass the usual designs, and catch the usual faults."""

from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops
from labkit.ops import large

SOURCE = Path(__file__).with_name("model_ops.cu").read_text()
IN_CUDA = {"float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float"}
E4M3 = "float8_e4m3fn"


@cache
def kernel(name, *types):
    return lk.Kernel(SOURCE, f"{name}<{', '.join(IN_CUDA.get(one, one) for one in types)}>")


@cache
def cases(name, dtype, /, **params):
    op = ops.get(name, params)
    return op, [case for case in op.cases(dtype) if case.args[0].size < 20_000]


def first_fault(name, function, dtype, /, **params):
    """The output and the kinds of the first case that diverges, or None."""
    op, every = cases(name, dtype, **params)
    for case in every:
        got = function(*op.passed(case.args, np.array))
        got = got if isinstance(got, tuple) else (got,)
        wanted = op.in_view_of(case.args, case.outputs, got)
        for x, (output, expected) in zip(got, wanted.items(), strict=True):
            if not (verdict := expected.judge(x)).ok:
                kinds = {floats.Kind(kind).label for kind in verdict.kind.flat if kind}
                return output, case.family, verdict.whole or kinds
    return None


def designs(sound, faulty):
    """The sound ones in each dtype. Each of the others is the dtype that shows it, by its name."""
    params = [
        pytest.param(number, dtype, True, id=f"{name} passes in {dtype}")
        for number, name in enumerate(sound)
        for dtype in ("float16", "float32")
    ]
    params += [
        pytest.param(number, dtype, False, id=f"{name} fails")
        for number, (name, dtype) in enumerate(faulty.items(), len(sound))
    ]
    return pytest.mark.parametrize("design, dtype, sound", params)


def swiglu(dtype, design):
    return kernel("swiglu", dtype).bind(
        lambda g, u: dict(
            grid=-(-g.size // 128), block=128, args=(g, u, lk.out(g.shape), g.size, design)
        )
    )


@designs(
    ["float32 throughout", "a stored silu of a fast exp", "the product first"],
    {
        "exp over 1 + exp": "float32",
        "the gate on the wrong side": "float16",
        "a clamped gate": "float32",
        "a product that overflows half": "float16",
    },
)
def test_swiglu(design, dtype, sound):
    assert (first_fault("swiglu", swiglu(dtype, design), dtype) is None) == sound


def rope(dtype, design):
    return kernel("rope", dtype).bind(
        lambda x, at: dict(
            grid=len(x), block=32, args=(x, at, lk.out(x.shape), *x.shape[1:], design)
        )
    )


@designs(
    ["a float32 angle", "a power of a power", "a stored table", "a fast sine, reduced"],
    {
        "bfloat16 positions": "float16",
        "a fast sine": "float16",
        "float16 frequencies": "float16",
        "16-bit positions": "float32",
        "the token's number as its position": "float32",
        "at most 32 heads": "float32",
    },
)
def test_rope(design, dtype, sound):
    assert (first_fault("rope", rope(dtype, design), dtype) is None) == sound


def test_rope_turns_each_pair_by_its_own_frequency():
    x, positions = np.float64([[1, 1, 0, 0]]), np.int64([2**20])
    slow = 2**20 / 100
    halves = [np.cos(2**20), np.cos(slow), np.sin(2**20), np.sin(slow)]
    np.testing.assert_allclose(ops.get("rope").expect([x, positions]).want, [halves], atol=1e-11)
    interleaved = ops.get("rope", {"interleaved": True}).expect([x[:, [0, 2, 1, 3]], positions])
    np.testing.assert_allclose(interleaved.want[0, [0, 2, 1, 3]], halves, atol=1e-11)


def adamw(dtype, design, state=None):
    def step(p, g, m, v, step):
        arguments = (p, g, m, v, step, p.size, design)
        kernel("adamw", dtype, state or dtype).launch(-(-p.size // 128), 128, arguments)
        return p, m, v

    return step


@designs(
    ["the paper's formula", "averages as fused lerps", "a stored decay"],
    {
        "epsilon under the root": "float16",
        "decay added to the gradient": "float16",
        "no decay": "float32",
        "epsilon before the correction": "float32",
        "a correction one step late": "float16",
        "epsilon in half": "float16",
        "a second moment that underflowed in half": "float16",
        "a square that overflows half": "float16",
    },
)
def test_adamw(design, dtype, sound):
    assert (first_fault("adamw", adamw(dtype, design), dtype) is None) == sound


def test_adamw_keeps_moments_that_are_wider_than_the_weights():
    p, m, v = np.float16([0.001]), np.float32([1e-9]), np.float32([1e-17])
    inputs = [(p, 0 * p, m, v, 5)]
    step = adamw("float16", 0, "float32")
    assert lk.compare("adamw", step, [], "float16", inputs).ok
    assert first_fault("adamw", step, "float16", state_dtype="float32") is None


def quantize(dtype, design, target, block=None):
    largest, code = (127.0, "signed char") if target == "int8" else (448.0, "__nv_fp8_e4m3")

    def plan(x):
        shape = (len(x), x.shape[1] // block) if block else (len(x), 1)
        outputs = lk.out(x.shape, np.dtype(target)), lk.out(shape, np.float32)
        arguments = (x, *outputs, block or x.shape[1], largest, design)
        return dict(grid=shape[0] * shape[1], block=1, args=arguments)

    return kernel("quantize", dtype, code).bind(plan)


@designs(
    ["a floor under the top", "a reciprocal, and 1 for zeros", "a floor under the scale"],
    {
        "no guard for zeros": "float16",
        "the top without abs": "float16",
        "the top without the last element": "float16",
        "early saturation": "float16",
        "a floor that is not stored": "float32",
        "a floor that wipes out small blocks": "float32",
    },
)
def test_quantize_to_float8(design, dtype, sound):
    found = first_fault("quantize", quantize(dtype, design, E4M3), dtype, dtype=E4M3)
    assert (found is None) == sound


@pytest.mark.parametrize("design, sound", [(0, True), (1, True), (2, True), (6, False)])
def test_quantize_to_int8_in_blocks_takes_either_tie_and_no_truncation(design, sound):
    found = first_fault("quantize", quantize("float32", design, "int8", 32), "float32", block=32)
    assert (found is None) == sound


def test_quantize_gives_codes_and_a_scale_for_each_block():
    op = ops.get("quantize", {"dtype": ml_dtypes.float8_e4m3fn, "block": 2})
    q, scale = op.outputs([np.float32([[-896, 600, 0, 0]])]).values()
    assert q.want.astype(float).tolist() == [[-448, 288, 0, 0]]
    assert scale.want.tolist() == [[2, 0]]


def by_sorting(x, order=lambda x: np.argsort(x)[:, :-5:-1]):
    indices = order(x).astype(np.int32)
    return np.take_along_axis(x, indices, -1), indices


def first_of_equals(x):
    values, _ = by_sorting(x)
    return values, floats.same_bits(x[:, None], values[..., None]).argmax(-1)


def one_winner_a_lane(x):
    lanes = np.full((len(x), -(-x.shape[1] // 256) * 256), -np.inf)
    lanes[:, : x.shape[1]] = x
    best = lanes.reshape(len(x), -1, 256).argmax(1) * 256 + np.arange(256)
    kept = np.full_like(lanes, -np.inf)
    np.put_along_axis(kept, best, np.take_along_axis(lanes, best, -1), -1)
    return by_sorting(x, lambda _: np.argsort(kept[:, : x.shape[1]])[:, :-5:-1])


def test_topk_takes_any_of_equal_values_but_each_place_once():
    assert first_fault("topk", by_sorting, "float16") is None
    output, _, kinds = first_fault("topk", first_of_equals, "float16")
    assert (output, kinds) == ("indices", {"wrong_index"})


def test_topk_takes_any_order_only_if_it_is_not_sorted():
    def rising(x):
        return by_sorting(x, lambda x: np.argsort(x)[:, -4:])

    assert first_fault("topk", rising, "float32", sorted=False) is None
    assert first_fault("topk", rising, "float32")


def test_topk_catches_a_lost_nan_and_a_lost_runner_up():
    def nan_last(x):
        return by_sorting(x, lambda x: np.argsort(-x)[:, :4])

    assert "lost_nan" in first_fault("topk", nan_last, "float32")[2]
    assert first_fault("topk", one_winner_a_lane, "float32")


@pytest.mark.parametrize(
    "name, params, args, message",
    [
        ("rope", {}, [np.ones((2, 3)), np.arange(2)], r"takes \(x: T\[tokens, ..., 2\*pairs\]"),
        ("adamw", {}, [*np.ones((4, 2)), 0], "counts from 1"),
        ("quantize", {"dtype": "int4"}, [np.ones((1, 2))], "must be one of int8"),
        ("quantize", {"block": 4}, [np.ones((1, 6))], r"4\*blocks"),
        ("topk", {"k": 3}, [np.ones((1, 2))], "at least k = 3"),
        ("topk", {"k": 0}, [np.ones((1, 2))], "from 1"),
    ],
)
def test_misuse_is_refused_with_its_cause(name, params, args, message):
    with pytest.raises(lk.LabkitError, match=message):
        ops.get(name, params).expect(args)


@pytest.mark.parametrize("name", ["swiglu", "rope", "adamw", "quantize", "topk"])
def test_each_grows_past_a_capped_grid_and_past_32_bits(name):
    op = ops.get(name)
    assert len(next(op.large_cases("float16")).args[0]) > 4096
    grown = list(large.huge(op, "float16", 2**32, {1, 2}))
    assert grown
    assert all(2**32 <= args[0].size < 2**32 + 2**13 and op.signature.fits(args) for args in grown)
