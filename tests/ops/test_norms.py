"""The norms pass the usual designs, and their default cases catch one wrong step in each."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops
from tests.ops.finding import failures
from tests.ops.orders import threads_adding_in


class Norm:
    """A kernel's steps. `has(step)` chooses a design, or plants a fault."""

    def __init__(self, name, dtype, *steps):
        self.centred, self.dtype, self.has = name.startswith("layer"), dtype, steps.__contains__
        self.eps = 1e-5 if self.centred else 1e-6
        self.working = floats.format_of(dtype).accumulator.dtype

    def stored(self, x, step):
        return x.astype(self.dtype).astype(self.working) if self.has(step) else x

    def mean(self, x):
        if self.has("half sums"):
            total = np.float32([threads_adding_in(self.dtype, 256)(row) for row in x[:8]])
            return np.append(total, x[8:].sum(-1))[:, None] / x.shape[-1]
        count = x.shape[-1]
        if self.has("drops the tail") and count > 1024:
            x = x[:, : count // 4 * 4]
        total = np.cumsum(x, axis=-1)[:, -1:] if self.has("serial") else x.sum(-1, keepdims=True)
        return total / (-(-count // 4) * 4 if self.has("divides by the padded length") else count)

    def normalised(self, x, eps):
        centred = x - self.mean(x) if self.centred else x
        spread = self.mean(self.stored(centred * centred, "half squares"))
        if self.has("one pass"):
            spread = self.mean(x * x) - self.mean(x) ** 2
        if self.has("unbiased"):
            spread = spread * (x.shape[-1] / max(x.shape[-1] - 1, 1))
        scale = 1 / np.sqrt(self.stored(spread + eps * (not self.has("no eps")), "half eps"))
        if self.has("eps outside the root"):
            scale = 1 / (np.sqrt(spread) + eps)
        if self.has("eps as a floor"):
            scale = 1 / np.sqrt(np.maximum(spread, eps))
        if self.has("folds the mean in"):
            return x * scale - (x - centred) * scale, scale
        return centred * scale, scale

    def forward(self, x, *rest, eps=None):
        x, *rest = (array.astype(self.working) for array in (x, *rest))
        y, scale = self.normalised(x, self.eps if eps is None else eps)
        y = self.stored(y, "rounds each step")
        if rest:
            y = self.stored(y * rest[0], "rounds each step")
        if self.has("weight first"):
            y = self.stored(x * rest[0], "weight first") * scale
        if self.has("bias before the weight"):
            rest[1] = rest[1] * rest[0]
        return (y + rest[1] if rest[1:] else y).astype(self.dtype)

    def backward(self, dy, x, weight):
        dy, x, weight = (array.astype(self.working) for array in (dy, x, weight))
        y, scale = self.normalised(x, self.eps)
        g = self.stored(dy * weight, "rounds each step")
        summed = dy if self.has("sums without the weight") else g
        inner = g - y * self.mean(summed * y)
        if self.centred and not self.has("forgets the mean"):
            inner -= self.mean(summed)
        terms = [self.stored(dy * self.stored(y, "rounds each step"), "rounds each step"), dy]
        if self.has("half atomics"):
            terms = [np.cumsum(t.astype(self.dtype), axis=0)[-1:] for t in terms]
        rows = slice(1024 if self.has("sums 1,024 rows") else None)
        sums = [np.cumsum(t[rows], axis=0)[-1] for t in terms[: 1 + self.centred]]
        return tuple(result.astype(self.dtype) for result in (inner * scale, *sums))


def found(name, dtype, *steps, **params):
    norm = Norm(name, dtype, *steps)
    if name.endswith("backward"):
        return failures(name, "dy, x, w", norm.backward, dtype, **params)
    return failures(name, "x, w, b" if norm.centred else "x, w", norm.forward, dtype, **params)


NAMES = ["rms_norm", "layer_norm", "rms_norm_backward", "layer_norm_backward"]
EVERYWHERE = ["no eps", "eps outside the root", "eps as a floor", "unbiased", "drops the tail"]
FAULTS = {
    "rms_norm": [],
    "layer_norm": ["bias before the weight"],
    "rms_norm_backward": ["sums without the weight", "sums 1,024 rows"],
    "layer_norm_backward": ["sums without the weight", "forgets the mean"],
}


@pytest.mark.parametrize("dtype", floats.FLOATS)
@pytest.mark.parametrize("name", NAMES)
def test_sound_designs_pass_and_each_fault_is_caught(name, dtype):
    for steps in (), ("rounds each step", "serial"):
        assert list(found(name, dtype, *steps)) == [], steps
    faults = [*EVERYWHERE, "divides by the padded length", *FAULTS[name]]
    faults += ["one pass"] * (name == "layer_norm" or (name, dtype) == (NAMES[3], "float32"))
    if floats.format_of(dtype).bits == 16:
        faults += ["half sums", *["half atomics"] * name.endswith("backward")]
    if dtype == "float16":
        faults += ["half squares", *["weight first"] * (name == "rms_norm")]
    assert [fault for fault in faults if not next(found(name, dtype, fault), None)] == []


def test_an_eps_that_vanishes_in_half_is_caught():
    """https://github.com/deepspeedai/DeepSpeed/issues/581"""
    for name in ("layer_norm", "rms_norm"):
        assert list(found(name, "float16", eps=1e-12, brief=True)) == []
        kinds = {one[2] for one in found(name, "float16", "half eps", eps=1e-12, brief=True)}
        assert "spurious_nan" in kinds


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_a_row_whose_squares_overflow_is_still_judged(name):
    expected = ops.get(name).expect([np.float32([[3e19, -3e19]])])
    passing = [y for y in (1, 0, np.nan, 123) if expected.judge(np.float32([[y, -y]])).ok]
    assert passing == [1, 0, np.nan]


@pytest.mark.parametrize(
    "name, function, arrays",
    [
        ("rms_norm", lambda x: 0, {1}),
        ("rms_norm", lambda x, eps: 0, {1}),
        ("rms_norm", lambda x, weight, eps=1e-5: 0, {2}),
        ("rms_norm", lambda x, scale: 0, {2}),
        ("rms_norm", lambda x, weight=None: 0, {1, 2}),
        ("rms_norm", lambda *args: 0, {2}),
        ("layer_norm", lambda x, dim, out=None: 0, {1}),
        ("layer_norm", lambda *args: 0, {1}),
        ("layer_norm", lambda x, gamma, beta: 0, {3}),
        ("layer_norm", lambda x, w, bias=None: 0, {2, 3}),
    ],
)
def test_a_candidate_gets_the_arrays_that_it_names(name, function, arrays):
    cases = ops.get(name).for_candidate(function).cases("float32", brief=True)
    assert {len(case.args) for case in cases} == arrays


def test_a_float32_weight_stays_float32_beside_half_rows():
    x, weight = np.float16([[0.001, 1, 1, 1]]), np.float32([1e5, 1, 1, 1])
    norm = Norm("rms_norm", "float16")
    options = {"against": [], "dtype": "float16", "inputs": [(x, weight)]}
    assert lk.compare("rms_norm", lambda x, w: norm.forward(x, w), **options).ok
    assert not lk.compare("rms_norm", lambda x, w: norm.forward(x, np.float16(w)), **options).ok


def test_layer_norm_takes_its_weight_and_bias_from_the_inputs():
    args = np.float32([[1, 3]]), np.float32([2, 3]), np.float32([10, 20])
    op = ops.get("layer_norm", {"eps": 0}, inputs=[args])
    assert op.expect(args).want.tolist() == [[8, 23]]


def test_a_convention_is_asked_about_the_output_that_diverged():
    op = ops.get("rms_norm_backward")
    args = np.float32([[1e-39, 1], [1e-39, 1]]), np.ones((2, 2), "f"), np.ones(2, "f")
    verdict = op.outputs(args)["dweight"].judge(np.float32([0, 7]))
    assert op.convention("jax", args, verdict).tolist() == ["flushes subnormals to zero", ""]


def test_a_library_is_shown_on_the_arrays_that_the_candidate_takes():
    pytest.importorskip("torch")
    norm = Norm("layer_norm", "float32")
    result = lk.compare("layer_norm", lambda x, w, b: norm.forward(x, w, b), against=["torch"])
    mine, theirs = result.summary["results"]  # the candidate also gets the large cases
    assert result.ok and mine - theirs == 3 * (4097 + 65537)


@pytest.mark.parametrize("affine", [False, True])
def test_a_long_row_far_from_zero_may_have_a_wrong_mean_but_only_one(affine):
    """A serial sum of these is out by a deviation or so, and no element's budget could say more."""
    rng, count = np.random.default_rng(0), 2**16
    x = (1500 + rng.standard_normal((2, count))).astype(np.float32)
    rest = tuple(rng.standard_normal((2, count), np.float32)) if affine else ()

    def serial(x):
        centred = x - np.cumsum(x, -1)[:, -1:] / count
        return centred / np.sqrt(np.cumsum(centred**2, -1)[:, -1:] / count + 1e-5)

    def passes(y):
        op, got = ops.get("layer_norm", inputs=[(x, *rest)]), y * rest[0] + rest[1] if rest else y
        return op.in_view_of((x, *rest), op.outputs((x, *rest)), [got])[""].judge(got).ok

    right = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    assert passes(right) and passes(serial(x))
    without_a_tail = right * (np.arange(count) < count - 32)
    assert not any(map(passes, [0 * right, right[:, ::-1], without_a_tail, 2 * right]))
