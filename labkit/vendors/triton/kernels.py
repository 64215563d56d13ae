"""The least Triton around each of its own functions."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

# Triton would otherwise compile again for each length that is 1, or a multiple of 16.
_jit = triton.jit(do_not_specialize=["n", "rows", "columns", "inner"])


@_jit
def elementwise(
    x: tensor,
    y: tensor,
    z: tensor,
    got: tensor,
    n: tensor,
    function: constexpr,
    arity: constexpr,
    tile: constexpr,
) -> None:
    i = tl.program_id(0) * tile + tl.arange(0, tile)
    a, b, c = tl.load(x + i, i < n), tl.load(y + i, i < n), tl.load(z + i, i < n)
    if arity == 1:
        result = function(a)
    elif arity == 2:
        result = function(a, b)
    else:
        result = function(a, b, c)
    tl.store(got + i, result, i < n)


@_jit
def same(x: tensor) -> tensor:
    """A store casts its value, as `x.to(dtype)` does."""
    return x


@_jit
def divide(x: tensor, y: tensor) -> tensor:
    return x / y


@_jit
def along_rows(
    x: tensor, got: tensor, n: tensor, function: constexpr, padding: constexpr, tile: constexpr
) -> None:
    """With no `padding`, the last element stands in for those past the row's end."""
    i, row = tl.arange(0, tile), tl.program_id(0)
    values = tl.load(x + row * n + tl.minimum(i, n - 1))
    if padding is not None:
        values = tl.where(i < n, values, tl.full([], padding, values.dtype))
    result = function(values, 0)
    if len(result.shape) == 0:
        tl.store(got + row, result)
    else:
        tl.store(got + row * n + i, result, i < n)


@_jit
def product(
    a: tensor,
    b: tensor,
    got: tensor,
    rows: tensor,
    columns: tensor,
    inner: tensor,
    tile: constexpr,
    total_type: constexpr,
) -> None:
    step = tl.arange(0, tile)
    row, column = tl.program_id(0) * tile + step[:, None], tl.program_id(1) * tile + step[None, :]
    total = tl.zeros([tile, tile], total_type)
    for first in range(0, inner, tile):
        across, down = first + step[None, :], first + step[:, None]
        left = tl.load(a + row * inner + across, (row < rows) & (across < inner), 0.0)
        right = tl.load(b + down * columns + column, (down < inner) & (column < columns), 0.0)
        total = tl.dot(left, right, total, out_dtype=total_type)
    tl.store(got + row * columns + column, total, (row < rows) & (column < columns))
