"""The Triton kernels that tensor_cores.py times. Their sides are multiples of their tiles."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, side, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, side, K):
        depth = start + tl.arange(0, K)
        x = tl.load(a + rows * side + depth[None, :])
        total = tl.dot(x, tl.load(b + depth[:, None] * side + columns), total)
    tl.store(c + rows * side + columns, total)


@triton.jit
def attention(q, k, v, out, length, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr):
    own = (tl.program_id(0) * M + tl.arange(0, M))[:, None] * D + tl.arange(0, D)[None, :]
    queries, total = tl.load(q + own), tl.zeros((M, D), tl.float32)
    largest, weight = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    for start in range(0, length, N):
        tile = (start + tl.arange(0, N))[:, None] * D + tl.arange(0, D)[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(k + tile))) / 8
        higher = tl.maximum(largest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(largest - higher)
        total = tl.dot(weights.to(tl.float16), tl.load(v + tile), total * decay[:, None])
        largest, weight = higher, weight * decay + tl.sum(weights, 1)
    tl.store(out + own, total / weight[:, None])
