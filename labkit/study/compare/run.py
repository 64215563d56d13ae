"""What one implementation did in one dtype."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labkit import arrays
from labkit.display import compare as shown
from labkit.display.values import input_text
from labkit.floats import Kind
from labkit.study.compare.ledger import Sighting
from labkit.study.compare.profile import Profile
from labkit.study.compare.trials import Divergence, Entrant, Trial
from labkit.study.findings import Finding, Tally

_POISON_NOTE = "A NaN of all ones is what lk.out starts with: was that element ever written?"


@dataclass(eq=False, kw_only=True)
class Run(Tally):
    entrant: Entrant
    profile: Profile | None
    checksums: list[str]  # of the listed cases, as far as each of them
    sightings: list[Sighting] = field(default_factory=list)
    calls: int = 0
    untried: list[str] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)  # the arguments that it overwrote
    batch_dependence: str = ""
    observed_apart: bool = False  # it ran on a GPU, and was checked for races on the CPU
    # Who showed each finding's witness: a batch may be held to another op than a vector.
    judges: dict[tuple[Kind, str, str], Entrant] = field(default_factory=dict)
    plainest: dict[tuple[Kind, str, str], Divergence] = field(default_factory=dict)

    def enter(self, trial: Trial, judge: Entrant, large: bool = False) -> None:
        op = judge.op
        self.results += sum(verdict.kind.size for verdict in trial.verdicts.values())
        self.results += sum(one.verdict is None for one in trial.divergences)
        if large and not trial.divergences:  # It repeats what smaller cases have measured.
            return
        for verdict in trial.verdicts.values():
            self.max_ulp = float(np.fmax(self.max_ulp, verdict.worst_ulp))
        if trial.changed:
            self.changed |= {op.argument_names(len(trial.args))[n] for n in trial.changed}
        if self.profile:
            self.profile.add(trial, op.elementwise)
        self.note(trial.divergences, judge, self.calls)

    def note(self, divergences: Iterable[Divergence], judge: Entrant, case: int) -> None:
        for found in divergences:
            finding, rank = found.plainest()
            if self.add(finding, rank):
                self.judges[found.key], self.plainest[found.key] = judge, found
            if self.role == "candidate":
                self.sightings.append(Sighting.of(case, found, finding))

    def row(self, finding: Finding) -> dict[str, Any]:
        # Copies, since a later comparison may use the same cases.
        given = self.entrant.op.passed(finding.witness.input, arrays.copy_with_strides)
        return super().row(finding) | {"input": given}

    def input_text(self, finding: Finding, bits: bool = False) -> str:
        op, witness = self.entrant.op, finding.witness
        element = witness.position if op.elementwise else None
        names = op.argument_names(len(witness.input))
        return input_text(witness.input, names, element, bits=bits)

    def line(self, finding: Finding) -> str:
        """The finding as a sentence."""
        line = shown.witness_line(self.row(finding), self.input_text(finding, bits=True))
        return ". ".join(filter(None, [line, self.remark(finding)]))

    def remark(self, finding: Finding) -> str:
        from_a_kernel = self.entrant.caller.launches and finding.kind is Kind.SPURIOUS_NAN
        if from_a_kernel and set(finding.witness.got.tobytes()) == {0xFF}:
            return _POISON_NOTE
        return finding.witness.report

    def hints(self) -> list[str]:
        """What may explain its divergences."""
        if not (self.findings and (untaken := self.entrant.caller.untaken)):
            return []
        given = ", ".join(f"{key}={self.entrant.op.params[key]!r}" for key in untaken)
        return [
            f"{self.impl} has no parameter for {given}, so it was not given that, and was judged "
            "as if it were built in."
        ]
