"""Which instruction made a NaN or an infinity, swallowed a NaN, or flushed a subnormal."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from labkit.display import trace as display
from labkit.ptx.observers import tracing

COLUMNS = ["event", "instruction", "line", "source", "operands"]


class Trace:
    """What happened in the launches of a `with lk.trace()` block, and reached an output."""

    def __init__(self, events: list[tracing.Event]) -> None:
        self._heard = events

    def _distinct(self) -> list[tracing.Event]:
        """A kernel that is launched again repeats itself. Its first report stands for all."""
        first: dict[tuple[object, ...], tracing.Event] = {}
        for e in self._heard:
            first.setdefault((e.kernel, e.event, e.path, e.line, e.source, e.instruction), e)
        return list(first.values())

    @property
    def events(self) -> pd.DataFrame:
        """A row for each instruction and event, causes first, with one occurrence's operands."""
        rows = [[getattr(event, column) for column in COLUMNS] for event in self._distinct()]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"line": int})

    def __repr__(self) -> str:
        return display.as_text(self._distinct())

    def _repr_html_(self) -> str:
        return display.as_html(self._distinct())


@contextmanager
def trace() -> Iterator[Trace]:
    """Trace every launch inside the block. They run on the CPU, whatever their `device=`."""
    with tracing.listen() as events:
        yield Trace(events)
