"""An expected result with allowances that are worked out only for a result that needs them."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from labkit.floats import Expected, Verdict

Look = Callable[[Verdict, float | None], Verdict]  # the first verdict, and max_ulp


@dataclass(frozen=True)
class _Reconsidered(Expected):
    first: Expected = field(kw_only=True)
    look: Look = field(kw_only=True)

    def judge(self, got: Any, max_ulp: float | None = None) -> Verdict:
        verdict = self.first.judge(got, max_ulp)
        return verdict if verdict.ok else self.look(verdict, max_ulp)


def with_second_look(first: Expected, look: Look) -> Expected:
    """What `first` rejects goes to `look`, which has the last word."""
    same = {each.name: getattr(first, each.name) for each in fields(Expected)}
    return _Reconsidered(**same, first=first, look=look)
