"""With `max_steps`, as under compare, an endless kernel is stopped and a long one is not."""

import numpy as np
import pytest

import labkit as lk
from labkit.devices import context
from labkit.errors import EndlessKernel

HALVE = "while (v >= 2) { v *= 0.5f; e++; }"


def run(loop, x, max_steps=True, n=0):
    kernel = lk.Kernel(f"""__global__ void k(float* x, int n) {{
      float v = x[threadIdx.x], e = 0;
      {loop}
      x[threadIdx.x] = e + v;
    }}""")
    x = np.float32(x)
    with context.using("cpu", max_steps=max_steps):
        kernel.launch(1, min(len(x), 64), [x, n])
    return x


def test_a_loop_whose_values_repeat_is_stopped_with_its_line_and_thread():
    assert run(HALVE, [8, 1]).tolist() == [4, 1]
    with pytest.raises(EndlessKernel, match=r"line 3: thread \(1, 0, 0\).* never ends"):
        run(HALVE, [8, np.inf])


def test_a_cycle_of_several_values_is_found():
    with pytest.raises(EndlessKernel, match="never ends"):
        run("for (int i = 0; i != n; i = (i + 1) % 37) e += v;", [1], n=50)


@pytest.mark.parametrize("step", ["", "__syncthreads();"], ids=["plain", "with a barrier"])
def test_a_loop_that_never_repeats_is_stopped_once_the_data_cannot_explain_it(step):
    with pytest.raises(EndlessKernel, match=r"line 3: .* has not ended after"):
        run(f"for (double i = 0; i != n; i += 2) {{ e += v; {step} }}", [1], 10**6, n=1)


def test_a_long_loop_over_its_data_is_not_stopped():
    assert run("for (int i = 64; i < n; i++) e += x[i];", np.ones(2**20), 1000, 2**20)[0] > 10**6


def test_a_million_turns_on_one_value_are_not_stopped_by_default():
    assert run("for (int i = 0; i < n; i++) e += v;", [1], n=2**20)[0] == 2**20 + 1
