"""A default `compare` of a block softmax, with and without its check for races, and its memory."""

import itertools
import tracemalloc
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np

import labkit as lk
from benchmarks.measure import Row, best
from labkit.study.compare import probes

SOFTMAX = """
template <class F> __device__ float across(float v, F both) {
  __shared__ float each[4];
  for (int d = 16; d; d /= 2) v = both(v, __shfl_xor_sync(~0u, v, d));
  if (threadIdx.x % 32 == 0) each[threadIdx.x / 32] = v;
  __syncthreads();
  return both(both(each[0], each[1]), both(each[2], each[3]));
}
__global__ void softmax(const float* x, float* y, int n) {
  x += ROW * n, y += ROW * n;
  float top = -INFINITY, total = 0;
  for (int i = threadIdx.x; i < n; i += 128) top = fmaxf(top, x[i]);
  top = across(top, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < n; i += 128) total += expf(x[i] - top);
  total = across(total, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < n; i += 128) y[i] = expf(x[i] - top) / total;
}""".replace("ROW", "(size_t)blockIdx.x")


def rows() -> Iterator[Row]:
    softmax = lk.Kernel(SOFTMAX).bind(
        lambda x: dict(
            grid=x.size // x.shape[-1], block=128, args=(x, lk.out(x.shape), x.shape[-1])
        )
    )

    def compare(seed: int = 0) -> None:
        installed = ["numpy", "cupy"]  # the libraries of a plain install
        lk.compare("softmax", {"mine": softmax}, installed, seed=seed, device="cpu").assert_ok()

    seeds = itertools.count(1)
    afresh = best(lambda: compare(next(seeds)), 3)
    yield Row("compare a block softmax, with NumPy and CuPy", afresh, target="1 s")
    again = best(compare, 3)
    with patch.object(probes, "observe"):
        unobserved = best(compare, 3)
    work = "compare it again, on the same cases"
    yield Row(work, again, "no race check", unobserved, target="1.5")

    x = np.random.default_rng(0).standard_normal(2**24, np.float32)
    tracemalloc.start()
    lk.compare("exp", np.exp, against=[], inputs=[x]).assert_ok()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield Row("compare exp on 2^24 elements, peak memory", peak, "the input", x.nbytes, "B")
