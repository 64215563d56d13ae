"""How the usual shapes of kernel are launched, and example inputs for them.

`launch(grid, block, *args, **options)` runs the kernel once, and returns its `out` buffers.
"""

from collections.abc import Callable
from math import isqrt, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from labkit.arrays import is_cupy, module_of, plain
from labkit.errors import ArgumentError
from labkit.frontends.cuda import out

Launch = Callable[..., Any]
Run = Callable[..., Any]
Inputs = Callable[[np.random.Generator, int], tuple[np.ndarray, ...]]
Axes = int | tuple[int, ...] | None

BLOCK = 256
WARP = 32


def blocks_for(threads: int) -> int:
    return max(1, -(-threads // BLOCK))


def block_for_row(length: int) -> int:
    """Whole warps, and no more of them than a row can use."""
    return min(BLOCK, WARP * max(1, -(-length // WARP)))


def widened(x: Any, dtype: DTypeLike) -> Any:
    """`x` in a dtype that holds it. On the host, since CuPy's astype flushes subnormals."""
    if x.dtype == dtype:
        return x
    return module_of(x).asarray(x.get().astype(dtype)) if is_cupy(x) else x.astype(dtype)


def broadcast(*arrays: Any) -> list[Any]:
    shapes = [x.shape for x in arrays]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArgumentError(f"The shapes {shapes} do not broadcast to one shape.") from None
    return [plain(x if x.shape == shape else np.broadcast_to(x, shape)) for x in arrays]


def axes_of(x: Any, axis: Axes) -> tuple[int, ...]:
    try:
        return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"axis={axis!r} does not suit the shape {x.shape}: {error}.") from None


def each(**defaults: float) -> Run:
    """For kernels of (arrays..., got, n, scalars...), such as `map`. Keywords name the scalars."""

    def run(launch: Launch, *arrays: Any, inplace: bool = False, **params: float | None) -> Any:
        if unknown := params.keys() - defaults.keys():
            raise ArgumentError(f"Unknown keywords {sorted(unknown)}. Use {list(defaults)}.")
        scalars = defaults | {name: value for name, value in params.items() if value is not None}
        x, *others = broadcast(*arrays)
        got = x if inplace else out(x.shape, x.dtype)
        result = launch(blocks_for(x.size), BLOCK, x, *others, got, x.size, *scalars.values())
        if not inplace:
            return result
        arrays[0][...] = x  # x is a copy if the array was strided
        return arrays[0]

    return run


def reduce_rows(*, parallel: bool, dtype: DTypeLike | None = None) -> Run:
    """For kernels of (x, got, rows, n), with a block to each row if parallel, else a thread."""

    def run(launch: Launch, x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        reduced = sorted(axes_of(x, axis))
        kept = [i for i in range(x.ndim) if i not in reduced]
        rows, n = (prod(x.shape[i] for i in axes) for axes in (kept, reduced))
        shape = [x.shape[i] if i in kept else 1 for i in (range(x.ndim) if keepdims else kept)]
        grid, block = (max(1, rows), block_for_row(n)) if parallel else (blocks_for(rows), BLOCK)
        got = out(tuple(shape), dtype or x.dtype)
        return launch(grid, block, plain(x.transpose(kept + reduced)), got, rows, n)

    return run


def row_grid(x: Any) -> tuple[int, int, int]:
    """Grid, block and row length, for a block to each row along the last axis."""
    n = x.shape[-1] if x.size else 0
    return (x.size // n if n else 1), block_for_row(n), n


def along_rows(launch: Launch, *arrays: Any, axis: int = -1) -> Any:
    """For kernels of (arrays..., got, n), with a block to each row."""
    (axis,) = axes_of(arrays[0], axis)
    rows = [plain(x.swapaxes(axis, -1)) for x in broadcast(*arrays)]
    grid, block, n = row_grid(rows[0])
    return launch(grid, block, *rows, out(rows[0].shape, rows[0].dtype), n).swapaxes(axis, -1)


def product_shape(a: Any, b: Any) -> tuple[tuple[int, ...], int, int]:
    """The shape of a @ b, and its numbers of rows and of columns."""
    if not (a.ndim in (1, 2) and b.ndim in (1, 2) and a.shape[-1] == len(b)):
        raise ArgumentError(
            f"matmul needs vectors or matrices of one inner length, not {a.shape} and {b.shape}."
        )
    rows, columns = a.shape[:-1], b.shape[1:]
    return rows + columns, prod(rows), prod(columns)


def multiply_tiles(launch: Launch, a: Any, b: Any) -> Any:
    """For `tiled` in tiles.cuh, with four warps to a block."""
    shape, m, n = product_shape(a, b)
    grid = max(1, -(-m // 64)), max(1, -(-n // 8))
    return launch(grid, 4 * WARP, plain(a), plain(b), out(shape), m, len(b), n)


def vectors(count: int) -> Inputs:
    return lambda rng, size: tuple(3 * rng.standard_normal(size) for _ in range(count))


def matrices(count: int) -> Inputs:
    """Rows of a length that leaves a partial warp and a partial block."""
    return lambda rng, size: tuple(
        rng.standard_normal((max(1, size // 300), 300)) for _ in range(count)
    )


def squares(count: int) -> Inputs:
    """Matrices to multiply, kept small because the work grows faster than their size."""
    return lambda rng, size: tuple(
        rng.standard_normal((isqrt(size // 4) + 1,) * 2) for _ in range(count)
    )
