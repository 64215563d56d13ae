"""Time matrix products on the CPU's tensor cores, and how long their kernels take to get ready."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec

import numpy as np
from scipy.special import softmax

import labkit as lk
from benchmarks.measure import Row, best, in_new_process

SIDE = 1024

# A block of four warps makes 64 by 64 of the result, from tiles that cp.async fetches in turn.
TILED = """
#include <cuda_pipeline_primitives.h>
#include <mma.h>
using namespace nvcuda::wmma;

__global__ void matmul(const half* a, const half* b, float* c, int n) {
  __shared__ __align__(32) half x[2][64][64], y[2][64][64];
  int top = blockIdx.y * 64, left = blockIdx.x * 64, warp = threadIdx.x / 32;
  auto fetch = [&](int k) {
    for (int row = threadIdx.x / 8, column = threadIdx.x % 8 * 8; row < 64; row += 16) {
      __pipeline_memcpy_async(&x[k / 64 % 2][row][column], a + (top + row) * n + k + column, 16);
      __pipeline_memcpy_async(&y[k / 64 % 2][row][column], b + (k + row) * n + left + column, 16);
    }
  };
  fragment<accumulator, 16, 16, 16, float> sums[4];
  for (auto& sum : sums) fill_fragment(sum, 0);
  fetch(0);
  for (int k = 0; k < n; k += 64) {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    if (k + 64 < n) fetch(k + 64);
    for (int step = 0; step < 64; step += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> p;
      fragment<matrix_b, 16, 16, 16, half, row_major> q;
      load_matrix_sync(p, &x[k / 64 % 2][warp * 16][step], 64);
      for (int i = 0; i < 4; i++) {
        load_matrix_sync(q, &y[k / 64 % 2][step][i * 16], 64);
        mma_sync(sums[i], p, q, sums[i]);
      }
    }
  }
  for (int i = 0; i < 4; i++)
    store_matrix_sync(c + (top + warp * 16) * n + left + i * 16, sums[i], n, mem_row_major);
}"""


def prepared(name: str, card: str, side: int) -> tuple[Callable[[], object], Callable[[], None]]:
    """A launch, and a check of its result."""
    rng, columns = np.random.default_rng(0), 64 if name == "Triton attention" else side
    a, b, v = rng.normal(size=(3, side, columns)).astype(np.float16)
    c = np.zeros(a.shape, np.float32)

    def check() -> None:
        x, y = a[-1].astype(float), b.astype(float)
        want = softmax(y @ x / 8) @ v if name == "Triton attention" else x @ y
        np.testing.assert_allclose(c[-1], want, atol=1e-2)

    if name == "wmma matmul":
        kernel = cache(lambda: lk.Kernel(TILED, arch=card))
        return lambda: kernel().launch((side // 64,) * 2, 128, (a, b, c, side), device="cpu"), check

    import torch

    from benchmarks import tensor_cores_triton as kernels

    x, y, values, out = map(torch.from_numpy, (a, b, v, c))

    def launch() -> None:
        with lk.emulate(card):
            if name == "Triton attention":
                kernels.attention[(side // 128,)](x, y, values, out, side, 128, 64, 64)
            else:
                kernels.matmul[side // 128, side // 128](x, y, out, side, 128, 128, 64)

    return launch, check


FIRST_RESULT = """
import time
from benchmarks.tensor_cores import prepared
launch, _ = prepared({name!r}, {card!r}, 128)
start = time.perf_counter()
launch()
print(time.perf_counter() - start)
"""


def rows() -> Iterator[Row]:
    a = np.ones((SIDE, SIDE), np.float32)
    blas = best(lambda: a @ a, repeat=5)
    names = ["wmma matmul", *["Triton matmul", "Triton attention"] * bool(find_spec("triton"))]
    for name, card in itertools.product(names, ("A100", "H100")):
        if "matmul" in name:
            launch, check = prepared(name, card, SIDE)
            seconds = best(launch, repeat=3)
            check()
            yield Row(
                f"{name} as {card}, float16 1024^3", seconds, "NumPy's float32", blas, target="1 s"
            )
        (first,) = in_new_process(FIRST_RESULT.format(name=name, card=card), cold=True)
        yield Row(f"{name} as {card}, from source to a first result", first, target="3 s")
