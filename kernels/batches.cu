// RMS norm with a block to each row. Contract: a row's result does not depend on the other rows.
#include "common.cuh"

// Wrong on purpose: with many rows, narrow teams keep more of them in flight, and add in another order.
__device__ inline unsigned rms_norm_tuned(unsigned rows) { return rows < 256 ? 256 : 64; }

// The same team for a row, whoever else is in the batch.
__device__ inline unsigned rms_norm_pinned(unsigned rows) { return 256; }

template <class T, auto team_for> __global__ void rms_norm(const T* x, T* got, size_t n, float eps) {
    x += blockIdx.x * n, got += blockIdx.x * n;
    unsigned team = min(team_for(gridDim.x), blockDim.x);
    float squares = 0;
    if (threadIdx.x < team)
        for (size_t i = threadIdx.x; i < n; i += team) squares += float(x[i]) * float(x[i]);
    float scale = rsqrtf(block_sum(squares) / n + eps);
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) got[i] = scale * float(x[i]);
}
