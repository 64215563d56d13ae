"""The rules that surprise people, each with the bits written out, so that no oracle is involved."""

import numpy as np
import pytest

import labkit as lk

from .instructions import CASES, Batch

ONE, MINUS_ZERO, INF, NAN, SMALLEST = 0x3F800000, 0x80000000, 0x7F800000, 0xFFC12345, 0x00000001
ONE64, INF64, NAN64 = 0x3FF << 52, 0x7FF << 52, 0xFFF8000000012345

# claim: (instruction, operands, result)
FACTS = {
    "ftz flushes an input": ("mul.rn.ftz.f32", (MINUS_ZERO | SMALLEST, 0x7F000000), MINUS_ZERO),
    "ftz flushes a result": ("mul.rn.ftz.f32", (0x80800000, 0x3F000000), MINUS_ZERO),
    "ftz rounds to 24 bits, then flushes": ("cvt.rn.ftz.f32.f64", (0x380FFFFFE0000000,), 0),
    "so does a quotient": ("div.rn.ftz.f32", (0x00FFFFFF, 0x40000000), 0),
    "and a product": ("mul.rp.ftz.f32", (0x00FFFFFF, 0x3F000000), 0),
    "what 24 bits round up stays": ("cvt.rn.ftz.f32.f64", (0x380FFFFFF0000000,), 0x00800000),
    "subnormals survive by default": ("mul.rn.f32", (0x80800000, 0x3F000000), 0x80400000),
    "a float32 NaN loses its payload": ("add.rn.f32", (NAN, ONE), 0x7FFFFFFF),
    "a new float32 NaN is the same one": ("sub.rn.f32", (INF, INF), 0x7FFFFFFF),
    "a float64 NaN keeps its payload": ("add.rn.f64", (NAN64, ONE64), NAN64),
    "a new float64 NaN is negative": ("sub.rn.f64", (INF64, INF64), 0xFFF8 << 48),
    "abs leaves a float64 NaN its sign": ("abs.f64", (NAN64,), NAN64),
    "max drops one NaN": ("max.f32", (NAN, ONE), ONE),
    "max.NaN keeps it": ("max.NaN.f32", (NAN, ONE), 0x7FFFFFFF),
    "min puts -0 below +0": ("min.f32", (0, MINUS_ZERO), MINUS_ZERO),
    "sat turns NaN into 0": ("add.rn.sat.f32", (NAN, ONE), 0),
    "rm makes an exact zero negative": ("sub.rm.f32", (ONE, ONE), MINUS_ZERO),
    "rz never overflows": ("add.rz.f32", (0x7F7FFFFF, 0x7F7FFFFF), 0x7F7FFFFF),
    "float to int clamps": ("cvt.rzi.s32.f32", (INF,), 0x7FFFFFFF),
    "float32 NaN to int32 is 0": ("cvt.rzi.s32.f32", (NAN,), 0),
    "float32 NaN to int64 is the sign bit": ("cvt.rzi.u64.f32", (NAN,), 1 << 63),
    "float64 NaN to int32 is the sign bit": ("cvt.rzi.s32.f64", (NAN64,), 1 << 31),
    "float8 saturates and keeps NaN": ("cvt.rn.satfinite.e4m3x2.f32", (INF, NAN), 0x7E7F),
    "tf32 ties go away from zero": ("cvt.rna.tf32.f32", (ONE | 0x1000,), ONE | 0x2000),
    "tf32 only masks a NaN": ("cvt.rna.tf32.f32", (INF | 1,), INF),
    "which keeps its payload": ("cvt.rna.tf32.f32", (NAN,), 0xFFC12000),
    "bfe takes the low byte of a position": ("bfe.u32", (0xF0, 260, 258), 3),
    "but on 64 bits the whole": ("bfe.u64", (0xF0, 260, 2), 0),
    "and the whole length": ("bfe.s64", (0xF0, 4, 258), 0xF),
    "as does bfi": ("bfi.b64", (1, 0, 260, 1), 0),
    "zero counts as normal": ("testp.normal.f32", (0,), 1),
    "a long left shift gives 0": ("shl.b32", (1, 32), 0),
    "a long right shift gives the sign": ("shr.s32", (1 << 31, 256), 0xFFFFFFFF),
    "division by zero gives all ones": ("div.s32", (7, 0), 0xFFFFFFFF),
    "the one signed overflow wraps": ("div.s32", (1 << 31, 0xFFFFFFFF), 1 << 31),
    "div.approx by a huge number gives 0": ("div.approx.f32", (0x7F000000, 0x7F000000), 0),
    "lg2 of a negative number is NaN": ("lg2.approx.f32", (MINUS_ZERO | ONE,), 0x7FFFFFFF),
}


def test_each_fact(device, needs_sm):
    needs_sm(90)
    batch = Batch("facts", 90, tuple(CASES[name] for name, _, _ in FACTS.values()))
    inputs = batch.inputs()
    for row, (_, operands, _) in zip(inputs, FACTS.values(), strict=True):
        row[: len(operands), 0] = operands
    got = dict(zip(FACTS, map(hex, batch.run(inputs, device)[:, 0]), strict=True))
    assert got == {claim: hex(want) for claim, (_, _, want) in FACTS.items()}


def test_whatever_reads_the_sign_of_a_new_nan_finds_it_clear(device, needs_sm):
    """An x86 processor's own new NaN is negative, and must not show through."""
    needs_sm(90)
    source = """
    __global__ void signs(float infinity, float* out) {
        float nan = __fsub_rn(infinity, out[0]);
        out[0] = copysignf(1, nan);
        asm("max.xorsign.abs.f32 %0, %1, 0f3F800000;" : "=f"(out[1]) : "f"(nan));
    }"""
    out = np.full(2, np.inf, np.float32)
    lk.Kernel(source).launch(1, 1, (np.inf, out))
    assert out.tolist() == [1, 1]


@pytest.mark.parametrize(
    "expression, modelled",
    [("logf(x)", False), ("x / y", False), ("exp2f(x)", True), ("x*x - y*y", True)],
)
def test_a_kernel_that_the_isa_leaves_open_is_labelled(expression, modelled):
    assert lk.elementwise(expression, "float32").kernel.program.modelled == modelled


@pytest.mark.parametrize("instruction", ["add.relu.f32", "add.ftz.f64", "sqrt.rn.sat.f32"])
def test_a_misplaced_modifier_is_refused_rather_than_ignored(instruction):
    operands = "%0, %0, %0" if instruction.startswith("add") else "%0, %0"
    cxx, constraint = ("double", "d") if instruction.endswith("f64") else ("float", "f")
    statement = f'asm("{instruction} {operands};" : "+{constraint}"(*x));'
    source = f"__global__ void misplaced({cxx}* x) {{ {statement} }}"
    with pytest.raises(lk.LabkitError, match=instruction):
        lk.Kernel(source).launch(1, 1, (lk.out(1),), device="cpu")
