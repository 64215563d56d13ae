"""NVIDIA's own block and warp algorithms: CUB and cooperative groups."""

from pathlib import Path

import numpy as np

import labkit as lk

SOURCE = Path(__file__).parent / "kernels" / "collectives.cu"


def test_reductions_scans_and_sorts(device):
    x = np.random.default_rng(0).integers(-1000, 1000, 96, np.int32)
    warps, tiles = x.reshape(3, 32), x.reshape(6, 16)
    same_sign = (tiles[:, :, None] > 0) == (tiles[:, None, :] > 0)
    # In the kernel's order: each result, and the spacing of the threads that hold it.
    wanted = {
        "block sum": (x.sum(), 96),
        "block sum of 70": (x[:70].sum(), 96),
        "raking sum of 70": (x[:70].sum(), 96),
        "block scan": (x.cumsum(), 1),
        "warp maximum": (warps.max(axis=1), 32),
        "maximum of 8": (x.reshape(-1, 8).max(axis=1), 8),
        "exclusive warp scan": (warps.cumsum(axis=1) - warps, 1),
        "radix sort": (np.sort(x), 1),
        "tile sum": (tiles.sum(axis=1).repeat(16), 1),
        "tile scan": (tiles.cumsum(axis=1), 1),
        "sum by sign": (same_sign @ tiles[:, :, None], 1),
    }
    kernel = lk.Kernel(SOURCE, "collectives")
    got = kernel.launch(1, 96, (x, lk.out((len(wanted), 96))))
    for row, (name, (want, spacing)) in zip(got, wanted.items(), strict=True):
        assert row[::spacing].tolist() == np.ravel(want).tolist(), name


WIDE_TILES = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void k(int* x) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  x[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<int>());
}"""


def test_a_tile_of_several_warps(device):
    x = np.arange(128, dtype=np.int32)
    want = x.reshape(2, 64).sum(axis=1).repeat(64)
    lk.Kernel(WIDE_TILES).launch(1, 128, (x,))
    assert np.array_equal(x, want)
