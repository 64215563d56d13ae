"""Each expression's formula must describe both its real machine code and the executor's output."""

from functools import cache

import pytest

import labkit as lk
from labkit.floats import assert_same_bits

from . import sass
from .fusion import FUSIONS, QUOTIENTS, evaluate

pytest.importorskip("gmpy2")
pytestmark = pytest.mark.xdist_group("fusion")


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.entry)


@pytest.fixture(scope="module")
def machine_code(tmp_path_factory):
    @cache
    def build(sm, flags):
        cases = [case for case in FUSIONS + QUOTIENTS if case.flags == flags and case.sm <= sm]
        kernel = lk.Kernel("".join(c.source for c in cases), cases[0].entry, flags=list(flags))
        path = tmp_path_factory.mktemp("sass") / "fusion.cubin"
        path.write_bytes(kernel.cubin(f"sm_{sm}"))
        return sass.disassemble(path)

    return build


@named(FUSIONS + QUOTIENTS)
def test_the_cubin_computes_the_formula(machine_code, case):
    inputs = case.inputs()
    for sm in {case.sm, 90}:
        formulas = sass.stored_formulas(machine_code(sm, case.flags)[case.entry], inputs.itemsize)
        assert_same_bits(evaluate(formulas, case.scalar, inputs), case.want(inputs))


@named(FUSIONS)
def test_the_kernel_computes_the_formula(device, needs_sm, case):
    needs_sm(case.sm)
    inputs = case.inputs()
    assert_same_bits(case.run(inputs, device), case.want(inputs))


@named(QUOTIENTS)
def test_an_approximate_quotient_fuses_like_a_product(case):
    inputs = case.inputs()
    reciprocals = lk.elementwise("__fdividef(1, x)")(inputs[:, 1], device="cpu")
    inputs = inputs[reciprocals == 1 / inputs[:, 1]]  # the formulas round it correctly
    assert len(inputs) > 100
    assert_same_bits(case.run(inputs, "cpu"), case.want(inputs))


@pytest.mark.parametrize("case", {case.scalar: case for case in FUSIONS}.values())
def test_the_inputs_tell_the_fusions_apart(case):
    formulas = ["a*b - c*d", "fma(a, b, -(c*d))", "fma(-c, d, a*b)"]
    apart, left, right = evaluate(formulas, case.scalar, case.inputs()).T
    assert min((apart != left).sum(), (apart != right).sum(), (left != right).sum()) > 20
