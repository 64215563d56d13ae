// Rotary position embedding. Contract: each pair is turned by position * frequency radians.
#include "common.cuh"

// Wrong on purpose: bfloat16 has 8 bits, so it cannot count past 256 in ones.
__device__ inline void rope_narrow_position(int position, double frequency, float* sine, float* cosine) {
    float rounded = __nv_bfloat16(float(position));
    sincosf(rounded * float(frequency), sine, cosine);
}

// Wrong on purpose: the fast functions are good from -pi to pi, and this angle is not reduced.
__device__ inline void rope_fast_sine(int position, double frequency, float* sine, float* cosine) {
    __sincosf(position * float(frequency), sine, cosine);
}

// Right for the angle that it is given, which has been rounded to float32.
__device__ inline void rope_float32(int position, double frequency, float* sine, float* cosine) {
    sincosf(position * float(frequency), sine, cosine);
}

// Drops the whole turns in float64. What is left is small enough for float32 and the fast functions.
__device__ inline void rope_reduced(int position, double frequency, float* sine, float* cosine) {
    double turns = position * frequency / (2 * M_PI);
    __sincosf(2 * M_PI * (turns - rint(turns)), sine, cosine);
}

// A row to a block. Element i is paired with element i + n / 2.
template <class T, auto sine_and_cosine>
__global__ void rope(const T* x, const int* positions, T* got, size_t n, double base) {
    x += blockIdx.x * n, got += blockIdx.x * n;
#pragma unroll 1
    for (size_t i = threadIdx.x; i < n / 2; i += blockDim.x) {
        float sine, cosine, first = x[i], second = x[i + n / 2];
        sine_and_cosine(positions[blockIdx.x], exp2(-2.0 * i / n * log2(base)), &sine, &cosine);
        got[i] = first * cosine - second * sine;
        got[i + n / 2] = second * cosine + first * sine;
    }
}
