"""What the checks for races and uninitialised values add to a compare, and what trace costs."""

import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

import labkit as lk
from benchmarks.measure import Row, best, in_new_process
from labkit.course import variants
from labkit.devices import context
from labkit.study.compare import probes

TILED = """
__global__ void matmul(const float* a, const float* b, float* c, int m, int k, int n) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int done = 0; done < k; done += 16) {
    left[y][x] = row < m && done + x < k ? a[row * k + done + x] : 0;
    right[y][x] = column < n && done + y < k ? b[(done + y) * n + column] : 0;
    __syncthreads();
    for (int i = 0; i < 16; i++) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}"""


def tiled() -> Callable[..., Any]:
    def plan(a: np.ndarray, b: np.ndarray) -> dict[str, Any]:
        (m, k), n = a.shape, b.shape[1]
        grid = -(-n // 16), -(-m // 16)
        return {"grid": grid, "block": (16, 16), "args": (a, b, lk.out((m, n)), m, k, n)}

    return lk.Kernel(TILED).bind(plan)


KERNELS: dict[str, Callable[[], Callable[..., Any]]] = {
    "exp": lambda: lk.elementwise("expf(x)"),
    "sum": lambda: variants.named("sum_parallel_guarded"),
    "softmax": lambda: variants.named("softmax_online_guarded"),
    "layer_norm": lambda: variants.named("layer_norm_welford"),
    "matmul": tiled,
}


def time_compare(op: str) -> None:
    """Print the seconds of a compare, and those of its checks."""
    observe, checks = probes.observe, []

    def timed(*args: Any) -> None:
        start = time.perf_counter()
        observe(*args)
        checks.append(time.perf_counter() - start)

    start = time.perf_counter()
    with mock.patch.object(probes, "observe", timed):
        lk.compare(op, {op: KERNELS[op]()}, against=[])
    print(time.perf_counter() - start, sum(checks))


def _traced(op: str, *shape: int) -> Row:
    kernel, args = KERNELS[op](), np.random.default_rng(0).random(shape, np.float32)
    with context.using("cpu", cores=1):
        plain = best(lambda: kernel(*args), 5)
    with lk.trace():
        traced = best(lambda: kernel(*args), 3)
    return Row(f"trace {op}, {shape[1]} by {shape[2]}", traced, "plain, one core", plain)


def rows() -> Iterator[Row]:
    for op in KERNELS:
        program = f"from benchmarks.observers import time_compare; time_compare({op!r})"
        whole, checks = in_new_process(program, cold=True)
        yield Row(f"compare {op}, cold", whole, "no race check", whole - checks, target="1.5")
    yield _traced("softmax", 1, 1024, 1024)
    yield _traced("matmul", 2, 256, 256)
