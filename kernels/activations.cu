// Activations. Contract: NaN in, NaN out.
// An ordered comparison with NaN is false, so whatever the else branch does, it does to NaN.
#include "common.cuh"

// Wrong on purpose: NaN > 0 is false, so NaN takes the branch that writes 0.
template <class T> __device__ T relu_greater(T x) { return x > T(0) ? x : T(0); }

// NaN < 0 is false too, but now that branch keeps x.
template <class T> __device__ T relu_less(T x) { return x < T(0) ? T(0) : x; }

// Wrong on purpose: asks whether x is in range, and NaN never is. A bound left out is infinite.
template <class T> __device__ T clip_in_range(T x, T low, T high) {
    if (low != -infinity<T>()) x = x > low ? x : low;
    if (high != infinity<T>()) x = x < high ? x : high;
    return x;
}

// Asks whether x is out of range, and NaN never is. A bound can be NaN too.
template <class T> __device__ T clip_out_of_range(T x, T low, T high) {
    x = x < low || isnan(low) ? low : x;
    return x > high || isnan(high) ? high : x;
}

// Wrong on purpose: NaN fails both tests and falls through to the upper bound.
template <class T> __device__ T hardtanh_bound_last(T x, T low, T high) {
    return x < low ? low : x <= high ? x : high;
}

// NaN fails both tests and falls through to x.
template <class T> __device__ T hardtanh_x_last(T x, T low, T high) {
    return x < low ? low : x > high ? high : x;
}

template <class T> __device__ T hardtanh_backward_plain(T dy, T x, T low, T high) {
    return x <= low || x >= high ? T(0) : dy;
}

// Whole groups of eight ask whether x is inside, and those left over ask whether it is outside.
template <class T>
__global__ void hardtanh_backward_two_loops(const T* dy, const T* x, T* got, size_t n, float low, float high) {
    size_t i = thread_index();
    if (i < n / 8 * 8) got[i] = wide<T>(x[i]) > low && wide<T>(x[i]) < high ? dy[i] : T(0.0f);
    else if (i < n) got[i] = hardtanh_backward_plain<wide<T>>(dy[i], x[i], low, high);
}

template <class T> __device__ T relu6_bound_last(T x) { return hardtanh_bound_last(x, T(0), T(6)); }
template <class T> __device__ T relu6_x_last(T x) { return hardtanh_x_last(x, T(0), T(6)); }

// Wrong on purpose: NaN is not outside the dead zone, so it is shrunk to 0, and so is its gradient.
template <class T> __device__ T hardshrink_backward_outside(T dy, T x, T lambd) {
    return x < -lambd || x > lambd ? dy : T(0);
}
template <class T> __device__ T hardshrink_outside(T x, T lambd) {
    return x < -lambd || x > lambd ? x : T(0);
}

// NaN is not inside the dead zone either, so it passes, and so does its gradient.
template <class T> __device__ T hardshrink_backward_inside(T dy, T x, T lambd) {
    return x >= -lambd && x <= lambd ? T(0) : dy;
}
template <class T> __device__ T hardshrink_inside(T x, T lambd) {
    return x >= -lambd && x <= lambd ? T(0) : x;
}

// Wrong on purpose: fmin keeps exp from overflowing, and returns its other operand for NaN.
template <class T> __device__ T sigmoid_clamped(T x) {
    return 1 / (1 + exp(fmin(-x, T(88.3762626647949))));  // 127.5 * ln 2
}

// Needs no clamp: the exponent is never positive.
template <class T> __device__ T sigmoid_plain(T x) {
    T e = exp(-fabs(x));
    return (x < 0 ? e : 1) / (1 + e);
}

// The rest do arithmetic on x in the else branch, or have no branch, and arithmetic keeps NaN.
template <class T> __device__ T leaky_relu_plain(T x, T slope) { return x > 0 ? x : slope * x; }
template <class T> __device__ T rrelu_plain(T x, T lower, T upper) {
    return leaky_relu_plain(x, (lower + upper) / 2);  // outside training, the slope is not random
}
template <class T> __device__ T elu_plain(T x, T alpha) { return x > 0 ? x : alpha * expm1(x); }
template <class T> __device__ T selu_plain(T x) {
    return T(1.0507009873554805) * elu_plain(x, T(1.6732632423543772));
}
template <class T> __device__ T tanh_plain(T x) { return tanh(x); }
template <class T> __device__ T tanhshrink_plain(T x) { return x - tanh(x); }
template <class T> __device__ T logsigmoid_plain(T x) { return fmin(x, T(0)) - log1p(exp(-fabs(x))); }
template <class T> __device__ T softsign_plain(T x) {
    return isinf(x) ? copysign(T(1), x) : x / (1 + fabs(x));
}

// The softmax of sign * row, found by one block. fmax drops a NaN, but the total meets it again.
template <class T, int sign = 1> struct Softmax {
    wide<T> top = -infinity<wide<T>>(), total = 0;

    __device__ Softmax(const T* row, size_t n) {
        for (size_t i = threadIdx.x; i < n; i += blockDim.x) top = fmax(top, sign * wide<T>(row[i]));
        top = block_reduce(top, [](wide<T> a, wide<T> b) { return fmax(a, b); });
        for (size_t i = threadIdx.x; i < n; i += blockDim.x) total += exp(shifted(row[i]));
        total = block_sum(total);
    }
    __device__ wide<T> shifted(T x) const { return sign * wide<T>(x) - top; }
    __device__ wide<T> operator()(T x) const { return exp(shifted(x)) / total; }
};

template <class T> struct LogSoftmax : Softmax<T> {
    using Softmax<T>::Softmax;
    __device__ wide<T> operator()(T x) const { return this->shifted(x) - log(this->total); }
};

template <class T> using softmax_plain = Softmax<T>;
template <class T> using softmin_plain = Softmax<T, -1>;
template <class T> using log_softmax_plain = LogSoftmax<T>;

// One block a row.
template <class T, class Normalise> __global__ void normalise_rows(const T* x, T* got, size_t n) {
    size_t start = blockIdx.x * n;
    Normalise normalise(x + start, n);
    for (size_t i = start + threadIdx.x; i < start + n; i += blockDim.x) got[i] = T(normalise(x[i]));
}
