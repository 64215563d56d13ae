import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from labkit.devices import context
from tests.ptx.observers.support import observe

HALF = "#include <cuda_fp16.h>"
SOME = "if (t < 3) s[t] = 1; __syncthreads();\n"

FAULTY = {
    "shared": (SOME + "y[t] = s[t] + 1;", "reads byte 12 of __shared__ s, which nothing has"),
    "through fmaxf": (SOME + "y[t] = fmaxf(s[t], x[t]);", "It reaches element 3 of y"),
    "times zero": (SOME + "y[t] = s[t] * c[0];", "It reaches element 3 of y"),
    "an address": (SOME + "y[t] = x[__float_as_int(s[t]) & 7];", "makes an address of it"),
    "a branch": (SOME + "if (s[t] > 0) atomicAdd(c, 1);", "branches on it"),
    "through an atomic": (SOME + "atomicAdd(y, s[t]);", "It reaches element 0 of y"),
    "a shared counter": (
        "\natomicAdd(s, x[t]); __syncthreads(); y[0] = s[0];",
        "reads byte 0 of __shared__ s",
    ),
    "local": (
        "float a[64]; for (int i = 0; i <= c[0]; i++) a[i] = x[i];\ny[t] = a[t];",
        "the thread's local arrays",
    ),
    "malloc": (
        "float* p = (float*)malloc(8); p[c[0]] = 1;\ny[t] = p[1]; free(p);",
        "the device heap",
    ),
    "a register": (
        "float a;\nfor (int i = 0; i <= c[0]; i++) a += x[i]; y[t] = a;",
        "a variable is read that nothing has set",
    ),
    "a lane that left": (
        "if (t >= 40) return;\ny[t] = __shfl_down_sync(~0u, x[t], 4);",
        "thread (36, 0, 0) of block (0, 0, 0) shuffles from a lane that has left",
    ),
    "through a vote": (SOME + "c[t] = __any_sync(~0u, s[t] > 0);", "It reaches element 0 of c"),
    "half of a word": (
        "((half*)s)[2 * t] = x[t]; __syncthreads();\ny[t] = s[t ^ 1];",
        "of __shared__ s",
    ),
}
SOUND = {
    "selected away": SOME + "float v = ((volatile float*)s)[t]; y[t] = t < 3 ? v : 0;",
    "false and anything": SOME + "float v = ((volatile float*)s)[t]; y[t] = (t < 3) & (v > 0);",
    "the unused lanes of a reduction": SOME
    + """float v = s[lane]; for (int d = 1; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
    if (t == 0) y[0] = v;""",
    "a shuffle that is guarded": """if (t >= 40) return; float v = x[t];
    float u = __shfl_down_sync(__activemask(), v, 4); y[t] = t + 4 < 40 ? u + v : v;""",
    "a variable that one lane sets": """float v; if (lane == 0) v = x[t];
    y[t] = __shfl_sync(~0u, v, 0);""",
    "the unused half of a pair": """((half*)s)[2 * t] = x[t]; __syncthreads();
    half2 v = ((half2*)s)[t ^ 1]; y[t] = __low2float(__hmul2(v, v));""",
    "copied and never used": SOME
    + "s[t + 64] = s[t]; __syncthreads(); if (t < 3) y[t] = s[66 - t];",
    "a bit field": """struct Bits { unsigned a : 3, b : 7, c : 22; } *p = (Bits*)s;
    p[t].b = t; __syncthreads(); c[t] = p[t ^ 1].b;""",
    "overwritten": SOME + "((volatile float*)y)[t] = s[t]; ((volatile float*)y)[t] = 1;",
}


@pytest.mark.parametrize("body, said", FAULTY.values(), ids=FAULTY)
def test_a_value_that_nothing_wrote_is_reported_where_it_does_harm(body, said):
    first, *_ = observe(ptx.Uninitialised(), body, before=HALF * ("half" in body))
    assert (first.event, first.site.line) == ("uninitialised", 2)
    assert said in first.message


@pytest.mark.parametrize("body", SOUND.values(), ids=SOUND)
def test_one_that_does_no_harm_is_not(body):
    assert observe(ptx.Uninitialised(), body, before=HALF * ("half" in body)) == []


def test_each_block_starts_with_nothing_in_shared_memory():
    body = "if (b == 0) s[t] = 1; __syncthreads(); y[64 * b + t] = s[t ^ 1];"
    (found,) = observe(ptx.Uninitialised(), body, grid=2)
    assert "of block (1, 0, 0)" in found.message


def test_an_output_holds_nothing_unless_it_is_filled():
    (found,) = observe(ptx.Uninitialised(), "y[t] += 1;", y=lk.out(64))
    assert "reads element 0 of y, which nothing has written" in found.message
    assert observe(ptx.Uninitialised(), "y[t] += 1;", y=lk.out(64, fill=0)) == []


def test_a_gap_in_an_output_is_named_until_a_later_launch_fills_it():
    fill = lk.Kernel("__global__ void k(float* y, int at) { y[at + threadIdx.x] = 1; }")
    copy = lk.Kernel("__global__ void k(float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }")
    observer = ptx.Uninitialised()
    with context.using(observers=[observer]):
        y = fill.launch(1, 5, (lk.out((2, 4)), 0))
        assert "element (1, 1) of y, nor 2 more of its 8" in observer.never_written(y).message
        assert observer.never_written(np.zeros_like(y)) is None
        copy.launch(1, 5, (y, lk.out(5)))
        assert observer.findings == []
        copy.launch(1, 6, (y, lk.out(6)))
        assert "reads element 5 of x" in observer.findings[0].message
        fill.launch(1, 3, (y, 5))
    assert observer.unwritten_outputs == []
