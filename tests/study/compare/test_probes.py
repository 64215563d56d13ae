"""Faults that a right answer does not rule out."""

import numpy as np
import pytest

import labkit as lk
from tests.study.compare.faulty import check, kinds

MAX = """__global__ void largest(const float* x, float* y, int n) {
  __shared__ float each[64];
  float top = x[0];
  for (int i = threadIdx.x; i < n; i += 64) top = x[i] > top || x[i] != x[i] ? x[i] : top;
  each[threadIdx.x] = top;
  __syncthreads();
  if (threadIdx.x < 63) return;
  for (int i = 0; i < 63; i++) top = each[i] > top || each[i] != each[i] ? each[i] : top;
  *y = top;
}"""
TOTAL = """__global__ void total(const float* x, float* y, int n) {
  float sum;
  for (int i = 0; i < n; i++) sum += x[i];
  *y = sum;
}"""
ROWS = """__global__ void negate(const float* x, float* y, int columns) {
  INDEX start = (INDEX)blockIdx.x * columns;
  for (int i = threadIdx.x; i < columns; i += 64) y[start + i] = -x[start + i];
}"""
ROW_SUMS = """__global__ void sums(const float* x, float* y, int n) {
  int width = WIDTH;
  float sum = 0;
  if (threadIdx.x < width)
    for (int i = threadIdx.x; i < n; i += width) sum += x[blockIdx.x * n + i];
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}"""


def one_block(source, block):
    return lk.Kernel(source).bind(lambda x: dict(grid=1, block=block, args=(x, lk.out(()), x.size)))


def by_rows(source, block, shape):
    return lk.Kernel(source).bind(
        lambda x: dict(
            grid=x.size // x.shape[-1], block=block, args=(x, lk.out(shape(x)), x.shape[-1])
        )
    )


def test_a_race_is_found_though_every_answer_is_right():
    assert check("max", one_block(MAX, 64), inputs=[np.arange(100)]).ok
    result = check("max", one_block(MAX.replace("__syncthreads();", ""), 64))
    assert "has a race" in repr(result) and "race" in kinds(result)
    row = result.divergences.set_index("kind").loc["race"]
    assert row["input"][0].size == 1 and "each" in row["report"] and "line 5" in row["got"]
    with pytest.raises(AssertionError, match="race"):
        exec(result.script(list(result.divergences["kind"]).index("race")), {})


def test_an_accumulator_that_was_never_set_is_found_in_the_user_s_inputs():
    result = check("sum", one_block(TOTAL, 1), inputs=[np.arange(100)])
    assert "uninitialised" in kinds(result) and result.summary["uninitialised"][0] == 1
    assert result.plot().get_title(loc="left").endswith("uses a value that nothing wrote")


@pytest.mark.parametrize("index, found", [("int", {"index_overflow"}), ("long long", set())])
def test_a_32_bit_offset_is_found_without_the_memory(index, found):
    negate = by_rows(ROWS.replace("INDEX", index), 64, np.shape)
    result = check("negative", negate, inputs=[np.ones((2, 3))], largest=2**32)
    assert kinds(result) == found and "not tried" not in repr(result)
    if found:
        assert "wraps to -2,147,483,648" in repr(result) and "1048576×4096" in repr(result)
        with pytest.raises(lk.KernelFault, match="32 bits"):
            exec(result.script(), {})


def test_a_size_that_the_kernel_s_int_cannot_hold_is_out_of_range():
    result = check("max", one_block(MAX, 64), inputs=[[1, 2]], largest=2**32)
    assert result.ok and "4,294,967,296 elements (out of range" in repr(result)


@pytest.mark.parametrize("width, depends", [("32", False), ("gridDim.x < 8 ? 32 : 4", True)])
def test_an_answer_that_depends_on_the_batch_size_is_noted_and_passes(width, depends):
    sums = by_rows(ROW_SUMS.replace("WIDTH", width), 32, lambda x: x.shape[:-1])
    x = np.random.default_rng(0).standard_normal((8, 256))
    result = check("sum", sums, inputs=[x], params={"axis": -1})
    assert result.ok and result.summary["depends_on_batch"][0] == depends
    assert ("among 8 rows" in repr(result)) == depends


def test_the_batch_size_is_varied_without_inputs():
    width = "gridDim.x < 256 ? 32 : 4"
    sums = by_rows(ROW_SUMS.replace("WIDTH", width), 32, lambda x: x.shape[:-1])
    assert check("sum", sums, params={"axis": -1}).summary["depends_on_batch"][0]
