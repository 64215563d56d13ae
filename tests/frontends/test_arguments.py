"""Arguments are checked against the kernel's own signature."""

import ctypes
import functools

import ml_dtypes
import numpy as np
import pytest

import labkit as lk

X = np.float32([1, 2, 3, 4])


@functools.cache
def reader(parameter, expression="p"):
    """A kernel that hands back what it makes of one parameter."""
    return lk.Kernel(f"""
        #include <cuda_bf16.h>
        struct Pair {{ int count; double scale; }};
        enum Mode {{ first, second }};
        extern "C" __global__ void k({parameter}, double* out) {{ *out = {expression}; }}""")


class Pair(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("scale", ctypes.c_double))


PAIR = np.dtype([("count", "i4"), ("scale", "f8")], align=True)


@pytest.mark.parametrize(
    "parameter, expression, value, want",
    [
        ("float p", "p", 0.1, float(np.float32(0.1))),
        ("float p", "p", 3, 3),
        ("float p", "p", -np.inf, -np.inf),
        ("float p", "p", np.array(2.5), 2.5),
        ("double p", "p", np.float32(0.5), 0.5),
        ("__half p", "float(p)", 1.5, 1.5),
        ("__nv_bfloat16 p", "float(p)", 2.0**100, 2.0**100),
        ("int p", "p", np.int64(-7), -7),
        ("signed char p", "p", -128, -128),
        ("size_t p", "p", 2**63, 2.0**63),
        ("bool p", "p", True, 1),
        ("Mode p", "p == second", 1, 1),
        ("float4 p", "p.w", (1, 2, 3, 4.5), 4.5),
        ("dim3 p", "p.y", [1, 2, 3], 2),
        ("Pair p", "p.count * p.scale", Pair(3, 0.5), 1.5),
        ("Pair p", "p.count * p.scale", np.array((3, 0.5), PAIR), 1.5),
        ("const Pair* p", "p[1].scale", np.array([(1, 1), (3, 0.5)], PAIR), 0.5),
        ("const float* __restrict__ p", "p == nullptr", None, 1),
        ("const float4* p", "p->z", X, 3),
        ("const float2* p", "p->y", np.complex64([1 + 2j]), 2),
        ("const float p[][2]", "p[1][0]", X.reshape(2, 2), 3),
        ("const void* p", "*(const float*)p", X, 1),
        ("const __nv_bfloat16* p", "float(p[1])", X.astype(ml_dtypes.bfloat16), 2),
    ],
)
def test_a_value_takes_its_parameters_type(device, parameter, expression, value, want):
    assert reader(parameter, expression).launch(1, 1, (value, lk.out(()))) == want


@pytest.mark.parametrize(
    "parameter, value, message",
    [
        ("const float* p", np.zeros(4), r"`const float\* p` takes a float32 array.*got float64"),
        ("const float* p", X.view(np.int32), "got int32"),
        ("const float* p", [1.0, 2.0], r"got \[1.0, 2.0\] \(list\)"),
        ("const float* p", 4096, "takes a float32 array"),
        ("const float* p", X[::2], "not C-contiguous"),
        ("const float* p", X.reshape(2, 2).T, "not C-contiguous"),
        ("const float* p", X.astype(">f4"), "byte-swapped"),
        ("const float* p", np.zeros(9, np.uint8)[1:].view(np.float32), "not aligned"),
        ("const float* p", lk.out(4), "is an input"),
        ("void* p", np.array([None]), "Python objects"),
        ("void* p", lk.out(4), "no element type"),
        ("int p", 2.5, "takes an integer"),
        ("int p", 2**31, "to 2,147,483,647"),
        ("int p", X, r"got an array of shape \(4,\)"),
        ("int p", None, "takes an integer"),
        ("int p", lk.out(1), "by value"),
        ("unsigned p", -1, "from 0"),
        ("bool p", 2, "from 0 to 1"),
        ("float p", 1e39, "beyond the range of float32"),
        ("float p", 10**400, "beyond the range"),
        ("float p", "1", "takes a number"),
        ("float4 p", (1, 2), "tuple of 4"),
        ("Pair p", np.zeros((), "i4,f8"), "16 bytes wide, and got 12"),
        ("Pair p", (3, 0.5), "ctypes.Structure"),
    ],
)
def test_a_mismatch_names_the_parameter_and_the_cause(device, parameter, value, message):
    with pytest.raises(lk.ArgumentError, match=message):
        reader(parameter, "0").launch(1, 1, (value, lk.out(())))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"args": (1,)}, r"k\(int p, double\* out\) takes 2 arguments, and got 1"),
        ({"args": X}, r"write \(x,\)"),
        ({"grid": 0}, "grid is 0"),
        ({"grid": 1.5}, "grid is 1.5"),
        ({"block": (1, 1, 1, 1)}, "block is"),
        ({"block": 2048}, "1,?024"),
        ({"shared": -1}, "shared is -1"),
        ({"seed": "a"}, "seed is 'a'"),
        ({"device": "cuda"}, '"auto", "cpu" or "gpu"'),
    ],
)
def test_a_bad_launch_is_refused(change, message):
    with pytest.raises(lk.LabkitError, match=message):
        reader("int p").launch(**{"grid": 1, "block": 1, "args": (1, lk.out(()))} | change)


AXPY = """extern "C" __global__ void axpy(float* y, float a, int n) { *y = a * *y + n; }"""


def test_ptx_is_checked_by_width(tmp_path, device):
    (tmp_path / "axpy.ptx").write_text(lk.Kernel(AXPY).ptx)
    kernel, y = lk.Kernel(tmp_path / "axpy.ptx", "axpy"), np.float32([2])
    kernel.launch(1, 1, (y, 3, -1))
    assert y[0] == 5
    for args, message in [
        ((y, 3, y), "too narrow for a pointer"),
        ((y, 3, 1.5), "takes an integer"),
        ((y, 3, 2**32), "4,294,967,295"),
        ((y, 3), "takes 3 arguments"),
    ]:
        with pytest.raises(lk.ArgumentError, match=message):
            kernel.launch(1, 1, args)
    with pytest.raises(lk.CompileError, match="has: axpy"):
        lk.Kernel(tmp_path / "axpy.ptx", "saxpy")
    with pytest.raises(lk.ArgumentError, match="compiled already"):
        lk.Kernel(tmp_path / "axpy.ptx", "axpy", ["--use_fast_math"])


def test_tritons_unused_scratch_pointers_may_be_left_out(device):
    kernel = lk.Kernel("""
    .version 8.0
    .target sm_75
    .address_size 64
    .visible .entry k(.param .u64 out, .param .u64 scratch, .param .u64 profile) .reqntid 1 {
      .reg .b64 %rd<2>;
      ld.param.u64 %rd1, [out];
      st.global.u32 [%rd1], 9;
      ret;
    }""")
    assert kernel.launch(1, 1, (lk.out((), "int32"),)) == 9
    assert kernel.launch(1, 1, (lk.out((), "int32"), None, None)) == 9
    with pytest.raises(lk.ArgumentError, match="takes 3 arguments"):
        kernel.launch(1, 1, ())
