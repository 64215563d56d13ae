// Kernels for the ops of today's models. `design` picks a sound variant, or plants a fault.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

template <class T> __device__ float stored(float x) { return T(x); }

template <class T> __global__ void swiglu(const T* gate, const T* up, T* y, int n, int design) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float g = gate[i], u = up[i];
    switch (design) {
        case 0: y[i] = g / (1 + expf(-g)) * u; break;
        case 1: y[i] = stored<T>(g * (1 / (1 + __expf(-g)))) * u; break;
        case 2: y[i] = g * u / (1 + expf(-g)); break;
        case 3: y[i] = g * (expf(g) / (1 + expf(g))) * u; break;
        case 4: y[i] = u / (1 + expf(-u)) * g; break;
        case 5: y[i] = g / (1 + expf(-fmaxf(g, -8))) * u; break;
        case 6: y[i] = stored<T>(g * u) / (1 + expf(-g)); break;
    }
}

template <class T>
__global__ void rope(const T* x, const int* positions, T* y, int heads, int dim, int design) {
    int half = dim / 2, position = design == 8 ? blockIdx.x : positions[blockIdx.x];
#pragma unroll 1
    for (int j = threadIdx.x; j < (design == 9 ? min(heads, 32) : heads) * half; j += blockDim.x) {
        int i = j % half;
        size_t at = (size_t(blockIdx.x) * heads + j / half) * dim + i;
        float frequency = exp2f(-2.0f * i / dim * log2f(10000.0f)), sine, cosine;
        if (design == 1) frequency = powf(powf(10000.0f, -2.0f / dim), i);
        if (design == 6) frequency = stored<__half>(frequency);
        float angle = (design == 4 ? stored<__nv_bfloat16>(position) : position) * frequency;
        if (design == 7) angle = short(position) * frequency;
        if (design == 3) {
            double turns = position * double(frequency) / 6.283185307179586;
            angle = 6.283185307179586 * (turns - rint(turns));
        }
        if (design == 3 || design == 5) __sincosf(angle, &sine, &cosine);
        else sincosf(angle, &sine, &cosine);
        float a = x[at], b = x[at + half];
        if (design == 2) {
            sine = stored<T>(sine), cosine = stored<T>(cosine);
            y[at] = stored<T>(a * cosine) - stored<T>(b * sine);
            y[at + half] = stored<T>(b * cosine) + stored<T>(a * sine);
        } else {
            y[at] = a * cosine - b * sine, y[at + half] = b * cosine + a * sine;
        }
    }
}

template <class T, class State>
__global__ void adamw(T* ps, const T* gs, State* ms, State* vs, int step, int n, int design) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float p = ps[i], g = gs[i], m = ms[i], v = vs[i], eps = 1e-8f, decay = 0.01f;
    if (design == 4) g += decay * p;
    if (design == 4 || design == 5) decay = 0;
    if (design == 8) eps = stored<T>(eps);
    m = design == 1 ? fmaf(0.9f, m, fmaf(-0.9f, g, g)) : 0.9f * m + (1 - 0.9f) * g;
    v = design == 1 ? fmaf(0.999f, v, fmaf(-0.999f, g * g, g * g)) : 0.999f * v + 0.001f * g * g;
    if (design == 10) v = 0.999f * float(vs[i]) + 0.001f * stored<T>(g * g);
    ms[i] = m, vs[i] = v;
    if (design == 9) v = vs[i];
    float c1 = 1 - powf(0.9f, step), c2 = 1 - powf(0.999f, step + (design == 7));
    float update = m / c1 / (sqrtf(v / c2) + eps);
    if (design == 2) update = m / c1 / (sqrtf(v) * rsqrtf(c2) + eps);
    if (design == 3) update = m / c1 / sqrtf(v / c2 + eps);
    if (design == 6) update = m / c1 * sqrtf(c2) / (sqrtf(v) + eps);
    ps[i] = design == 2 ? stored<T>(p * (1 - 1e-3f * decay)) - 1e-3f * update
                        : p - 1e-3f * (update + decay * p);
}

__device__ void encode(signed char* q, float x, int design) {
    *q = design == 1 ? roundf(x) : design == 6 ? truncf(x) : rintf(x);
}

__device__ void encode(__nv_fp8_e4m3* q, float x, int design) {
    *q = __nv_fp8_e4m3(design == 6 && fabsf(x) >= 256 ? copysignf(448, x) : x);
}

// A thread to each block of n elements.
template <class T, class Q>
__global__ void quantize(const T* x, Q* q, float* scales, int n, float largest, int design) {
    x += size_t(blockIdx.x) * n, q += size_t(blockIdx.x) * n;
    float top = 0;
    for (int i = 0; i < n - (design == 5 && n > 32); i++)
        top = fmaxf(top, design == 4 ? float(x[i]) : fabsf(x[i]));
    float scale = fmaxf(top, design == 8 ? 0.05f : 1e-10f) / largest;
    if (design == 1) scale = top ? top / largest : 1;
    if (design == 2) scale = fmaxf(top / largest, 1 / (largest * 512));
    if (design == 3) scale = top / largest;
    scales[blockIdx.x] = design == 7 ? top / largest : scale;
    for (int i = 0; i < n; i++)
        encode(q + i, design == 1 ? float(x[i]) * (1 / scale) : float(x[i]) / scale, design);
}
