"""The launch log, from which a result learns where an arbitrary callable ran."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from labkit.frontends.cuda.kernel import Kernel


class Launch(NamedTuple):
    kernel: "Kernel"
    ran_on: str  # "gpu", "cpu" or "cpu-modelled"
    card: str | None


_logs: ContextVar[tuple[list[Launch], ...]] = ContextVar("labkit_launch_logs", default=())


@contextmanager
def watch() -> Iterator[list[Launch]]:
    """Yield a list that gains each launch made inside. Watches nest."""
    log: list[Launch] = []
    token = _logs.set((*_logs.get(), log))
    try:
        yield log
    finally:
        _logs.reset(token)


def record(launch: Launch) -> None:
    for log in _logs.get():
        log.append(launch)


def ran_on(log: list[Launch]) -> str:
    """One label for a whole log. It claims a GPU only if every launch ran on one."""
    places = {launch.ran_on for launch in log}
    if places == {"gpu"}:
        return f"gpu ({log[0].card})"
    return next((place for place in ("cpu-modelled", "cpu") if place in places), "host")
