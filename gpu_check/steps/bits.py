"""Run kernels, instructions and fusion cases on both devices, compare the bits, and record them."""

import functools
from collections.abc import Iterator

from gpu_check import recordings
from gpu_check.findings import Finding, Status, attempt
from gpu_check.recordings import Run
from gpu_check.settings import Settings
from gpu_check.steps import share_of
from gpu_check.subjects import Subject, subjects
from labkit.devices.choice import gpu_capability


def run(settings: Settings, part: str) -> Iterator[Finding]:
    kind = part.partition("-")[0]
    chosen = [subject for name, subject in subjects(kind).items() if settings.selects(name)]
    for subject in share_of(chosen, part):
        yield attempt(subject.name, functools.partial(_examine, settings, kind, subject))


def _examine(settings: Settings, kind: str, subject: Subject) -> Finding:
    if not settings.rehearsal and int(gpu_capability() or 0) < subject.sm:
        return Finding(subject.name, Status.SKIPPED, f"needs sm_{subject.sm}")
    samples = list(subject.samples())
    outputs = [subject.run(sample.inputs, settings.device) for sample in samples]

    # Recorded before it is compared: an output that the CPU gets wrong is most worth having.
    runs = [
        Run(subject.name, subject.fingerprint(sample.inputs), sample.inputs, output)
        for sample, output in zip(samples, outputs, strict=True)
        if sample.recorded
    ]
    recordings.spool(settings, kind, subject.name, runs)

    faults = []
    for sample, output in zip(samples, outputs, strict=True):
        faults += subject.disagreements(sample.inputs, output, subject.run(sample.inputs, "cpu"))
    return Finding.of(subject.name, faults)
