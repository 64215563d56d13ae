"""A .cu file as people write it compiles, and one that cannot gets a message that helps."""

import shutil
import subprocess

import numpy as np
import pytest

import labkit as lk
from labkit import ptx

DOUBLE = """\
// Doubles each élément.
#define TWICE(v) \\
  (2 * (v))
__global__ void twice(float* x) {
  x[threadIdx.x] = TWICE(x[threadIdx.x]);
}
"""


def value_of(expression, header="", cxx_type="double"):
    source = f"{header}\n__global__ void k({cxx_type}* out) {{ *out = {expression}; }}"
    return lk.Kernel(source).launch(1, 1, (lk.out(()),))[()]


def doubled(kernel):
    x = np.float32([1, -2])
    kernel.launch(1, 2, (x,))
    return x.tolist()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(DOUBLE.encode(), id="utf-8"),
        pytest.param(DOUBLE.encode("utf-8-sig"), id="bom"),
        pytest.param(DOUBLE.encode("latin-1"), id="latin-1"),
        pytest.param(DOUBLE.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(DOUBLE.encode() + b"// the end", id="no last newline"),
    ],
)
@pytest.mark.parametrize("included", [False, True], ids=["main file", "header"])
def test_a_file_works_however_it_was_saved(tmp_path, content, included):
    folder = tmp_path / "mes noyaux à moi"
    folder.mkdir()
    (folder / "my twice.cuh").write_bytes(content)
    (folder / "my twice.cu").write_bytes(b'#include "my twice.cuh"' if included else content)
    kernel = lk.Kernel(folder / "my twice.cu", "twice")
    assert doubled(kernel) == [2, -4]
    assert kernel.cubin("sm_75").startswith(b"\x7fELF")
    with pytest.raises(lk.KernelFault, match=r"my twice\.cuh?.{1,6}5"):
        kernel.launch(1, 3, (np.float32([1, 2]),), device="cpu")


@pytest.mark.parametrize(
    "name",
    ["José/核.CU", 'a "b" (c)/k.cuh', "a\\b %d#1/../k", "caf\udce9/k.c", "include/it's.cpp"],
    ids=ascii,
)
@pytest.mark.parametrize("included", [False, True], ids=["main file", "header"])
def test_any_path_keeps_its_source_lines(tmp_path, name, included):
    path = tmp_path / name
    (tmp_path / name.partition("/")[0]).mkdir()
    path.with_name("twice.h").write_text(DOUBLE)
    path.write_text('#include "twice.h"' if included else DOUBLE)
    kernel = lk.Kernel(path, "twice")
    assert kernel.ptx.isascii()  # or the driver would refuse it
    with pytest.raises(lk.KernelFault, match=r"line 5"):
        kernel.launch(1, 3, (np.float32([1, 2]),), device="cpu")


@pytest.mark.parametrize("name", ["k.PTX", "k.ptx.txt", "k"])
def test_ptx_is_known_under_any_name(tmp_path, name):
    (tmp_path / name).write_text(lk.Kernel(DOUBLE).ptx)
    assert doubled(lk.Kernel(tmp_path / name)) == [2, -4]


def test_cuda_that_quotes_ptx_is_still_cuda():
    assert doubled(lk.Kernel(f"/*\n.version 9.0\n*/\n{DOUBLE}")) == [2, -4]


@pytest.mark.parametrize(
    "header, expression, want",
    [
        ("cuda_runtime.h", "-INFINITY", -np.inf),
        ("cuda.h", "M_PI", np.pi),
        ("math.h", "isnan(NAN) + HUGE_VAL", np.inf),
        ("cmath", "std::sqrt(4.0f) + std::isnan(1.0) + std::abs(-0.5) + std::pow(2.0, 2)", 6.5),
        ("stdint.h", "uint32_t(-1) == UINT32_MAX", 1),
        ("cstdint", "sizeof(std::int64_t)", 8),
        ("cfloat", "FLT_MAX", np.finfo(np.float32).max),
        ("float.h", "DBL_EPSILON", 2.0**-52),
        ("limits", "std::numeric_limits<float>::denorm_min()", 2.0**-149),
        ("climits", "INT_MIN", -(2**31)),
        ("algorithm", "std::max(1.0, std::clamp(9.0, 0.0, 3.0))", 3),
        ("type_traits", "std::is_same_v<int, std::remove_cv_t<const int>>", 1),
        ("stdio.h", "sizeof(uint) + sizeof(uint8_t)", 5),
        ("assert.h", "(assert(out), 1)", 1),
        ("iostream", "sizeof(std::size_t)", 8),
        ("utility", "std::make_pair(std::forward<int>(1), std::move(2)).second", 2),
        ("cmath", "std::min(pow(4.0f, 0.5), std::numeric_limits<double>::max())", 2),
    ],
)
def test_standard_headers_give_their_usual_names(header, expression, want):
    assert value_of(expression, f"#include <{header}>") == want


def test_definitions_written_for_bare_nvrtc_do_not_clash():
    own = "typedef long int64_t;\n#define NAN __int_as_float(-1)\nconst double M_PI = 3;"
    assert value_of("isnan(NAN) + int64_t(1) + M_PI", own) == 5


def test_a_plain_constexpr_helper_is_not_host_code():
    assert value_of("tiles(65)", "constexpr int tiles(int n) { return (n + 31) / 32; }") == 3


def test_cub_and_cooperative_groups_compile():
    source = """
    #include <cmath>
    #include <limits>
    #include <cooperative_groups.h>
    #include <cub/cub.cuh>
    using namespace std;
    __global__ void total(const float* x, float* out) {
      using Reduce = cub::BlockReduce<float, 64>;
      __shared__ Reduce::TempStorage storage;
      int rank = cooperative_groups::this_thread_block().thread_rank();
      float sum = Reduce(storage).Sum(fmaxf(sqrt(x[rank]), -INFINITY));
      if (rank == 0) *out = sum;
    }"""
    x = np.arange(64, dtype=np.float32) ** 2
    assert lk.Kernel(source, "total").launch(1, 64, (x, lk.out(()))) == 2016


def test_headers_are_found_beside_their_includer_and_through_flags(tmp_path):
    for name, text in {
        "src/k.cu": '#include "a/one.h"\n#include "../src/a/../a/value.h"\n#include <two.h>\n'
        "__global__ void k(int* out) { *out = one + two; }",
        "src/a/one.h": '#include "value.h"\nconstexpr int one = value;',
        "src/a/value.h": "#pragma once\nconstexpr int value = 1;",
        "lib/two.h": '#include "value.h"\nconstexpr int two = VALUE;',
        "lib/value.h": "#define VALUE 20",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    kernel = lk.Kernel(tmp_path / "src/k.cu", flags=["-I", str(tmp_path / "lib"), "-O3"])
    assert kernel.launch(1, 1, (lk.out(()),)) == 21


NAMES = """
namespace ops {
template <class T, int N> __global__ void __launch_bounds__(64) scale(T* x) { *x *= N; }
__global__ void negate(float* x) { *x = -*x; }
}
extern "C" __global__ void plain(float* x) { *x = 7; }
static __global__ void hidden(float* x) { *x = 8; }
__device__ float helper(float x) { return x; }
"""


@pytest.mark.parametrize(
    "name, want", [("ops::scale<float, 3>", 6), ("ops::negate", -2), ("plain", 7), ("hidden", 8)]
)
def test_kernels_are_named_as_in_cxx(name, want):
    x = np.float32([2])
    kernel = lk.Kernel(NAMES, name)
    kernel.launch(1, 1, (x,))
    assert x[0] == want
    assert "labkit" not in kernel.ptx


@pytest.mark.parametrize(
    "name, message",
    [
        ("plian", r"Did you mean 'plain'\?.*ops::negate"),
        ("negate", "ops::negate"),
        ("ops::scale", "scale<float>"),
        ("helper", "no kernel named 'helper'"),
    ],
)
def test_a_wrong_name_lists_the_right_ones(name, message):
    with pytest.raises(lk.CompileError, match=message):
        lk.Kernel(NAMES, name)


def test_the_name_is_needed_among_several_kernels():
    with pytest.raises(lk.ArgumentError, match="Name the kernel"):
        lk.Kernel(NAMES)


@pytest.mark.parametrize(
    "first_line, name", [("template <class T>", "k<float>"), ("using T = int;", "wrong")]
)
def test_a_compile_error_quotes_the_users_line(first_line, name):
    source = first_line + "\n__global__ void k(T* x) {\n  x[0] = 1 +;\n}"
    with pytest.raises(lk.CompileError, match=r"kernel\.cu\(3\): error.*\n.*x\[0\] = 1 \+;"):
        lk.Kernel(source, name)


HOST = "int main() { float* x; cudaMalloc(&x, 8); twice<<<1, 2>>>(x); }\n"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_ptx_from_nvcc_keeps_the_kernels_name_and_types(tmp_path):
    (tmp_path / "k.cu").write_text(DOUBLE + HOST)
    subprocess.run(["nvcc", "-ptx", "-lineinfo", "k.cu"], cwd=tmp_path, check=True)
    kernel = lk.Kernel(tmp_path / "k.ptx", "twice")
    assert doubled(kernel) == [2, -4]
    with pytest.raises(lk.ArgumentError, match="float32"):
        kernel.launch(1, 1, (np.zeros(1),))


def test_bad_sources_are_refused_with_their_cause(tmp_path):
    (tmp_path / "wide.cu").write_text(DOUBLE, encoding="utf-16")
    for source, error, message in [
        ("kernels/relu.cu", lk.ArgumentError, r"pathlib\.Path\('kernels/relu\.cu'\)"),
        (tmp_path / "absent.cu", lk.ArgumentError, "No such file"),
        (tmp_path, lk.ArgumentError, "directory"),
        (tmp_path / "wide.cu", lk.ArgumentError, "UTF-8"),
        (b"bytes", lk.ArgumentError, "not bytes"),
        ("", lk.CompileError, "no __global__"),
        ('#include "gone.h"', lk.CompileError, r"-Ifolder(.|\n)*gone\.h"),
        (" " * (ptx.MAX_SOURCE_BYTES + 1), lk.LimitExceeded, "limit"),
    ]:
        with pytest.raises(error, match=message):
            lk.Kernel(source, "k")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"flags": ["--fast"]}, "unrecognized option --fast"),
        ({"flags": ["-arch=sm_80"]}, "arch="),
        ({"flags": [3]}, "flags"),
        ({"arch": "hopper"}, "sm_90"),
        ({"arch": "sm_35"}, "architecture"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lk.LabkitError, match=message):
        lk.Kernel(DOUBLE, "twice", **options)


def test_arch_selects_the_target():
    assert ".target sm_75" in lk.Kernel(DOUBLE, arch="compute_75").ptx


@pytest.mark.parametrize("name", ["norm", "max"])
def test_a_kernel_may_have_the_name_of_a_math_function(name):
    source = f"__global__ void {name}(const float* __restrict__ x, float* y) {{ *y = 2 * *x; }}"
    kernel = lk.Kernel(source, name)
    assert kernel.launch(1, 1, (np.float32([3]), lk.out(()))) == 6
    assert kernel.cubin("sm_90")
    with pytest.raises(lk.LabkitError, match="float64"):
        kernel.launch(1, 1, (np.float64([3]), lk.out(())))
