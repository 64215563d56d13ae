// float8 (E4M3). Contracts: a product adds its terms in float32, and quantising keeps zeros zero.
#include <cuda_fp8.h>

#include "tiles.cuh"

// The warp's own instruction, from the Ada cards on.
__device__ inline Sums by_mma(Sums sums, Tiles tiles) {
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", sums, tiles);
    return sums;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Hopper's fast instruction, which four warps run together. It takes b from shared memory.
__device__ inline Sums by_wgmma(Sums sums, Tiles t) {
    __shared__ __align__(128) unsigned b[2][32];
    if (threadIdx.x < 32) b[0][threadIdx.x] = t.b[0], b[1][threadIdx.x] = t.b[1];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    // In units of 16 bytes: where b is, and from bit 16 on, how far apart its halves are.
    unsigned long long descriptor = (__cvta_generic_to_shared(b) & 0x3ffff) / 16 | sizeof b[0] / 16 << 16;
    asm volatile(
        "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, 1, 1, 1;\n"
        "wgmma.commit_group.sync.aligned;\n"
        "wgmma.wait_group.sync.aligned 0;"
        : "+f"(sums.x[0]), "+f"(sums.x[1]), "+f"(sums.x[2]), "+f"(sums.x[3])
        : "r"(t.a[0]), "r"(t.a[1]), "r"(t.a[2]), "r"(t.a[3]), "l"(descriptor)
        : "memory");
    __syncthreads();  // the next step writes b again
    return sums;
}

// The tensor core never sees the total, which ordinary float32 additions keep.
__device__ inline Sums promoted(Sums sums, Tiles tiles) { return sums + by_wgmma(Sums(), tiles); }
#endif

// Wrong on purpose: a row of zeros gets a scale of 0, and 0 / 0 is NaN.
__device__ inline float scale_from_top(float top) { return top / 448; }

// The floor is the smallest normal float32, so only a row that is all but zero meets it.
__device__ inline float scale_with_floor(float top) { return fmaxf(top / 448, FLT_MIN); }

// Wrong on purpose: takes an exponent of all ones (0x78) for overflow, and saturates to 448 (0x7e).
__device__ inline float e4m3_top_as_overflow(float x) {
    __nv_fp8_e4m3 rounded(x);
    if ((rounded.__x & 0x78) == 0x78) rounded.__x |= 0x06, rounded.__x &= 0xfe;
    return float(rounded);
}

__device__ inline float e4m3_top_as_numbers(float x) { return float(__nv_fp8_e4m3(x)); }

// Scales each row to fill float8's range, rounds it, and scales it back.
template <auto scale_for> __global__ void round_trip(const float* x, float* got, size_t n) {
    x += blockIdx.x * n, got += blockIdx.x * n;
    float top = 0;
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, fabsf(x[i]));
    float scale = scale_for(block_reduce(top, [](float a, float b) { return fmaxf(a, b); }));
    for (size_t i = threadIdx.x; i < n; i += blockDim.x) got[i] = float(__nv_fp8_e4m3(x[i] / scale)) * scale;
}
