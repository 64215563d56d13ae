"""Copies between the devices. Without a GPU, real CuPy arrays lie in host memory here."""

import ctypes

import cupy
import numpy as np
import pytest

import labkit as lk
from labkit import arrays
from labkit.devices import choice
from labkit.devices.mirrors import Mirrors

SOURCE = """
struct Span { float* data; int size; };
__global__ void twice(float* y, const float* x, int step) {
  y[int(threadIdx.x) * step] = 2 * x[int(threadIdx.x) * step];
}
__global__ void apart(const float* a, const float* b, long* out) { *out = b - a; }
__global__ void through(Span span, float* const* table, const float* x) {
  span.data[0] = span.size;
  table[0][0] = 7;
}
"""
SPAN = np.dtype([("data", "u8"), ("size", "i4")], align=True)


@pytest.fixture(autouse=True)
def card(monkeypatch):
    if not choice.why_no_gpu():
        return

    def empty(size, dtype):
        host = np.empty(size, dtype)
        memory = cupy.cuda.UnownedMemory(host.ctypes.data, host.nbytes, host, device_id=0)
        return cupy.ndarray(size, dtype, cupy.cuda.MemoryPointer(memory, 0))

    monkeypatch.setattr(cupy, "empty", empty)
    monkeypatch.setattr(cupy.cuda.runtime, "deviceSynchronize", lambda: None)
    monkeypatch.setattr(cupy.cuda.runtime, "memcpy", lambda *args: ctypes.memmove(*args[:3]))


def uploaded(*host):
    return Mirrors(host, cupy).args


def downloaded(array):
    return Mirrors([array], np).args[0].tolist()


def run_on_cpu(name, threads, *args, **options):
    lk.Kernel(SOURCE, name).launch(1, threads, args, device="cpu", **options)


def test_two_views_of_one_gpu_buffer_do_not_overwrite_the_result():
    (x,) = uploaded(np.float32([1, 2, 3, 4]))
    run_on_cpu("twice", 2, x[:3], x[:], 1)
    assert downloaded(x) == [2, 4, 3, 4]


def test_a_strided_gpu_view_goes_as_it_lies():
    (x,) = uploaded(np.float32([1, 2, 3, 4, 5]))
    run_on_cpu("twice", 3, x[::-2], x[::-2], -2, strided=True)
    assert downloaded(x) == [2, 2, 6, 4, 10]


def test_views_keep_their_distance_and_alignment_both_ways():
    x, distance = np.zeros(99, np.float32), np.zeros(1, np.int64)
    near, far = uploaded(x[1:3], x[70:])
    assert arrays.address_of(near) % 256 == x[1:].ctypes.data % 256
    run_on_cpu("apart", 1, near, far, distance)
    assert distance == 69


def test_stored_pointers_follow_their_array_both_ways():
    x = np.zeros(4, np.float32)
    table = np.uint64([x[2:].ctypes.data, 5])
    before = table.copy()
    mirrors = Mirrors([np.array((x[1:].ctypes.data, 3), SPAN).tobytes(), table, x], cupy)
    assert downloaded(mirrors.args[1]) == [arrays.address_of(mirrors.args[2]) + 8, 5]
    run_on_cpu("through", 1, *mirrors.args)
    assert x.tolist() == [0, 0, 0, 0]
    assert mirrors.copy_back(const=[False, False, True]) == []
    assert (x.tolist(), table.tolist()) == ([0, 3, 7, 0], before.tolist())


def test_a_write_to_a_read_only_array_is_named_and_not_copied_back():
    x = np.frombuffer(np.float32([1, 2]).tobytes(), np.float32)
    mirrors = Mirrors([None, x], cupy)
    assert mirrors.copy_back([False, False]) == []
    run_on_cpu("twice", 1, mirrors.args[1], mirrors.args[1], 1)
    assert (mirrors.copy_back([False, False]), x.tolist()) == ([1], [1, 2])
