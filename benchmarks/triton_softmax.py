"""An unmodified Triton softmax: under lk.emulate, and under TRITON_INTERPRET."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
import triton
import triton.language as tl

import labkit as lk
from benchmarks.measure import Row, best, in_new_process

SIDE = 1024
TIMED = "from benchmarks.triton_softmax import seconds; print(seconds())"


@triton.jit
def softmax_kernel(x, y, n, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    row = tl.load(x + start + i, i < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + start + i, powers / tl.sum(powers), i < n)


def softmax(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return y


def seconds() -> float:
    x = torch.randn(SIDE, SIDE)
    want, is_interpreted = torch.softmax(x, -1), triton.knobs.runtime.interpret
    with nullcontext() if is_interpreted else lk.emulate("H100"):
        torch.testing.assert_close(softmax(x), want)
        return best(lambda: softmax(x), repeat=1 if is_interpreted else 100)


def rows() -> Iterator[Row]:
    (ours,) = in_new_process(TIMED, TRITON_INTERPRET="0")
    (theirs,) = in_new_process(TIMED, TRITON_INTERPRET="1")
    yield Row(f"Triton softmax, {SIDE} x {SIDE}", ours, "TRITON_INTERPRET", theirs, target="1/300")
