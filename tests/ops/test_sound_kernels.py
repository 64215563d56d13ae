"""No false alarms on CUDA's own math library, or on sound reductions written as kernels."""

from pathlib import Path

import numpy as np
import pytest

import labkit as lk
from labkit import floats, ops
from tests.ops.finding import findings

UNARY = """sqrt rsqrt cbrt rcbrt exp exp2 exp10 expm1 log log2 log10 log1p logb sin cos tan sinpi
    cospi asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfcx erfinv erfcinv normcdf
    normcdfinv lgamma tgamma j0 j1 y0 y1 cyl_bessel_i0 cyl_bessel_i1 floor ceil trunc"""
BINARY = "pow hypot atan2 fmod fmax fmin copysign"

# {f} is the suffix of the float32 functions, and of a float32 literal.
EXPRESSIONS = {
    **{name: name + "{f}(x)" for name in UNARY.split()},
    **{name: name + "{f}(x, y)" for name in BINARY.split()},
    "abs": "fabs{f}(x)",
    "round": "rint{f}(x)",
    "round_away": "round{f}(x)",
    "ieee_remainder": "remainder{f}(x, y)",
    "divide": "x / y",
    "square": "pow{f}(x, 2)",
    "fma": "fma{f}(x, y, z)",
    "sigmoid": "1 / (1 + exp{f}(-x))",
    "silu": "x / (1 + exp{f}(-x))",
    "softplus": "x > 20 ? x : log1p{f}(exp{f}(x))",
    "gelu": "0.5{f} * x * (1 + erf{f}(x * 0.70710678118654752{f}))",
    "elu": "x > 0 ? x : expm1{f}(x)",
    "tanhshrink": "x - tanh{f}(x)",
    "tanh_backward": "x * (1 - tanh{f}(y) * tanh{f}(y))",
}


@pytest.mark.parametrize("dtype", floats.FLOATS)
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_cuda_function_passes(name, dtype):
    expression = EXPRESSIONS[name].format(f="" if dtype == "float64" else "f")
    working = floats.format_of(dtype).accumulator.dtype
    function = lk.elementwise(expression, working.name)

    def rounded(*args):
        return function(*(x.astype(working) for x in args)).astype(dtype)

    assert findings(name, rounded, dtype, brief=True) == {}


@pytest.mark.parametrize("threads", [1, 32], ids=["serial", "merged"])
@pytest.mark.parametrize(
    "name, state",
    [
        ("sum", "Kahan"),
        ("var", "Welford"),
        ("layer_norm", "Welford"),
        ("logsumexp", "OnlineSoftmax"),
        ("softmax", "OnlineSoftmax"),
    ],
)
def test_sound_reduction_passes(name, state, threads):
    reduces = ops.get(name).reduces
    entry = f"{'reduce' if reduces else 'normalise'}<{state}<float>, float>"
    kernel = lk.Kernel(Path(__file__).with_name("sound.cu"), entry)

    def launch(x):
        out = lk.out(() if reduces else x.shape)
        return {"grid": 1, "block": threads, "args": (np.ascontiguousarray(x), out, x.size)}

    assert findings(name, kernel.bind(launch), brief=threads > 1) == {}
