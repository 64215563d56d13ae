"""Follow NaNs, infinities and flushed subnormals from their causes to a kernel's outputs.

Every register and byte gets a shadow that holds a cause: the index of an event in a log, or 0.
`instrument` adds the instructions that move causes along, `rules` decides when an event is born
and how far it carries, and `log` reads back those that reached an output.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from labkit.ptx.observers.tracing.log import Event

_listeners: ContextVar[tuple[list[Event], ...]] = ContextVar("labkit_trace", default=())


def active() -> bool:
    return bool(_listeners.get())


@contextmanager
def listen() -> Iterator[list[Event]]:
    """Trace the launches made inside, and collect their events in order."""
    events: list[Event] = []
    token = _listeners.set((*_listeners.get(), events))
    try:
        yield events
    finally:
        _listeners.reset(token)


def report(events: list[Event]) -> None:
    for listener in _listeners.get():
        listener.extend(events)
