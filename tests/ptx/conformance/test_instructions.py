"""Every instruction against its oracle, and the oracles against a second opinion."""

import ml_dtypes
import numpy as np
import pytest

from labkit.errors import ArgumentError

from .instructions import BATCHES, CASES, Batch
from .instructions.case import spell

pytest.importorskip("gmpy2")


# Each takes different machine instructions, or none, on AVX-512, AVX2 and plain x86-64.
DEPEND_ON_THE_PROCESSOR = [
    *spell(["add", "mul", "fma", "div", "sqrt"], ["rz.f32", "rm.f64"]),
    *spell("fma", ["rn.f32", "rp.ftz.f32", "rn.f64", "rn.f16", "rn.bf16x2"]),
    *spell("cvt", ["f32.f16", "f64.f32", "rn.f16.f32", "rp.f16.f64", "rn.f32.f64", "rmi.f64.f64"]),
    *spell("cvt", ["rni.s32.f32", "rzi.u32.f32", "rpi.u64.f64", "rn.f32.u64", "rz.f64.s64"]),
    *spell(["ex2", "lg2", "sin", "tanh", "rsqrt"], "approx.f32"),
    *["min.f64", "mul.hi.s64", "div.s32", "shr.s64", "clz.b32"],
]


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch.name)
def test_results_are_those_of_the_isa(device, needs_sm, optimise, batch):
    needs_sm(batch.sm)
    inputs = batch.inputs()
    optimise(False)
    got = batch.run(inputs, device)
    faults = batch.faults(inputs, got)
    assert not faults, "\n".join(faults)
    if device == "cpu":
        optimise(True)
        assert changed(batch, got, batch.run(inputs, device)) == []


def changed(batch, first, second):
    rows = (first != second).any(axis=1)
    return [case.name for case, differs in zip(batch.cases, rows, strict=True) if differs]


@pytest.mark.parametrize("target", ["avx2", "generic"])
def test_every_processor_gives_the_same_bits(monkeypatch, optimise, target):
    """Old processors' code compiles slowly. To try all the cases, set LABKIT_CPU_TARGET."""
    batch = Batch("sample", 90, tuple(CASES[name] for name in DEPEND_ON_THE_PROCESSOR))
    inputs = batch.inputs(seed=1)
    optimise(True)
    monkeypatch.setenv("LABKIT_CPU_TARGET", "native")
    native = batch.run(inputs, "cpu")
    monkeypatch.setenv("LABKIT_CPU_TARGET", target)
    try:
        got = batch.run(inputs, "cpu")
    except ArgumentError as error:
        pytest.skip(str(error))
    assert changed(batch, native, got) == []


@pytest.mark.parametrize(
    "name, source, dtype",
    [
        ("cvt.rn.f32.f64", np.float64, np.float32),
        ("cvt.rn.f16.f64", np.float64, np.float16),
        ("cvt.rn.f16.f32", np.float32, np.float16),
        ("cvt.rn.bf16.f32", np.float32, ml_dtypes.bfloat16),
        ("cvt.rn.satfinite.e4m3x2.f32", np.float32, ml_dtypes.float8_e4m3fn),
        ("cvt.rn.satfinite.e5m2x2.f32", np.float32, ml_dtypes.float8_e5m2),
    ],
)
def test_mpfr_rounds_as_numpy_and_ml_dtypes_do(name, source, dtype):
    case = CASES[name]
    inputs = case.inputs()
    x = inputs[-1].astype(f"u{np.dtype(source).itemsize}").view(source)
    largest = float(ml_dtypes.finfo(dtype).max) if "satfinite" in name else np.inf
    with np.errstate(all="ignore"):
        cast = np.clip(x, -largest, largest).astype(dtype)
    bits = f"u{cast.itemsize}"
    numbers = ~np.isnan(x)
    assert np.array_equal(case.want(inputs).astype(bits)[numbers], cast.view(bits)[numbers])


@pytest.mark.parametrize(
    "name, other",
    [
        ("fma.rn.f32", "fma.rz.f32"),
        ("add.rm.f64", "add.rz.f64"),
        ("mul.rn.f32", "mul.rn.ftz.f32"),
        ("cvt.rn.tf32.f32", "cvt.rna.tf32.f32"),
        ("min.f32", "min.NaN.f32"),
        ("setp.ne.f16", "setp.neu.f16"),
    ],
)
def test_the_inputs_expose_an_ignored_modifier(name, other):
    inputs = CASES[name].inputs()
    assert CASES[name].wrong(inputs, CASES[other].want(inputs)).sum() >= 5


def test_an_approximation_past_its_bound_is_wrong():
    inputs = np.full((1, 3), np.float32(0.5).view(np.uint32), np.uint64)
    root = np.uint64(np.sqrt(np.float32(2)).view(np.uint32))
    got = root + np.array([0, 2, 3], np.uint64)
    assert CASES["ex2.approx.f32"].wrong(inputs, got).tolist() == [False, False, True]
