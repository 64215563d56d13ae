"""Every atomic of CUDA C++, in global and in shared memory, with all threads on four cells."""

from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import labkit as lk
from labkit.floats import assert_same_bits

THREADS, CELLS = 200, 4

# Each operation has two blocks and two rows of cells: one in global memory, one staged in shared.
SOURCE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
using T = {type};

__global__ void contend(T* cells, const T* values) {{
    __shared__ T staged[{cells}];
    T* row = cells + blockIdx.x * {cells};
    bool in_shared = blockIdx.x % 2;
    if (threadIdx.x < {cells}) staged[threadIdx.x] = row[threadIdx.x];
    __syncthreads();
    T* p = (in_shared ? staged : row) + threadIdx.x % {cells};
    T x = values[threadIdx.x];
    switch (blockIdx.x / 2) {{ {branches} }}
    __syncthreads();
    if (in_shared && threadIdx.x < {cells}) row[threadIdx.x] = staged[threadIdx.x];
}}
"""

ADD = {"atomicAdd(p, x)": np.add}
EXTREMES = {"atomicMin(p, x)": np.minimum, "atomicMax(p, x)": np.maximum}
BITWISE = {
    "atomicAnd(p, ~(T(1) << x % 64 / 2))": lambda old, x: old & ~(1 << x % 64 // 2),
    "atomicOr(p, T(1) << x % 64 / 2)": lambda old, x: old | 1 << x % 64 // 2,
    "atomicXor(p, x)": np.bitwise_xor,
    "atomicExch(p, T(9))": lambda old, x: 9,
}
SWAPPING = {
    "for (T seen = *p, old; (old = atomicCAS(p, seen, T(seen + x))) != seen;) seen = old": np.add
}
COUNTERS = {
    "atomicInc(p, 6)": lambda old, x: 0 if old >= 6 else old + 1,
    "atomicDec(p, 6)": lambda old, x: 6 if old == 0 or old > 6 else old - 1,
    "atomicSub(p, x)": np.subtract,
    "atomicAdd_block(p, x)": np.add,
}
TYPES = {
    "int": (np.int32, ADD | EXTREMES | SWAPPING),
    "unsigned": (np.uint32, ADD | EXTREMES | BITWISE | SWAPPING | COUNTERS),
    "long long": (np.int64, EXTREMES),
    "unsigned long long": (np.uint64, ADD | EXTREMES | BITWISE | SWAPPING),
    "unsigned short": (np.uint16, SWAPPING),
    "float": (np.float32, ADD | {"atomicExch(p, 9.f)": lambda old, x: 9}),
    "double": (np.float64, ADD),
    "__half": (np.float16, ADD),
    "__nv_bfloat16": (ml_dtypes.bfloat16, ADD),
}


def contend(cxx_type, operations, start, values):
    branches = " ".join(f"case {i}: {text}; break;" for i, text in enumerate(operations))
    source = SOURCE.format(type=cxx_type, cells=CELLS, branches=branches)
    cells = np.full((len(operations), 2, CELLS), start, values.dtype)
    lk.Kernel(source).launch(2 * len(operations), THREADS, (cells, values))
    return cells


@pytest.mark.parametrize("cxx_type", TYPES)
def test_no_update_is_lost(device, cxx_type):
    dtype, operations = TYPES[cxx_type]
    bound = 2**31 if np.issubdtype(dtype, np.integer) else 5  # such sums are exact in any order
    values = np.random.default_rng(0).integers(-bound, bound, THREADS).astype(dtype)
    got = contend(cxx_type, operations, 3, values)
    for cells, (text, operation) in zip(got, operations.items(), strict=True):
        want = [reduce(operation, values[i::CELLS], dtype(3)) for i in range(CELLS)]
        assert cells.tolist() == [np.array(want, dtype).tolist()] * 2, text


@pytest.mark.parametrize("cxx_type", ["float", "double", "__half"])
def test_only_float32_in_global_memory_flushes_subnormals(device, cxx_type):
    dtype = TYPES[cxx_type][0]
    values = np.full(THREADS, np.finfo(dtype).smallest_subnormal)
    ((in_global, in_shared),) = contend(cxx_type, ADD, 0, values)
    kept = values[:CELLS] * dtype(THREADS // CELLS)
    assert_same_bits(in_shared, kept)
    assert_same_bits(in_global, np.zeros_like(kept) if dtype == np.float32 else kept)


def test_each_thread_gets_a_ticket_of_its_own(device):
    source = """
    __global__ void queue(unsigned* next, unsigned* tickets) {
        tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(next, 1);
    }"""
    tickets = lk.Kernel(source).launch(7, 50, (np.zeros(1, np.uint32), lk.out(350)))
    assert sorted(tickets) == list(range(350))


def test_packed_and_vector_additions(device, needs_sm):
    needs_sm(90)
    source = """
    #include <cuda_fp16.h>
    __global__ void add(float* singles, __half* halves) {
        atomicAdd((float4*)singles, {1, 2, 3, 4});
        atomicAdd((float2*)singles + 2, {5, 6});
        atomicAdd((__half2*)halves, {1, -2});
    }"""
    singles, halves = np.zeros(8, np.float32), np.zeros(2, np.float16)
    lk.Kernel(source).launch(2, 50, (singles, halves))
    assert singles.tolist() == [100, 200, 300, 400, 500, 600, 0, 0]
    assert halves.tolist() == [100, -200]
