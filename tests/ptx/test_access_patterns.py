"""Every pattern of addresses and lanes moves the same data, whichever fast path it takes."""

import numpy as np
import pytest

import labkit as lk

SIZE = 80
SOURCE = """__global__ void k(const T* x, T* y, const int* from, const int* to) {
  __shared__ T a[SIZE], b[SIZE];
  const int t = threadIdx.x, f = from[t], o = to[t];
  for (int i = t; i < SIZE; i += 32) a[i] = x[i], b[i] = y[i];
  __syncthreads();
  if (o >= 0) b[o] = a[f], y[SIZE + o] = x[f];
  __syncthreads();
  for (int i = t; i < SIZE; i += 32) y[i] = b[i];
}""".replace("SIZE", str(SIZE))
LANE = np.arange(32)
PATTERNS = [LANE, LANE + SIZE - 32, LANE * 2, LANE[::-1], LANE // 16 * 16 + 60, LANE * 0 + SIZE - 1]


@pytest.mark.parametrize("type_, size", [("char", 1), ("short2", 4), ("int", 4), ("int4", 16)])
def test_loads_and_stores_in_any_pattern(type_, size):
    kernel, rng = lk.Kernel(f"typedef {type_} T;{SOURCE}"), np.random.default_rng(0)
    dtype = {"char": "i1", "short2": "i2"}.get(type_, "i4")
    x = rng.integers(1, 100, (SIZE, size // np.dtype(dtype).itemsize), dtype)
    for source in PATTERNS:
        for target in PATTERNS:
            for running in (LANE >= 0, LANE % 3 == 1):
                y, want = np.zeros((2, *x.shape), dtype), np.zeros_like(x)
                for lane in LANE[running]:
                    want[target[lane]] = x[source[lane]]
                indices = np.int32(np.where(running, [source, target], -(10**6)))
                kernel.launch(1, 32, [x, y, *indices], device="cpu")
                assert np.array_equal(y, [want, want])
    with pytest.raises(lk.KernelFault, match=r"thread \(31, 0, 0\).* out of bounds"):
        kernel.launch(1, 32, [x, y, np.int32(LANE + SIZE - 31), np.int32(LANE)], device="cpu")
