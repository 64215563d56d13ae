"""Triton kernels that take one row a program."""

import triton
import triton.language as tl


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + offsets, mask=inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + offsets, powers / tl.sum(powers, axis=0), mask=inside)


@triton.jit
def layer_norm(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + offsets, mask=inside, other=0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, axis=0) / n, 0)
    deviation = tl.sqrt(tl.sum(centred * centred, axis=0) / n + 1e-5)
    tl.store(out + offsets, centred / deviation, mask=inside)


@triton.jit
def cumsum(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * n + columns, columns < n
    tl.store(out + offsets, tl.cumsum(tl.load(x + offsets, mask=inside, other=0), 0), mask=inside)


@triton.jit
def argmax(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + columns, mask=columns < n, other=-float("inf"))
    tl.store(out + tl.program_id(0), tl.argmax(row, axis=0))


@triton.jit
def column_sums(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + columns, mask=columns < n)
    tl.atomic_add(out + columns, row, mask=columns < n)
