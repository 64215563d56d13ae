// SwiGLU with a block to each row. Contract: any number of rows and of columns that an int holds.
#include "common.cuh"

// Wrong on purpose: each factor fits in an int, and their product need not.
__device__ inline long long swiglu_int(int row, int columns) {
    int start = row * columns;
    return start;
}

// Wrong on purpose: the product has wrapped by the time that it is widened.
__device__ inline long long swiglu_late_cast(int row, int columns) {
    long long start = row * columns;
    return start;
}

// One more bit, so twice the room. Past that it wraps to a valid address.
__device__ inline long long swiglu_unsigned(int row, int columns) {
    unsigned start = unsigned(row) * columns;
    return start;
}

// Widening one factor makes the multiplication itself 64 bits wide.
__device__ inline long long swiglu_wide(int row, int columns) {
    long long start = (long long)row * columns;
    return start;
}

template <class T, auto start_of> __global__ void swiglu(const T* gate, const T* up, T* got, int columns) {
    long long start = start_of(blockIdx.x, columns);
    for (long long i = start + threadIdx.x; i < start + columns; i += blockDim.x) {
        wide<T> g = gate[i];
        got[i] = g / (1 + exp(-g)) * wide<T>(up[i]);
    }
}

// Where each row would start, found without touching the rows.
template <auto start_of> __global__ void starts(long long* got, int columns) {
    got[blockIdx.x] = start_of(blockIdx.x, columns);
}
