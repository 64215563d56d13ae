"""A .cu file with host code loads unedited, and its kernel computes what it would under nvcc."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from labkit.devices import context
from labkit.frontends.cuda.cxx import names

MAIN = "\nint main() { std::vector<float> x(8); k<<<1, 1>>>(x.data()); }\n"

PROGRAM = """\
#include <iostream>
#include <cublas_v2.h>
#include <omp.h>
#include <thrust/device_vector.h>
#include <torch/extension.h>
#include "common.h"
using namespace std;
using namespace torch::indexing;

static cublasHandle_t handle;
const std::string name = "}{";
std::vector<int> sizes{1, 2};

#define DEFINE(op, expression)                                          \\
  __global__ void op##_kernel(float* x) { *x = expression; }            \\
  void op(torch::Tensor x) { op##_kernel<<<1, 1>>>(x.data_ptr<float>()); }
DEFINE(halve, *x / 2)

namespace ops { namespace {
template <int N> __global__ void __launch_bounds__(64) scale(const float* x, float* y) {
  const int name = threadIdx.x;
#pragma unroll
  for (int i = 0; i < N; ++i)
    y[name] = times(x[name], N);
}
}}

void reference(float* y, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; ++i) { if (y[i] == '}') throw std::runtime_error(R"({")"); }
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("halve", &halve); }
TORCH_LIBRARY(ops, m) { m.def("scale"); }
int main() { CHECK(cublasCreate(&handle)); }
"""
COMMON = """\
#pragma once
inline void check(cublasStatus_t status) { if (status) exit(1); }
#define CHECK(call) check(call)
template <class T> __host__ __device__ T times(T x, int n) { return x * n; }
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "include").mkdir()
    (tmp_path / "include/common.h").write_text(COMMON)
    (tmp_path / "src/program.cu").write_text(PROGRAM)
    return tmp_path / "src/program.cu"


def value(declarations, expression):
    source = f"{declarations}\n__global__ void k(float* out) {{ *out = {expression}; }}{MAIN}"
    return lk.Kernel(source, "k").launch(1, 1, (lk.out(()),))[()]


def test_a_program_keeps_its_lines_and_names(program):
    kernel = pickle.loads(pickle.dumps(lk.Kernel(program, "ops::scale<3>")))
    x = np.float32([1, 2])
    assert kernel.launch(1, 2, (x, lk.out(2))).tolist() == [3, 6]
    assert kernel.source == PROGRAM and kernel.cubin("sm_80").startswith(b"\x7fELF")
    with pytest.raises(lk.KernelFault, match=r"program\.cu line 24: .* of x(.|\n)*times\(x\["):
        kernel.launch(1, 3, (x, lk.out(3)), device="cpu")


def test_a_macro_may_define_a_kernel_with_its_launcher(program):
    x = np.float32([3])
    lk.Kernel(program, "halve_kernel").launch(1, 1, (x,))
    assert x == 1.5


def test_the_kernels_are_listed(program):
    with pytest.raises(lk.ArgumentError, match=r"has: halve_kernel, ops::scale<\.\.\.>\."):
        lk.Kernel(program)
    with pytest.raises(lk.CompileError, match="Did you mean 'halve_kernel'"):
        lk.Kernel(program, "half_kernel")
    with pytest.raises(lk.CompileError, match="template <int N>"):
        lk.Kernel(program, "ops::scale<float>")
    assert lk.Kernel("__global__ void k(float*) {}" + MAIN).name == "k"


CASES = {
    "a better overload": (
        "__device__ int f(double) { return 1; }\n__device__ int f(float) { return 7; }",
        "f(0.f)",
    ),
    "an overload of CUDA's own": ("__device__ float exp(int) { return 7; }", "exp(0)"),
    "a specialisation without its mark": (
        "template <class T> __device__ int f() { return 1; }\n"
        "template <> int f<char>() { return 7; }",
        "f<char>()",
    ),
    "a partial specialisation": (
        "template <class T> struct S { enum { n = 1 }; };\n"
        "template <class T> struct S<T*> : S<T> { enum { n = 7 }; };",
        "S<int*>::n",
    ),
    "a specialisation of a library's": (
        "#include <limits>\nstruct Q {};\nnamespace std { template <> struct numeric_limits<Q> "
        "{ static constexpr int digits = 7; }; }",
        "std::numeric_limits<Q>::digits",
    ),
    "an operator": (
        "struct V { __device__ operator int() { return 1; } };\n"
        "__device__ int operator+(V, V) { return 7; }",
        "V() + V()",
    ),
    "the layout of a struct with host members": (
        "#define FIELD(t, n) t n\nstruct __align__(4) S {\n public:\n"
        "  S() = default;\n  S(std::string s) : a(s.size()), b{2} { throw 1; }\n"
        "  std::string show() const;\n  int a, b;\n  float (*f)(float);\n  FIELD(int, c);\n"
        "  decltype(1.0) d;\n  alignas(8) char e[sizeof(int[6])];\n};",
        "sizeof(S) / 8",
    ),
    "a struct that a macro opens": (
        "#define BEGIN(n) struct n {\n#define END() };\nBEGIN(S) int a[3]; int b[4]; END()",
        "sizeof(S) / 4",
    ),
    "a table that a macro opens": (
        "#define TABLE(n) __device__ const int n[] = {\n#define END };\n"
        "TABLE(other) 1, 2 END\nTABLE(t) 5, 7 END",
        "t[1]",
    ),
    "a name made by pasting": (
        "__device__ int get_seven() { return 7; }\n#define GET(what) get_##what()",
        "GET(seven)",
    ),
    "marks in a macro": (
        "#ifdef __NVCC__\n#define BOTH __host__ __device__\n#else\n#define BOTH\n#endif\n"
        "#define INLINE inline BOTH\nINLINE int f() { return 7; }",
        "f()",
    ),
    "braces in both branches": (
        "#if CUDA_VERSION < 11000\n__device__ int f(int x = 1) {\n#else\n"
        "__device__ int f(int x = 7) {\n#endif\n return x; }\nvoid host() {}\n"
        "#if 0\nIt's not { code\n#endif",
        "f()",
    ),
    "a macro that a host function defines": ("void host() {\n#define N 7\n}", "N"),
    "constants": (
        "typedef enum { A = 1, B } E;\nenum class F : int { C = 2 };\nconst int d = 1, e(1);\n"
        'extern "C" { __constant__ int g[2] = {0, 1}; }\nconstexpr int h(int x) { return x; }',
        "h(B) + int(F::C) + d + e + g[1]",
    ),
    "a function as a template's argument": (
        "using Op = float (*)(float);\ntypedef int (*Other)(int);\n"
        "__device__ float inc(float x) { return x + 1; }\n"
        "template <Op op, Other = nullptr> __device__ float f() { return op(6); }",
        "f<inc>()",
    ),
    "overloads that need a host library": (
        "__device__ int f(cudnnHandle_t) { return 1; }\n"
        "__device__ int f(char*) {\n return CUDNN_MAJOR; }\n__device__ int f(int) { return 7; }",
        "f(0)",
    ),
    "a marked lambda": ("", "[] __device__(int x) { return x; }(7)"),
    "half, which cuBLAS brings along": ("#include <cublas_v2.h>", "__half2float(half(7.f))"),
    "a missing library that decides nothing": ("#include <nowhere/images.h>", "7"),
    "no limits for half in std": (
        "#include <cuda_fp16.h>",
        "7 + float(std::numeric_limits<half>::infinity())",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_the_kernel_needs_is_kept(case):
    assert value(*CASES[case]) == 7


def test_a_table_may_come_from_another_file(tmp_path):
    (tmp_path / "table.inc").write_text("1, SEVEN,\n")
    declarations = (
        f'enum {{ SEVEN = 7 }};\n__device__ int t[2] = {{\n#include "{tmp_path}/table.inc"\n}};'
    )
    assert value(declarations, "t[1]") == 7


@pytest.mark.parametrize(
    "declarations, expression, message",
    [
        ("\nfloat f() { return 1; }", "f()", r"f is host code, at kernel\.cu\(2\).*__device__"),
        (
            "__device__ int f(double) { return 1; }\n"
            "__device__ int f(float) { return CUDNN_MAJOR; }",
            "f(0.f)",
            r"nvcc -ptx(.|\n)*kernel\.cu\(2\).*CUDNN_MAJOR",
        ),
        (
            "template <class T> struct S { enum { n = 1 }; };\n"
            "template <> struct S<int> { enum { n = CUDNN_MAJOR }; };",
            "S<int>::n",
            r"kernel\.cu\(2\).*CUDNN_MAJOR",
        ),
        ("struct S { int a; std::string b; };", "sizeof(S)", r"kernel\.cu\(1\).*string"),
        ("#include <nowhere/rng.h>", "draw()", r"Not found: <nowhere/rng\.h>.*-Ifolder"),
        ('#include "overloads.h"', "expf(1)", r"-Ifolder(.|\n)*overloads\.h"),
        (
            "#include <app/config.h>\n#ifndef TILE\n#define TILE 1\n#endif",
            "TILE",
            "depends on TILE",
        ),
    ],
    ids=["host", "overload", "specialisation", "member", "library", "own header", "setting"],
)
def test_nothing_that_could_change_the_result_is_left_out(declarations, expression, message):
    with pytest.raises(lk.CompileError, match=message):
        value(declarations, expression)


def test_default_arguments_may_be_left_out():
    source = """
    namespace ops {
    constexpr float kEps = 0.25f;
    template <int N> __global__ void k(float* y, float eps = kEps * N, const int* p = nullptr,
                                       bool = N < 3) { *y = eps + !p; }
    }"""
    kernel = lk.Kernel(source, "ops::k<2>")
    assert [kernel.launch(1, 1, (lk.out(()), *more)) for more in [(), (2,)]] == [1.5, 3]
    with pytest.raises(lk.ArgumentError, match="takes 4 arguments, and got 0"):
        kernel.launch(1, 1, ())


MIXED = """
#include <torch/extension.h>
template <class T> __global__ void k(const T* x, float* y) {
  T a = __ldg(x), b = x[1];
  y[0] = a + b - a;
  y[1] = a + 1.0f - a;
  y[2] = b * 2049;
  y[3] = at::acc_type<T, true>(a) + b;
  y[4] = std::numeric_limits<T>::lowest();
  y[5] = -(a += b) < b;
}
"""


@pytest.mark.parametrize("name, dtype", [("at::Half", "float16"), ("c10::BFloat16", "bfloat16")])
def test_pytorchs_narrow_floats_round_where_pytorchs_do(name, dtype):
    got = lk.Kernel(MIXED, f"k<{name}>").launch(1, 1, (np.array([2048, 1], dtype), lk.out(6)))
    assert got.tolist() == [0, 1, 2048, 2049, ml_dtypes.finfo(dtype).min, 1]


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2"])
def test_pytorchs_float8_rounds_as_pytorchs_does(name):
    torch = pytest.importorskip("torch")
    source = (
        f"__global__ void k(float* x, c10::Float8_{name}* y) {{ y[blockIdx.x] = x[blockIdx.x]; }}"
    )
    x = torch.tensor([-0.0, 17, 465, -61440, 1e-3, 1e-5, torch.inf, torch.nan, -torch.nan])
    got = lk.Kernel(source).launch(9, 1, (x, lk.out(9))).view(np.uint8)
    assert got.tolist() == x.to(getattr(torch, f"float8_{name}")).view(torch.uint8).tolist()


def test_an_accessor_takes_an_array_with_its_strides():
    source = """
    __global__ void k(const torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits> x,
                      at::PackedTensorAccessor64<float, 1> y) {
      y[threadIdx.x] = x[threadIdx.x][x.size(1) - 1];
    }"""
    kernel, x = lk.Kernel(source), np.arange(6, dtype=np.float32).reshape(2, 3)
    with context.using(observers=[seen := ptx.Uninitialised()]):
        assert kernel.launch(1, 3, (x.T, lk.out(3))).tolist() == [3, 4, 5]
    assert not seen.findings
    with pytest.raises(lk.ArgumentError, match="2 dimensions"):
        kernel.launch(1, 1, (x[0], lk.out(3)))
    with pytest.raises(lk.KernelFault, match="line 4"):
        kernel.launch(1, 3, (x, lk.out(3)), device="cpu")


def test_a_template_in_ptx_is_found_by_its_cxx_name():
    source = """
    #include <cuda_fp16.h>
    namespace ops { static __device__ float op_silu(float x) { return 7; } }
    template <class T> __device__ T twice(T x) { return x + x; }
    enum class Mode { exact, fast };
    template <float (*op)(float), class T> __global__ void unary(T* x) { *x = op(*x); }
    template <unsigned N, bool B, class T, Mode> __global__ void other(T*) {}
    template __global__ void unary<ops::op_silu, float>(float*);
    template __global__ void unary<twice<float>, half>(half*);
    template __global__ void other<4, true, int64_t, Mode::fast>(int64_t*);
    """
    text = lk.Kernel(source, name := "unary<ops::op_silu, float>").ptx
    x = np.float32([1])
    lk.Kernel(text, name).launch(1, 1, (x,))
    assert x == 7
    for name in ["unary<&twice<float>,half>", "other<4, true, int64_t, 1>"]:
        assert lk.Kernel(text, name).name == name
    with pytest.raises(lk.CompileError, match="unary<ops::op_silu, float>"):
        lk.Kernel(text, "unary<op_gelu, float>")


def test_nvccs_prefix_for_a_static_function_is_no_part_of_its_name():
    symbol = "_Z15unary_op_kernelIXadL_ZN36_INTERNAL_1a2b3c4d_8_unary_cu_ab12cd7op_siluEfEEfEvPT0_"
    assert names.kernel_name(symbol) == "unary_op_kernel<op_silu, float>"
