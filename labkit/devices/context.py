"""The launch context: how the launches inside a block are run, and a log of them.

A study calls a function that it cannot see into, so it cannot hand that function's launches their
settings. This is the one piece of ambient state; the layers below get it as plain arguments.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from labkit.devices import choice
from labkit.errors import ArgumentError, DeviceUnavailable

_DEVICES = ("auto", "cpu", "gpu")


@dataclass
class Launch:
    """Logged before it runs, so one that faults or is interrupted stays unfinished."""

    kernel: str
    ran_on: str  # "gpu", "cpu" or "cpu-modelled"
    card: str | None = None
    finished: bool = False
    strided: bool = False  # its arrays went as they lie in memory


class Settings(NamedTuple):
    device: str | None = None
    arch: str | None = None  # the name of the card that is emulated
    cores: int | None = None  # for each CPU launch; None is all of them
    repeats: int = 1  # how often each launch is known to come, which says if optimising pays
    max_steps: int | None = None
    sample: Any = None  # which blocks a CPU launch runs; None is all of them
    observers: tuple[Any, ...] = ()  # with any, a launch runs on the CPU whatever its device
    logs: tuple[list[Launch], ...] = ()

    def portable(self) -> dict[str, Any]:
        """The keywords with which `using` does the same in another thread or process."""
        return {name: getattr(self, name) for name in ("device", "arch", "cores", "max_steps")}

    def record(self, launch: Launch) -> Launch:
        for log in self.logs:
            log.append(launch)
        return launch


_DEFAULTS = Settings()
_settings = ContextVar("labkit_launch_context", default=_DEFAULTS)
current = _settings.get


@contextmanager
def using(
    device: str | None = None,
    *,
    observers: Iterable[Any] = (),
    alone: bool = False,
    **changes: Any,
) -> Iterator[None]:
    """Change the settings of the launches inside. The observers join the enclosing ones.

    `alone` is for labkit's own kernels: no enclosing block observes, limits or logs them.
    """
    token = _settings.set(_changed(device, observers, alone, **changes))
    try:
        yield
    finally:
        _settings.reset(token)


@contextmanager
def watch(device: str | None = None, **changes: Any) -> Iterator[list[Launch]]:
    """As `using`, and yield a list that gains each launch made inside. Watches nest."""
    log: list[Launch] = []
    inner = _changed(device, **changes) if device is not None or changes else current()
    token = _settings.set(inner._replace(logs=(*inner.logs, log)))
    try:
        yield log
    finally:
        _settings.reset(token)


def _changed(
    device: str | None, observers: Iterable[Any] = (), alone: bool = False, **changes: Any
) -> Settings:
    resolve(device)
    outer = current()
    if alone:
        outer = Settings(outer.device, outer.arch, outer.cores, outer.repeats)
    joined = tuple(dict.fromkeys((*outer.observers, *observers)))
    return outer._replace(device=device or outer.device, observers=joined, **changes)


def requested(device: str | None = None) -> str:
    """What is asked for: by the argument, else by `using`, else by `LABKIT_DEVICE`."""
    origin = "device"
    if device is None:
        device = current().device
    if device is None:
        origin, device = "LABKIT_DEVICE", os.environ.get("LABKIT_DEVICE") or "auto"
    if not isinstance(device, str) or device not in _DEVICES:
        raise ArgumentError(f'{origin} is {device!r}. Use "auto", "cpu" or "gpu".')
    return device


def resolve(device: str | None = None) -> str:
    """Where a launch runs, "cpu" or "gpu"."""
    device = requested(device)
    if device == "cpu":
        return "cpu"
    reason = choice.why_no_gpu()
    if reason and device == "gpu":
        raise DeviceUnavailable(
            f'The device is set to "gpu", but {reason}. '
            'Use "auto" or "cpu" to run kernels on the CPU.'
        )
    return "cpu" if reason else "gpu"


def ran_on(log: list[Launch]) -> str:
    """One label for a whole log. It claims a GPU only if every launch ran on one."""
    places = {launch.ran_on for launch in log}
    if places == {"gpu"}:
        return f"gpu ({log[0].card})"
    return next((place for place in ("cpu-modelled", "cpu") if place in places), "host")
