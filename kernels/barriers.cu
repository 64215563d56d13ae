// Softmax with a block to each row. Contract: the result does not depend on which warp runs first.
#include "common.cuh"

// Each warp leaves its result in a slot of scratch, and then every thread reads all the slots.
template <class Merge> __device__ float across_block(float value, float* scratch, Merge merge) {
    for (int lanes = 16; lanes > 0; lanes /= 2) value = merge(value, __shfl_xor_sync(~0u, value, lanes));
    if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
    __syncthreads();
    value = scratch[0];
#pragma unroll 1
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) value = merge(value, scratch[warp]);
    return value;
}

template <class T> __device__ float row_top(const T* x, size_t n, float* scratch) {
    float top = -infinity<float>();
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
    return across_block(top, scratch, [](float a, float b) { return fmaxf(a, b); });
}

template <class T> __device__ float row_total(const T* x, size_t n, float top, float* scratch) {
    float total = 0;
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) total += expf(float(x[i]) - top);
    return across_block(total, scratch, [](float a, float b) { return a + b; });
}

// Wrong on purpose: a quick warp writes its total while a slow one is still reading the tops.
template <class T> __device__ float2 softmax_racing(const T* x, size_t n) {
    __shared__ float scratch[32];
    float top = row_top(x, n, scratch);
    return {top, row_total(x, n, top, scratch)};
}

// Nobody writes a total until everybody has read the tops.
template <class T> __device__ float2 softmax_with_barrier(const T* x, size_t n) {
    __shared__ float scratch[32];
    float top = row_top(x, n, scratch);
    __syncthreads();
    return {top, row_total(x, n, top, scratch)};
}

// No slot is written twice, so there is nothing to wait for.
template <class T> __device__ float2 softmax_two_arrays(const T* x, size_t n) {
    __shared__ float tops[32], totals[32];
    float top = row_top(x, n, tops);
    return {top, row_total(x, n, top, totals)};
}

template <class T, auto top_and_total> __global__ void softmax_rows(const T* x, T* got, size_t n) {
    x += blockIdx.x * n, got += blockIdx.x * n;
    auto [top, total] = top_and_total(x, n);
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) got[i] = expf(float(x[i]) - top) / total;
}
