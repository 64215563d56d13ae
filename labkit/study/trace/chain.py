"""Events, what caused each, and which of them matter.

A NaN or an infinity matters unless everything that held it was used up without harm, as an
overflow is by a sigmoid. So each cause counts the tensors that hold it and have not been used.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from labkit.ptx import Finding

GIVEN = "given"  # no event: a NaN that was there before the trace saw it


@dataclass(eq=False)
class Cause:
    finding: Finding
    number: float  # in order of first occurrence
    parents: set["Cause"] = field(default_factory=set)
    holders: int = 0
    has_effects: bool = False
    is_of_a_mask: bool = False  # the dtype's lowest number was pushed over the edge, to -inf
    left_to_torch: bool = False  # a kernel's, whose fate the ops after it decide


class Chain:
    """An event that happens again is the same cause, so a long run takes no more memory."""

    def __init__(self) -> None:
        self._causes: dict[Finding, Cause] = {}

    def __len__(self) -> int:
        return len(self._causes)

    def cause(self, finding: Finding, number: float | None = None) -> Cause:
        new = Cause(finding, len(self) if number is None else number)
        return self._causes.setdefault(finding, new)

    def add(self, finding: Finding, parents: Iterable[Cause] = ()) -> Cause:
        cause = self.cause(finding)
        if not (cause.holders or cause.has_effects):  # Its earlier occurrences did no harm.
            cause.finding = finding
        for parent in parents:
            cause.parents.add(parent)
            parent.has_effects = True
        return cause

    def ordered(self, from_kernels: Iterable[Finding] = ()) -> list[Cause]:
        """Those that matter, causes first. `from_kernels` have reached a kernel's outputs."""
        roots = {cause for cause in map(self.cause, from_kernels) if not cause.left_to_torch}
        roots |= {
            cause for cause in self._causes.values() if cause.holders and not cause.is_of_a_mask
        }
        pending = list(roots)
        while pending:
            new = pending.pop().parents - roots
            roots |= new
            pending += new
        ordered: dict[Cause, None] = {}
        for cause in sorted(roots, key=lambda cause: cause.number):
            # A parent may have first happened later, in another step of a loop.
            late = (one for one in cause.parents if cause not in one.parents)
            ordered |= dict.fromkeys([*sorted(late, key=lambda one: one.number), cause])
        return list(ordered)


def report(causes: Iterable[Cause]) -> None:
    """These matter, whatever becomes of their values."""
    for cause in causes:
        cause.holders += 1
