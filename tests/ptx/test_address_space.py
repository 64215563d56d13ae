"""The executor knows allocations: views keep their distances, and host addresses work."""

import struct

import numpy as np
import pytest

import labkit as lk

DISTANCE = "__global__ void k(float* a, float* b, long long* out) { *out = b - a; }"
COPY = """__global__ void k(const float* x, float* y, int from, int to) {
  y[(int)threadIdx.x * to] = x[(int)threadIdx.x * from];
}"""
TABLE = """__global__ void k(float** table, float* a, float* b, int i) {
  table[threadIdx.x][i] = table[threadIdx.x] == a ? 1 : table[threadIdx.x] - b;
}"""


def run(source, threads, *args, **options):
    kernel = lk.Kernel(source)
    values = [struct.pack("i", x) if isinstance(x, int) else x for x in args]
    names = [parameter.name for parameter in kernel.parameters]
    kernel.program.run((1, 1, 1), (threads, 1, 1), values, names=names, **options)


def fault(*args, **options):
    with pytest.raises(lk.KernelFault) as caught:
        run(*args, **options)
    return str(caught.value)


def pointers(*arrays):
    return np.uint64([array.ctypes.data for array in arrays])


@pytest.mark.parametrize(
    "first, second, want",
    [
        pytest.param(np.s_[:], np.s_[4:], 4, id="one inside the other"),
        pytest.param(np.s_[40:], np.s_[1:5], -39, id="apart"),
        pytest.param(np.s_[:32], np.s_[32:], 32, id="touching"),
        pytest.param(np.s_[::2], np.s_[::-1], 63, id="strided and reversed"),
    ],
)
def test_views_keep_their_distance(first, second, want):
    a, out = np.zeros(64, np.float32), np.zeros(1, np.int64)
    run(DISTANCE, 1, a[first], a[second], out)
    assert out == want


def test_a_kernel_works_between_two_views_and_the_space_between_them_is_out_of_bounds():
    a = np.arange(96, dtype=np.float32)
    run(COPY, 32, a[:32], a[64:], 1, 1)
    assert a[64:].tolist() == list(range(32))
    assert "at element 32 of x, which has 32 elements" in fault(COPY, 33, a[:32], a[63:], 1, 1)
    assert "at element -1 of y, which has 32 elements" in fault(COPY, 2, a[:32], a[64:], 1, -1)


def test_strided_views_lie_as_they_are():
    x, y = np.arange(64, dtype=np.float32), np.zeros(96, np.float32)
    run(COPY, 32, x[::-2], y[::3], -2, 3, strided=True)
    assert y.reshape(32, 3).tolist() == [[63 - 2 * i, 0, 0] for i in range(32)]
    message = fault(COPY, 33, x[::-2], y, -2, 1, strided=True)
    assert "element -64 of x, which has shape (32,) and strides (-2,)" in message


def test_a_write_between_the_elements_of_a_view_faults():
    y = np.zeros(96, np.float32)
    message = fault(COPY, 32, np.ones(32, np.float32), y[::3], 1, 1, strided=True)
    assert "between the elements of a view, at element 1 of y" in message
    assert not y[1::3].any()


def test_only_the_writable_part_of_overlapping_views_is_written():
    a = np.arange(8, dtype=np.float32)
    whole = a.view()
    whole.flags.writeable = False
    run(COPY, 4, whole, a[4:], 1, 1)
    assert a.tolist() == [0, 1, 2, 3] * 2
    assert "to x, which is read-only" in fault(COPY, 4, whole, a[4:], 1, -1)


def test_a_view_is_misaligned_only_when_it_goes_as_it_lies():
    source, a = "__global__ void k(float4* x) { *x = {1, 2, 3, 4}; }", np.zeros(8, np.float32)
    run(source, 1, a[1:])
    assert a.tolist() == [0, 1, 2, 3, 4, 0, 0, 0]
    assert "byte 0 of x, which itself starts 4 bytes" in fault(source, 1, a[1:], strided=True)


def test_a_table_of_host_addresses_leads_to_the_arguments():
    a, b = np.zeros(4, np.float32), np.zeros(8, np.float32)
    run(TABLE, 2, pointers(a, b[5:]), a, b, 1)
    assert a.tolist() == [0, 1, 0, 0]
    assert b.tolist() == [0, 0, 0, 0, 0, 0, 5, 0]


def test_an_access_through_a_table_is_checked():
    a, b, other = (np.zeros(2**16, np.float32) for _ in range(3))
    assert "at element 65536 of a, which has" in fault(TABLE, 1, pointers(a), a, b, 2**16)
    assert "among the arguments" in fault(TABLE, 1, pointers(other), a, b, 2**15)
    run(TABLE, 1, pointers(other), a, other[:0], 3, reachable=[other])


def test_a_pointer_in_a_struct_works():
    source = """struct Span { float* data; int n; };
    __global__ void k(Span s, float*) { if (threadIdx.x < s.n) s.data[threadIdx.x] = 7; }"""
    a = np.zeros(5, np.float32)
    span = np.array((a[1:].ctypes.data, 3), np.dtype("u8, i4", align=True))
    lk.Kernel(source).launch(1, 32, (span, a), device="cpu")
    assert a.tolist() == [0, 7, 7, 7, 0]


def test_pointers_that_one_launch_stores_serve_the_next():
    a, b, table = np.zeros(4, np.float32), np.zeros(8, np.float32), np.zeros(2, np.uint64)
    run(
        "__global__ void k(float* b, float** t) { t[threadIdx.x] = b + 3 * threadIdx.x; }",
        2,
        b,
        table,
    )
    assert np.array_equal(table, pointers(b, b[3:]))
    run(TABLE, 2, table, a, b, 0)
    assert b.tolist() == [0, 0, 0, 3, 0, 0, 0, 0]


def test_a_generic_pointer_reaches_every_space():
    source = """__constant__ float fixed[2] = {1, 2};
    __device__ const float* initial = fixed + 1;
    __global__ void k(float* x) {
      __shared__ float tile[1];
      float own[2] = {x[0], 4};
      tile[0] = 3;
      const float* volatile each[] = {initial, tile, own + 1, x + 4};
      const float* p = each[threadIdx.x];
      x[threadIdx.x] = *p + 10 * __isShared(p) + 20 * __isGlobal(p) + 30 * __isLocal(p);
    }"""
    x = np.float32([0, 0, 0, 0, 5])
    run(source, 4, x)
    assert x.tolist() == [2, 13, 34, 25, 5]


@pytest.mark.parametrize(
    "statement, depends_on_order",
    [
        ("atomicAdd(n, 2); atomicMax(n + 1, 3)", False),
        ("atomicAdd(x, 1.f)", True),
        ("atomicExch(n, threadIdx.x)", True),
        ("x[atomicAdd(n, 1)] = threadIdx.x", True),
        ("atomicAdd(n, 2); atomicMax(n, 3)", True),
    ],
)
def test_a_result_that_depends_on_the_order_of_atomics_is_modelled(statement, depends_on_order):
    kernel = lk.Kernel(f"__global__ void k(int* n, float* x) {{ {statement}; }}")
    assert kernel.program.modelled == depends_on_order


def test_a_warm_launch_reaches_only_this_launchs_arrays():
    program = lk.Kernel("__global__ void k(long long at, int i) { ((float*)at)[i] = 1; }").program
    a, b = np.zeros(2**12, np.float32), np.zeros(2**11, np.float32)

    def store(target, index, reachable):
        args = [struct.pack("q", target.ctypes.data), struct.pack("i", index)]
        program.run((1, 1, 1), (1, 1, 1), args, reachable=[reachable])

    store(a, 4095, a)
    store(b, 2047, b)
    assert (a[-1], b[-1], a.sum() + b.sum()) == (1, 1, 2)
    with pytest.raises(lk.KernelFault, match="element 2048 of an array of shape"):
        store(b, 2048, b)
    store(b, 0, b)
    with pytest.raises(lk.KernelFault):
        store(a, 1024, b)
