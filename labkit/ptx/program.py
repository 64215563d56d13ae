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
from labkit.ptx.observers.observer import Observer, Scene, run_observed
from labkit.ptx.observers.probes import Plan, instrument
from labkit.ptx.passes.link import Routine, link
from labkit.ptx.runtime.executable import Executable, load_runtime
from labkit.ptx.runtime.image import Image
from labkit.ptx.runtime.launch import Launch
from labkit.ptx.runtime.memory import Argument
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
        self._executables: dict[tuple[bool, tuple[type[Plan], ...]], Executable] = {}
        self._plans: dict[type[Plan], Plan] = {}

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

    def _compile(self, routine: Routine, whole_rows: bool) -> Executable:
        with self._sources.refusing_by_line():
            return compile_kernel(routine, self._image.addresses, choose(self._target), whole_rows)

    def _executable(self, whole_rows: bool, kinds: tuple[type[Plan], ...] = ()) -> Executable:
        if (whole_rows, kinds) not in self._executables:
            routine = self._image.routine
            try:
                if kinds:
                    routine = instrument(routine, [self._plan(kind) for kind in kinds])
                self._executables[whole_rows, kinds] = self._compile(routine, whole_rows)
            except Exception:
                if kinds:  # plans expect valid PTX, and the plain lowering says what is wrong
                    self._executable(whole_rows)
                raise
        return self._executables[whole_rows, kinds]

    def _plan(self, kind: type[Plan]) -> Plan:
        if kind not in self._plans:
            load_runtime(kind.define)
            self._plans[kind] = kind(self._image.routine)
        return self._plans[kind]

    def run(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Argument],
        shared: int = 0,
        *,
        observers: Sequence[Observer] = (),
        unwritten: Sequence[np.ndarray] = (),
        events: object = None,
        **options: Any,
    ) -> None:
        """Run to the end. `Launch` describes the arguments and the other options.

        `unwritten` tells the observers which of the arguments hold nothing yet.
        """
        check_launch(self.function, grid, block, shared)
        launch = Launch(self._image, grid, block, args, shared, **options)
        kinds = tuple(dict.fromkeys(observer.plan for observer in observers))
        executable = self._executable(launch.whole_rows, kinds)
        if not observers:
            return launch.run(executable, self._sources, self._label)
        scene = Scene(launch, executable, self._sources, self._label, args, unwritten)
        return run_observed(scene, observers, self._plans)
