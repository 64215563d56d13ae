"""Launch on the CPU executor, as the launch context asks."""

from collections.abc import Sequence
from typing import Any

from labkit import arrays, ptx
from labkit.devices import context
from labkit.devices.arguments import Argument

Dim3 = tuple[int, int, int]


def launch(
    program: ptx.Program,
    name: str,
    grid: Dim3,
    block: Dim3,
    args: Sequence[Argument],
    shared: int,
    names: Sequence[str],
    seed: int | None = None,
) -> None:
    """Run to the end. CuPy arrays are copied to the host and back."""
    settings = context.current()
    record = settings.record(context.Launch(name, "cpu"))
    options: dict[str, Any] = {}
    if settings.observers:
        options |= {"observers": settings.observers, "events": record.events}
    if settings.max_steps is not None:
        options["max_steps"] = settings.max_steps
    if settings.sample is not None:
        options["sample"] = settings.sample
    if program.modelled:
        record.ran_on = "cpu-modelled"
    on_gpu = {id(arg): arg for arg in args if arrays.is_cupy(arg)}
    copies = {key: array.get() for key, array in on_gpu.items()}
    host_args = [copies.get(id(arg), arg) for arg in args]
    program.run(
        grid, block, host_args, shared, seed=seed, names=names, workers=settings.cores, **options
    )
    for key, array in on_gpu.items():
        array.set(copies[key])
    if program.modelled:
        record.ran_on = "cpu-modelled"
    record.finished = True
