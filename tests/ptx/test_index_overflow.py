"""A sampled launch finds 32-bit indices that wrap, and lets sound ones and hashes pass."""

import pytest

import labkit as lk
from labkit import arrays
from labkit.devices import context
from labkit.errors import IndexOverflow

COLS = 4096
WHOLE = "(size_t)blockIdx.x * blockDim.x + threadIdx.x"


def sample(body, n=2**32, grid=None):
    parameters = "const float* x, float* y, size_t n, int rows, int cols"
    kernel = lk.Kernel(f"__global__ void k({parameters}) {{\n{body}\n}}")
    x, y = (arrays.untouched(n, "float32") for _ in range(2))
    with context.using("cpu", sample=True):
        kernel.launch(grid or n // 256, 256, [x, y, n, n // COLS, COLS])
    return y


@pytest.mark.parametrize(
    "arithmetic, use, options",
    [
        pytest.param(
            "int start = blockIdx.x * cols;",
            "for (int c = threadIdx.x; c < cols; c += 256) y[start + c] = x[start + c];",
            {"grid": 2**20},
            id="a row's offset",
        ),
        pytest.param(
            "int start = blockIdx.x * cols;",
            "y[start + (int)threadIdx.x] = 1;",
            {"grid": 2**20},
            id="a product that is fused into a later line",
        ),
        pytest.param(
            "int i = blockIdx.x * 256 + threadIdx.x;",
            "if (i < n) y[i] = x[i];",
            {},
            id="negative, and so skipped in silence",
        ),
        pytest.param(
            "unsigned i = blockIdx.x * blockDim.x + threadIdx.x;",
            "if (i < n) y[i] = x[i];",
            {"n": 2**32 + 512},
            id="unsigned, and so in bounds",
        ),
        pytest.param(
            "unsigned offset = (blockIdx.x * 256 + threadIdx.x) * 4;",
            "*(float*)((char*)y + offset) = 1;",
            {"n": 2**31},
            id="an offset in bytes",
        ),
        pytest.param(
            "int total = rows * cols;",
            "for (int i = threadIdx.x; i < total; i += 256) y[i] = x[i];",
            {},
            id="a count that wraps to zero",
        ),
        pytest.param(
            "for (unsigned i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)",
            "y[i] = x[i];",
            {"grid": 1024},
            id="a grid-stride loop",
        ),
        pytest.param(f"int i = {WHOLE};", "y[i] = x[i];", {}, id="a cast"),
    ],
)
def test_a_wrapped_index_is_reported_at_its_arithmetic(arithmetic, use, options):
    with pytest.raises(IndexOverflow, match=r"kernel.cu line 2: .* wraps to"):
        sample(f"{arithmetic}\n{use}", **options)


@pytest.mark.parametrize(
    "body, grid",
    [
        pytest.param(f"size_t i = {WHOLE}; if (i < n) y[i] = x[i];", None, id="64 bits"),
        pytest.param(
            "unsigned i = blockIdx.x * 256 + threadIdx.x; if (i < n) y[i] = x[i];",
            None,
            id="unsigned, which just fits",
        ),
        pytest.param(
            f"size_t i = {WHOLE}; int r = i / cols, c = i % cols; y[(size_t)r * cols + c] = x[i];",
            None,
            id="rows and columns",
        ),
        pytest.param(
            f"""size_t i = {WHOLE}; unsigned h = i * 2654435761u; h = (h ^ h >> 15) * 33 + cols;
                y[i] = h < 3000000000u ? x[h % rows] : 0;""",
            None,
            id="a hash",
        ),
        pytest.param(
            f"size_t i = {WHOLE}; y[i] = powf(sinf(x[i] + i), logf(n)) + fmodf(i, 3);",
            None,
            id="the math library's tricks with bits",
        ),
    ],
)
def test_a_sound_index_passes(body, grid):
    assert not sample(body, grid=grid)[-256:].any()  # and the far pages are left alone


def test_a_size_that_the_kernel_casts_to_int_is_reported():
    with pytest.raises(IndexOverflow, match="4,294,967,296 wraps to 0"):
        sample(f"int count = n; size_t i = {WHOLE}; if (i < count) y[i] = 1;")


def test_an_index_that_wraps_before_a_shuffle_is_reported_at_its_use():
    with pytest.raises(IndexOverflow, match="element -2147483648 of y"):
        sample("y[__shfl_sync(~0u, (int)blockIdx.x * cols, 0)] = 1;", grid=2**20)


def test_a_long_loop_touches_only_the_first_pages():
    y = sample(f"for (size_t i = {WHOLE}; i < n; i += gridDim.x * 256) y[i] = 1;", grid=1024)
    assert y[0] == 1
    assert not y[2**18 :: 2**22].any()


def test_an_overrun_is_still_a_fault():
    with pytest.raises(lk.KernelFault, match="element 4294967296 of y"):
        sample(f"y[{WHOLE} + 1] = 1;")
