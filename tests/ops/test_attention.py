"""Attention passes flash and plain designs, and its default cases catch one wrong step in each."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops
from tests.ops.finding import failures, truncated

NAME = "scaled_dot_product_attention"
LOG2E = 1.4426950408889634


def flipped(x):
    return x.swapaxes(-1, -2)


class Flash:
    """A kernel's steps, a tile of keys at a time. `has(step)` chooses a design, or a fault."""

    def __init__(self, dtype, *steps, tile=64):
        self.lowest = -5e4 if dtype == "float16" else -1e9
        self.dtype, self.has, self.tile = dtype, steps.__contains__, tile
        self.working = floats.format_of(dtype).accumulator.dtype

    def stored(self, x, step=None):
        if self.has("tf32") and step is None:
            return truncated(np.ascontiguousarray(x), 13)
        return x.astype(self.dtype).astype(self.working) if step is None or self.has(step) else x

    def operands(self, q, k, v):
        q, k, v = (self.stored(x.astype(self.working)) for x in (q, k, v))
        heads = np.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
        if self.has("heads wrap around"):
            heads = np.arange(q.shape[1]) % k.shape[1]
        return q, k[:, heads], v[:, heads]

    def scores(self, q, k, mask, is_causal, scale):
        """In base 2, and which of them count."""
        if self.has("scales the queries"):
            s = self.stored(q * (scale * LOG2E)) @ flipped(k)
        elif self.has("scales the keys"):
            s = q @ flipped(self.stored(k * (scale * LOG2E)))
        else:
            s = self.stored(q @ flipped(k), "half scores") * (scale * LOG2E)
        visible = np.ones(s.shape, bool)
        if is_causal:
            shift = s.shape[-1] - s.shape[-2] if self.has("aligned at the end") else 0
            visible &= np.tri(*s.shape[-2:], shift + self.has("sees one ahead"), dtype=bool)
        if mask is not None:
            mask = mask[:, :1] if self.has("one mask for all heads") else mask
            visible &= mask if mask.dtype == bool else mask != -np.inf
            s = s if mask.dtype == bool else s + mask.astype(self.working) * LOG2E
        return np.where(visible, s, self.lowest if self.has("a finite mask") else -np.inf), visible

    def scale(self, q, scale):
        return scale or (64 if self.has("one scale") else q.shape[-1]) ** -0.5

    def online(self, s, v):
        shape = (*s.shape[:-1], 1)
        top = np.full(shape, self.lowest if self.has("a finite start") else -np.inf, self.working)
        top = np.zeros_like(top) if self.has("starts at zero") else top
        total, y = np.zeros_like(top), np.zeros((*shape[:-1], v.shape[-1]), self.working)
        for start in range(0, s.shape[-1], self.tile):
            tile, values = s[..., start : start + self.tile], v[..., start : start + self.tile, :]
            new = np.maximum(top, tile.max(-1, keepdims=True))
            safe = new if self.has("subtracts -inf") else np.where(new == -np.inf, 0, new)
            p, shrink = np.exp2(tile - safe), np.exp2(top - safe)
            added = self.stored(p, "sums the rounded weights").sum(-1, keepdims=True)
            if self.has("counts the padding"):
                added += (self.tile - tile.shape[-1]) * np.exp2(-safe)
            total = self.stored(total * shrink + added, "a half divisor")
            y = y if self.has("does not rescale") else y * shrink
            y, top = self.stored(y + self.stored(p) @ values, "a half accumulator"), new
        divisor = total if self.has("divides by zero") else np.where(total == 0, 1, total)
        return y / divisor, np.where(total == 0, np.inf, top + np.log2(total))

    def forward(self, q, k, v, mask=None, is_causal=False, scale=None, **built_in):
        q, k, v = self.operands(q, k, v)
        s, visible = self.scores(q, k, mask, is_causal, self.scale(q, scale))
        if not self.has("reads unused slots"):
            v = np.where(visible.any(-2)[..., None], v, 0)
        if self.has("normalises first"):
            p = np.exp2(s - s.max(-1, keepdims=True))
            p = np.where(visible.any(-1, keepdims=True), p / p.sum(-1, keepdims=True), 0)
            return (self.stored(p) @ v).astype(self.dtype)
        y = self.online(s, v)[0]
        if self.has("fuses the scale"):
            exact = (q @ flipped(k)).max(-1, keepdims=True).astype(float) * np.float32(LOG2E / 8)
            p = self.stored(np.exp2(np.float32(exact - np.float32(exact))))
            y = y * p / p
        return y.astype(self.dtype)

    def product(self, a, b, fault):
        total = 0
        for n in range(0, a.shape[-1], self.tile):
            total = total + a[..., n : n + self.tile] @ b[..., n : n + self.tile, :]
            total = self.stored(total, fault)
        return total

    def backward(self, dy, q, k, v, mask=None, is_causal=False, scale=None, **built_in):
        shape, scale = k.shape, self.scale(q, scale)
        (q, k, v), dy = self.operands(q, k, v), self.stored(dy.astype(self.working))
        y, logsumexp = self.online(Flash(self.dtype).scores(q, k, mask, is_causal, scale)[0], v)
        s, _ = self.scores(q, k, mask, is_causal and not self.has("not causal again"), scale)
        p, dp = np.exp2(s - self.stored(logsumexp, "a half logsumexp")), dy @ flipped(v)
        inner = (dy * self.stored(y)).sum(-1, keepdims=True) * (not self.has("no row sums"))
        ds = self.stored(p * (dp - inner))
        dq = self.product(ds, k, "dq in half") * scale
        dk = self.product(flipped(ds), q, "dk in half") * (1 if self.has("dk unscaled") else scale)
        dv = self.product(flipped(self.stored(p)), dy, "dv in half")
        groups = [self.stored(x).reshape(*shape[:2], -1, *shape[2:]) for x in (dk, dv)]
        sums = [x[:, :, -1] if self.has("heads overwrite") else x.sum(2) for x in groups]
        return tuple(x.astype(self.dtype) for x in (dq, *sums))


def found(arrays, dtype, *steps, tile=64, **params):
    flash = Flash(dtype, *steps, tile=tile)
    if arrays.startswith("dy"):
        return failures(f"{NAME}_backward", arrays, flash.backward, dtype, **params)
    return failures(NAME, arrays, flash.forward, dtype, **params)


def check(arrays, dtype, designs, faults, **params):
    for steps in designs:
        assert list(found(arrays, dtype, *steps, **params)) == [], steps
    assert [one for one in faults if not next(found(arrays, dtype, one, **params), None)] == []


DESIGNS = [
    ("scales the queries",),
    ("scales the keys", "sums the rounded weights"),
    ("normalises first",),
]


@pytest.mark.parametrize("dtype", floats.FLOATS[:3])
def test_plain_attention(dtype):
    faults = ["a finite start", "starts at zero", "counts the padding", "does not rescale"]
    faults += ["one scale", "fuses the scale"]  # https://github.com/pytorch/pytorch/issues/121558
    # The half accumulator is https://github.com/ggml-org/llama.cpp/pull/17746.
    halves = ["half scores", "a half accumulator", "a half divisor"]
    check("q, k, v", dtype, DESIGNS, faults + (["tf32"] if dtype == "float32" else halves))
    for fault in halves[1:] if dtype != "float32" else ():
        assert all(next(found("q, k, v", dtype, fault, tile=tile), None) for tile in (16, 128))


@pytest.mark.parametrize("dtype, mask", [("float16", "mask"), ("float32", "bias")])
def test_masks(dtype, mask):
    faults = ["a finite mask", "subtracts -inf", "divides by zero", "one mask for all heads"]
    faults += ["reads unused slots"]  # https://github.com/Dao-AILab/flash-attention/issues/2374
    check(f"q, k, v, {mask}", dtype, DESIGNS, faults, brief=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_causal_attention_with_grouped_heads(dtype):
    faults = ["sees one ahead", "aligned at the end", "heads wrap around"]
    params = {"is_causal": True, "enable_gqa": True, "scale": 0.3, "brief": True}
    check("q, k, v", dtype, DESIGNS, faults, **params)


@pytest.mark.parametrize("arrays", ["q, k, v", "dy, q, k, v"])
def test_tf32_passes_where_it_is_declared(arrays):
    check(arrays, "float32", [("tf32",)], [], tf32=True, brief=True)


@pytest.mark.parametrize("dtype", floats.FLOATS[:3])
def test_gradients(dtype):
    faults = ["no row sums", "dk unscaled", "one scale"]
    faults += ["tf32"] if dtype == "float32" else ["dq in half", "dk in half", "dv in half"]
    check("dy, q, k, v", dtype, [(), ("scales the keys",)], faults)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_gradients_with_masks_and_grouped_heads(dtype):
    faults = ["not causal again", "heads overwrite", "one mask for all heads"]
    params = {"is_causal": True, "enable_gqa": True, "brief": True}
    check("dy, q, k, v, mask", dtype, [(), ("scales the keys",)], faults, **params)


@pytest.mark.parametrize("dtype", floats.FLOATS[:3])
def test_the_budget_of_a_long_row_stays_below_its_answer(dtype):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((1, 1, n, 32)).astype(dtype) for n in (4, 65536, 65536))
    expected, flash = ops.get(NAME).expect([q, k, v]), Flash(dtype, "scales the queries", tile=512)
    assert expected.judge(flash.forward(q, k, v)).ok
    assert not expected.judge(flash.forward(q, k[:, :, 1024:], v[:, :, 1024:])).ok


def test_inputs_may_have_any_leading_axes_grouped_heads_and_a_mask_that_broadcasts():
    v = np.float32([[1], [3], [8]])
    q, k, mask = np.ones((2, 4), "f"), np.zeros((3, 4), "f"), np.array([True, True, False])
    assert ops.get(NAME).expect([q, k, v, mask]).want.tolist() == [[2], [2]]
    args = np.ones((4, 1, 4), "f"), np.stack([k, k]), np.stack([v, 2 * v])
    assert ops.get(NAME, inputs=[args]).expect(args).want.ravel().tolist() == [4, 4, 8, 8]
    with pytest.raises(lk.LabkitError, match="3 heads of queries cannot share 2"):
        ops.get(NAME, inputs=[args]).expect([args[0][:3], *args[1:]])


def test_a_witness_keeps_its_head_size():
    flash = Flash("float32", "starts at zero")
    result = lk.compare(NAME, lambda q, k, v: flash.forward(q, k, v), against=[])
    assert {x.shape for x in result.divergences["input"].iloc[0]} == {(1, 1, 1, 64)}
    assert "is_causal=True" in str(result)
