"""What each repair costs: the repaired kernel against its faulty twin, and against CuPy."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytest

from labkit import ops, vendors
from labkit.arrays import from_numpy
from labkit.course.variants import Variant, named
from labkit.cuda.variants import all_variants
from labkit.errors import Unsupported
from tests.gpu import stopwatch

# On a GPU, enough elements that a kernel outlasts the Python call that launches the next one.
_SIZES = {"gpu": 2**23, "cpu": 2**12}
_LIBRARIES = {"gpu": "cupy", "cpu": "numpy"}


pytestmark = pytest.mark.gpu


def _repairs() -> Iterator[Variant]:
    """Each repair once: in float32 if it and its twin have that, else in a dtype they share."""
    for variant in all_variants():
        if variant.role != "faulty" and variant.twin:
            shared = [dtype for dtype in variant.dtypes if dtype in named(variant.twin).dtypes]
            if variant.dtype == ("float32" if "float32" in shared else next(iter(shared), None)):
                yield variant


@pytest.mark.parametrize("repair", list(_repairs()), ids=lambda v: f"{v.name}-{v.dtype}")
def test_timings(visit, figures, repair):
    device = visit.device
    library = vendors.get(_LIBRARIES[device])
    arrays = [_upload(x, device) for x in repair.example(_SIZES[device])]
    op = ops.get(repair.op) if repair.op in ops.names() else None
    # A reduction of a matrix to one number would keep a single block busy, and the rest idle.
    by_rows = op is not None and "keepdims" in op.settings and arrays[0].ndim > 1
    params = {"axis": -1} if by_rows else {}

    twin = named(str(repair.twin)).of(repair.dtype)
    repaired, faulty = (
        stopwatch.seconds_a_call(_launches(variant, arrays, params, device), device)
        for variant in (repair, twin)
    )
    row = {
        f"{device} µs": _microseconds(repaired),
        "twin": twin.name,
        "twin µs": _microseconds(faulty),
        "ratio": f"{repaired / faulty:.2f}",
    }
    if op is not None and len(arrays) >= op.arity and library.has(op):
        with contextlib.suppress(Unsupported), np.errstate(all="ignore"):
            function = library.native(ops.get(op.name, params), arrays[0].dtype)
            seconds = stopwatch.seconds_a_call(lambda: function(*arrays), device)
            row[f"{library.name} µs"] = _microseconds(seconds)
    figures(row)
    assert repaired > 0 and faulty > 0


def _launches(
    variant: Variant, arrays: Sequence[Any], params: dict[str, Any], device: str
) -> Callable[[], None]:
    """Repeats the launches of one call, without its checks, allocations and waits."""
    kernel, captured = variant.kernel, []

    def capture(grid: Any, block: Any, *args: Any, shared: int = 0) -> Any:
        checked = kernel.check_arguments(args)
        resident = [_upload(x, device) if isinstance(x, np.ndarray) else x for x in checked]
        captured.append((_dim3(grid), _dim3(block), resident, shared))
        return kernel.launch(grid, block, args, shared, device=device)

    variant.run(capture, *arrays, **params)
    assert captured
    start = kernel.on_gpu().enqueue if device == "gpu" else kernel.program.run

    def repeat() -> None:
        for launch in captured:
            start(*launch)

    return repeat


def _upload(x: np.ndarray, device: str) -> Any:
    return from_numpy(x, _LIBRARIES[device])


def _dim3(dims: Any) -> tuple[int, int, int]:
    x, y, z, *_ = [*map(int, np.atleast_1d(dims)), 1, 1]
    return x, y, z


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"
