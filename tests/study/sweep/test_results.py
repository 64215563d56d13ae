"""What a sweep measures, held against a GPU's figures and against plain NumPy."""

import functools

import numpy as np
import pytest

import labkit as lk
from benchmarks.bounds import BOUNDS
from labkit import floats
from labkit.floats import exact
from labkit.study.sweep import scorer, tasks

# Measured by Vincenzo Innocente on a Tesla V100 with CUDA 11.2 (github.com/VinInn/ctest,
# cuda/fullCheckAll.log): the largest error rounded up, its last digit, its input, the GPU's result
# there, and the count of misrounded results.
V100 = {
    "log": (0.865, 0.001, "0x1.476956p-1", "-0x1.c9d668p-2", 72_516_687),
    "sin": (1.50, 0.01, "0x1.8f5c76p+21", "0x1.ff42bap-4", 426_015_576),
}


def assert_same_result(a, b):
    assert (a.misrounded, a.counts, a.worst_input) == (b.misrounded, b.counts, b.worst_input)
    # Two references in double may put an error on either side of a bucket's edge.
    np.testing.assert_allclose(a.histogram["count"], b.histogram["count"], atol=a.count // 5000)
    assert a.histogram["count"].sum() == b.histogram["count"].sum()
    np.testing.assert_allclose(a.bins["max_ulp"], b.bins["max_ulp"], rtol=1e-6, atol=1e-6)


def test_every_float32_gives_the_logarithm_that_a_v100_gives(device):
    max_ulp, last_digit, x, got, misrounded = V100["log"]
    s = lk.sweep("log", lk.elementwise("logf(x)"), dtype="float32", progress=False)
    assert (s.count, s.sampled, s.ok, s.misrounded) == (2**32, False, True, misrounded)
    assert max_ulp - last_digit < s.max_ulp <= max_ulp
    assert (s.worst_input, s.worst_got) == (float.fromhex(x), float.fromhex(got))
    assert s.histogram["count"].sum() == 0x7F7FFFFF  # the finite results


def test_the_positive_floats_give_half_of_what_a_v100_gives_for_the_sine(device, monkeypatch):
    """The sine is odd, and its large arguments are slow."""
    max_ulp, last_digit, x, got, misrounded = V100["sin"]
    every = tasks.Work.tasks
    monkeypatch.setattr(tasks.Work, "tasks", lambda work: [t for t in every(work) if t[0] < 2**31])
    s = lk.sweep("sin", lk.elementwise("sinf(x)"), progress=False)
    assert s.ok and 2 * s.misrounded == misrounded
    assert max_ulp - last_digit < s.max_ulp <= max_ulp
    assert (s.worst_input, s.worst_got) == (float.fromhex(x), float.fromhex(got))
    assert s.histogram["count"].sum() == 0x7F800000


@pytest.mark.parametrize(
    "op, expression, bound",
    [(op, code, bound) for bound, group in BOUNDS.items() for op, code in group.items()],
)
def test_cudas_functions_keep_nvidias_bounds(device, op, expression, bound):
    s = lk.sweep(op, lk.elementwise(expression), samples=2**16)
    assert s.ok and s.max_ulp <= bound + 0.5, s
    assert s.misrounded == 0 or bound > 0


def test_the_approximate_division_and_exponential_keep_nvidias_bounds(device):
    in_range = "fabsf(y) >= 0x1p-126f && fabsf(y) <= 0x1p126f ? __fdividef(x, y) : x / y"
    assert lk.sweep("divide", lk.elementwise(in_range), samples=2**16).max_ulp <= 2.5
    bins = lk.sweep("exp", lk.elementwise("__expf(x)"), samples=2**16).bins.dropna(subset="max_ulp")
    x = np.abs(bins["worst_x"])
    assert (bins["max_ulp"] <= 2.5 + np.floor(1.173 * x)).all()


def test_a_half_sweep_counts_what_mpfr_counts():
    gmpy2 = pytest.importorskip("gmpy2")

    def sloppy(x):
        return np.exp(x * np.float16(0.5)) ** np.float16(2)

    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with gmpy2.context(gmpy2.ieee(16)), np.errstate(all="ignore"):
        want = np.float16([float(gmpy2.exp(gmpy2.mpfr(float(value)))) for value in x])
        misrounded = np.count_nonzero(~floats.same_bits(sloppy(x), want))
    s = lk.sweep("exp", sloppy, "float16")
    assert (s.count, s.sampled, s.seed, s.ran_on) == (2**16, False, None, "host")
    assert s.misrounded == s.bins["misrounded"].sum() == misrounded > 0
    assert s.max_ulp == s.bins["max_ulp"].max()


FAULTY = [
    ("log", "logf(x)", "float32", ["--use_fast_math"], {"lost_nan", "spurious_inf"}),
    ("exp", "expf(x)", "float32", ["--ftz=true", "--use_fast_math"], {"flushed"}),
    ("cbrt", "cbrtf(x)", "float32", ["--ftz=true"], {"flushed"}),
    ("pow", "powf(x, y)", "float32", ["--use_fast_math"], {"spurious_nan"}),
    ("sinh", "fminf(sinhf(x), FLT_MAX) + 0", "float32", [], {"lost_nan", "lost_inf", "zero_sign"}),
    ("hypot", "sqrtf(x * x + y * y)", "float32", [], {"spurious_inf", "inaccurate"}),
    ("add", "__fadd_rz(x, y)", "float32", [], {"inaccurate"}),
    ("relu", "x > 0 ? x : -0.0f", "float32", [], {"lost_nan"}),
    ("gelu", "0.5f * x * (1 + erff(x * 0.70710678f))", "float32", [], set()),
    ("divide", "x * hrcp(y)", "float16", [], {"inaccurate", "spurious_inf"}),
    ("multiply", "x * y", "bfloat16", [], set()),
]


@pytest.mark.parametrize("op, expression, dtype, flags, kinds", FAULTY)
def test_the_compiled_scorer_judges_as_the_host_does(
    device, monkeypatch, op, expression, dtype, flags, kinds
):
    candidate = lk.elementwise(expression, dtype, flags)
    monkeypatch.setattr(scorer, "_WORTH_COMPILING", 0)
    compiled = lk.sweep(op, candidate, samples=2**17)
    monkeypatch.setattr(scorer, "can_compile", lambda *_: False)
    assert_same_result(compiled, lk.sweep(op, candidate, samples=2**17))
    assert kinds <= set(compiled.divergences["kind"])


@pytest.mark.parametrize("flags, ok", [([], True), (["--use_fast_math"], False)])
def test_a_users_reference_is_screened_as_the_host_judges(device, monkeypatch, flags, ok):
    candidate = lk.elementwise("logf(x)", flags=flags)
    screened = lk.sweep(lambda x: np.log(x), candidate, samples=2**17)
    monkeypatch.setattr(scorer, "_WORTH_COMPILING", np.inf)
    assert_same_result(screened, lk.sweep(lambda x: np.log(x), candidate, samples=2**17))
    assert screened.ok == ok


@pytest.mark.parametrize("module, library", [("gmpy2", exact.Mpfr), ("mpmath", exact.Mpmath)])
def test_a_tie_that_double_cannot_see_is_settled_exactly(monkeypatch, module, library):
    pytest.importorskip(module)
    # For a subnormal x, silu(x) = x/2 + x*x/4: a tie in double, and just above one in truth.
    monkeypatch.setattr(exact, "arithmetic", functools.cache(library))
    in_double = lk.elementwise("x / (1 + exp(-(double)x))")
    s = lk.sweep("silu", in_double, samples=2**17)
    subnormal = s.bins[(s.bins["low"] >= 0) & (s.bins["high"] < 2.0**-126)]
    assert 0.15 < subnormal["misrounded"].sum() / (2**17 / 512) < 0.35  # half of the odd ones


def test_float64_is_sampled_across_all_exponents_by_the_seed():
    log = lk.elementwise("log(x)", "float64")
    first, again, other = (lk.sweep("log", log, samples=30_000, seed=n) for n in (1, 1, 2))
    assert (first.count, first.sampled, first.seed) == (2**15, True, 1)
    assert "sampled" in repr(first)
    assert first.bins[first.bins["ordinal"] > 0]["max_ulp"].notna().all()
    assert 0.5 < first.max_ulp < 1.5
    assert_same_result(first, again)
    assert first.worst_input != other.worst_input


def test_one_wrong_result_in_a_million_is_found():
    s = lk.sweep("sqrt", lk.elementwise("x == 4 ? 2.000001f : sqrtf(x)"), samples=2**20)
    assert (s.misrounded, s.counts["inaccurate"], s.worst_input, s.max_ulp) == (1, 1, 4, 4)
    (row,) = s.divergences.itertuples()
    assert (row.input, row.got, row.want) == (4, np.float32(2.000001), 2)


def test_a_witness_of_two_arguments_is_a_pair():
    divide = lk.elementwise("x * (1 / y)")
    s = lk.sweep("divide", divide, samples=2**15)
    assert s.sampled and divide(*s.worst_input) == s.worst_got != s.worst_want


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_screens_trigonometry_is_as_good_as_a_near_tie_needs(name):
    anywhere = np.random.default_rng(0).integers(0x7F800000, size=2**14, dtype=np.uint32)
    near_a_root = np.append(np.arange(1, 2**14) * np.pi / 2, 16367173 * 2.0**72)
    x = np.append(anywhere.view(np.float32), -near_a_root.astype(np.float32))
    kernel = lk.Kernel(f"""{scorer._trigonometry()}
      __global__ void k(const float* xs, double* y) {{
        const int i = blockIdx.x * 256 + threadIdx.x;
        const double x = xs[i];
        y[i] = {name}(x);
      }}""")
    got = kernel.launch(x.size // 256, 256, (x, lk.out(x.shape)))
    assert floats.ulp_error(got, getattr(np, name)(x.astype(np.longdouble))).max() < 8
