"""Loads and stores of every width, through each address space and cache hint."""

import numpy as np

import labkit as lk

# Each element goes global -> shared -> local -> global, and the block's order is reversed.
SOURCE = """
template <class T> __device__ void reverse(const char* in, char* out, int slot) {
    __shared__ T staged[40];
    const T* from = (const T*)in;
    int i = threadIdx.x;
    staged[i] = i % 3 == 0 ? __ldg(from + i) : i % 3 == 1 ? __ldcs(from + i) : from[i];
    __syncthreads();
    T local[4] = {};
    local[(i + slot) % 4] = staged[39 - i];
    if (i % 2) __stcg((T*)out + i, local[i % 4]); else ((T*)out)[i] = local[i % 4];
}

__global__ void reverse_each(const char* in, char* out, int slot) {
    CALLS
}
"""
SIZES = {
    "char": 1,
    "char2": 2,
    "uchar4": 4,
    "short": 2,
    "short2": 4,
    "ushort4": 8,
    "int2": 8,
    "uint4": 16,
    "float2": 8,
    "float4": 16,
    "double2": 16,
    "longlong2": 16,
}
ROW = 40 * 16


def test_vectors_keep_their_bytes(device):
    calls = [f"reverse<{name}>(in, out + {i * ROW}, slot);" for i, name in enumerate(SIZES)]
    kernel = lk.Kernel(SOURCE.replace("CALLS", "\n".join(calls)))
    data = np.random.default_rng(0).integers(-128, 128, ROW, np.int8)
    got = np.zeros((len(SIZES), ROW), np.int8)
    kernel.launch(1, 40, (data, got, 0))
    for row, (name, size) in zip(got, SIZES.items(), strict=True):
        want = data[: 40 * size].reshape(40, size)[::-1]
        assert row.tobytes() == want.tobytes().ljust(ROW, b"\0"), name
