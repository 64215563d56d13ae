"""All of CUDA's math library runs, slow paths included. The checks of accuracy are loose."""

import numpy as np
import pytest
from scipy import special

from .expressions import evaluate, mismatches

# Functions that return a second result through a pointer.
PRELUDE = """
template <class T, class F> __device__ double second(F f) { T value; f(&value); return value; }
#define SECOND(T, call) second<T>([&](T* p) { call; })
"""


def unary(function):
    return lambda x, y, z: function(x)


def binary(function):
    return lambda x, y, z: function(x, y)


def sinpi(x):
    reduced = np.fmod(x, 2)
    whole = np.rint(reduced)
    return np.sin(np.pi * (reduced - whole)) * (1 - 2 * (whole % 2))


def cospi(x):
    return sinpi(0.5 - abs(remainder(x, np.float64(2))).astype(np.float64))


def remainder(x, y):
    rest = np.fmod(x, 2 * y.astype(np.longdouble))
    return np.where(np.isinf(y) & np.isfinite(x), x, rest - y * np.rint(rest / y))


def norm(*values):
    return np.hypot.reduce(np.array(values, np.longdouble))


def round_away(x):
    return np.trunc(x) + np.where(abs(x - np.trunc(x)) >= 0.5, np.sign(x), 0)


# `@` stands for the suffix of the float32 functions.
ROUNDING = ["ceil", "fabs", "floor", "rint", "trunc"]
POWERS = ["cbrt", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "sqrt"]
ANGLES = ["cos", "cosh", "sin", "sinh", "tan", "tanh"]
ELEMENTARY = {
    **{f"{name}@(x)": unary(getattr(np, name)) for name in ROUNDING + POWERS + ANGLES},
    **{f"a{name}@(x)": unary(getattr(np, f"arc{name}")) for name in ANGLES},
    "exp10@(x)": unary(special.exp10),
    "nearbyint@(x)": unary(np.rint),
    "round@(x)": unary(round_away),
    "rsqrt@(x)": unary(lambda x: 1 / np.sqrt(x)),
    "rcbrt@(x)": unary(lambda x: 1 / np.cbrt(x)),
    "sinpi@(x)": unary(sinpi),
    "cospi@(x)": unary(cospi),
    "logb@(x)": unary(lambda x: np.floor(np.log2(abs(x)))),
    "SECOND(T, T s; sincos@(x, &s, p))": unary(np.cos),
    "SECOND(T, T c; sincospi@(x, p, &c))": unary(sinpi),
    "SECOND(T, modf@(x, p))": unary(np.trunc),
    "SECOND(int, frexp@(x, p))": unary(lambda x: np.frexp(x)[1]),
    "isnan(x) + 2 * isinf(x) + 4 * isfinite(x)": unary(
        lambda x: np.isnan(x) + 2 * np.isinf(x) + 4 * np.isfinite(x)
    ),
}
SEVERAL_ARGUMENTS = {
    **{
        f"{name}@(x, y)": binary(getattr(np, name))
        for name in ["copysign", "fmax", "fmin", "fmod", "hypot"]
    },
    "x / y": binary(np.divide),
    "atan2@(x, y)": binary(np.arctan2),
    "pow@(x, y)": binary(np.power),
    "fdim@(x, y)": binary(lambda x, y: np.where(x <= y, 0, x - y)),
    "nextafter@(nextafter@(x, T(INFINITY)), -T(INFINITY)) == x": unary(lambda x: x < np.inf),
    "remainder@(x, y)": binary(remainder),
    "[&] { int q; return remquo@(x, y, &q); }()": binary(remainder),
    "ldexp@(x, i % 64 - 32)": unary(lambda x: np.ldexp(x, np.arange(x.size) % 64 - 32)),
    "scalbn@(x, i % 64 - 32)": unary(lambda x: np.ldexp(x, np.arange(x.size) % 64 - 32)),
    "rhypot@(x, y)": lambda x, y, z: 1 / norm(x, y),
    "norm3d@(x, y, z)": norm,
    "rnorm3d@(x, y, z)": lambda x, y, z: 1 / norm(x, y, z),
    "norm4d@(x, y, z, x)": lambda x, y, z: norm(x, y, z, x),
    "rnorm4d@(x, y, z, x)": lambda x, y, z: 1 / norm(x, y, z, x),
    "[&] { T v[] = {x, y, z}; return norm@(3, v); }()": norm,
    "[&] { T v[] = {x, y, z}; return rnorm@(3, v); }()": lambda x, y, z: 1 / norm(x, y, z),
    "fma@(x, y, z)": lambda x, y, z: x.astype(np.longdouble) * y + z,
}
BESSEL = {
    **{f"{name}@(x)": unary(getattr(special, name)) for name in ["j0", "j1", "y0", "y1"]},
    "cyl_bessel_i0@(x)": unary(special.i0),
    "cyl_bessel_i1@(x)": unary(special.i1),
}
ANY_ORDER = {
    "jn@(3, x)": unary(lambda x: special.jv(3, x)),
    "yn@(3, x)": unary(lambda x: special.yn(3, x)),
}
SPECIAL = {
    **{
        f"erf{ending}@(x)": unary(getattr(special, f"erf{ending}"))
        for ending in ["", "c", "cx", "inv", "cinv"]
    },
    "lgamma@(x)": unary(special.gammaln),
    "tgamma@(x)": unary(special.gamma),
    "normcdf@(x)": unary(special.ndtr),
    "normcdfinv@(x)": unary(special.ndtri),
    "ilogb@(x)": unary(lambda x: np.floor(np.log2(abs(x)))),
    "llrint@(x)": unary(np.rint),
    "llround@(x)": unary(round_away),
    "lrint@(x)": unary(np.rint),
    "lround@(x)": unary(round_away),
}
INTRINSICS = {
    "__expf(x)": unary(np.exp),
    "__exp10f(x)": unary(special.exp10),
    "__logf(x)": unary(np.log),
    "__log2f(x)": unary(np.log2),
    "__log10f(x)": unary(np.log10),
    "__sinf(x)": unary(np.sin),
    "__cosf(x)": unary(np.cos),
    "__tanf(x)": unary(np.tan),
    "__tanhf(x)": unary(np.tanh),
    "SECOND(T, T s; __sincosf(x, &s, p))": unary(np.cos),
    "__powf(x, y)": binary(np.power),
    "__fdividef(x, y)": binary(np.divide),
    "__saturatef(x)": unary(lambda x: np.clip(x, 0, 1)),
    "__frsqrt_rn(x)": unary(lambda x: 1 / np.sqrt(x)),
    "__fmaf_ieee_rz(x, y, z)": lambda x, y, z: x * y + z,
    "__fadd_ru(x, y) * __fsub_rd(x, z)": lambda x, y, z: (x + y) * (x - z),
    "__fdiv_rz(__fsqrt_ru(x), __frcp_rd(y))": binary(lambda x, y: np.sqrt(x) * y),
    "__ddiv_ru(__dsqrt_rd(x), __drcp_rz(y))": binary(lambda x, y: np.sqrt(x) * y),
    "__fma_rd(__dadd_rz(x, y), __dmul_ru(x, z), 1)": lambda x, y, z: (x + y) * x * z + 1,
    "__hiloint2double(__double2hiint(x), __double2loint(x))": unary(lambda x: x),
}


def moderate(rng, dtype):
    return np.exp(rng.uniform(-4, 3, (3, 500))) * rng.choice([-1, 1], (3, 500))


def whole_range(rng, dtype):
    """Every exponent, so that huge arguments take the slow reductions, with special values."""
    info = np.finfo(dtype)
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp, (3, 500))
    spread = np.ldexp(rng.uniform(-1, 1, (3, 500)), exponents)
    specials = rng.choice([0.0, 1, -1, 2, np.inf, -np.inf, np.nan], (3, 200))
    return np.hstack([moderate(rng, dtype), spread, specials])


def positive(rng, dtype):
    """Where the fast intrinsics mean anything."""
    return rng.uniform(0.05, 1.5, (3, 500))


def check(functions, dtype, draw, tolerance, floor=None, flags=()):
    single = dtype == np.float32
    cxx = "float" if single else "double"
    references = {text.replace("@", "f" if single else ""): f for text, f in functions.items()}
    inputs = draw(np.random.default_rng(0), dtype).astype(dtype)
    prelude = f"using T = {cxx};{PRELUDE}"
    results = evaluate(list(references), inputs, cxx, cxx, dtype, prelude, flags=flags)
    floor = floor or 8 * np.finfo(dtype).smallest_subnormal

    def close(got, want):
        return np.isclose(got, want.astype(dtype), tolerance, floor, equal_nan=True)

    faults = mismatches(results, inputs.astype(np.float64), references, close)
    assert not faults, "\n".join(faults)


PRECISIONS = pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-6), (np.float64, 1e-14)])
GROUPS = {
    "elementary": ELEMENTARY,
    "several arguments": SEVERAL_ARGUMENTS,
    "special": SPECIAL,
    "Bessel": BESSEL,
    "Bessel of any order": ANY_ORDER,
}


@PRECISIONS
@pytest.mark.parametrize("group", ["elementary", "several arguments"])
def test_functions_are_right_over_the_whole_range(device, group, dtype, tolerance):
    check(GROUPS[group], dtype, whole_range, tolerance)


@PRECISIONS
@pytest.mark.parametrize("group", ["special", "Bessel", "Bessel of any order"])
def test_special_functions_are_right(device, group, dtype, tolerance):
    check(GROUPS[group], dtype, moderate, 100 * tolerance, floor=10 * tolerance)


@pytest.mark.parametrize("group", GROUPS)
def test_float32_functions_run_under_fast_math(device, group):
    check(GROUPS[group], np.float32, positive, 1e-3, 1e-5, ["--use_fast_math"])


def test_fast_math_leaves_float64_functions_accurate(device):
    check(ELEMENTARY, np.float64, positive, 1e-12, 1e-14, ["--use_fast_math"])


@pytest.mark.parametrize("flags", [[], ["--use_fast_math"]], ids=["plain", "fast"])
def test_intrinsics_run(device, flags):
    check(INTRINSICS, np.float32, positive, 1e-3, 1e-5, flags)
