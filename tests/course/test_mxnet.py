"""The reductions, against MXNet's recorded answers and a random test modelled on its own."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import labkit as lk
from labkit.floats import assert_same_bits
from labkit.lesson import random_failures

RECORDED = pd.read_csv(
    Path(__file__).with_name("data") / "mxnet.csv", comment="#", dtype=str, keep_default_na=False
)
DTYPES = ["float16", "float32", "float64"]
SUMS = ["sum", "mean", "nansum"]
EXTREMES = ["max", "min", "argmax", "argmin"]


def kernel_like_mxnet(op, version):
    if op in EXTREMES:
        return f"{op}_serial_skips_nan" if version == "1.5.1" else f"{op}_serial_keeps_nan"
    fixed = version == "1.6.0" and op != "nansum"  # the fix missed nansum
    return f"{op}_serial_guarded" if fixed else f"{op}_serial"


@pytest.mark.parametrize("version", ["1.5.1", "1.6.0"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", SUMS + EXTREMES)
def test_a_variant_gives_every_answer_that_mxnet_gave(device, op, dtype, version):
    kernel = lk.variants(op, dtype)[kernel_like_mxnet(op, version)]
    rows = RECORDED[(RECORDED.op == op) & (RECORDED.dtype == dtype)]
    assert len(rows) == 25
    got = [kernel(np.array(x.split(), float).astype(dtype), device=device) for x in rows.input]
    assert_same_bits(np.array(got, float), np.array(rows[version], float))


@pytest.mark.parametrize("op", SUMS + EXTREMES)
def test_a_repaired_parallel_reduction_passes_300_random_cases(device, op):
    name = f"{op}_parallel_guarded" if op in SUMS else f"{op}_parallel_keeps_nan"
    kernel = lk.variants(op)[name]
    assert random_failures(op, partial(kernel, device=device), cases=300).empty


@pytest.mark.parametrize(
    "op, name",
    [
        ("sum", "sum_parallel_add_guarded"),
        ("max", "max_parallel_skips_nan"),
        ("argmin", "argmin_parallel_skips_nan"),
    ],
)
def test_the_random_cases_catch_a_faulty_parallel_reduction(op, name):
    assert not random_failures(op, lk.variants(op)[name], cases=60).empty
