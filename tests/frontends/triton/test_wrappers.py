"""The PyTorch code around a kernel finds a card inside the block, and none after it."""

import threading
from unittest import mock

import pytest
import torch
import triton
from torch.utils.checkpoint import checkpoint

import labkit as lk
from labkit import arrays, emulate
from labkit.frontends import emulation

from . import kernels

pytestmark = pytest.mark.xdist_group("triton")


@pytest.fixture
def card():
    with emulate("A100"):
        yield


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2),
        lambda: torch.ones(2).cuda(),
        lambda: torch.ones(2, pin_memory=True).to("cuda:0", torch.float32, non_blocking=True),
        lambda: torch.ones(2).to(device=0),
        lambda: torch.ones(2).cpu().to(torch.zeros(1, device="cuda")),
        lambda: torch.tensor([1.0, 1.0], device=torch.device("cuda")),
        lambda: torch.rand(2, device="cuda", generator=torch.Generator("cuda")).ceil(),
        lambda: torch.nn.LayerNorm(2).cuda().weight,
        lambda: torch.nn.LayerNorm(2).to("cuda").weight,
        lambda: torch.nn.LayerNorm(2, device="cuda").weight,
        lambda: torch.ones(2, device=triton.runtime.driver.active.get_active_torch_device()),
    ],
)
def test_a_tensor_gets_to_the_card_in_any_way(card, make):
    x = make()
    assert (x.is_cuda, x.device, x.get_device()) == (True, torch.device("cuda:0"), 0)
    assert kernels.add(x, x).cpu().numpy().tolist() == [2, 2]
    assert not arrays.is_on_gpu(x)


def test_the_default_device_may_be_the_card(card):
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
    torch.set_default_device("cuda")
    try:
        assert torch.ones(1).is_cuda
    finally:
        torch.set_default_device(None)


def test_a_move_copies_and_staying_does_not(card):
    host = torch.zeros(2)
    x = host.cuda()
    before = x.cpu()
    x += 1
    assert (host.tolist(), before.tolist()) == ([0, 0], [0, 0])
    leaf = (2 * x).requires_grad_()
    assert leaf.cuda() is leaf and leaf.to("cuda") is leaf and host.to(x.device) is host
    assert before.cpu() is before and not (2 * before).is_cuda and before.cuda().is_cuda


@pytest.mark.parametrize(
    "double",
    [
        kernels.Double.apply,
        kernels.double,
        lambda x: checkpoint(kernels.Double.apply, x, use_reentrant=True),
    ],
    ids=["autograd.Function", "custom_op", "checkpoint"],
)
def test_kernels_run_forward_and_backward(card, double):
    x = torch.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    (double(x) ** 2).sum().backward()
    assert x.grad.tolist() == [8, 16]
    torch.optim.AdamW([x], lr=1, weight_decay=0).step()
    torch.testing.assert_close(x, torch.tensor([0.0, 1.0]))


def test_autocast_for_the_card_applies(card):
    x = torch.ones(1, 1, device="cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and (x @ x).dtype == torch.float16
        assert kernels.Double.apply(x @ x).dtype == torch.float32


def test_the_card_describes_itself(card):
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert (properties.multi_processor_count, properties.major) == (108, 8)
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)
    assert torch.cuda.get_device_name(0) == "NVIDIA A100 (emulated)"
    with torch.cuda.stream(torch.cuda.Stream()), mock.patch("torch.cuda.is_available", bool):
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()


def test_the_card_is_the_default_arch_of_a_kernel():
    source = "__global__ void k(int* out) { *out = __CUDA_ARCH__; }"
    with emulate("L40S"):
        made, chosen = lk.Kernel(source), lk.Kernel(source, arch="sm_75")
    got = [kernel.launch(1, 1, (lk.out(()),), device="cpu") for kernel in (made, chosen)]
    assert got == [890, 750]


def state():
    owners = torch, torch.autograd, torch.amp.autocast, triton.runtime.Autotuner
    return (
        [
            {name: value for name, value in vars(owner).items() if callable(value)}
            for owner in owners
        ],
        vars(triton.runtime.driver).copy(),
        (type(torch.cuda), torch.cuda.is_available(), torch.version.cuda, torch.ones(1).device),
    )


def test_everything_is_undone_after_an_error():
    before = state()
    with pytest.raises(lk.KernelFault), emulate("H100"), emulate("A100"):
        x = torch.ones(2, device="cuda")
        kernels.add(x, x, n=3)
    assert state() == before and not x.is_cuda


def test_blocks_in_two_threads_may_end_in_any_order():
    before, inside, may_end, got = state(), threading.Event(), threading.Event(), []

    def work():
        with emulation.if_needed("cpu"):
            inside.set()
            may_end.wait()
            got.append(kernels.add(torch.ones(2), torch.ones(2)).tolist())

    with emulate("A100"):
        (thread := threading.Thread(target=work)).start()
        inside.wait(60)
    may_end.set()
    thread.join()
    assert got == [[2, 2]] and state() == before


def test_an_unknown_card_and_the_interpreter_are_refused(monkeypatch):
    before = state()
    with pytest.raises(lk.ArgumentError, match=r"A100 \(sm_80\)"), emulate("V100"):
        pass
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(lk.ArgumentError, match="TRITON_INTERPRET"), emulate("H100"):
        pass
    assert state() == before


def test_a_reference_in_half_sums_in_float_as_on_a_card(card):
    norm = torch.nn.LayerNorm(2, device="cuda", dtype=torch.bfloat16)
    y = norm(torch.ones(20_000, 2, dtype=torch.bfloat16))
    y.sum().backward()
    assert y.dtype == torch.bfloat16 and norm.bias.grad.tolist() == [19_968] * 2


def test_ops_are_as_wide_as_on_a_card(card):
    x = torch.tensor([[2048.0, 1.0]], dtype=torch.float16, device="cuda")
    assert torch.mm(x, torch.ones_like(x).T, out_dtype=torch.float32).item() == 2049
    with torch.autocast("cuda"):
        assert (x.sum().item(), x.softmax(-1).dtype, (x**2).max().item()) == (
            2049,
            torch.float32,
            2**22,
        )
    assert x.sum().item() == 2048


def test_a_training_loop_runs(card, tmp_path):
    weight = torch.nn.Parameter(torch.ones(2, device="cuda"))
    optimiser, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler()
    with torch.random.fork_rng(devices=[weight.device]):
        scaler.scale(torch.compile(kernels.Double.apply)(weight).sum()).backward()
    assert weight.grad.tolist() == [2 * 2**16] * 2
    scaler.step(optimiser)
    torch.save(weight, tmp_path / "weight.pt")
    assert torch.load(tmp_path / "weight.pt", map_location="cuda").tolist() == [-1, -1]


def test_an_old_triton_is_refused_but_stops_no_study(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    with pytest.raises(lk.LabkitError, match=r"triton>=3\.5"), emulate("H100"):
        pass
    with emulation.if_needed("cpu"):
        assert not torch.cuda.is_available()
