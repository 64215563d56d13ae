"""Launch on the CPU executor, as the launch context asks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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
    *,
    seed: int | None = None,
    strided: bool = False,
    unwritten: Sequence[int] = (),
    reachable: Sequence[arrays.Array] = (),
) -> None:
    """Run to the end. Arrays on a GPU are copied to the host and back.

    `reachable` holds arrays that are no arguments, and that the kernel may find through a stored
    pointer. `unwritten` holds the indices, in the two together, of those that hold nothing yet.
    """
    settings = context.current()
    record = settings.record(context.Launch(name, "cpu", strided=strided))
    if program.modelled:
        record.ran_on = "cpu-modelled"
    mirrors = None
    if arrays.any_cupy(args) or (reachable and arrays.any_cupy(reachable)):
        from labkit.devices.mirrors import Mirrors

        mirrors = Mirrors([*args, *reachable], np)
        args, reachable = mirrors.args[: len(args)], mirrors.args[len(args) :]
    options: dict[str, Any] = {}
    if settings.observers:
        options["observers"] = settings.observers
        options["unwritten"] = [[*args, *reachable][index] for index in unwritten]
    if settings.max_steps is not None:
        options["max_steps"] = settings.max_steps
    if settings.sample is not None:
        options["sample"] = settings.sample
    if settings.repeats > 1:
        options["repeats"] = settings.repeats
    if strided or mirrors:
        options["strided"] = True
    if reachable:
        options["reachable"] = reachable
    program.run(
        grid, block, args, shared, seed=seed, names=names, workers=settings.cores, **options
    )
    if mirrors:
        mirrors.copy_back([False] * len(mirrors.args))
    record.finished = True
