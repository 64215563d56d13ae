"""One chain of causes through torch's ops, forward and backward, and the kernels between them."""

import gc
import math

import numpy as np
import pytest

import labkit as lk

torch = pytest.importorskip("torch")
nn, F, inf, nan = torch.nn, torch.nn.functional, math.inf, math.nan


def story(trace):
    events = trace.events
    names = (name.removeprefix("aten.").partition(".")[0] for name in events["instruction"])
    return list(zip(events["event"], names, strict=True))


def traced(function, *values, dtype=torch.float16):
    tensors = [torch.tensor(x, dtype=dtype) for x in values]
    with lk.trace() as trace:
        function(*tensors)
    return trace


class Attention(nn.Module):
    def __init__(self, relu):
        super().__init__()
        self.relu = relu

    def forward(self, x):
        scores = x @ x.T
        weights = scores.softmax(-1)
        return self.relu(weights @ x)


def model_with(relu):
    return nn.Sequential(nn.Identity(), nn.Sequential(Attention(relu)))


LARGE = [[300.0, 1], [1, 1]]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_product_the_softmax_and_the_relu_are_one_chain(mode):
    with mode():
        trace = traced(model_with(lambda h: torch.where(h > 0, h, 0)), LARGE)
    assert story(trace) == [("inf_born", "mm"), ("nan_born", "_softmax"), ("nan_lost", "where")]
    events = trace.events
    assert set(events["where"]) == {"1.0"} and events["source"][0] == "scores = x @ x.T"
    assert events["operands"][0] == (300, 300) and events["operands"][1] == (inf,)
    assert "would reach 9e+04" in repr(trace) and "◀ 2 nan_born" in trace._repr_html_()


def test_a_kernel_between_the_ops_is_part_of_the_chain():
    relu = lk.elementwise("x > (T)0 ? x : (T)0", "float16")
    trace = traced(model_with(relu), LARGE)
    assert [event for event, _ in story(trace)] == ["inf_born", "nan_born", "nan_lost"]
    assert "1 launch" in repr(trace) and "3 torch ops" in repr(trace)


def test_a_kernel_s_infinity_leads_to_an_op_s_nan_and_its_mask_to_nothing():
    square, mask = lk.elementwise("x * x"), lk.elementwise("logf(x)")
    with lk.trace() as trace:
        torch.as_tensor(mask([0.0, 1.0])).softmax(0)
        torch.as_tensor(square([1e30, 1.0])).softmax(0)
    assert story(trace) == [("inf_born", "mul"), ("nan_born", "_softmax")]
    assert "outside" not in repr(trace)


def test_an_event_in_backward_names_its_forward_line():
    class Length(nn.Module):
        def forward(self, x):
            return (x * x).sum().sqrt()

    model, x = nn.Sequential(Length()), torch.zeros(3, requires_grad=True)
    with lk.trace() as trace:
        model(x).backward()
    assert story(trace) == [("inf_born", "div"), ("nan_born", "mul")]
    assert set(trace.events["where"]) == {"0 (backward)"}
    assert set(trace.events["source"]) == {"return (x * x).sum().sqrt()"}


def test_a_nan_that_where_hides_is_an_event_only_once_backward_uses_it():
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    with lk.trace() as trace:
        y = torch.where(x > 0, x.sqrt(), 0)
        assert trace.events.empty
        y.sum().backward()
    assert story(trace) == [("nan_born", "sqrt")] and trace.events["operands"][0] == (-1,)


def overwritten(x):
    y = x.log()
    y[x < 0] = 0
    return y


def normalised(x):
    return x * torch.rsqrt(x.pow(2).mean() + 1e-3)


@pytest.mark.parametrize(
    "function, x, want",
    [
        (lambda x: x.float().pow(2).half(), [300], [("inf_born", "_to_copy")]),
        (lambda x: x.mul_(300), [300], [("inf_born", "mul_")]),
        (lambda x: x.log().sum().item(), [0], [("inf_born", "log")]),
        (normalised, [300, 1], [("inf_born", "pow")]),
        (lambda x: x / x.pow(2).sum().float().sqrt(), [300, 1], [("inf_born", "pow")]),
        (lambda x: x.sqrt().nan_to_num(), [-1], [("nan_born", "sqrt"), ("nan_lost", "nan_to_num")]),
        (lambda x: x.sqrt().argmax(), [-1, 2], [("nan_born", "sqrt"), ("nan_lost", "argmax")]),
        (lambda x: x.sqrt().relu(), [-1], [("nan_born", "sqrt")]),
        (lambda x: bool(x.sqrt().isnan().any()), [-1], [("nan_born", "sqrt")]),
        (lambda x: x.fmax(x.new_zeros(1)), [nan], [("nan_lost", "fmax")]),
        (lambda x: (x + x).softmax(0), [-65504], [("inf_born", "add"), ("nan_born", "_softmax")]),
        (lambda x: x * -inf, [0, 1], [("nan_born", "mul")]),
        (lambda x: x.masked_fill(x > 0, -inf).softmax(0), [1], [("nan_born", "_softmax")]),
        (lambda x: x + x.masked_fill(x < 9, -inf), [1, 6e4], [("inf_born", "add")]),
        (
            lambda x: torch.addmm(x.new_tensor([0, -inf]), x.T, x),
            [[300, 1]],
            [("inf_born", "addmm")],
        ),
        (lambda x: torch.empty_like(x).copy_(x) * 300, [300], [("inf_born", "mul")]),
        (
            lambda x: torch._foreach_mul([x[:1], x[1:]], 300),
            [nan, 300],
            [("inf_born", "_foreach_mul")],
        ),
        (lambda x: x.to(torch.float8_e4m3fnuz), [300], [("nan_born", "_to_copy")]),
    ],
)
def test_the_op_at_fault_is_named(function, x, want):
    assert story(traced(function, x)) == want


@pytest.mark.parametrize(
    "function, x",
    [
        (lambda x: x.masked_fill(x > 1, -inf).softmax(0), [1, 2]),
        (lambda x: x.masked_fill(x > 1, -inf).log_softmax(0), [1, 2]),
        (lambda x: (x + torch.full((2, 2), -inf).triu(1)).softmax(-1), [[1, 2], [3, 4]]),
        (lambda x: (x + x.log()).softmax(0), [0, 1]),
        (lambda x: (x + x.new_tensor([0, torch.finfo(x.dtype).min])).softmax(0), [1, -99]),
        (lambda x: x.masked_fill(x > 0, -inf).softmax(0).masked_fill(x > 0, 0), [1]),
        (lambda x: 1 / (1 + torch.exp(-x)), [-12, 1]),
        (lambda x: x / (1 + torch.exp(-x)), [-200, 1]),
        (lambda x: torch.where(x > 20, x, x.exp().log1p()), [30, 1]),
        (lambda x: x.nanmean() + x.masked_fill(x.isnan(), 0), [nan, 1]),
        (lambda x: torch.addmm(x * nan, x, x, beta=0), [[1]]),
        (lambda x: x + torch.finfo(x.dtype).min, [-99]),
        (overwritten, [-1, 1]),
    ],
)
def test_what_is_meant_or_harmless_is_no_event(function, x):
    assert story(traced(function, x)) == []


@pytest.mark.parametrize("garbage", [nan, inf, 6e4])
def test_garbage_is_no_event_and_what_replaces_it_can_be(garbage):
    with lk.trace() as trace:
        for _ in range(20):
            torch.full((2, 64), garbage, dtype=torch.float16)  # for the allocator to hand out again
            x = torch.empty(2, 64, dtype=torch.float16)
            (x * 300 - x).fmax(x.new_zeros(1))
            x[0] = 1
            (x * 300).sum()
        assert trace.events.empty and "outside" not in repr(trace)
        x[1] = 300
        x * 300
    assert story(trace) == [("inf_born", "mul")]


def test_an_empty_tensor_that_was_written_through_a_pointer_is_no_garbage():
    with lk.trace() as trace:
        x = torch.empty(8)
        x.numpy()[:] = -np.pi
        x.sqrt()
    assert story(trace) == [("nan_born", "sqrt")]


def test_a_nan_in_the_data_is_no_event_and_gets_no_all_clear():
    trace = traced(nn.Sequential(nn.Linear(2, 2)), [[nan, 1]], dtype=torch.float32)
    assert trace.events.empty and "came from outside" in repr(trace) and "in 0." in repr(trace)
    assert "No torch op" not in repr(trace)


def train(steps, dtype=torch.float32, **options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dtype=dtype)
    optimizer = torch.optim.Adam(layer.parameters(), **options)
    x, mask = torch.randn(2, 4, 8, dtype=dtype), torch.full((4, 4), -inf, dtype=dtype).triu(1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(layer(x, mask)[:, -1], torch.tensor([1, -100]))
        loss.backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1)
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sound_model_gives_no_event_and_the_same_loss(dtype):
    with lk.trace() as trace:
        loss = train(2, dtype)
    assert loss == train(2, dtype) and trace.events.empty
    assert repr(trace).startswith("No torch op") and "in backward" in repr(trace)
    assert {"self_attn", "linear1"} <= set(trace.magnitudes["where"])


@pytest.mark.parametrize("foreach", [False, True])
def test_an_epsilon_that_vanishes_is_found_in_the_optimizer(foreach):
    with lk.trace() as trace:
        assert math.isnan(train(2, torch.float16, foreach=foreach))
    first = trace.events.iloc[0]
    assert "addcdiv" in first["instruction"] and first["source"] == "optimizer.step()"


def test_memory_does_not_grow_with_the_steps():
    model, double = model_with(torch.relu), lk.elementwise("2 * x")
    x = torch.tensor(LARGE, dtype=torch.float16, requires_grad=True)

    def held_after(steps):
        for _ in range(steps):
            model(x).sum().backward()
            double([1.0])
        gc.collect()
        return len(gc.get_objects())

    with lk.trace():
        before = held_after(3)
        assert held_after(30) < before + 15


def test_the_plot_shows_the_overflow_coming():
    def grow(x):
        for _ in range(6):
            x = x * 10

    trace = traced(grow, [1])
    assert trace.magnitudes["largest"].tolist() == [10, 100, 1000, 10_000, inf, inf]
    assert "first infinity" in trace.plot().get_title(loc="left")
    assert "nearest to its limit" in traced(grow, [1e-3]).plot().get_title(loc="left")
    with pytest.raises(lk.LabkitError, match="nothing to plot"):
        traced(lambda: None).plot()


def test_what_was_not_seen_gets_no_all_clear_and_the_hooks_are_removed():
    with pytest.raises(RuntimeError), lk.trace() as trace:
        torch.ones(2).to_sparse() * 2
        nn.Linear(3, 3)(torch.ones(2))
    assert "could not be looked into" in repr(trace) and "ended in an error" in repr(trace)
    assert not nn.modules.module._global_forward_hooks and "No torch op" not in repr(trace)
