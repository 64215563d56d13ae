"""`compare("matmul")` passes a sound tensor-core kernel on every card, and no half accumulator."""

import numpy as np
import pytest

import labkit as lk

SOURCE = r"""
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;

template <class T, class Sum>
__global__ void product(const T* a, const T* b, float* c, int m, int k, int n) {
  __shared__ __align__(32) T left[256], right[256];
  __shared__ __align__(32) Sum result[256];
  int top = blockIdx.x * 16, side = blockIdx.y * 16;
  fragment<matrix_a, 16, 16, 16, T, row_major> x;
  fragment<matrix_b, 16, 16, 16, T, row_major> y;
  fragment<accumulator, 16, 16, 16, Sum> sum;
  fill_fragment(sum, 0);
  for (int start = 0; start < k; start += 16) {
#pragma unroll 1
    for (int e = threadIdx.x; e < 256; e += 32) {
      int i = e / 16, j = e % 16;
      left[e] = top + i < m && start + j < k ? a[(top + i) * k + start + j] : T(0.f);
      right[e] = start + i < k && side + j < n ? b[(start + i) * n + side + j] : T(0.f);
    }
    __syncthreads();
    load_matrix_sync(x, left, 16);
    load_matrix_sync(y, right, 16);
    mma_sync(sum, x, y, sum);
    __syncthreads();
  }
  store_matrix_sync(result, sum, 16, mem_row_major);
  __syncthreads();
#pragma unroll 1
  for (int e = threadIdx.x; e < 256; e += 32)
    if (top + e / 16 < m && side + e % 16 < n) c[(top + e / 16) * n + side + e % 16] = result[e];
}
"""


def compared(card, dtype, accumulator):
    operand = {"float16": "__half", "bfloat16": "__nv_bfloat16"}[dtype]
    kernel = lk.Kernel(SOURCE, f"product<{operand}, {accumulator}>", arch=card)

    def plan(a, b):
        (m, k), n = a.shape, b.shape[1]
        out = lk.out((m, n), np.float32)
        return {"grid": (-(-m // 16), -(-n // 16)), "block": 32, "args": (a, b, out, m, k, n)}

    return lk.compare("matmul", kernel.bind(plan), against=[], dtype=dtype, device="cpu")


@pytest.mark.parametrize(
    "card, dtype",
    [("A100", "float16"), ("L40S", "bfloat16"), ("H100", "bfloat16"), ("B200", "float16")],
)
def test_a_float32_accumulator_passes(card, dtype):
    compared(card, dtype, "float").assert_ok()


def test_a_half_accumulator_is_caught():
    assert "inaccurate" in set(compared("H100", "float16", "__half").divergences["kind"])
