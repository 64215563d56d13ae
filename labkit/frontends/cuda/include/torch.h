// What device code uses of PyTorch's headers, which NVRTC cannot compile.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cstdint>
#include <limits>

#define C10_DEVICE __device__
#define C10_HOST __host__
#define C10_HOST_DEVICE __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

#define LABKIT_FOUR(each, Narrow) each(Narrow, +) each(Narrow, -) each(Narrow, *) each(Narrow, /)
#define LABKIT_MIXED(Narrow, op, Other, Result, Common)                                 \
  __device__ inline Result operator op(Narrow a, Other b) { return Result(Common(a) op Common(b)); } \
  __device__ inline Result operator op(Other a, Narrow b) { return Result(Common(a) op Common(b)); }
// A float or a double widens the narrow operand. An integer is itself rounded to the narrow type.
#define LABKIT_OPERATOR(Narrow, op)                                                     \
  __device__ inline Narrow operator op(const Narrow& a, const Narrow& b) {              \
    return float(a) op float(b);                                                        \
  }                                                                                     \
  __device__ inline Narrow& operator op##=(Narrow& a, const Narrow& b) { return a = a op b; } \
  __device__ inline float& operator op##=(float& a, const Narrow& b) { return a op##= float(b); } \
  LABKIT_MIXED(Narrow, op, float, float, float)                                         \
  LABKIT_MIXED(Narrow, op, double, double, double)                                      \
  LABKIT_MIXED(Narrow, op, int, Narrow, Narrow)                                         \
  LABKIT_MIXED(Narrow, op, int64_t, Narrow, Narrow)
#define LABKIT_NARROW(Narrow, Native, narrowed, widened, to_native)                     \
  struct alignas(2) Narrow {                                                            \
    unsigned short x;                                                                   \
    struct from_bits_t {};                                                              \
    __device__ static constexpr from_bits_t from_bits() { return {}; }                  \
    Narrow() = default;                                                                 \
    __device__ constexpr Narrow(unsigned short bits, from_bits_t) : x(bits) {}          \
    __device__ Narrow(const Native& value) : x(Native##_raw(value).x) {}                \
    __device__ Narrow(float value) : Narrow(narrowed(value)) {}                         \
    __device__ to_native Native() const { return Native##_raw{x}; }                     \
    __device__ operator float() const { return widened(operator Native()); }            \
  };                                                                                    \
  __device__ inline Narrow __ldg(const Narrow* p) { return ::__ldg((const Native*)p); } \
  LABKIT_FOUR(LABKIT_OPERATOR, Narrow)

namespace c10 {
LABKIT_NARROW(Half, __half, __float2half, __half2float, operator)
LABKIT_NARROW(BFloat16, __nv_bfloat16, __float2bfloat16, __bfloat162float, explicit operator)
// PyTorch switches off __half's own comparisons, which would vie with those of float.
#define LABKIT_NUMBER(T) class T, class = ::cuda::std::enable_if_t<::cuda::std::is_arithmetic_v<T>>
#define LABKIT_COMPARISON(op)                                                           \
  __device__ inline bool operator op(Half a, Half b) { return float(a) op float(b); }   \
  template <LABKIT_NUMBER(T)> __device__ bool operator op(Half a, T b) { return float(a) op b; } \
  template <LABKIT_NUMBER(T)> __device__ bool operator op(T a, Half b) { return a op float(b); }
LABKIT_COMPARISON(<) LABKIT_COMPARISON(<=) LABKIT_COMPARISON(==)
LABKIT_COMPARISON(>) LABKIT_COMPARISON(>=) LABKIT_COMPARISON(!=)
__device__ inline Half operator-(const Half& a) { return __hneg(a); }
__device__ inline BFloat16 operator-(const BFloat16& a) { return -float(a); }

#define LABKIT_FLOAT8(Byte, members)                                                    \
  struct Byte {                                                                         \
    unsigned char x;                                                                    \
    struct from_bits_t {};                                                              \
    __device__ static constexpr from_bits_t from_bits() { return {}; }                  \
    Byte() = default;                                                                   \
    __device__ constexpr Byte(unsigned char bits, from_bits_t) : x(bits) {}             \
    members                                                                             \
  };
// A NaN keeps its sign. Beyond its range, e4m3 saturates, and e5m2 gives infinity.
#define LABKIT_CONVERSIONS(Byte, format, saturation)                                    \
  __device__ Byte(float value)                                                          \
      : x(__nv_cvt_float_to_fp8(value, saturation, format) | __float_as_uint(value) >> 31 << 7) {} \
  __device__ operator float() const { return __half2float(__nv_cvt_fp8_to_halfraw(x, format)); }
#ifdef __CUDA_FP8_H__
LABKIT_FLOAT8(Float8_e4m3fn, LABKIT_CONVERSIONS(Float8_e4m3fn, __NV_E4M3, __NV_SATFINITE))
LABKIT_FLOAT8(Float8_e5m2, LABKIT_CONVERSIONS(Float8_e5m2, __NV_E5M2, __NV_NOSAT))
#endif
LABKIT_FLOAT8(Float8_e4m3fnuz, )  // AMD's, which CUDA code only mentions
LABKIT_FLOAT8(Float8_e5m2fnuz, )

namespace cuda::compat {
using ::abs, ::ceil, ::copysign, ::exp, ::floor, ::log, ::log1p, ::max, ::min, ::pow, ::rsqrt,
    ::sincos, ::sqrt, ::tan, ::tanh;
}
}  // namespace c10

#define LABKIT_LIMITS(Narrow, precision, MAX, MIN, EPSILON, INF, QUIET)                 \
  template <> struct std::numeric_limits<Narrow> {                                      \
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false,  \
                          has_infinity = true, has_quiet_NaN = true;                    \
    static constexpr int digits = precision;                                            \
    __device__ static constexpr Narrow max() { return {MAX, {}}; }                      \
    __device__ static constexpr Narrow lowest() { return {MAX | 0x8000, {}}; }          \
    __device__ static constexpr Narrow min() { return {MIN, {}}; }                      \
    __device__ static constexpr Narrow denorm_min() { return {1, {}}; }                 \
    __device__ static constexpr Narrow epsilon() { return {EPSILON, {}}; }              \
    __device__ static constexpr Narrow infinity() { return {INF, {}}; }                 \
    __device__ static constexpr Narrow quiet_NaN() { return {QUIET, {}}; }              \
  };
LABKIT_LIMITS(c10::Half, 11, 0x7bff, 0x0400, 0x1400, 0x7c00, 0x7e00)
LABKIT_LIMITS(c10::BFloat16, 8, 0x7f7f, 0x0080, 0x3c00, 0x7f80, 0x7fc0)
#ifdef __CUDA_FP8_H__
template <> struct std::numeric_limits<c10::Float8_e4m3fn> {
  __device__ static constexpr c10::Float8_e4m3fn max() { return {0x7e, {}}; }
  __device__ static constexpr c10::Float8_e4m3fn lowest() { return {0xfe, {}}; }
};
template <> struct std::numeric_limits<c10::Float8_e5m2> {
  __device__ static constexpr c10::Float8_e5m2 max() { return {0x7b, {}}; }
  __device__ static constexpr c10::Float8_e5m2 lowest() { return {0xfb, {}}; }
};
#endif

namespace at {
using namespace c10;
namespace cuda {}

template <class T> struct OpMathType { using type = T; };
template <> struct OpMathType<Half> { using type = float; };
template <> struct OpMathType<BFloat16> { using type = float; };
template <class T> using opmath_type = typename OpMathType<T>::type;

// Sums of integers are taken in 64 bits. Only the GPU's table is here.
template <class T, bool on_gpu> struct AccumulateType;
template <class T> struct AccumulateType<T, true> {
  using type = ::cuda::std::conditional_t<::cuda::std::is_integral_v<T>, int64_t, opmath_type<T>>;
};
template <> struct AccumulateType<bool, true> { using type = bool; };
template <> struct AccumulateType<__half, true> { using type = float; };
template <class T, bool on_gpu> using acc_type = typename AccumulateType<T, on_gpu>::type;

template <class T> struct DefaultPtrTraits { using PtrType = T*; };
template <class T> struct RestrictPtrTraits { using PtrType = T* __restrict__; };

// What indexing a packed accessor gives: one dimension fewer.
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
  typename Traits<T>::PtrType data_;
  const Index *sizes_, *strides_;
  __device__ T* data() const { return data_; }
  __device__ Index size(Index i) const { return sizes_[i]; }
  __device__ Index stride(Index i) const { return strides_[i]; }
  __device__ decltype(auto) operator[](Index i) const {
    T* first = data_ + i * strides_[0];
    if constexpr (N == 1) return *first;
    else return TensorAccessor<T, N - 1, Traits, Index>{first, sizes_ + 1, strides_ + 1};
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
  typename Traits<T>::PtrType data_;
  Index sizes_[N], strides_[N];
  __device__ T* data() const { return data_; }
  __device__ Index size(Index i) const { return sizes_[i]; }
  __device__ Index stride(Index i) const { return strides_[i]; }
  __device__ decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>{data_, sizes_, strides_}[i];
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
}  // namespace at

namespace torch {
using namespace at;
namespace headeronly {
using namespace c10;
}
}  // namespace torch
