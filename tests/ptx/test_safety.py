"""A kernel never takes Python down, and what stops it is named."""

import signal
import threading

import numpy as np
import pytest

import labkit as lk
from labkit import ptx

FIRST_LINE = 5


def launch(statement, i=0, block=64, grid=1, shared=0, x=None):
    source = f"""__constant__ float table[4] = {{1, 2, 3, 4}};
    extern __shared__ float dynamic[];
    __device__ int depth(int n) {{ return n < 2 ? n : depth(n - 1) * depth(n - 2) + n; }}
    __global__ void culprit(float* x, float* y, long long i) {{ __shared__ float tile[64], next[64];
      int t = threadIdx.x; {statement}
    }}"""
    x = np.zeros(64, np.float32) if x is None else x
    y = np.zeros(64, np.float32)
    lk.Kernel(source).launch(grid, block, [x, y, i], shared, device="cpu")
    return y


def fault(statement, **options):
    with pytest.raises(lk.KernelFault) as caught:
        launch(statement, **options)
    return str(caught.value)


def test_a_fault_names_the_kernel_the_line_the_thread_and_the_buffer():
    message = fault("x[t + blockIdx.x] = 1;", grid=3)
    assert message.startswith(
        f"culprit, kernel.cu line {FIRST_LINE}: thread (63, 0, 0) of block (1, 0, 0) writes 4 "
        "bytes out of bounds, at element 64 of x, which has 64 elements."
    )
    assert "x[t + blockIdx.x] = 1" in message


@pytest.mark.parametrize(
    "statement, i, words",
    [
        ("y[t] = x[t + i];", -1, "reads 4 bytes out of bounds, at element -1 of x"),
        ("y[t] = x[i];", 64, "element 64 of x"),
        ("y[t] = x[t * i];", 2, "thread (32, 0, 0)"),
        ("x[i] = 1;", 2**31, "element 2147483648 of x"),
        ("x[i] = 1;", 2**60, "far from every buffer"),
        ("*(float*)i = 1;", 0, "null pointer"),
        ("atomicAdd(x + i, 1);", 64, "element 64 of x"),
        ("tile[t + i] = next[t] = t; __syncthreads(); y[t] = tile[1] + next[1];", 1, "__ tile"),
        ("dynamic[t] = 1; __syncthreads(); y[t] = dynamic[i];", 0, "dynamic shared memory"),
        ("y[t] = table[i];", 4, "byte 16 of __constant__ table"),
        ("float own[8] = {}; own[t % 8] = 1; y[t] = own[i];", 8, "local arrays"),
        ("((float4*)(x + i))[0] = float4{1, 2, 3, 4};", 1, "misaligned address: byte 4 of x"),
        ("y[t] = ((float*)((char*)x + i))[t % 32];", 2, "misaligned"),
        ("if (t == i) __trap();", 40, "thread (40, 0, 0) of block (0, 0, 0) hits a trap"),
        ("assert(t != i);", 3, "thread (3, 0, 0) of block (0, 0, 0) fails its assertion `t != i`"),
        ("y[t] = depth(i);", 10**6, "the call stack"),
        ('asm volatile("bar.sync 1, 128;");', 0, "cannot complete"),
        ('asm volatile("bar.sync %0;" :: "r"(t / 32));', 0, "cannot complete"),
        ('asm volatile("bar.sync %0;" :: "r"((int)i));', 16, "cannot complete"),
        ("free(x);", 0, "malloc did not give"),
    ],
)
def test_each_fault_is_explained(statement, i, words):
    assert words in fault(statement, i=i)


def test_an_overrun_leaves_the_neighbouring_memory_alone():
    whole = np.zeros(128, np.float32)
    fault("x[t + i] = 1;", i=16, x=whole[:64])
    assert not whole[64:].any()


def test_a_read_only_array_is_not_written():
    x = np.zeros(64, np.float32)
    x.flags.writeable = False
    assert "x, which is read-only" in fault("x[t] = 1;", x=x)
    assert not x.any()


def test_lanes_that_do_not_run_do_not_fault():
    assert launch("if (t < i) y[t] = x[t] + 1;", i=64, block=1000).sum() == 64


def test_the_first_fault_is_the_same_on_all_cores():
    for _ in range(5):
        assert "of block (700, 0, 0)" in fault("if (blockIdx.x >= i) __trap();", i=700, grid=4096)


def test_recursion_within_the_stack_works():
    def depth(n):
        return n if n < 2 else depth(n - 1) * depth(n - 2) + n

    assert launch("y[t] = depth(t % 7);").tolist() == [depth(t % 7) for t in range(64)]


@pytest.mark.parametrize("step", ["", "__syncthreads();"], ids=["loop", "loop with a barrier"])
@pytest.mark.parametrize("grid", [1, 4096], ids=["one core", "all cores"])
def test_ctrl_c_stops_an_endless_loop(step, grid):
    loop = f'while (i) {{ asm volatile("st.f32 [%0+4], 1.0;" :: "l"(x)); {step} }}'
    launch(loop, i=0)
    x, done = np.zeros(64, np.float32), threading.Event()

    def press_once_it_spins():
        while not x[1] and not done.wait(0.01):
            pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_once_it_spins).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(loop, i=1, grid=grid, x=x)
    finally:
        done.set()
        signal.signal(signal.SIGINT, previous)
    x[1] = 0
    assert launch("y[t] = 1;").all()
    assert x[1] == 0


@pytest.mark.parametrize(
    "options, words",
    [
        ({"block": 1025}, "1,024"),
        ({"block": (32, 32, 2)}, "2,048 threads"),
        ({"grid": (1, 65_536)}, "65,535"),
        ({"shared": 2**20}, "232,448"),
    ],
)
def test_a_launch_past_a_limit_is_refused(options, words):
    with pytest.raises(lk.LimitExceeded, match=words):
        launch("y[0] = 1;", **options)


def test_text_past_the_limit_is_refused():
    with pytest.raises(lk.LimitExceeded, match="8,388,608"):
        ptx.parse(" " * (ptx.MAX_SOURCE_BYTES + 1))
