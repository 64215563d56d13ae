"""Time matrix products on the CPU's tensor cores, and how long their kernels take to get ready."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import numpy as np
from scipy.special import softmax

import labkit as lk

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

    import tensor_cores_triton as kernels
    import torch

    x, y, values, out = map(torch.from_numpy, (a, b, v, c))

    def launch() -> None:
        with lk.emulate(card):
            if name == "Triton attention":
                kernels.attention[(side // 128,)](x, y, values, out, side, 128, 64, 64)
            else:
                kernels.matmul[side // 128, side // 128](x, y, out, side, 128, 128, 64)

    return launch, check


def timed(run: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock, and of this process's and its children's CPU time."""
    before = np.array([time.perf_counter(), time.process_time() + sum(os.times()[2:4])])
    run()
    return np.array([time.perf_counter(), time.process_time() + sum(os.times()[2:4])]) - before


def measure(name: str, card: str) -> None:
    first = timed(prepared(name, card, 128)[0])
    launch, check = prepared(name, card, SIDE)
    launch()
    later = np.min([timed(launch) for _ in range(3)], axis=0)
    check()
    products = 2 * 64 * SIDE**2 if name == "Triton attention" else SIDE**3
    print(
        f"{name:17}{card}  ready in {first[0]:5.2f} s ({first[1]:.2f} of CPU), then "
        f"{later[0]:.3f} s: {later[1] / products * 1e9:.2f} ns of CPU a multiply-add"
    )


def main() -> None:
    """Each kernel gets a new process and empty caches."""
    names = ["wmma matmul", *["Triton matmul", "Triton attention"] * bool(find_spec("triton"))]
    for name, card in itertools.product(names, ("A100", "H100")):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"LABKIT_CACHE": folder, "TRITON_CACHE_DIR": folder}
            fresh = os.environ | caches | {"TRITON_DEFAULT_FP_FUSION": "1"}
            subprocess.run([sys.executable, __file__, name, card], env=fresh, check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
