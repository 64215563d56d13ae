"""Triton gives several threads each element of a small tensor."""

import pytest

import labkit as lk
from labkit import ptx
from labkit.devices import context

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.xdist_group("triton")


@triton.jit
def in_place(x, n, shift, block: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, block)
    inside = tl.arange(0, block) < n
    row = tl.exp(tl.load(x + at + shift, inside, -float("inf")))
    tl.store(x + at, row / tl.sum(row, 0), inside)


def findings(block, shift):
    observers = ptx.Races(), ptx.Uninitialised()
    with lk.emulate("A100"), context.using(observers=observers):
        in_place[(2,)](torch.arange(3.0 * block) / block, block - 3, shift, block)
    return [found.event for observer in observers for found in observer.findings]


@pytest.mark.parametrize("block", [16, 256])
def test_a_softmax_in_place_is_sound_until_it_reads_the_next_row(block):
    assert findings(block, shift=0) == []
    assert findings(block, shift=2) == ["race"]


@triton.jit
def sum_of_squares(x, got, block: tl.constexpr):
    row = tl.load(x + tl.arange(0, block))
    tl.store(got, tl.sum(row * row, 0))


def test_the_copies_of_a_partial_sum_may_differ_in_their_last_bit():
    """Each lane fuses its own square into the first addition, and rounds its neighbour's."""
    races, generator = ptx.Races(), torch.Generator().manual_seed(0)
    with lk.emulate("A100"), context.using(observers=[races]):
        for x in torch.randn(32, 64, generator=generator):
            sum_of_squares[(1,)](x, torch.zeros(1), 64, enable_fp_fusion=True)
    assert races.findings == []
