"""The kernels of the last two lessons."""

import numpy as np
import pytest

import labkit as lk
from labkit.bundled import kernels_dir
from labkit.course.variants import named
from labkit.floats import assert_same_bits


@pytest.mark.parametrize("name", ["segment_sum_atomic", "segment_sum_ordered"])
def test_a_segment_sum_leaves_out_ids_that_name_no_segment(device, name):
    x, ids = np.float32([1, 2, 4, 8, 16]), np.array([2, 0, 2, -1, 3])
    assert_same_bits(named(name)(x, ids, segments=3), np.float32([2, 0, 5]))


@pytest.mark.parametrize(
    "name, want", [("segment_sum_atomic", {0, 1}), ("segment_sum_ordered", {0})]
)
def test_only_the_atomic_sum_depends_on_the_schedule(name, want):
    x = np.zeros(96, "float32")
    x[::32] = [1e8, 1, -1e8]
    assert {named(name)(x, 0, device="cpu", seed=seed)[0] for seed in range(30)} == want


def test_the_tf32_fallback_for_older_cards_rounds_as_the_instruction_does():
    bits = np.random.default_rng(0).integers(2**32, size=4096, dtype="uint32")
    ties = bits & ~np.uint32(0x1FFF) | np.uint32(0x1000)
    x = np.concatenate([bits, ties]).view("float32")
    x = np.append(x[np.isfinite(x)], np.float32([np.inf, np.finfo("float32").max]))
    kernels = [
        lk.Kernel(kernels_dir() / "tf32.cu", "map<float, to_tf32>", arch=arch)
        for arch in ("compute_75", "compute_90")
    ]
    assert ["cvt.rna" in kernel.ptx for kernel in kernels] == [False, True]
    args = (x, lk.out(x.shape), x.size)
    assert_same_bits(*(kernel.launch(64, 256, args, device="cpu") for kernel in kernels))
