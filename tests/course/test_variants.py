"""Every bundled kernel, whichever lesson it belongs to."""

from itertools import takewhile

import numpy as np
import pytest

import labkit as lk
from labkit import ops, ptx
from labkit.course.variants import named
from labkit.cuda.variants import all_variants

EVERY = all_variants()
NAMES = sorted({variant.name for variant in EVERY})
# What to call an op with, where its defaults are not what the lessons' kernels are about.
PARAMS = {
    "concat": {"axis": 1},
    "gelu": {"approximate": "tanh"},
    "gelu_backward": {"approximate": "tanh"},
}


def test_names_are_unique_and_twins_exist():
    assert len({(variant.name, variant.dtype) for variant in EVERY}) == len(EVERY)
    roles = {(variant.op, variant.name): variant.role for variant in EVERY}
    for variant in EVERY:
        if variant.twin or variant.role == "faulty":
            assert (roles[variant.op, variant.twin] == "faulty") != (variant.role == "faulty")


@pytest.mark.parametrize("turn, name", list(enumerate(NAMES)), ids=NAMES)
def test_a_kernel_builds_for_real_cards(turn, name):
    # The dtypes take turns, since all of them for every kernel would take minutes.
    variant = named(name)
    kernel = variant.of(variant.dtypes[turn % len(variant.dtypes)]).kernel
    (symbol,) = ptx.parse(kernel.ptx).entries
    for arch in ["sm_75", "sm_90"]:
        assert f"\0.text.{symbol}\0".encode() in kernel.cubin(arch)


@pytest.mark.parametrize("op", sorted({variant.op for variant in EVERY}))
def test_default_cases_pass_each_repair_and_catch_each_fault(device, op):
    kernels = lk.variants(op).values()
    params = {"alpha": 1, "beta": 0} if op.endswith("_blend") else PARAMS.get(op, {})
    op = op.removesuffix("_blend")
    for kernel in kernels:
        if kernel.role == "partial" or op not in ops.names():
            assert np.isfinite(np.asarray(kernel(*kernel.example(300)), float)).any()
    if op not in ops.names():
        return

    def passes(kernel, case):
        return case.expected.judge(kernel(*case.args, **params)).ok

    uncaught = [kernel for kernel in kernels if kernel.role == "faulty"]
    record = ops.get(op, params)
    for case in record.cases("float32", brief=True):
        for kernel in kernels:
            if kernel.role == "repaired" and "float32" in kernel.dtypes:
                assert passes(kernel, case), f"{kernel.name} fails on {case.family}"
        uncaught[:] = [k for k in uncaught if "float32" not in k.dtypes or passes(k, case)]
    # Some faults need a narrow dtype or a long row. Those cases are made only until they show.
    for dtype in ["float16", "float32"]:
        for case in takewhile(lambda _: uncaught, record.cases(dtype)):
            uncaught[:] = [k for k in uncaught if dtype not in k.dtypes or passes(k, case)]
    assert not uncaught
