"""The softmax that executor.py times, on the executor or in Triton's interpreter."""

import torch
import triton
import triton.language as tl

import labkit as lk
from benchmarks.measure import best

SIDE = 1024


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * n + columns
    row = tl.load(x + places, mask=columns < n, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, weights / tl.sum(weights, 0), mask=columns < n)


def seconds(is_interpreted: bool) -> float:
    x, y = torch.randn(SIDE, SIDE), torch.empty(SIDE, SIDE)

    def launch() -> None:
        softmax[(SIDE,)](x, y, SIDE, SIDE)

    if is_interpreted:
        least = best(launch, repeat=2)
    else:
        with lk.emulate("H100"):
            least = best(launch, repeat=50)
    torch.testing.assert_close(y, x.softmax(1))
    return least
