"""Triton kernels and their wrappers, written as for a GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def add(x, y, n=None):
    assert x.is_cuda and x.device.type == "cuda" and x.device == y.device
    n = x.numel() if n is None else n
    out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    with torch.cuda.device(x.device):
        add_kernel[(triton.cdiv(n, 128),)](x.contiguous(), y.contiguous(), out, n, BLOCK=128)
    torch.cuda.synchronize()
    return out


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})
@triton.jit(do_not_specialize=["down", "across", "n"])
def softmax_kernel(x, out, down, across, n, SHIFT: tl.constexpr, BLOCK: tl.constexpr):
    i, row = tl.arange(0, BLOCK), tl.program_id(0)
    values = tl.load(x + row * down + i * across, i < n, other=-float("inf")).to(tl.float32)
    if SHIFT:
        values -= tl.max(values)
    powers = tl.exp(values)
    tl.store(out + row * n + i, powers / tl.sum(powers), i < n)


def softmax(x, shift=True):
    assert x.is_cuda
    rows = x.reshape(-1, x.shape[-1])
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    softmax_kernel[(len(rows),)](rows, out, *rows.stride(), rows.shape[1], shift)
    return out


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x):
        return add(x, x)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, gradient):
        return add(gradient, gradient)


@torch.library.custom_op("labkit_tests::double", mutates_args=(), device_types="cuda")
def double(x: torch.Tensor) -> torch.Tensor:
    return add(x, x)


double.register_autograd(lambda ctx, gradient: double(gradient))


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (16, 32, 64, 128)],
    key=[],
    prune_configs_by={"early_config_prune": lambda configs, args, **_: configs[1:]},
)
@triton.jit
def tuned_kernel(count, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 32)
    tl.atomic_add(count, BLOCK)


@triton.jit
def multiply_add_kernel(out, a, b, c):
    tl.store(out, a * b + c)


@triton.jit
def assorted_kernel(out, pair, nothing, flag, big, half: tl.float16, table):
    stored = tl.load(table).to(tl.pointer_type(tl.float32))
    for i in tl.static_range(5):
        value = (tl.load(pair[0]) * pair[1], flag, big, half, tl.load(stored))[i]
        tl.store(out + i, value.to(tl.float64))


@triton.jit
def copy_tile_kernel(source, out, ROWS: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [ROWS, 16], [16, 1], [ROWS, 16])
    target.store([0, 0], source.load([2, 8]))


@triton.jit
def count_kernel(count):
    tl.store(count, tl.load(count) + 1)  # a race on purpose
