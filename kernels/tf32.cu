// Matrix product in float32. Contract: every bit of each operand counts.
// The tensor_ steps run on tensor cores. The matmul_ products round alike, with ordinary arithmetic.
#include "tiles.cuh"

// Keeps 10 of the 23 mantissa bits. Rounds to nearest, and a tie away from zero.
__device__ inline float to_tf32(float x) {
    unsigned bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else  // older cards have no such instruction
    if (isfinite(x)) bits = (bits + 0x1000) & ~0x1fff;  // 0x1fff: the 13 bits that go
#endif
    return __uint_as_float(bits);
}

// Wrong on purpose: the sum is float32, but what goes into it has lost 13 bits.
__device__ inline float matmul_tf32(float a, float b) { return to_tf32(a) * to_tf32(b); }

__device__ inline float matmul_float32(float a, float b) { return a * b; }

// Three TF32 products: a second TF32 number holds what rounding took from each operand.
__device__ inline float matmul_3xtf32(float a, float b) {
    float a_high = to_tf32(a), a_low = to_tf32(a - a_high);
    float b_high = to_tf32(b), b_low = to_tf32(b - b_high);
    return a_high * b_high + (a_low * b_high + a_high * b_low);
}

// Hands the tensor core float32 operands as they are. It ignores their low 13 bits.
__device__ inline Sums tensor_unrounded(Sums sums, Tiles tiles) {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", sums, tiles);
    return sums;
}

template <class Change> __device__ Tiles each_operand(Tiles tiles, Change change) {
    for (unsigned& word : tiles.a) word = __float_as_uint(change(__uint_as_float(word)));
    for (unsigned& word : tiles.b) word = __float_as_uint(change(__uint_as_float(word)));
    return tiles;
}

// Wrong on purpose: the sums are float32, but what goes into them has lost 13 bits.
__device__ inline Sums tensor_tf32(Sums sums, Tiles tiles) {
    return tensor_unrounded(sums, each_operand(tiles, to_tf32));
}

// Three products on the tensor core: a second TF32 number holds what rounding took from each operand.
__device__ inline Sums tensor_3xtf32(Sums sums, Tiles tiles) {
    Tiles high = each_operand(tiles, to_tf32);
    Tiles low = each_operand(tiles, [](float x) { return to_tf32(x - to_tf32(x)); });
    Tiles low_a = low, low_b = high;
    for (int i = 0; i < 2; i++) low_a.b[i] = high.b[i], low_b.b[i] = low.b[i];
    return sums + tensor_unrounded(tensor_unrounded(tensor_unrounded(Sums(), low_a), low_b), high);
}

// got = a @ b, for row-major a (m x k) and b (k x n). One thread an element.
template <auto product>
__global__ void matmul(const float* a, const float* b, float* got, size_t m, size_t k, size_t n) {
    size_t i = thread_index();
    if (i >= m * n) return;
    size_t row = i / n, column = i % n;
    float sum = 0;
#pragma unroll 1  // so that each line appears once in the PTX
    for (size_t j = 0; j < k; j++) sum += product(a[row * k + j], b[j * n + column]);
    got[i] = sum;
}
