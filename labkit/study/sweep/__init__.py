"""`sweep`: measure an elementwise function on every input, or on a sample across all exponents."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from labkit import floats, ops
from labkit.devices import context
from labkit.errors import ArgumentError
from labkit.frontends import emulation
from labkit.frontends.cuda import Elementwise
from labkit.ops.elementwise import Elementwise as ElementwiseOp
from labkit.study.compare.arguments import check_seed
from labkit.study.sweep import tasks
from labkit.study.sweep.candidate import prepare
from labkit.study.sweep.inputs import Inputs
from labkit.study.sweep.result import Sweep

__all__ = ["Sweep", "sweep"]

_MAX_ARITY = 3


def sweep(
    op: str | Callable[..., Any],
    candidate: Callable[..., Any] | str,
    dtype: Any = None,
    *,
    samples: int | None = None,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: str | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Sweep:
    """Measure the error of `candidate` on every float32, float16 or bfloat16 value.

    op: an elementwise op's name, or a reference function.
    candidate: a function on NumPy, PyTorch, JAX or CuPy arrays, or a library's name.
    dtype: by default an `elementwise` candidate's own, else float32.
    samples: how many inputs to draw, rounded up to a power of two. float64, and ops of several
        arguments, are always sampled: 2**20 times by default.
    params: the op's keywords, such as negative_slope.
    name: what tables and plots call the candidate.
    device: where kernels run, "auto", "cpu" or "gpu".
    executor: any `concurrent.futures.Executor`, to share out the work. The result is the same.
    progress: show a bar once the sweep has taken a second.
    """
    check_seed(seed)
    record = ops.get(op, params=params)
    if not isinstance(record, ElementwiseOp) or record.arity > _MAX_ARITY:
        raise ArgumentError(
            f"sweep measures elementwise ops of up to {_MAX_ARITY} arguments, and {record.name} "
            "is not one. Use lk.compare for it."
        )
    if executor is not None and not isinstance(executor, Executor):
        raise ArgumentError(
            f"executor is {executor!r}. Pass a concurrent.futures.Executor: "
            "for a Dask cluster, client.get_executor()."
        )
    if dtype is None:
        dtype = candidate.dtype if isinstance(candidate, Elementwise) else "float32"
    dtype = floats.dtype_of(dtype)
    if dtype.name not in floats.FLOATS:
        raise ArgumentError(f"dtype is {dtype.name}. Use one of {', '.join(floats.FLOATS)}.")
    inputs = Inputs.choose(dtype, record.arity, samples, int(seed))

    # An executor's workers may have GPUs that this machine lacks, so "auto" is theirs to settle.
    choice = context.resolve(device) if executor is None else context.requested(device)
    with context.using("cpu" if choice == "cpu" else "auto"), emulation.if_needed():
        prepared = prepare(candidate, name, record, dtype)
    work = tasks.Work(record, prepared, inputs, choice, arch=context.current().arch)
    total = tasks.complete(work, executor, progress)
    return Sweep(record.name, prepared.name, total.ran_on, record.ulps(dtype), total.bins)
