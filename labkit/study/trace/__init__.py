"""Where a NaN, an infinity, a flush, a race or an uninitialised value came from."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import pandas as pd

from labkit import ptx
from labkit.devices import context
from labkit.display import magnitudes as plots
from labkit.display import trace as display
from labkit.errors import ArgumentError
from labkit.frontends import emulation
from labkit.ptx.observers.tracing import Traced
from labkit.study.trace.chain import GIVEN, Cause, Chain, report
from labkit.study.trace.magnitudes import Magnitudes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from labkit.study.trace.model import Follower

COLUMNS = ["event", "instruction", "line", "source", "operands", "where", "message"]


class Trace:
    """What happened in the launches and torch ops of a `with lk.trace()` block."""

    def __init__(self) -> None:
        self._chain = Chain()
        self._magnitudes = Magnitudes(self._chain)
        self._unset = ptx.Uninitialised()
        self._observers = ptx.Races(), self._unset, ptx.Causes(after=self._launched)
        self._coverage = display.Coverage()
        self._follower: Follower | None = None
        self._eventful: list[ptx.Watched] = []  # A later launch may yet withdraw their events.
        self._starts: dict[ptx.Watched, int] = {}

    @property
    def events(self) -> pd.DataFrame:
        """A row for each instruction or op and event, causes first, with its operands once."""
        rows = [
            (f.event, site.instruction, site.line, site.source, f.operands, f.where, f.message)
            for f in self._story().events
            for site in [f.site]
        ]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"line": int})

    @property
    def magnitudes(self) -> pd.DataFrame:
        """A row for each torch op, in order: its largest magnitude, and its dtype's limit."""
        return self._magnitudes.frame(set(self._causes()))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The largest magnitude along the model, against the limit of its dtype."""
        if (points := self.magnitudes).empty:
            raise ArgumentError(
                "No torch op was traced, so there is nothing to plot. Import torch before the "
                "block, and run the model inside it."
            )
        return plots.draw(points, ax)

    def __repr__(self) -> str:
        return display.as_text(self._story())

    def _repr_html_(self) -> str:
        return display.as_html(self._story())

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(context.using(observers=self._observers))
            stack.enter_context(emulation.if_needed())
            if "torch" in sys.modules:
                from labkit.study.trace.model import Follower

                self._follower = Follower(self._chain, self._magnitudes, self._coverage)
                stack.enter_context(self._follower.following())
            try:
                yield
            except BaseException:
                self._coverage.was_cut_short = True
                raise

    def _launched(self, launch: Traced) -> None:
        self._collect(but=1)
        self._starts[launch] = len(self._chain)
        for finding in launch.findings:
            self._chain.cause(finding)
        if self._follower:
            self._follower.launched(launch)

    def _collect(self, but: int = 0) -> None:
        """Take the launches from the observers, which would keep each one of a long run."""
        while len(self._observers[0].launches) > but:
            *others, traced = views = [observer.launches.pop(0) for observer in self._observers]
            # A race or an unset value is the cause of whatever else its launch shows.
            start = self._starts.pop(traced, len(self._chain))
            found = [finding for view in others for finding in view.findings]
            numbered = enumerate(found, -len(found))
            report(self._chain.cause(one, start + n / (len(found) + 1)) for n, one in numbered)
            self._eventful += [traced] * bool([*map(self._chain.cause, traced.findings)])
            self._coverage.add(views)

    def _causes(self) -> list[Cause]:
        self._collect()
        standing = [finding for launch in self._eventful for finding in launch.findings]
        return self._chain.ordered([*standing, *self._unset.unwritten_outputs])

    def _story(self) -> display.Story:
        found = [cause.finding for cause in self._causes()]
        events = [one for one in found if one.event != GIVEN]
        return display.Story(events, [one for one in found if one.event == GIVEN], self._coverage)


@contextmanager
def trace() -> Iterator[Trace]:
    """Trace the kernels launched inside the block, and torch's ops if it has been imported.

    The kernels run on the CPU, whatever their `device=`.
    """
    traced = Trace()
    with traced._running():
        yield traced
