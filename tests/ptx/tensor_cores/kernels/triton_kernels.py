import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, m, n, k, a_m, a_k, b_k, b_n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, k, K):
        depth = start + tl.arange(0, K)
        x = tl.load(a + rows * a_m + depth[None, :] * a_k, (rows < m) & (depth[None, :] < k))
        y = tl.load(b + depth[:, None] * b_k + columns * b_n, (columns < n) & (depth[:, None] < k))
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def described(a, b, c, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, ADDS: tl.constexpr):
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    if ADDS:
        c.atomic_add([row, column], total)
    else:
        c.store([row, column], total)


@triton.jit
def self_described(a, b, c, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    x = tl.make_tensor_descriptor(a, [m, k], [k, 1], [M, K])
    y = tl.make_tensor_descriptor(b, [k, n], [n, 1], [K, N])
    described(x, y, tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, N]), k, M, N, K, False)


@triton.jit
def chained(a, b, c, out, SIDE: tl.constexpr):
    """As in attention, a product's result is the next one's factor, and stays in registers."""
    square = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    first = tl.dot(tl.load(a + square), tl.trans(tl.load(b + square)))
    tl.store(out + square, tl.dot(first.to(tl.float16), tl.load(c + square)))
