"""Every bundled kernel, whichever lesson it belongs to."""

from itertools import takewhile

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit import lesson, ops, ptx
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
# No case's values need show these faults. Their lessons assert what `compare` says of them.
BEYOND_VALUES = {"barriers.cu", "batches.cu", "offsets.cu", "strides.cu"}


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
    for arch in [variant.arch] if variant.arch else ["sm_75", "sm_90"]:
        assert f"\0.text.{symbol}\0".encode() in kernel.cubin(arch)


def op_and_params(op):
    params = {"alpha": 1, "beta": 0} if op.endswith("_blend") else PARAMS.get(op, {})
    return op.removesuffix("_blend"), params


def through(dtype):
    return lambda x: x.astype(dtype).astype("float32")


def scaled_to_e4m3_and_back(x):
    scale = np.abs(x).max(-1, keepdims=True) / 448
    return e4m3(x / scale) * scale


e4m3 = through(ml_dtypes.float8_e4m3fn)
# What the kernels whose op is not in the catalogue must give, on ordinary numbers.
REFERENCES = {
    "segment_sum": lambda x, ids: np.bincount(ids, x),
    "to_uint8": lambda x: np.trunc(x).clip(0, 255),
    "to_uint32": lambda x: np.trunc(x).clip(0),
    "to_e4m3": e4m3,
    "to_e4m3_by_hand": e4m3,
    "to_e5m2": through(ml_dtypes.float8_e5m2),
    "matmul_to_float32": lambda a, b: np.float64(a) @ b,
    "matmul_e4m3": lambda a, b: e4m3(a) @ e4m3(b),
    "adam_direction": lambda m, v: m / np.sqrt(np.float64(v)),
    "add_repeatedly": lambda x: np.float64(x) + 0.5,
    "quantize_e4m3_and_back": scaled_to_e4m3_and_back,
}
TOLERANCES = {"matmul_e4m3": 2**-8, "adam_direction": 2**-9, "add_repeatedly": 2**-7}
TOLERANCES["scaled_dot_product_attention"] = 2**-10


@pytest.mark.parametrize(
    "name",
    [name for name in NAMES if named(name).role == "partial" or named(name).op in REFERENCES],
)
def test_a_kernel_that_compare_cannot_pass_is_right_on_ordinary_numbers(device, name):
    kernel = named(name)
    args = kernel.example(300)
    op, params = op_and_params(kernel.op)
    if op in REFERENCES:
        want = REFERENCES[op](*args)
    else:
        want = lesson.judge(op, kernel, *args, **params).want
    tolerance = TOLERANCES.get(op, 2e-5)
    got = np.float64(kernel(*args, **params))
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("op", sorted({variant.op for variant in EVERY} - set(REFERENCES)))
def test_default_cases_pass_each_repair_and_catch_each_fault(device, op):
    kernels = lk.variants(op).values()
    op, params = op_and_params(op)

    def passes(kernel, case):
        if op == "rms_norm":  # the lessons' have no weight
            return lesson.outcome(op, kernel, case.args[0]) == "ok"
        return case.expected.judge(kernel(*case.args, **params)).ok

    uncaught = [k for k in kernels if k.role == "faulty" and k.file not in BEYOND_VALUES]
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
