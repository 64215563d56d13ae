// An optimizer's step in 16 bits. Contracts: no gradient gives no step, and small steps add up.
#include "common.cuh"

// Wrong on purpose: the smallest float16 is 6e-8, so this adds 0.
__device__ inline float adam_narrow(__half m, __half v) {
    __half below = __half(sqrtf(v)) + __half(1e-8f);
    return float(m) / float(below);
}

__device__ inline float adam_wide(__half m, __half v) { return float(m) / (sqrtf(v) + 1e-8f); }

using bfloat16 = __nv_bfloat16;

// Wrong on purpose: the sum is float32, and storing it rounds a small change away.
struct rounded {
    bfloat16 weight;
    __device__ void add(float change, unsigned random) { weight = float(weight) + change; }
};

// Keeps the true weight in float32, and gives the model a rounded copy.
struct with_master {
    bfloat16 weight;
    float master = weight;
    __device__ void add(float change, unsigned random) { weight = master += change; }
};

// A bfloat16 is the top half of a float32. Noise in the low half rounds up as often as it should.
struct stochastic {
    bfloat16 weight;
    __device__ void add(float change, unsigned random) {
        unsigned bits = __float_as_uint(float(weight) + change) + (random & 0xffff);
        weight = __ushort_as_bfloat16(bits >> 16);
    }
};

// Adds the same change to each weight, `steps` times over.
template <class Stored>
__global__ void descend(const bfloat16* x, bfloat16* got, size_t n, float change, int steps) {
    size_t i = thread_index();
    if (i >= n) return;
    Stored stored{x[i]};
    unsigned long long state = i;
    for (int step = 0; step < steps; step++) {
        state = state * 6364136223846793005 + 1442695040888963407;  // Knuth's MMIX generator
        stored.add(change, state >> 48);
    }
    got[i] = stored.weight;
}

// One step of AdamW on float16 tensors, with PyTorch's default settings. The arithmetic is float32,
// but for the denominator, which is a Below: __half is wrong on purpose.
template <class Below>
__global__ void adamw(const __half* weight, const __half* gradient, const __half* m, const __half* v,
                      __half* new_weight, __half* new_m, __half* new_v, size_t n, int step) {
    size_t i = thread_index();
    if (i >= n) return;
    float g = gradient[i];
    float mean = 0.9f * float(m[i]) + 0.1f * g, square = 0.999f * float(v[i]) + 0.001f * g * g;
    float mean_share = 1 - pow(0.9, step), square_share = 1 - pow(0.999, step);
    float below = Below(sqrtf(square / square_share)) + Below(1e-8f);
    new_weight[i] = float(weight[i]) * (1 - 1e-3f * 0.01f) - 1e-3f * mean / mean_share / below;
    new_m[i] = mean, new_v[i] = square;
}
