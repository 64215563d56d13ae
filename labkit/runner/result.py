"""What became of a notebook."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    EXITED = "exited early"
    TIMED_OUT = "timed out"
    DIED = "died"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Result:
    name: str
    title: str
    status: Status
    seconds: float
    message: str = ""  # names the cell and the cause
    details: str = ""  # the traceback, or the last words of a dead kernel
    skipped: list[tuple[str, str]] = field(default_factory=list)  # (library, reason)

    @property
    def ok(self) -> bool:
        return self.status is Status.PASSED


def tally(results: Sequence[Result]) -> str:
    """For example, "4 passed, 1 timed out"."""
    counts = Counter(result.status for result in results)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def skips(results: Sequence[Result]) -> dict[tuple[str, str], list[str]]:
    """Each (library, reason) that was skipped, with the notebooks that skipped it."""
    notebooks = defaultdict(list)
    for result in results:
        for skip in result.skipped:
            notebooks[skip].append(result.name)
    return dict(sorted(notebooks.items()))


def summary(results: Sequence[Result]) -> str:
    lines = []
    if skipped := skips(results):
        lines.append("Skipped (`labkit doctor` says how to get these):")
        for (library, reason), names in skipped.items():
            where = names[0] if len(names) == 1 else f"{len(names)} notebooks"
            lines.append(f"  {library}, in {where}: {reason}")
    for result in results:
        if not result.ok:
            lines.append(f"{result.status.upper()}  {result.name}: {result.message}")
    return "\n".join([*lines, tally(results)])
