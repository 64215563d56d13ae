"""Each card's bits: against results recorded on real cards, and against the rules beyond those."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from labkit.floats import assert_same_bits

from . import rules
from .forms import DTYPES, FORMS, LATER, Form

pytestmark = pytest.mark.xdist_group("tensor cores")

CARDS = {"A100": 80, "A2": 86, "Ada": 89, "L40S": 89, "H100": 90, "H200": 90, "B200": 100}
RECORDED = [
    (card, type_)
    for card, sm in CARDS.items()
    for type_ in ("f16", "bf16", "tf32", *["e4m3", "e5m2"] * (sm >= 89))
]
NARROW = [form for form in FORMS if form.types[0] in ("f16", "f32")]


def named(forms):
    return pytest.mark.parametrize("form", forms, ids=lambda form: form.name)


def recorded_forms(card, type_, k, result):
    """The instructions that must give a recording's results."""
    sm, types = CARDS[card], f"{result}.{type_}.{type_}"
    by_warp = Form(f"m16n8k{k}.{types}", sm)
    by_warpgroup = Form(f"m64n8k{max(k, 8)}.{types}", sm)
    if sm == 90 and type_[0] == "e":
        return [by_warpgroup if result == "f32" else by_warp]
    return [by_warp, *[by_warpgroup] * (sm == 90)]


@pytest.mark.parametrize("card, type_", RECORDED)
def test_every_recorded_result_comes_out_bit_for_bit(card, type_):
    path = Path(os.environ.get("LABKIT_REFERENCE_DATA", "")) / f"tensor_cores/{card}_{type_}.npz"
    if not path.exists():
        pytest.skip("needs LABKIT_REFERENCE_DATA")
    data = {name: bits.view(np.float32) for name, bits in np.load(path).items()}
    for result, suffix in [("f32", ""), *[("f16", "16")] * ("d16" in data)]:
        for form in recorded_forms(card, type_, data["a"].shape[1], result):
            got = form.dots(data["a"], data["b"], data[f"c{suffix}"])
            assert_same_bits(got.astype(np.float32), data[f"d{suffix}"])
            assert not form.kernel().program.modelled


# From the recordings of Faizan A. Khattak and Mantas Mikaitis (BSD 2-Clause, 2025):
# github.com/north-numerical-computing/MATLAB-tensor-core. None is the correctly rounded sum.
SOME_RECORDED = {
    ("A100", "f16", 0x3EE1BA8F, 0xBECF0B38): (
        "e8c034c00dbe3d341d40c52eeeba47b8",
        "d83c9ab8ecb9cc3638adf2335933e2a9",
    ),
    ("A100", "tf32", 0x3F5B5483, 0x3E5034E8): (
        "002065bf0060d53e0040553f0040a3bf",
        "00402bbf00e0cebb0060ec3e0000a43f",
    ),
    ("L40S", "e4m3", 0x3ECB8527, 0xBE7A8000): (
        "40a9b339282db3b3afba2506ba29319b3131403038bdb02d0e3438a59d303c35",
        "bdbe3ab040283d3ab2b93aa234b0ae32263e2438a9b9281828b7291f309a3cb8",
    ),
    ("H100", "f16", 0x3F52CCEE, 0x3E6178A0): (
        "292a2f367baa5cc14baff740e73967b91e3132c22ab78bbb19ad3dbe65acd9b1",
        "fdbedab0c2b637bd8ab7e73d61b75bbebc362a3fc3ae8e4072b8173921ac58b8",
    ),
    ("H100", "e4m3", 0, 0x3EE78000): (
        "2eb63932849a3732373732a39a3dac2d3b3aad412c329d2f9ab1bda798bd1735",
        "b8373512a8b2afa13891391d38b8b03f3e35bac12d3927063833b4b8299039af",
    ),
    ("B200", "bf16", 0x3DC2845D, 0xBE72A800): (
        "d03d1ebfc5bed13ef33b25bac5be2f3fa03f6cbf95bfc0bf054091bf2340bf3f",
        "32bfa2bf9d3f2440d8bf623f963ee93e87bf09c0743fb0bf09c09bbe84be683f",
    ),
}


@pytest.mark.parametrize("card, type_, c, d", SOME_RECORDED)
def test_a_recorded_result_comes_out_bit_for_bit(card, type_, c, d):
    rows = SOME_RECORDED[card, type_, c, d]
    a, b = (np.frombuffer(bytes.fromhex(row), DTYPES[type_])[None] for row in rows)
    for form in recorded_forms(card, type_, a.size, "f32"):
        assert form.dots(a, b, np.uint32([c]).view(np.float32)).view(np.uint32) == d


@named([*NARROW, *LATER])
@pytest.mark.parametrize("spread", [2, 12, 140])
def test_the_rules_hold_over_the_whole_range(form, spread):
    a, b, c = form.inputs(2, spread)
    got = form.run(a, b, c, "cpu")[:, -8:, -8:]
    a, b, c = a[:, -8:], b[:, -8:], c[:, -8:, -8:]
    want = [rules.dot(form, a[i, m], b[i, n], c[i, m, n]) for i, m, n in np.ndindex(c.shape)]
    with np.errstate(over="ignore"):
        assert_same_bits(got, np.reshape(want, c.shape).astype(got.dtype))


ON_AN_OLD_PROCESSOR = """
from tests.ptx.tensor_cores.test_arithmetic import checksums
print(checksums())
"""


def checksums():
    forms = Form("m16n8k16.f16.f16.f16"), Form("m64n16k32.f32.e4m3.e4m3", 90)
    forms += (Form("m8n8k4.f64.f64.f64", more=".rm"),)
    return [zlib.crc32(f.run(*f.inputs(2, 12, special=True), "cpu").tobytes()) for f in forms]


def test_every_processor_gives_the_same_bits():
    """In a process of its own, since kernels share the routines that multiply."""
    environment = os.environ | {"LABKIT_CPU_TARGET": "generic"}
    command, root = [sys.executable, "-c", ON_AN_OLD_PROCESSOR], Path(__file__).parents[3]
    printed = subprocess.check_output(command, env=environment, cwd=root, text=True)
    assert printed.strip() == str(checksums())


@pytest.mark.parametrize("sm", [80, 90])
@pytest.mark.parametrize(
    "a, b, c, want",
    [
        pytest.param([np.inf, 1], [0, 1], 1, 0x7FFF_FFFF, id="infinity times zero"),
        pytest.param([np.inf, np.inf], [1, -1], 1, 0x7FFF_FFFF, id="opposite infinities"),
        pytest.param([1, 1], [1, 1], -np.nan, 0x7FFF_FFFF, id="NaN in c"),
        pytest.param([2**127, np.inf], [2**127, -(2**-133)], 0, 0xFF80_0000, id="infinity wins"),
        pytest.param([2**64, 0], [2**64, 0], 0, 0x7F80_0000, id="2^128 is infinite"),
        pytest.param([2**100] * 2, [2**100, -(2**100)], 1, 0, id="huge products cancel, with c"),
        pytest.param([-0.0, 0], [1, 0], -0.0, 0, id="zero is positive"),
        pytest.param([2**-70, 0], [2**-79, 0], 0, 1, id="the smallest subnormal"),
        pytest.param([255 / 128] * 16, [255 / 128] * 16, 1.5, 0x4282_0080, id="the largest sum"),
    ],
)
def test_special_values(sm, a, b, c, want):
    rows = (np.array([x], float) for x in (a, b, c))
    assert Form("m16n8k16.f32.bf16.bf16", sm).dots(*rows).view(np.uint32) == want


@named([form for form in FORMS if form not in NARROW])
def test_integers_and_doubles(device, needs_sm, form):
    needs_sm(form.sm)
    a, b, c = form.inputs(3, spread=4)
    if form.types[0] == "s32":
        c[0] = 2**31 - 10
        exact = a.astype(np.int64) @ b.astype(np.int64).swapaxes(1, 2) + c
        want = (exact.clip(-(2**31), 2**31 - 1) if "sat" in form.more else exact).astype(np.int32)
        assert np.array_equal(form.run(a, b, c), want)
        return
    gmpy2 = pytest.importorskip("gmpy2")
    want = c.copy()
    with gmpy2.context(round=gmpy2.RoundDown if form.more else gmpy2.RoundToNearest):
        for i, m, n, k in np.ndindex(3, *form.shape):
            want[i, m, n] = gmpy2.fma(a[i, m, k], b[i, n, k], want[i, m, n])
    assert_same_bits(form.run(a, b, c), want)


@pytest.mark.parametrize(
    "form",
    [
        Form("m16n8k8.f32.f16.f16", 75),
        Form("m16n8k16.f32.f16.f16", 120),
        Form("m16n8k32.f32.e4m3.e4m3", 90),
        Form("m16n8k32.f32.e4m3.e5m2", 89),
        Form("m64n8k32.f16.e4m3.e4m3", 90),
        Form("m8n8k4.f64.f64.f64"),
        Form("m16n8k32.s32.s8.s8"),
    ],
    ids=lambda form: form.name,
)
def test_what_no_recording_vouches_for_is_modelled(form):
    assert form.kernel().program.modelled
