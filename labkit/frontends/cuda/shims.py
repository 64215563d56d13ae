"""Stand-ins for the standard headers that .cu files include, and NVRTC lacks.

NVRTC has CUDA's math functions built in and libcu++ at hand, so most of a stand-in only gives
those their usual names.
"""

import functools
import re
from collections.abc import Iterable, Set
from pathlib import Path

PRELUDE = "labkit_prelude.h"
_TORCH = "labkit_torch.h"
_INCLUDE = Path(__file__).parent / "include"

_MATH = """
    abs fabs fmod remainder remquo fma fmax fmin fdim exp exp2 expm1 log log2 log10 log1p pow sqrt
    cbrt hypot sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc tgamma
    lgamma ceil floor trunc round lround llround nearbyint rint lrint llrint frexp ldexp modf
    scalbn scalbln ilogb logb nextafter copysign nan
""".split()  # noqa: SIM905
_CMATH = [*_MATH, *(f"{name}f" for name in _MATH[1:]), "isnan", "isinf", "isfinite", "signbit"]
_INTEGERS = [f"{sign}int{width}_t" for sign in ("", "u") for width in (8, 16, 32, 64, "ptr", "max")]
_TRAITS = """
    integral_constant bool_constant true_type false_type enable_if enable_if_t conditional
    conditional_t is_same is_same_v is_integral is_integral_v is_floating_point is_floating_point_v
    is_arithmetic is_arithmetic_v is_signed is_signed_v is_unsigned is_unsigned_v is_pointer
    is_pointer_v is_const is_const_v is_enum is_enum_v is_convertible is_convertible_v is_base_of
    is_base_of_v is_trivially_copyable is_trivially_copyable_v remove_const remove_const_t remove_cv
    remove_cv_t remove_reference remove_reference_t remove_pointer remove_pointer_t decay decay_t
    make_signed make_signed_t make_unsigned make_unsigned_t common_type common_type_t
    underlying_type underlying_type_t void_t declval conjunction conjunction_v disjunction
    disjunction_v negation is_void is_void_v is_class is_class_v is_reference is_reference_v
    is_array is_array_v is_scalar is_scalar_v is_empty is_trivial is_trivial_v is_standard_layout
    is_standard_layout_v is_constructible is_constructible_v is_invocable is_invocable_v
    invoke_result invoke_result_t add_const add_const_t add_pointer add_pointer_t remove_extent
    remove_extent_t extent extent_v alignment_of alignment_of_v aligned_storage aligned_storage_t
"""

# A standard header, and the names that its libcu++ counterpart lends to namespace std.
_FROM_LIBCUDACXX = {
    "limits": "numeric_limits",
    "type_traits": _TRAITS,
    "utility": """pair make_pair swap declval integer_sequence index_sequence
        make_integer_sequence make_index_sequence""",
    "array": "array get",
    "tuple": "tuple make_tuple tie get",
    "complex": "complex",
    "functional": "plus minus multiplies divides negate less greater equal_to",
    "bit": "bit_cast popcount countl_zero countr_zero rotl rotr",
}

# The headers that are included unasked, if the code uses one of their names.
_IMPLICIT = {
    "cmath": set(_CMATH),
    "algorithm": {"min", "max", "clamp"},
    "limits": {"numeric_limits"},
    "type_traits": set(_TRAITS.split()),
    "utility": set(_FROM_LIBCUDACXX["utility"].split()),
    "cstring": {"memcpy", "memset"},
    "cstdint": set(_INTEGERS),
    **{header: {header} for header in ("array", "tuple", "complex")},
}

# The prelude or NVRTC itself has all that device code can use of these. The host-only ones are
# here so that an error points at the host code, if there is any, and not at its include.
_EMPTY = """
    fenv.h float.h cfloat stddef.h cstddef stdio.h stdlib.h string.h assert.h cassert stdbool.h
    time.h ctime errno.h unistd.h sys/time.h sys/types.h initializer_list new device_functions.h
    math_functions.h cuda_profiler_api.h iostream iomanip fstream sstream string vector map
    set unordered_map memory numeric random chrono stdexcept
"""

# <cub/cub.cuh> also holds the device-wide algorithms, which are host code.
_CUB = """
    block/block_adjacent_difference block/block_discontinuity block/block_exchange
    block/block_histogram block/block_load block/block_merge_sort block/block_radix_sort
    block/block_reduce block/block_scan block/block_shuffle block/block_store warp/warp_exchange
    warp/warp_load warp/warp_merge_sort warp/warp_reduce warp/warp_scan warp/warp_store
    thread/thread_operators thread/thread_reduce
"""

_ALGORITHM = """
namespace std {
template <class T> __device__ constexpr const T& min(const T& a, const T& b) {
  return b < a ? b : a;
}
template <class T> __device__ constexpr const T& max(const T& a, const T& b) {
  return a < b ? b : a;
}
template <class T> __device__ constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}
}
"""

# cuda::std knows the limits of __half. std does not, and gives 0, which is a bug worth finding.
_LIMITS = """
#include <cuda/std/limits>
#include <cuda/std/type_traits>
namespace std {
template <class T> struct labkit_no_limits {
  static constexpr bool is_specialized = false, is_integer = false, has_infinity = false;
#define LABKIT_ZERO(name) __device__ static constexpr T name() { return T(); }
  LABKIT_ZERO(min) LABKIT_ZERO(max) LABKIT_ZERO(lowest) LABKIT_ZERO(epsilon)
  LABKIT_ZERO(infinity) LABKIT_ZERO(quiet_NaN) LABKIT_ZERO(denorm_min)
};
template <class T> struct numeric_limits : ::cuda::std::conditional_t<
    ::cuda::std::is_arithmetic_v<T>, ::cuda::std::numeric_limits<T>, labkit_no_limits<T>> {};
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};
}
"""
_CUDA_VERSION = "#define CUDA_VERSION CUDART_VERSION\n"

# What cuBLAS's, PyTorch's and other host headers bring along, by the words that show its use.
_BROUGHT = {
    "cuda_fp16.h": re.compile(r"half2?|__\w*half\w*"),
    "cuda_bf16.h": re.compile(r"(__)?nv_bfloat16\w*|__\w*bfloat16\w*"),
    "cuda_fp8.h": re.compile(r"__nv_\w*fp8\w*|Float8_e\w+"),
    "cuComplex.h": re.compile(r"cu(Float|Double)?Complex"),
    _TORCH: re.compile(r"at|c10|torch|C10_\w+|CUDA_KERNEL_ASSERT"),
}
_OWN_HALF = re.compile(r"#\s*define\s+__CUDA_NO_|\b(struct|class)\s+(__)?half\b")

_DEVICE_RUNTIME = re.compile(r"\bcuda(GridDependencySynchronize|TriggerProgrammaticLaunch)")
_STD_NAME = re.compile(r"(?<![\w:])(?:::)?std::(\w+)")
_INTEGER_NAME = re.compile(
    r"\bu?int(?:\d+|ptr)_t\b|\b(?:U?(?:INT\d*|SHRT|L?LONG|CHAR)|SCHAR|SIZE)_M(?:AX|IN)\b"
)
# Source that was written for bare NVRTC defines these itself.
_OWN_INTEGER_TYPE = re.compile(r"typedef[\w\s]+\bu?int\d+_t\s*;|using\s+u?int\d+_t\s*=")
_OWN_CONSTANT = re.compile(r"\b(?:float|double|auto)\s+((?:FLT|DBL|M)_\w+|INFINITY|NAN)\s*=")
_OWN_STD = re.compile(r"\bnamespace\s+std\s*\{")


def headers_for(code: str, needs: Set[str] | None) -> dict[str, str]:
    """Each stand-in's text by its name, with a prelude that suits this code.

    `needs` holds the words of code that has lost its host libraries, and what those brought in.
    """
    lines = [(_INCLUDE / "prelude.h").read_text()]
    lines += [f"#undef {name}" for name in _OWN_CONSTANT.findall(code)]
    # Under nvcc, headers bring in others, so a file often uses names that it never asked for.
    if _INTEGER_NAME.search(code) and not _OWN_INTEGER_TYPE.search(code):
        lines.append("#include <cstdint>")
    if _DEVICE_RUNTIME.search(code):
        lines.append("#include <cuda_device_runtime_api.h>")
    if not _OWN_STD.search(code):
        used = set(_STD_NAME.findall(code))
        lines += [f"#include <{header}>" for header, names in _IMPLICIT.items() if used & names]
    if needs is not None:
        lines.append("#include <cuda.h>")
    if needs is not None and not _OWN_HALF.search(code):
        lines += [
            f"#include <{name}>"
            for name, sign in _BROUGHT.items()
            if any(map(sign.fullmatch, needs))
        ]
    return stand_ins() | {PRELUDE: "\n".join([*lines, ""])}


def lends_nothing(header: str, words: Set[str]) -> bool:
    return header in _FROM_LIBCUDACXX and words.isdisjoint(_FROM_LIBCUDACXX[header].split())


@functools.cache
def torch_header() -> str:
    return (_INCLUDE / "torch.h").read_text()


@functools.cache
def stand_ins() -> dict[str, str]:
    texts = dict.fromkeys(_EMPTY.split(), "")
    for header, names in _FROM_LIBCUDACXX.items():
        texts[header] = f"#include <cuda/std/{header}>\n" + _std("::cuda::std", names.split())
    integers = "#include <cuda/std/cstdint>\n" + _std("", _INTEGERS)
    texts |= dict.fromkeys(["stdint.h", "cstdint", "inttypes.h", "cinttypes"], integers)
    texts |= dict.fromkeys(["limits.h", "climits"], "#include <cuda/std/climits>\n")
    texts |= dict.fromkeys(["math.h", "cmath"], _std("", _CMATH))
    texts["cstdio"] = _std("", ["printf"])
    texts["cstdlib"] = _std("", ["abs", "labs", "llabs", "malloc", "free"])
    texts["cstring"] = _std("", ["memcpy", "memset"])
    texts |= {"algorithm": _ALGORITHM, "limits": _LIMITS, "cuda.h": _CUDA_VERSION}
    texts[_TORCH] = torch_header()
    texts["cub/cub.cuh"] = "".join(f"#include <cub/{part}.cuh>\n" for part in _CUB.split())
    return {name: f"#pragma once\n{text}" for name, text in texts.items()}


def _std(namespace: str, names: Iterable[str]) -> str:
    declarations = "".join(f"using {namespace}::{name};\n" for name in names)
    return f"namespace std {{\n{declarations}}}\n"
