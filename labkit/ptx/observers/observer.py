"""What all observers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from labkit.ptx.observers.findings import Finding, Site, Watched, thread_name
from labkit.ptx.observers.probes import Plan
from labkit.ptx.runtime.executable import Executable
from labkit.ptx.runtime.launch import Launch
from labkit.ptx.runtime.memory import Argument
from labkit.ptx.runtime.resident import Resident
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Instruction

Attach = Callable[[Resident], None]


@dataclass(frozen=True)
class Scene:
    """A launch that is about to run under observers."""

    launch: Launch
    executable: Executable
    sources: Sources
    kernel: str
    args: Sequence[Argument]
    unwritten: Sequence[np.ndarray]  # the arguments that hold nothing yet

    def site(self, instruction: Instruction) -> Site:
        return Site.of(instruction, self.sources)

    def thread(self, thread: int, block: int) -> str:
        return thread_name(thread, block, self.launch.block, self.launch.grid)


class Observer(ABC):
    """Watches launches, one after another, and remembers what each leaves to the next."""

    plan: ClassVar[type[Plan]]
    watched: ClassVar[type[Watched]] = Watched

    def __init__(self) -> None:
        self.launches: list[Watched] = []

    @property
    def findings(self) -> list[Finding]:
        """A kernel that is launched again repeats itself. Its first report stands for all."""
        return list(dict.fromkeys(f for launch in self.launches for f in launch.findings))

    @abstractmethod
    def watch(self, plan: Any, scene: Scene, watched: Any) -> AbstractContextManager[Attach]:
        """Around the launch. It gives what prepares each resident, and fills `watched` in."""


def run_observed(
    scene: Scene, observers: Sequence[Observer], plans: dict[type[Plan], Plan]
) -> None:
    """Of several observers of one kind, the first does the work and all get the result."""
    acting = {observer.plan: observer for observer in reversed(observers)}
    seen = {kind: observer.watched(scene.kernel) for kind, observer in acting.items()}
    for observer in observers:
        observer.launches.append(seen[observer.plan])
    with ExitStack() as stack:
        steps = [stack.enter_context(acting[k].watch(plans[k], scene, seen[k])) for k in acting]

        def prepare(resident: Resident) -> None:
            for attach in steps:
                attach(resident)

        scene.launch.run(scene.executable, scene.sources, scene.kernel, prepare)
        for watched in seen.values():
            watched.finished = True
