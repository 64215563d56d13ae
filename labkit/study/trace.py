"""Where a NaN, an infinity, a flush, a race or an uninitialised value came from."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from labkit import ptx
from labkit.devices import context
from labkit.display import trace as display

COLUMNS = ["event", "instruction", "line", "source", "operands", "where", "message"]


class Trace:
    """What happened in the launches of a `with lk.trace()` block."""

    def __init__(self) -> None:
        self._unset = ptx.Uninitialised()
        # A race or an unset value is the cause of whatever else a launch shows, so they come first.
        self.observers = self._unset, ptx.Causes()

    def _launches(self) -> list[tuple[ptx.Watched, ...]]:
        return list(zip(*(observer.launches for observer in self.observers), strict=True))

    def _findings(self) -> list[ptx.Finding]:
        """A kernel that is launched again repeats itself. Its first report stands for all."""
        found = [f for launch in self._launches() for seen in launch for f in seen.findings]
        return list(dict.fromkeys(found + self._unset.unwritten_outputs))

    @property
    def events(self) -> pd.DataFrame:
        """A row for each instruction and event, causes first, with one occurrence's operands."""
        rows = [
            (
                f.event,
                f.site.instruction,
                f.site.line,
                f.site.source,
                f.operands,
                f.where,
                f.message,
            )
            for f in self._findings()
        ]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"line": int})

    def __repr__(self) -> str:
        return display.as_text(self._findings(), self._launches())

    def _repr_html_(self) -> str:
        return display.as_html(self._findings(), self._launches())


@contextmanager
def trace() -> Iterator[Trace]:
    """Trace every launch inside the block. They run on the CPU, whatever their `device=`."""
    traced = Trace()
    with context.using(observers=traced.observers):
        yield traced
