"""What may differ between the devices in a whole kernel, and what may not."""

import numpy as np
import pytest

import labkit as lk
from labkit import floats
from labkit.course.variants import Variant, named
from labkit.course.variants._launch import each
from tests.gpu import leeway
from tests.gpu.subjects import BundledKernel


def steps_away(x, steps):
    return floats.from_ordinal(floats.ordinal(x) + steps, x.dtype)


def outputs(variant):
    inputs = variant.example(256)
    subject = BundledKernel(variant)
    return subject, inputs, subject.run(inputs, "cpu")


def written(tmp_path, body, run):
    path = tmp_path / "kernel.cu"
    path.write_text(
        "__global__ void kernel(const float* x, float* got, int n) {"
        f"int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) {{ {body} }} }}"
    )
    return Variant("op", "kernel", "repaired", str(path), "kernel", run).of("float32")


def test_an_exact_kernel_must_match_in_the_sign_of_zero_and_the_bits_of_nan():
    subject, inputs, _ = outputs(named("relu_less").of("float32"))
    cpu = np.float32([0, np.nan])
    assert subject.disagreements(inputs, cpu.copy(), cpu) == []
    assert "2 of 2 results differ" in subject.disagreements(inputs, -cpu, cpu)[0]


def test_only_a_float64_nan_is_free():
    cpu = np.float64([np.nan, np.nan, 0])
    assert leeway.identical(np.float64([-np.nan, 1, -0.0]), cpu).tolist() == [True, False, False]


def test_an_approximate_kernel_may_be_off_by_its_bound_and_no_further(tmp_path):
    subject, inputs, cpu = outputs(written(tmp_path, "got[i] = exp2f(x[i]);", each()))
    for steps in (-2, 2):
        assert subject.disagreements(inputs, steps_away(cpu, steps), cpu) == []
    for wrong in (steps_away(cpu, 16), np.full_like(cpu, np.nan), np.full_like(cpu, np.inf)):
        assert "256 of 256" in subject.disagreements(inputs, wrong, cpu)[0]


def test_the_leeway_grows_where_the_kernel_magnifies_the_error(tmp_path):
    variant = written(tmp_path, "got[i] = __fsub_rn(exp2f(x[i]), 1);", each())
    subject, x = BundledKernel(variant), np.float32([1e-4, 5])
    cpu = subject.run([x], "cpu")
    assert subject.disagreements([x], steps_away(cpu + 1, 2) - 1, cpu) == []
    (fault,) = subject.disagreements([x], steps_away(cpu, 1000), cpu)
    assert fault.startswith("1 of 2 results differ, first at [1]")


def test_a_sum_by_atomics_may_come_in_another_order_but_not_lose_a_term(tmp_path):
    def run(launch, x):
        return launch(x.size // 64, 64, x, lk.out((), fill=0), x.size)

    subject = BundledKernel(written(tmp_path, "atomicAdd(got, x[i]);", run))
    x = np.random.default_rng(0).uniform(1, 2, 4096).astype(np.float32)
    cpu, backwards = subject.run([x], "cpu"), np.asarray(np.cumsum(x[::-1])[-1])
    assert backwards != cpu
    assert subject.disagreements([x], backwards, cpu) == []
    assert subject.disagreements([x], np.asarray(backwards - x[0]), cpu) != []


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_inline_assembly_and_device_functions_can_be_nudged(dtype):
    subject, inputs, cpu = outputs(named("pow_plain").of(dtype))
    assert subject.disagreements(inputs, np.where(cpu > 1, cpu * 2, cpu), cpu) != []
    assert leeway.Leeway(subject.variant).allows(inputs, cpu, cpu).all()
