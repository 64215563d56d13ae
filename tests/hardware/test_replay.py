"""The CPU executor against what a real GPU recorded in this folder."""

import pytest

from labkit.vendors.recorded import archive
from tests.gpu import recordings
from tests.gpu.recordings import HARDWARE
from tests.gpu.subjects import Outdated, replay

FILES = sorted(HARDWARE.glob("*.npz"))


def not_yet(what):
    return pytest.mark.skip(reason=f"no GPU has recorded {what} yet: `make gpu-check` does")


def recorded_runs():
    for kind in recordings.KINDS:
        path = HARDWARE / f"{kind}.npz"
        if path.exists():
            _, runs = recordings.read_runs(path)
            yield from (pytest.param(kind, run, id=run.subject) for run in runs)
        else:
            yield pytest.param(kind, None, id=kind, marks=not_yet(f"the {kind}"))


@pytest.mark.parametrize("kind, run", list(recorded_runs()))
def test_the_executor_gives_what_the_gpu_gave(kind, run):
    try:
        faults = replay(kind, run)
    except Outdated as reason:
        pytest.skip(f"{reason}: `make gpu-check` records it again")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("path", FILES or [pytest.param(None, marks=not_yet("anything"))])
def test_a_recording_comes_from_a_card_and_is_within_the_budget(path):
    made = archive.read(path).provenance
    assert made.card and made.driver and made.compiler
    assert sum(file.stat().st_size for file in FILES) < recordings.MAX_BYTES
