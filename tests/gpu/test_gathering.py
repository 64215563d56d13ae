"""What a check on a card would write, with a temporary folder standing for tests/hardware."""

import numpy as np
import pytest

from labkit.vendors import recorded
from labkit.vendors.recorded import archive
from tests.gpu import recordings

MADE = archive.Provenance("Test Card", "90", "0", "NVRTC 0", "2000-01-01")
BUDGET = 200_000


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "HARDWARE", tmp_path / "hardware")
    monkeypatch.setattr(recordings, "MAX_BYTES", BUDGET)
    monkeypatch.setattr(recordings, "provenance", lambda rehearsal: MADE)
    monkeypatch.setattr(recorded, "recordings_dir", lambda: tmp_path / "hardware")
    return tmp_path / "hardware"


@pytest.fixture
def visit(tmp_path):
    return recordings.Visit(tmp_path / "out", is_rehearsal=False, is_whole=True)


def noise(size):
    """Bytes that do not compress."""
    return np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)


def spool_kernel(visit, size):
    run = recordings.Run("kernel", "0", [np.float16([1, 2])], noise(size))
    recordings.spool(visit, "kernels", "kernel", [run])


def test_the_answers_fill_the_room_that_is_left_and_the_survey_comes_last(
    hardware, visit, monkeypatch
):
    spool_kernel(visit, 30_000)
    calls = {"01_lesson": noise(50_000), "00_survey": noise(40_000)}
    for lesson, x in calls.items():
        spool = visit.spool("lessons") / lesson
        monkeypatch.setenv(recorded.SPOOL_VARIABLE, str(spool))
        recorded.save("cupy", "op", [x], {}, x, "1", 0 * x)

    recordings.gather_runs(visit, "kernels")
    assert recordings.gather_answers(visit)["holds"] == "1 of 2 answers"
    assert sum(path.stat().st_size for path in hardware.iterdir()) < BUDGET
    lesson, survey = (recorded.lookup("cupy", "op", [x], {}, 0 * x) for x in calls.values())
    assert np.array_equal(lesson.output, calls["01_lesson"])
    assert survey is None
    made, (run,) = recordings.read_runs(hardware / "kernels.npz")
    assert made == MADE
    assert np.array_equal(run.output, noise(30_000))


def test_too_large_a_recording_and_lessons_with_no_answers_fail(hardware, visit):
    spool_kernel(visit, BUDGET)
    with pytest.raises(AssertionError, match="Record less"):
        recordings.gather_runs(visit, "kernels")
    with pytest.raises(AssertionError, match="No lesson"):
        recordings.gather_answers(visit)
    assert not hardware.exists()


def test_a_selection_does_not_replace_whole_recordings(hardware, visit):
    spool_kernel(visit, 10)
    row = recordings.gather_runs(visit._replace(is_whole=False), "kernels")
    assert row["written to"] == "the output folder only"
    assert not hardware.exists()
