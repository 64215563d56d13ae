"""Unmodified Triton launches run on the executor, with a GPU's numerics."""

import importlib.util
from pathlib import Path

import pytest
import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

import labkit as lk
from labkit import emulate
from labkit.devices import context

from . import kernels

pytestmark = pytest.mark.xdist_group("triton")


@pytest.fixture(autouse=True)
def card():
    with emulate("H100"):
        yield


def test_bfloat16_adds_as_on_a_gpu():
    x = torch.full((3,), 1.5, dtype=torch.bfloat16)
    with context.watch() as log:
        assert kernels.add(x, x).tolist() == [3, 3, 3]
    assert [(launch.kernel, launch.ran_on) for launch in log] == [("add_kernel", "cpu")]


@pytest.mark.parametrize("fused, want", [(True, 2.0**-24), (False, 0)])
def test_a_product_is_fused_unless_triton_is_told_not_to(fused, want):
    out, factor = torch.empty(1), 1 + 2.0**-12
    kernels.multiply_add_kernel[(1,)](out, factor, factor, -1 - 2.0**-11, enable_fp_fusion=fused)
    assert out.item() == want


def test_each_card_gets_its_own_code():
    out = torch.empty(1)
    with emulate("sm_80"):
        older = kernels.multiply_add_kernel[(1,)](out, 2.0, 3.0, 4.0)
    newer = kernels.multiply_add_kernel[(1,)](out, 2.0, 3.0, 4.0)
    assert ".target sm_80" in older.asm["ptx"] and ".target sm_90a" in newer.asm["ptx"]
    assert 0 < newer.n_regs < 32


def test_a_view_is_read_as_it_lies():
    x = torch.randn(40, 9)[1::2].T
    torch.testing.assert_close(kernels.softmax(x), torch.softmax(x, -1))


def test_every_kind_of_argument_arrives():
    out, x, elsewhere = torch.empty(5, dtype=torch.float64), torch.ones(1), torch.arange(4.0)
    table = torch.tensor([elsewhere[3:].data_ptr()], device="cuda")
    kernels.assorted_kernel[(1,)](out, (x, -3), None, True, 2**40, 0.1, table)
    assert out.tolist() == [-3, 1, 2**40, torch.tensor(0.1).half().item(), 3]


def test_an_empty_grid_launches_nothing():
    assert kernels.add(torch.ones(0), torch.ones(0)).shape == (0,)


@pytest.mark.parametrize("name", ["A100", "H100"])
def test_tensor_descriptors_pad_what_lies_outside(name):
    x, out = torch.arange(96.0).reshape(6, 16), torch.empty(8, 16)
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    with emulate(name):
        kernels.copy_tile_kernel[(1,)](TensorDescriptor.from_tensor(x, [8, 16]), out, 8)
    assert torch.equal(out, torch.nn.functional.pad(x[2:, 8:], (0, 8, 0, 4)))


def test_autotuning_runs_the_first_valid_config_once_and_keeps_nothing():
    count = torch.zeros(1, dtype=torch.int32)
    for _ in range(2):
        kernels.tuned_kernel[(1,)](count)
    assert count.item() == 2 * 64
    assert not kernels.tuned_kernel.cache


def test_an_element_that_is_never_written_shows():
    x = torch.ones(4)
    kernels.add(x, x)
    assert kernels.add(x, x, n=3).isnan().tolist() == [False, False, False, True]


def test_an_overrun_names_the_line_in_this_copy_of_the_file(tmp_path):
    """Triton's cache takes the same function in another file for the same kernel."""
    for name in ("first", "sécond"):
        path = tmp_path / f"{name}.py"
        path.write_text(Path(kernels.__file__).read_text().partition("@triton.heuristics")[0])
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        message = rf"{name}\.py line 11: .* of x, which has 4 elements(.|\n)*tl\.load\(x \+ i"
        with pytest.raises(lk.KernelFault, match=message):
            module.add(torch.ones(4), torch.ones(8), n=5)


def test_clusters_are_refused_by_name():
    with pytest.raises(lk.UnsupportedInstruction, match="num_ctas=2"):
        kernels.multiply_add_kernel[(1,)](torch.ones(1), 1.0, 1.0, 1.0, num_ctas=2)
