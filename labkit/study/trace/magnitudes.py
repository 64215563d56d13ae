"""The largest magnitude of each op's result, over all the passes through a model."""

import math
import weakref
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from labkit.study.trace.chain import Cause, Chain

COLUMNS = ["where", "op", "line", "dtype", "largest", "limit", "backward"]
_REPEATS = 256  # of one op on one line in a pass, after which they share the last row


@dataclass
class _Point:
    limit: float
    largest: float = 0.0  # of the finite values
    special: float = 0.0  # NaN or infinity, if `causes` made one
    causes: frozenset[Cause] = frozenset()


class Magnitudes:
    """It stops after the first pass with an event, for NaN weights would soon hide the cause."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._points: dict[tuple[Any, ...], _Point] = {}
        self._repeats: Counter[tuple[Any, ...]] = Counter()
        self._called: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_gone_backward = self._has_special = self._is_done = False

    def called(self, module: Any) -> None:
        if module in self._called:
            self._next_pass()
        self._called.add(module)

    def add(
        self,
        key: tuple[Any, ...],
        limit: float,
        largest: float,
        special: float,
        causes: frozenset[Cause],
    ) -> None:
        """`key` is the op's place, its name and the dtype."""
        self._has_gone_backward |= key[0].backward
        if self._has_gone_backward and not key[0].backward and key in self._repeats:
            self._next_pass()
        if self._is_done:
            return
        self._repeats[key] = count = min(self._repeats[key] + 1, _REPEATS)
        if (point := self._points.get((*key, count))) is None:
            point = self._points[*key, count] = _Point(limit)
        point.largest = max(point.largest, largest)
        if causes:
            point.special, point.causes = point.special + special, point.causes | causes
            self._has_special = True

    def _next_pass(self) -> None:
        self._is_done |= self._has_special and bool(self._chain.ordered())
        self._has_gone_backward = False
        self._repeats.clear()
        self._called.clear()

    def frame(self, events: Collection[Cause]) -> pd.DataFrame:
        rows = []
        for (place, op, dtype, _), point in self._points.items():
            matters = not point.causes.isdisjoint(events) and not math.isfinite(point.special)
            largest = point.special if matters else point.largest
            name = str(dtype).removeprefix("torch.")
            rows.append((place.module, op, place.line, name, largest, point.limit, place.backward))
        return pd.DataFrame(rows, columns=COLUMNS)
