"""What a comparison will run, and the running of it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from labkit.devices.choice import using
from labkit.errors import Unsupported
from labkit.floats import Expected
from labkit.ops import Op
from labkit.study.compare import arguments, implementations, matrices
from labkit.study.compare.implementations import Arrays, Implementation, Recording
from labkit.study.compare.profile import Profile
from labkit.study.compare.tally import Group, Tally
from labkit.study.compare.witness import Trial, shrink
from labkit.vendors import Vendor

# An input this short was typed by hand, and its author wants to recognise it in the witness.
_READABLE_SIZE = 16

Cases = list[tuple[Arrays, Expected]]


@dataclass(frozen=True)
class Skip:
    impl: str
    reason: str
    role: str
    required: bool


@dataclass
class Findings:
    tallies: list[Tally] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)

    @property
    def groups(self) -> list[Group]:
        """Candidates first."""
        tallies = sorted(self.tallies, key=lambda tally: tally.implementation.role)
        return [tally.groups[key] for tally in tallies for key in sorted(tally.groups)]


@dataclass(frozen=True)
class Plan:
    """Everything that decides a comparison, so that it can be run again."""

    op: Op
    candidates: Mapping[str, arguments.Candidate]
    libraries: Mapping[str, Vendor]
    dtypes: list[np.dtype]
    inputs: list[Arrays] | None = None
    max_ulp: float | None = None
    require: tuple[str, ...] = ()
    seed: int = 0
    device: str | None = None
    # A run over the whole catalogue uses few shapes, keeps nothing for a plot, and shrinks only
    # the witnesses of faults.
    surveying: bool = False

    def run(self) -> Findings:
        findings = Findings()
        entrants: list[tuple[str, str, arguments.Candidate]]
        entrants = [(name, "candidate", source) for name, source in self.candidates.items()]
        entrants += [(name, "library", vendor) for name, vendor in self.libraries.items()]
        with using(self.device):
            for dtype in self.dtypes:
                cases_of = cache(partial(self._cases, dtype))
                for name, role, source in entrants:
                    # A library that is only on show must not make every comparison slow.
                    slow = role == "library" and getattr(source, "compiles_per_shape", False)
                    cases = cases_of(self.surveying or (slow and self.inputs is None))
                    self._enter(name, role, source, dtype, cases, findings)
        findings.skips = list(dict.fromkeys(findings.skips))
        return findings

    def only(self, candidate: Implementation, seed: int) -> "Plan":
        """The same plan for one candidate in one dtype, on the cases of another seed."""
        candidates = {candidate.name: self.candidates[candidate.name]}
        return replace(
            self, candidates=candidates, libraries={}, dtypes=[candidate.dtype], seed=seed
        )

    def _cases(self, dtype: np.dtype, brief: bool) -> Cases:
        if self.inputs is None:
            cases = self.op.cases(dtype, seed=self.seed, brief=brief)
            return [(case.args, case.expected) for case in cases]
        rounded = (arguments.in_dtype(self.op, args, dtype) for args in self.inputs)
        return [(args, self.op.expect(args)) for args in rounded]

    def _enter(
        self,
        name: str,
        role: str,
        source: arguments.Candidate,
        dtype: np.dtype,
        cases: Cases,
        findings: Findings,
    ) -> None:
        vendor = source if isinstance(source, Vendor) else None
        try:
            if isinstance(source, Vendor):
                one = implementations.from_library(name, role, source, self.op, dtype)
            else:
                example = min((args for args, _ in cases), key=lambda args: args[0].size)
                one = implementations.from_function(name, source, self.op, dtype, example)
            tally, reasons = self._judge(one, cases)
        except Unsupported as reason:
            tally, reasons = None, [str(reason)]
            if vendor and vendor.on_gpu and vendor.has(self.op) and vendor.unavailable():
                recording = implementations.from_recording(name, vendor, self.op, dtype)
                tally, unrecorded = self._judge(recording, cases)
                if tally and unrecorded:
                    share = f"{len(cases) - len(unrecorded):,} of {len(cases):,} {dtype} cases"
                    reasons = [f"{reason} (its recording has {share})"]
        required = vendor is not None and vendor.name in self.require
        findings.skips += [Skip(name, reason, role, required) for reason in reasons]
        findings.tallies += [tally] if tally else []

    def _judge(self, one: Implementation, cases: Cases) -> tuple[Tally | None, list[str]]:
        """The tally, if any case ran, and the reasons why others did not."""
        tally, reasons = None, []
        one.warm_up([args for args, _ in cases])
        for args, expected in cases:
            try:
                outcome = one.attempt(args, expected, self.max_ulp, record=True)
            except Unsupported as reason:
                reasons.append(str(reason))
                continue
            tally = tally or Tally(
                one, _digest(cases, self.max_ulp), Profile(wanted=not self.surveying)
            )
            tally.add(Trial(one, args, expected, outcome, self.max_ulp))
        if tally and not isinstance(one, Recording):
            # A fault that shows on a vector has its plainest witness there.
            if self.inputs is None and self.op.elementwise and not tally.groups:
                for trial in matrices.trials(one, cases, self.max_ulp):
                    tally.add(trial)
            for group in tally.groups.values():
                self._shrink(group)
        return tally, reasons

    def _shrink(self, group: Group) -> None:
        if self.surveying and group.witness.convention:
            return
        short = all(x.size <= _READABLE_SIZE for x in group.witness.args)
        typed = short and self.inputs is not None
        group.witness = shrink(group.witness, group.implementation, self.max_ulp, keep_values=typed)


def _digest(cases: Cases, max_ulp: float | None) -> str:
    checksum = zlib.crc32(str(max_ulp and float(max_ulp)).encode())
    for args, _ in cases:
        for x in args:
            checksum = zlib.crc32(x.tobytes(), checksum)
    return f"{checksum:08x}"
