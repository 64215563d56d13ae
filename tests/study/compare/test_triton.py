"""A wrapper around Triton kernels is a candidate as it stands."""

import numpy as np
import pytest

import labkit as lk
from tests.study.compare.faulty import check, kinds

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit(do_not_specialize=["n", "step", "first"])
def negate_kernel(x, y, n, step, first):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + i, tl.load(x + i * step, i < n) * -1.0, (first <= i) & (i < n))


def negate(step, first=0):
    def wrapper(x):
        assert x.is_cuda
        (n,) = x.shape
        y = torch.empty(n, device="cuda")
        negate_kernel[(triton.cdiv(n, 1024),)](x, y, n, step(x), first)
        return y

    return wrapper


def test_a_wrapper_that_follows_the_strides_passes():
    result = check("negative", negate(lambda x: x.stride(0)))
    assert result.ok and "strides" not in repr(result)
    assert result.summary["ran_on"][0].startswith("cpu") and not torch.cuda.is_available()


def test_a_wrapper_that_reads_the_strides_is_held_to_them():
    result = check("negative", negate(lambda x: min(x.stride(0), 2)))
    assert kinds(result) == {"inaccurate"} and "(strided)" in repr(result)


def test_a_wrapper_that_never_reads_them_is_said_to_need_contiguous_tensors():
    result = check("negative", negate(lambda x: 1))
    assert result.ok and "right only for contiguous tensors" in repr(result)
    assert not check("negative", negate(lambda x: 1), inputs=[np.arange(8, dtype="f")[::2]]).ok


def test_an_output_that_is_partly_unwritten_names_the_python_file():
    result = check("negative", negate(lambda x: 1, first=1), inputs=[[np.nan, 2, 3]])
    row = result.divergences.set_index("kind").loc["uninitialised"]
    assert "test_triton.py line" in row["got"] and "element 0 of y" in row["report"]
    with pytest.raises(AssertionError, match="uninitialised"):
        exec(result.script(0), {})


def test_trace_takes_a_wrapper():
    with lk.trace() as trace:
        negate(lambda x: 1, first=1)(torch.ones(3))
    assert trace.events["where"].tolist() == ["negate_kernel"]


@triton.jit(do_not_specialize=["n"])
def whole_row_kernel(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < n) * -1.0, i < n)


@pytest.mark.parametrize("cap, ok", [(2**20, True), (2048, False)])
def test_rows_that_are_slow_to_compile_are_left_out_and_a_capped_block_is_not(cap, ok):
    def wrapper(x):
        (n,), y = x.shape, torch.empty_like(x.contiguous())
        block = min(max(triton.next_power_of_2(n), 2048), cap)
        whole_row_kernel[(1,)](x.contiguous(), y, n, block, num_warps=1)
        return y

    result = check("negative", wrapper)
    assert result.ok == ok == ("rows of more than 2,048" in repr(result))


def test_emulation_does_not_pass_a_function_for_a_gpu_that_launches_no_kernel():
    result = check("negative", lambda x: -x.cuda(), inputs=[[1]], device="cpu")
    assert result.ok == torch.cuda.is_available() and result.divergences.empty
