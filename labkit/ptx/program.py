"""A kernel of a PTX module, ready to run on the CPU."""

import math
import threading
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
from labkit.ptx.passes.overflow import check_indices
from labkit.ptx.runtime import faults
from labkit.ptx.runtime.executable import Executable, load_runtime
from labkit.ptx.runtime.image import Image
from labkit.ptx.runtime.launch import Launch
from labkit.ptx.runtime.memory import Argument
from labkit.ptx.runtime.standby import Standby
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Module

_STANDBYS = 8  # for so many shapes of block, or threads that launch


class Program:
    """Nothing is compiled until it is needed. `label` is the kernel's name in messages."""

    def __init__(
        self,
        module: Module,
        name: str,
        *,
        label: str | None = None,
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
        self._executables: dict[tuple[bool, bool, tuple[type[Plan], ...]], Executable] = {}
        self._standbys: dict[tuple[tuple[int, ...], int, int], Standby] = {}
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

    def _compile(self, routine: Routine, launch: Launch, runs: float) -> Executable:
        addresses, target = self._image.addresses, choose(self._target)
        with self._sources.refusing_by_line():
            return compile_kernel(routine, addresses, target, launch.whole_rows, runs)

    def _executable(
        self, launch: Launch, runs: int, sample: bool = False, kinds: tuple[type[Plan], ...] = ()
    ) -> Executable:
        key = launch.whole_rows, sample, kinds
        if not (draft := self._executables.get(key)) or draft.patience < runs:
            routine = self._image.routine
            try:
                if sample:
                    routine = check_indices(routine)
                if kinds:
                    routine = instrument(routine, [self._plan(kind) for kind in kinds])
                self._executables[key] = self._compile(routine, launch, math.inf if draft else runs)
            except Exception:
                if kinds:  # plans expect valid PTX, and the plain lowering says what is wrong
                    self._executable(launch, runs)
                raise
        return self._executables[key]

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
        seed: int | None = None,
        names: Sequence[str] | None = None,
        workers: int | None = None,
        strided: bool = False,
        reachable: Sequence[np.ndarray] = (),
        max_steps: int | None = None,
        sample: bool = False,
        repeats: int = 1,
    ) -> None:
        """Run to the end. `Launch` describes the arguments and the other options.

        `unwritten` tells the observers which of the arguments hold nothing yet. `repeats` is how
        many such launches are to come.
        """
        is_plain = seed is None and not (observers or sample)
        slot = block, shared, threading.get_ident()
        standby = self._standbys.pop(slot, None) if is_plain else None
        if not standby or grid != standby.grid:
            check_launch(self.function, grid, block, shared)
        if standby and standby.run(grid, args, reachable, strided, max_steps, workers):
            if not standby.resident.worker.fault:
                self._standbys[slot] = standby
                return None
            given: dict[str, Any] = {"names": names, "strided": strided, "reachable": reachable}
            bound = Launch(self._image, grid, block, args, shared, **given)
            standby.resident.memory = bound.memory  # it can name what the kernel was given
            raise faults.describe([standby.resident], self._sources, self._label)
        launch = Launch(
            self._image,
            grid,
            block,
            args,
            shared,
            seed=seed,
            names=names,
            workers=workers,
            strided=strided,
            reachable=reachable,
            max_steps=max_steps,
            sample=sample,
        )
        kinds = tuple(dict.fromkeys(observer.plan for observer in observers))
        executable = self._executable(launch, launch.runs * repeats, sample, kinds)
        if observers:
            scene = Scene(launch, executable, self._sources, self._label, args, unwritten)
            return run_observed(scene, observers, self._plans)
        launch.run(executable, self._sources, self._label)
        if is_plain and (standby := Standby.after(launch)):
            if len(self._standbys) >= _STANDBYS:
                self._standbys.clear()
            self._standbys[slot] = standby
        return None
