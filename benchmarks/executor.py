"""The CPU executor, with every access checked, beside NumPy, Triton's interpreter and Numba's."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
from numpy._core._multiarray_umath import __cpu_dispatch__

import labkit as lk
from benchmarks.measure import Row, best, in_new_process
from labkit.ptx.llvm.target import choose

SIZE = 4 * 2**20
FUNCTIONS = {"logf": np.log, "expf": np.exp, "sinf": np.sin, "tanhf": np.tanh}

BLOCK_SUM = """
__global__ void block_sum(const float* x, float* sums) {
  __shared__ float partial[256];
  const int t = threadIdx.x;
  partial[t] = x[blockIdx.x * 256 + t];
  __syncthreads();
  for (int half = 128; half > 0; half /= 2) {
    if (t < half) partial[t] += partial[t + half];
    __syncthreads();
  }
  if (t == 0) sums[blockIdx.x] = partial[0];
}"""

FIRST_RESULT = """
import time
start = time.perf_counter()
import labkit as lk
lk.elementwise("logf(x)")([1.0, 2.0], device="cpu")
print(time.perf_counter() - start)
"""

# NumPy is held to AVX2 as well.
AVX2 = {
    "LABKIT_CPU_TARGET": "avx2",
    "NPY_DISABLE_CPU_FEATURES": " ".join(f for f in __cpu_dispatch__ if "512" in f or "V4" in f),
}


def numbers(size: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.1, 10, size).astype(np.float32)


def block_sums(x: np.ndarray) -> Callable[[], np.ndarray]:
    blocks = x.size // 256
    return partial(lk.Kernel(BLOCK_SUM).launch, blocks, 256, (x, lk.out(blocks)), device="cpu")


def beside_numpy() -> list[float]:
    """Our seconds and then NumPy's, for each function and last for the reduction."""
    x = numbers(SIZE)
    pairs: list[tuple[Callable[[], np.ndarray], Callable[[], np.ndarray]]] = [
        (partial(lk.elementwise(f"{name}(x)"), x, device="cpu"), partial(function, x))
        for name, function in FUNCTIONS.items()
    ]
    pairs.append((block_sums(x), partial(x.reshape(-1, 256).sum, axis=1)))
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-5, atol=1e-6)
    return [best(run, repeat=50) for pair in pairs for run in pair]


def elsewhere(module: str, call: str, **environment: str) -> list[float]:
    program = f"import numpy, benchmarks.{module} as m; print(*numpy.ravel(m.{call}))"
    return in_new_process(program, False, **environment)


def kernels(suffix: str, environment: dict[str, str], interpreted: float | None) -> Iterator[Row]:
    """The targets are for AVX-512."""

    def target(text: str) -> str:
        return "" if suffix else text

    seconds = elsewhere("executor", "beside_numpy()", **environment)
    (*ours, tree), (*theirs, sums) = seconds[::2], seconds[1::2]
    for name, own, other in zip(FUNCTIONS, ours, theirs, strict=True):
        yield Row(f"{name}, 4M elements{suffix}", own, "NumPy", other)
    own, other = geometric_mean(ours), geometric_mean(theirs)
    yield Row(f"The four, geometric mean{suffix}", own, "NumPy", other, target=target("1.25"))
    work = f"A 256-thread tree reduction, 4M elements{suffix}"
    yield Row(work, tree, "NumPy's row sums", sums, target=target("4"))
    if interpreted:
        (own,) = elsewhere("executor_triton", "seconds(False)", **environment)
        work = f"A 1024 by 1024 Triton softmax{suffix}"
        yield Row(work, own, "TRITON_INTERPRET", interpreted, target=target("1/300"))


def peak_bytes(run: Callable[[], object]) -> int:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def scaling() -> Iterator[Row]:
    """Both sizes are past the processor's caches."""
    small, large = block_sums(numbers(4 * SIZE)), block_sums(numbers(40 * SIZE))
    work, peer = "The tree reduction of 160M elements", "16M elements"
    yield Row(work, best(large, repeat=5), peer, best(small), target="10")
    yield Row(f"{work}, memory", peak_bytes(large), peer, peak_bytes(small), "B", "10")


def launches() -> Iterator[Row]:
    x, y = numbers(SIZE), numbers(32)
    kernel = lk.Kernel("__global__ void empty(const float* x, float* y, int n) {}")
    own = best(lambda: kernel.launch(1, 32, (x, y, 0), device="cpu"), number=1000)
    work, peer = "A warm empty launch of three arguments", "Numba's simulator"
    if find_spec("numba"):
        log, empty = elsewhere("executor_numba", "seconds()", NUMBA_ENABLE_CUDASIM="1")
        yield Row(work, own, peer, empty, target="20 µs")
        own = best(partial(lk.elementwise("logf(x)"), x, device="cpu")) / SIZE
        yield Row("logf, for each element", own, peer, log)
    else:
        yield Row(work, own, target="20 µs")
    (first,) = in_new_process(FIRST_RESULT, cold=True)
    yield Row("From import to a first logf, nothing cached", first)


def rows() -> Iterator[Row]:
    interpreted = None
    if find_spec("triton") and find_spec("torch"):
        (interpreted,) = elsewhere("executor_triton", "seconds(True)", TRITON_INTERPRET="1")
    yield from kernels("", {}, interpreted)
    if choose("native").has("avx512f"):
        yield from kernels(", AVX2", AVX2, interpreted)
    yield from launches()
    yield from scaling()
