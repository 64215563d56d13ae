"""Whole numbers multiply exactly, so code that others wrote shows any fault in a layout."""

import numpy as np
import pytest

import labkit as lk

from .forms import Form
from .wmma import SIDE, WMMAS

pytestmark = pytest.mark.xdist_group("tensor cores")


def whole_numbers(*shape, seed, signed=True):
    return np.random.default_rng(seed).integers(-3 * signed, 4, shape)


@pytest.mark.parametrize("wmma", WMMAS, ids=lambda wmma: wmma.name)
def test_wmma(device, needs_sm, wmma):
    needs_sm(wmma.sm)
    a, b, c = (whole_numbers(SIDE, SIDE, seed=i, signed=wmma.factors != "u8") for i in range(3))
    got = wmma.run(*map(np.ndarray.astype, (a, b, c), wmma.dtypes))
    want = np.full(got.shape, 99)
    for (m, n, k), (by_rows, by_columns) in zip(wmma.shapes, want, strict=True):
        by_rows[:m, :n] = a[:m, :k] @ b[:n, :k].T + c[:m, :n]
        by_columns[:n, :m] = (a[:k, :m].T @ b[:k, :n]).T + c[:n, :m]
    assert np.array_equal(got, want)


@pytest.mark.parametrize(
    "literals, sign, keeps_c, transposes",
    [("1, -1, 1, 0", -1, 1, False), ("0, -1, -1, 0", 1, 0, False), ("1, 1, 1, 1", 1, 1, True)],
)
def test_the_options_of_wgmma(literals, sign, keeps_c, transposes):
    form = Form("m64n16k16.f32.f16.f16", 90)
    kernel = lk.Kernel(form.source.replace("1, 1, 1, 0;", f"{literals};"), arch="H100")
    a, b, c = (whole_numbers(rows, 16, seed=seed) for seed, rows in enumerate((64, 16, 64)))
    stored = b.reshape(2, 8, 2, 8).swapaxes(1, 3) if transposes else b  # each core on its own
    got = c.astype(np.float32)
    words = (np.ascontiguousarray(x, np.float16).view(np.uint32) for x in (a, stored))
    kernel.launch(1, 128, (*words, got.view(np.uint32)), device="cpu")
    assert np.array_equal(got, sign * a @ b.T + keeps_c * c)


QUAD_PAIRS = """
#include <cuda_fp16.h>
__global__ void k(const half (*a)[8][4], const half (*b)[8][4], float (*c)[8][8]) {
  int t = threadIdx.x, pair = t / 4 % 4, upper = t / 16 * 4;
  union { half h[4]; unsigned r[2]; } x, y;
  float z[8];
  for (int i = 0; i < 4; i++) {
    x.h[i] = ALONG_K ? a[pair][upper + t % 4][i] : a[pair][upper + i][t % 4];
    y.h[i] = ALONG_K ? b[pair][upper + t % 4][i] : b[pair][upper + i][t % 4];
  }
  auto at = [&](int i) { return &c[pair][upper + (t & 1) + (i & 2)][(i & 5) + (t & 2)]; };
  for (int i = 0; i < 8; i++) z[i] = *at(i);
  asm("mma.sync.aligned.m8n8k4.LAYOUTS.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7},"
      "{%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
      : "+f"(z[0]), "+f"(z[1]), "+f"(z[2]), "+f"(z[3]), "+f"(z[4]), "+f"(z[5]), "+f"(z[6]),
        "+f"(z[7]) : "r"(x.r[0]), "r"(x.r[1]), "r"(y.r[0]), "r"(y.r[1]));
  for (int i = 0; i < 8; i++) *at(i) = z[i];
}"""


@pytest.mark.parametrize("layouts", ["row.col", "col.row"])
def test_volta_s_four_products(device, layouts):
    source = QUAD_PAIRS.replace("LAYOUTS", layouts).replace("ALONG_K", str(int(layouts[0] == "r")))
    a, b, c = (whole_numbers(4, 8, side, seed=seed) for seed, side in enumerate((4, 4, 8)))
    got = c.astype(np.float32)
    lk.Kernel(source).launch(1, 32, (a.astype(np.float16), b.astype(np.float16), got))
    assert np.array_equal(got, a @ b.swapaxes(1, 2) + c)


@pytest.fixture
def kernels(monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    from .kernels import triton_kernels

    return triton_kernels


def operands(m, n, k, dtype):
    import torch

    a, b = whole_numbers(m, k, seed=0), whole_numbers(k, n, seed=1)
    return *(torch.from_numpy(x).to(getattr(torch, dtype)) for x in (a, b)), a @ b


@pytest.mark.parametrize(
    "card, dtype, result, orders, tile, stages, instruction",
    [
        ("A100", "float16", "float32", "CC", (64, 32, 32), 3, "m16n8k16"),
        ("A100", "bfloat16", "float32", "FF", (32, 32, 16), 2, "ldmatrix"),
        ("A100", "float32", "float32", "CC", (32, 32, 16), 4, "tf32"),
        ("A100", "int8", "int32", "CF", (32, 32, 64), 1, "s8"),
        ("A100", "float64", "float64", "CC", (16, 16, 16), 2, "f64.f64"),
        ("L40S", "float8_e4m3fn", "float32", "CF", (32, 32, 32), 3, "e4m3"),
        ("H100", "float16", "float32", "CC", (64, 128, 64), 3, "wgmma"),
        ("H100", "float16", "float16", "FF", (128, 16, 32), 2, "wgmma"),
        ("H100", "bfloat16", "float32", "FC", (64, 32, 16), 4, "wgmma"),
        ("H100", "float16", "float32", "CC", (64, 16, 16), 1, "wgmma"),
        ("H100", "float32", "float32", "CF", (64, 32, 16), 2, "wgmma"),
        ("H100", "float8_e5m2", "float32", "CF", (64, 32, 128), 3, "wgmma"),
        ("H100", "int8", "int32", "CF", (64, 32, 32), 2, "wgmma"),
    ],
)
def test_triton_s_dot(kernels, card, dtype, result, orders, tile, stages, instruction):
    import torch

    m, n, k = 80, 144, 208
    *pair, want = operands(m, n, k, dtype)
    a, b = (x if o == "C" else x.T.contiguous().T for x, o in zip(pair, orders, strict=True))
    c = torch.zeros(m, n, dtype=getattr(torch, result))
    grid = -(-m // tile[0]), -(-n // tile[1])
    with lk.emulate(card), lk.trace() as trace:
        compiled = kernels.matmul[grid](
            a, b, c, m, n, k, *a.stride(), *b.stride(), *tile, num_stages=stages
        )
    assert instruction in compiled.asm["ptx"]
    assert np.array_equal(c, want)
    assert not len(trace.events)


@pytest.mark.parametrize("card", ["A100", "H100"])
def test_a_product_of_a_product(kernels, card):
    import torch

    a, b, c = (whole_numbers(64, 64, seed=seed) for seed in range(3))
    got = torch.zeros(64, 64)
    with lk.emulate(card):
        kernels.chained[(1,)](*(torch.from_numpy(x).half() for x in (a, b, c)), got, 64)
    assert np.array_equal(got, a @ b.T @ c)


@pytest.mark.parametrize(
    "dtype, tile, adds",
    [
        ("float16", (64, 64, 64), False),
        ("bfloat16", (64, 32, 16), True),
        ("float32", (64, 16, 16), False),
    ],
)
def test_tensor_copies_with_maps_from_the_host(kernels, dtype, tile, adds):
    import torch
    from triton.tools.tensor_descriptor import TensorDescriptor

    (m, n, k), (M, N, K) = (70, 72, 200), tile
    a, b, want = operands(m, n, k, dtype)
    c = torch.ones(m, n)
    with lk.emulate("H100"), lk.trace() as trace:
        boxes = (a, [M, K]), (b, [K, N]), (c, [M, N])
        maps = [TensorDescriptor.from_tensor(*box) for box in boxes]
        compiled = kernels.described[-(-m // M), -(-n // N)](*maps, k, *tile, adds)
    assert "bulk.tensor" in compiled.asm["ptx"]
    assert np.array_equal(c, want + adds)
    assert not len(trace.events)


def test_tensor_copies_with_maps_made_in_the_kernel(kernels):
    import torch
    import triton

    a, b, want = operands(70, 72, 200, "float16")
    c = torch.zeros(70, 72)
    with lk.emulate("H100"):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8))
        kernels.self_described[2, 3](a, b, c, 70, 72, 200, 64, 32, 32)
    assert np.array_equal(c, want)
