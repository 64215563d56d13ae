import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import labkit as lk

POSITIONS = """
__global__ void positions(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int* row = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  row[0] = blockIdx.z; row[1] = blockIdx.y; row[2] = blockIdx.x;
  row[3] = threadIdx.z; row[4] = threadIdx.y; row[5] = threadIdx.x;
}"""

TICKETS = """
__global__ void tickets(int* next, int* out) {
  if (threadIdx.x % 32 == 0) out[(blockIdx.x * blockDim.x + threadIdx.x) / 32] = atomicAdd(next, 1);
}"""


@pytest.mark.parametrize("block", [(1, 1, 1), (45, 1, 1), (5, 3, 7), (32, 2, 3), (1, 33, 1)])
def test_every_thread_knows_its_place(device, block):
    grid = (3, 2, 4)
    want = list(itertools.product(*map(range, (*grid[::-1], *block[::-1]))))
    got = lk.Kernel(POSITIONS).launch(grid, block, [lk.out((len(want), 6))])
    assert np.array_equal(got, want)


def test_a_launch_keeps_nothing_of_the_last_one_s_grid():
    kernel = lk.Kernel(POSITIONS)
    for grid in [(2, 3, 2), (4, 1, 1), (1, 2, 1), (1, 1, 1)]:
        want = list(itertools.product(*map(range, (*grid[::-1], 1, 1, 2))))
        assert np.array_equal(kernel.launch(grid, 2, [lk.out((len(want), 6))], device="cpu"), want)


def order_of_warps(blocks, warps, seed):
    args = [np.zeros(1, np.int32), lk.out(blocks * warps)]
    return lk.Kernel(TICKETS).launch(blocks, 32 * warps, args, seed=seed, device="cpu").tolist()


def test_without_a_seed_atomics_run_in_order_however_large_the_grid():
    assert order_of_warps(2048, 4, seed=None) == list(range(8192))


@pytest.mark.parametrize("blocks, warps", [(16, 1), (1, 16)], ids=["blocks", "warps"])
def test_a_seed_shuffles_the_order_and_repeats(blocks, warps):
    first, again, other = (order_of_warps(blocks, warps, seed) for seed in (0, 0, 1))
    assert first == again
    assert first != other
    assert sorted(first) == list(range(16)) != first


def test_unset_shared_memory_is_nan_in_every_block():
    source = """__global__ void k(float* out, int i) {
      __shared__ volatile float cell[2];
      out[blockIdx.x] = cell[i];
      cell[0] = 1;
    }"""
    assert np.isnan(lk.Kernel(source).launch(3, 1, [lk.out(3, fill=0), 0], device="cpu")).all()


def test_named_barriers_pass_data_from_one_warp_to_another(device):
    source = """__global__ void k(int* out) {
      __shared__ int box[32];
      int lane = threadIdx.x % 32;
      if (threadIdx.x >= 64) return;
      if (threadIdx.x >= 32) {
        box[lane] = 3 * lane;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
      } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[lane] = box[31 - lane];
      }
    }"""
    assert lk.Kernel(source).launch(1, 96, [lk.out(32)]).tolist() == list(range(93, -1, -3))


def test_what_a_function_takes_with_alloca_lasts_until_it_returns():
    kernel = lk.Kernel("""__device__ __noinline__ int sum(int n) {
      int* own;
      asm volatile("{.reg .u64 p; alloca.u64 p, %1, 16; cvta.local.u64 %0, p;}"
                   : "=l"(own) : "l"(400ll * n));
      own[100 * n - 1] = n;
      int rest = n > 1 ? sum(n - 1) : 0;
      return rest + own[100 * n - 1];
    }
    __global__ void k(int* out, int n) {
      for (int i = 0; i < n; i++) out[threadIdx.x] += sum(threadIdx.x + 1);
    }""")
    assert kernel.launch(1, 4, [lk.out(4, fill=0), 10], device="cpu").tolist() == [10, 30, 60, 100]
    with pytest.raises(lk.KernelFault, match=r"the stack of alloca.*Allocate less"):
        kernel.launch(1, 8, [lk.out(8, fill=0), 1], device="cpu")


def test_a_device_variable_lasts_from_launch_to_launch():
    kernel = lk.Kernel("__device__ int n = 5; __global__ void k(int* out) { *out = ++n; }")
    assert [int(kernel.launch(1, 1, [lk.out(())], device="cpu")) for _ in range(3)] == [6, 7, 8]


def test_printf_prints_in_the_order_of_the_threads(capsys):
    source = r"""__global__ void k(const float* x) {
      printf("%2d %s %.2f %lld%%\n", threadIdx.x, "x is", x[threadIdx.x], -1ll << 40);
    }"""
    lk.Kernel(source).launch(1, 2, [np.float32([0.5, -2])], device="cpu")
    assert (
        capsys.readouterr().out == " 0 x is 0.50 -1099511627776%\n 1 x is -2.00 -1099511627776%\n"
    )


def test_a_host_that_flushes_subnormals_does_not_change_a_kernel():
    torch = pytest.importorskip("torch")
    double, x = lk.elementwise("x * 2"), np.uint32([1]).view(np.float32)
    double(x, device="cpu")
    torch.set_flush_denormal(True)
    try:
        got = double(x, device="cpu")
        host_still_flushes = not (x * 2).view(np.uint32).any()
    finally:
        torch.set_flush_denormal(False)
    assert got.view(np.uint32).tolist() == [2]
    assert host_still_flushes


def test_threads_can_launch_one_kernel_at_once():
    add = lk.elementwise("x + y")
    x = np.arange(2**16, dtype=np.float32)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda y: add(x, y, device="cpu"), range(16)))
    assert all(np.array_equal(got, x + y) for y, got in enumerate(results))


def test_a_launch_lets_go_of_its_arrays():
    kernel, x = lk.Kernel("__global__ void k(float* x) { *x = 1; }"), np.zeros(1, np.float32)
    alive = weakref.ref(x)
    gc.disable()
    try:
        kernel.launch(1, 1, [x], device="cpu")
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_a_second_launch_sees_its_own_grid_arguments_and_faults():
    kernel = lk.Kernel(
        "__global__ void k(float* x, float* y, int i) { y[blockIdx.x] = y - x + i; }"
    )
    x, y = np.zeros(8, np.float32), np.zeros(4, np.float32)

    def launch(grid, *args):
        kernel.launch(grid, 1, args, device="cpu")

    launch(1, x, y, 0)
    launch(2, x[:2], x[4:], 1)
    assert x.tolist() == [0, 0, 0, 0, 5, 5, 0, 0]
    launch(1, y, x, 0)
    with pytest.raises(lk.KernelFault, match="element 4 of y, which has 4 elements"):
        launch(5, x, y, 0)
    launch(4, x, y, 0)
    y.flags.writeable = False
    with pytest.raises(lk.KernelFault, match="y, which is read-only"):
        launch(4, x, y, 0)


def test_a_kernel_that_has_run_for_long_is_optimised_and_keeps_its_bits():
    power, x = lk.elementwise("powf(x, 1.5f)"), np.linspace(-1, 9, 2**13, dtype=np.float32)
    first = power(x, device="cpu")
    executables = power.kernel.program._executables.values()
    assert all(executable.patience < np.inf for executable in executables)
    assert all(power(x, device="cpu").tobytes() == first.tobytes() for _ in range(200))
    assert all(executable.patience == np.inf for executable in executables)


def test_damaged_machine_code_in_the_cache_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("LABKIT_CACHE", str(tmp_path))
    assert lk.elementwise("x + 17")(1, device="cpu") == 18
    objects = list((tmp_path / "cpu").iterdir())
    assert objects
    for path in objects:
        path.write_bytes(path.read_bytes()[:200])
    assert lk.elementwise("x + 17")(2, device="cpu") == 19


@pytest.mark.parametrize("store", ["own[i] = 7", "*(threadIdx.x ? own + i : out + 9) = 7"])
def test_a_block_never_finds_an_earlier_blocks_local_memory(store):
    kernel = lk.Kernel(f"""__global__ void k(int* out, int i, int j) {{
      int own[8];
      if (blockIdx.x % 3 == 0) {store};
      if (threadIdx.x == 1) out[blockIdx.x] = own[j];
    }}""")
    for _ in range(2):
        got = kernel.launch(7, 2, (lk.out(10), 5, 5), device="cpu")
        assert got[:7].tolist() == [7, -1, -1, 7, -1, -1, 7]
