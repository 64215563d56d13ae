"""Shuffles, votes, matches, reductions and barriers that count, as CUDA C++ spells them."""

import numpy as np
import pytest

import labkit as lk

from .expressions import evaluate, mismatches

LANE = np.arange(32)
BIT = 1 << LANE


def in_groups(size, functions):
    """Each function takes one group's x and y, and gives one value or a value a thread."""

    def reference(function):
        return lambda *inputs: np.concatenate(
            [
                np.broadcast_to(function(x, y), size)
                for x, y, _ in np.reshape(inputs, (3, -1, size)).swapaxes(0, 1).astype(int)
            ]
        )

    return {text: reference(function) for text, function in functions.items()}


def source_in_segment(x, source, width):
    """A lane whose source lies outside its own segment keeps its value."""
    return x[np.where(source // width == LANE // width, source, LANE)]


def shuffles(width):
    return {
        f"__shfl_sync(ALL, x, y, {width})": lambda x, y: x[LANE // width * width + y % width],
        f"__shfl_up_sync(ALL, x, 3, {width})": lambda x, y: source_in_segment(x, LANE - 3, width),
        f"__shfl_down_sync(ALL, x, 3, {width})": lambda x, y: source_in_segment(x, LANE + 3, width),
        # A butterfly may read an earlier segment, but not a later one.
        f"__shfl_xor_sync(ALL, x, 9, {width})": lambda x, y: x[
            np.where((LANE ^ 9) // width <= LANE // width, LANE ^ 9, LANE)
        ],
    }


PRELUDE = "#define ALL 0xffffffffu\n#define HALF (i & 16 ? 0xffff0000u : 0xffffu)"
EVERYWHERE = {
    **shuffles(32),
    **shuffles(8),
    "__shfl_xor_sync(ALL, x * 0.5, 1) * 2": lambda x, y: x[LANE ^ 1],
    "__ballot_sync(ALL, x & 1)": lambda x, y: (x & 1) @ BIT,
    "__ballot_sync(HALF, x & 1)": lambda x, y: (x & 1) @ BIT & 0xFFFF << (LANE & 16),
    "__any_sync(ALL, x == 7)": lambda x, y: (x == 7).any(),
    "__all_sync(ALL, x != 7)": lambda x, y: (x != 7).all(),
    "__all_sync(HALF, x != 7)": lambda x, y: (x != 7).reshape(2, 16).all(axis=1).repeat(16),
    "__uni_sync(ALL, x == 7)": lambda x, y: len(set(x == 7)) == 1,
    "__match_any_sync(ALL, x)": lambda x, y: (x[:, None] == x) @ BIT,
    "__match_any_sync(ALL, 1LL * x << 40)": lambda x, y: (x[:, None] == x) @ BIT,
    "[&] { int same; return __match_all_sync(ALL, x == 7, &same) ? same : 2; }()": lambda x, y: (
        1 if len(set(x == 7)) == 1 else 2
    ),
    "i & 16 ? __shfl_sync(0xffff0000u, x, 20) : __shfl_sync(0xffffu, y, 3)": lambda x, y: np.where(
        LANE & 16, x[20], y[3]
    ),
}
FROM_SM80 = {
    "__reduce_add_sync(ALL, x)": lambda x, y: x.sum(),
    "__reduce_add_sync(HALF, x)": lambda x, y: x.reshape(2, 16).sum(axis=1).repeat(16),
    "__reduce_min_sync(ALL, x - 20)": lambda x, y: x.min() - 20,
    "__reduce_max_sync(ALL, x - 20u)": lambda x, y: ((x - 20) % 2**32).max(),
    "__reduce_and_sync(ALL, x | y | 40u)": lambda x, y: np.bitwise_and.reduce(x | y | 40),
    "__reduce_or_sync(ALL, x * 1u)": lambda x, y: np.bitwise_or.reduce(x),
    "__reduce_xor_sync(ALL, x * 1u)": lambda x, y: np.bitwise_xor.reduce(x),
    "__reduce_add_sync(__match_any_sync(ALL, x % 3), y)": lambda x, y: (
        (x[:, None] % 3 == x % 3) @ y
    ),
}
BARRIERS = {
    "__syncthreads_count(x & 1)": lambda x, y: (x & 1).sum(),
    "__syncthreads_and(x + y != 0) != 0": lambda x, y: (x + y).all(),
    "__syncthreads_or(x * y == 49) != 0": lambda x, y: (x * y == 49).any(),
}


@pytest.mark.parametrize("sm, target", [(75, "generic"), (90, "native")])
def test_collectives(device, needs_sm, monkeypatch, sm, target):
    needs_sm(sm)
    monkeypatch.setenv("LABKIT_CPU_TARGET", target)
    inputs = np.random.default_rng(0).integers(0, 40, (3, 4096), np.int32)
    in_warps = EVERYWHERE | FROM_SM80 if sm >= 80 else EVERYWHERE
    references = in_groups(32, in_warps) | in_groups(128, BARRIERS)
    types = "int", "long long", np.int64
    results = evaluate(list(references), inputs, *types, PRELUDE, arch=f"compute_{sm}")
    assert mismatches(results, inputs, references, np.equal) == []


def test_lanes_meet_again_after_a_loop_that_they_leave_at_different_times(device):
    source = """
    __global__ void sums(const int* counts, int* out) {
        int total = 0;
        for (int k = 0; k < counts[threadIdx.x]; ++k) total += powf(k, 2) + 0.5f;
        for (int step = 16; step > 0; step /= 2) total += __shfl_xor_sync(~0u, total, step);
        out[threadIdx.x] = total;
    }"""
    counts = np.random.default_rng(0).integers(0, 20, 64, np.int32)
    squares = (counts - 1) * counts * (2 * counts - 1) // 6
    got = lk.Kernel(source).launch(1, 64, (counts, lk.out(64)))
    assert np.array_equal(got, squares.reshape(2, 32).sum(axis=1).repeat(32))


def test_threads_that_have_left_do_not_hold_up_a_barrier(device):
    source = """
    __global__ void reverse(int* x, int n) {
        extern __shared__ int staged[];
        if (threadIdx.x >= n) return;
        staged[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = staged[n - 1 - threadIdx.x];
    }"""
    x = np.arange(45, dtype=np.int32)
    lk.Kernel(source).launch(1, 128, (x, x.size), shared=x.nbytes)
    assert x.tolist() == list(range(44, -1, -1))
