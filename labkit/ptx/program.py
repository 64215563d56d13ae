"""A kernel of a PTX module, ready to run on the CPU."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from labkit.errors import ArgumentError
from labkit.ptx.codegen.kernel import compile_kernel
from labkit.ptx.isa.effects import Effect
from labkit.ptx.limits import check_launch
from labkit.ptx.llvm.target import choose
from labkit.ptx.observers import tracing
from labkit.ptx.observers.tracing.instrument import instrument
from labkit.ptx.observers.tracing.log import Reader, new_log
from labkit.ptx.observers.tracing.rules import define_rules
from labkit.ptx.passes.link import link
from labkit.ptx.runtime.buffers import address_of
from labkit.ptx.runtime.executable import Executable, load_runtime
from labkit.ptx.runtime.image import Image
from labkit.ptx.runtime.launch import Launch
from labkit.ptx.runtime.layout import Region
from labkit.ptx.runtime.memory import Argument
from labkit.ptx.runtime.resident import Resident
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Module


class Program:
    """Nothing is compiled until it is needed. `label` is the kernel's name in messages."""

    def __init__(
        self,
        module: Module,
        name: str,
        *,
        label: str | None = None,
        cache_dir: object = None,
        target: str | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        if name not in module.entries:
            raise ArgumentError(
                f"{module.origin} has no kernel {name!r}. It has: {', '.join(module.entries)}."
            )
        self.function, self._label = module.entries[name], label or name
        self._sources = Sources(module, sources or {})
        self._target = target
        self._executables: dict[tuple[bool, bool], Executable] = {}

    @cached_property
    def _image(self) -> Image:
        with self._sources.refusing_by_line():
            return Image(link(self._sources.module, self.function), self._sources.module.origin)

    @cached_property
    def modelled(self) -> bool:
        """Whether a GPU's bits could differ, by approximation, fusion or the order of atomics."""
        body = self._image.routine.body
        return self._image.order_matters or any(
            i.does(Effect.APPROXIMATE, Effect.FUSED) for i in body
        )

    def _executable(self, whole_rows: bool, traced: bool) -> Executable:
        if (whole_rows, traced) not in self._executables:
            routine = self._image.routine
            if traced:
                self._executable(
                    whole_rows, False
                )  # refuses bad PTX, which tracing does not expect
                load_runtime(define_rules)
                routine = instrument(routine)
            with self._sources.refusing_by_line():
                self._executables[whole_rows, traced] = compile_kernel(
                    routine, self._image.addresses, choose(self._target), whole_rows
                )
        return self._executables[whole_rows, traced]

    def run(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Argument],
        shared: int = 0,
        **options: Any,
    ) -> None:
        """Run to the end. `Launch` describes the arguments and the options."""
        check_launch(self.function, grid, block, shared)
        launch = Launch(self._image, grid, block, args, shared, **options)
        executable = self._executable(launch.whole_rows, tracing.active())
        if not tracing.active():
            return launch.run(executable, self._sources, self._label)
        log, buffers = new_log(len(executable.sites)), launch.memory.buffers
        shadows = {
            number: np.zeros(buffer.size * (launch.threads if buffer.stride else 1), np.uint32)
            for number, buffer in buffers.items()
        }

        def prepare(resident: Resident) -> None:
            resident.worker.log = address_of(log)
            for number, shadow in shadows.items():
                resident.regions[number, Region.shadow.offset // 8] = address_of(shadow)

        launch.run(executable, self._sources, self._label, prepare)
        outputs = [
            (array, shadows[number][offset : offset + array.nbytes])
            for number, buffer in buffers.items()
            for _, array, offset in buffer.views
            if array.flags.writeable and array.flags.forc
        ]
        reader = Reader(log, executable.sites, self._sources, self._label)
        return tracing.report(reader.events(outputs))
