"""cuda_fp16.h, cuda_bf16.h and cuda_fp8.h, which emulate on old cards what new ones do natively."""

import ml_dtypes
import numpy as np
import pytest

from labkit.devices.context import using

from .expressions import evaluate, mismatches

# Inputs and results travel as float; X, Y and Z are the narrow values, and XY and YZ pairs of them.
PRELUDE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#define X T(x)
#define Y T(y)
#define Z T(z)
#define XY T2(X, Y)
#define YZ T2(Y, Z)
"""
TYPES = {
    "half": ("using T = __half; using T2 = __half2;", np.float16),
    "bfloat16": ("using T = __nv_bfloat16; using T2 = __nv_bfloat162;", ml_dtypes.bfloat16),
}
FUNCTIONS = {
    "ceil": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "exp10": lambda x: 10**x,
    "exp2": np.exp2,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log2": np.log2,
    "rcp": np.reciprocal,
    "rint": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "tanh_approx": np.tanh,
    "trunc": np.trunc,
}
ROUNDED_ONCE = {
    "X + Y": lambda x, y, z: x + y,
    "X - Y": lambda x, y, z: x - y,
    "X * Y": lambda x, y, z: x * y,
    "-__habs(X)": lambda x, y, z: -abs(x),
    "__hfma(X, Y, Z)": lambda x, y, z: x * y + z,
    "__hfma_relu(X, Y, Z)": lambda x, y, z: np.maximum(x * y + z, 0),
    "__hadd_sat(X, Y)": lambda x, y, z: np.fmin(np.fmax(x + y, 0), 1),
    "__hmax(X, Y)": lambda x, y, z: np.fmax(x, y),
    "__hmin_nan(X, Y)": lambda x, y, z: np.minimum(x, y),
    "X < Y": lambda x, y, z: x < y,
    "__hgeu(X, Y)": lambda x, y, z: ~(x < y),
    "__hisnan(X) + 2 * __hisinf(X)": lambda x, y, z: (
        np.isnan(x) + 2 * np.isinf(x) * np.nan_to_num(np.sign(x))
    ),
    "T(double(x) * 1.0009765625)": lambda x, y, z: x * 1.0009765625,
    "T(i * 37)": lambda x, y, z: np.arange(x.size) * 37.0,
    "T(-37LL * i)": lambda x, y, z: np.arange(x.size) * -37.0,
    "int(__hmin(__hmax(X, T(-99)), T(99)))": lambda x, y, z: np.trunc(np.fmin(np.fmax(x, -99), 99)),
    "(XY + YZ).y": lambda x, y, z: y + z,
    "(XY * YZ).x": lambda x, y, z: x * y,
    "__hfma2(XY, YZ, XY).y": lambda x, y, z: y * z + y,
    "__hmax2(XY, __hneg2(YZ)).y": lambda x, y, z: np.fmax(y, -z),
    "__hlt2(XY, YZ).y": lambda x, y, z: y < z,
    "__hbne2(XY, YZ)": lambda x, y, z: ((x < y) | (x > y)) & ((y < z) | (y > z)),
    "__hle2_mask(XY, YZ) >> 31": lambda x, y, z: y <= z,
    "__lowhigh2highlow(XY).x": lambda x, y, z: y,
    "__shfl_xor_sync(~0u, XY, 1).y": lambda x, y, z: y[np.arange(y.size) ^ 1],
}
APPROXIMATE = {
    **{f"h{name}(X)": lambda x, y, z, f=f: f(x) for name, f in FUNCTIONS.items()},
    **{f"h2{name}(XY).y": lambda x, y, z, f=f: f(y) for name, f in FUNCTIONS.items()},
    "X / Y": lambda x, y, z: x / y,
    "__h2div(XY, YZ).y": lambda x, y, z: y / z,
}


def draw(dtype):
    rng = np.random.default_rng(0)
    values = np.exp(rng.uniform(-8, 4, (3, 1024))) * rng.choice([-1, 1], (3, 1024))
    values[:, :128] = rng.choice([0.0, 1, -2, np.inf, -np.inf, np.nan], (3, 128))
    return values.astype(dtype).astype(np.float32)


def run(references, inputs, sm, types=""):
    prelude = PRELUDE + types
    arch = f"compute_{sm}"
    return evaluate(list(references), inputs, "float", "float", np.float32, prelude, arch=arch)


@pytest.mark.parametrize("name, sm", [("half", 90), ("bfloat16", 80)])
def test_16_bit_arithmetic_and_functions(device, needs_sm, name, sm):
    needs_sm(sm)
    types, dtype = TYPES[name]
    inputs, references = draw(dtype), ROUNDED_ONCE | APPROXIMATE
    results = run(references, inputs, sm, types)
    info = ml_dtypes.finfo(dtype)

    def faults(group, ulps):
        def close(got, want):
            rounded = want.astype(dtype).astype(np.float32)
            tolerances = ulps * float(info.eps), ulps * float(info.smallest_normal)
            return np.isclose(got, rounded, *tolerances, equal_nan=True)

        return mismatches({e: results[e] for e in group}, inputs.astype(float), references, close)

    assert faults(ROUNDED_ONCE, 0) + faults(APPROXIMATE, 2) == []


@pytest.mark.parametrize("sm", [75, 90])
def test_float8_conversions_saturate_and_round_to_nearest(device, needs_sm, sm):
    needs_sm(sm)
    references = {}
    for name, dtype in {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}.items():

        def stored(value, dtype=dtype):
            largest = float(ml_dtypes.finfo(dtype).max)
            return np.clip(value, -largest, largest).astype(dtype).astype(np.float32)

        references |= {
            f"float(__nv_fp8_{name}(x))": lambda x, y, z, f=stored: f(x),
            f"float(__nv_fp8_{name}(double(x)))": lambda x, y, z, f=stored: f(x),
            f"float(__nv_fp8_{name}(__half(x)))": lambda x, y, z, f=stored: f(x.astype("f2")),
            f"float2(__nv_fp8x2_{name}(float2{{x, y}})).y": lambda x, y, z, f=stored: f(y),
            f"float4(__nv_fp8x4_{name}(float4{{x, y, z, x}})).z": lambda x, y, z, f=stored: f(z),
        }
    inputs = draw(np.float32) * 64

    def equal(got, want):
        return np.isclose(got, want, 0, 0, equal_nan=True)

    assert mismatches(run(references, inputs, sm), inputs, references, equal) == []


def test_block_scaled_formats_convert_as_their_emulation_does():
    """The headers use cvt for compute_100a alone, and plain integer code elsewhere."""
    prelude = """
    #include <cuda_fp4.h>
    #include <cuda_fp6.h>
    #define SCALE(saturation, mode) __nv_cvt_float2_to_e8m0x2({x, y}, saturation, mode)"""
    expressions = [
        "__nv_cvt_float2_to_fp4x2({x, y}, __NV_E2M1, cudaRoundNearest)",
        "__nv_cvt_float2_to_fp6x2({x, y}, __NV_E2M3, cudaRoundNearest)",
        "__nv_cvt_float2_to_fp6x2({x, y}, __NV_E3M2, cudaRoundNearest)",
        "__nv_cvt_fp4x2_to_halfraw2(i, __NV_E2M1).y",
        "__nv_cvt_fp6x2_to_halfraw2(i & 0x3f3f, __NV_E2M3).x",
        "__nv_cvt_fp6x2_to_halfraw2(i & 0x3f3f, __NV_E3M2).x",
        "SCALE(__NV_SATFINITE, cudaRoundPosInf)",
        "SCALE(__NV_NOSAT, cudaRoundPosInf)",
        "SCALE(__NV_SATFINITE, cudaRoundZero)",
        "__nv_cvt_e8m0x2_to_bf162raw(i).x",
    ]
    edges = np.float32([2.0**-127, 1.5 * 2.0**-127, 2.0**-128, 2.0**127, 3e38, -0.0])
    ties = np.arange(-250, 256, dtype=np.float32) / 16
    inputs = np.hstack([draw(np.float32), np.tile(np.r_[edges, ties], (3, 1))])
    with using("cpu"):
        native, emulated = (
            evaluate(expressions, inputs, "float", "int", np.int32, prelude, arch=arch)
            for arch in ["compute_100a", "compute_90"]
        )
    assert [e for e in expressions if not np.array_equal(native[e], emulated[e])] == []
