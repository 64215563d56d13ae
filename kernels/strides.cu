// RMS norm of the rows of a view. Contract: element (row, i) is at x[row * row_step + i * step].
#include "common.cuh"

// Wrong on purpose: takes the next element in memory for the next element of the row.
template <class T> __device__ float rms_norm_forgets_step(const T* row, long long i, long long step) {
    return row[i];
}

template <class T> __device__ float rms_norm_keeps_step(const T* row, long long i, long long step) {
    return row[i * step];
}

template <class T, auto read_again>
__global__ void rms_norm(const T* x, T* got, long long n, long long row_step, long long step, float eps) {
    const T* row = x + blockIdx.x * row_step;
    float squares = 0;
    for (long long i = threadIdx.x; i < n; i += blockDim.x) {
        float value = row[i * step];
        squares += value * value;
    }
    float scale = rsqrtf(block_sum(squares) / n + eps);
    for (long long i = threadIdx.x; i < n; i += blockDim.x)
        got[blockIdx.x * n + i] = scale * read_again(row, i, step);
}
