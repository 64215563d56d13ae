"""Say which libraries are there, run each lesson beside them, and record their answers."""

import pytest

from gpu_check import ROOT
from labkit import vendors
from labkit.vendors import recorded
from tests.gpu import recordings

pytestmark = pytest.mark.gpu

# The later lessons take longest, so they start first.
LESSONS = sorted((path.stem for path in ROOT.glob("notebooks/*.ipynb")), reverse=True)
GPU_LIBRARIES = [name for name in vendors.names() if vendors.get(name).on_gpu]


@pytest.mark.parametrize("name", ["CUDA", *GPU_LIBRARIES])
def test_libraries(visit, figures, name):
    if name == "CUDA":
        made = recordings.provenance(visit.is_rehearsal)
        assert made.card or visit.is_rehearsal, vendors.get("cupy").unavailable()
        card = f"{made.card}, sm_{made.capability}, driver {made.driver}"
        figures({"version": f"{made.compiler}; {card if made.card else 'no card'}"})
    elif reason := vendors.get(name).unavailable():
        (pytest.skip if visit.is_rehearsal else pytest.fail)(reason)
    else:
        figures({"version": vendors.get(name).version()})


@pytest.mark.parametrize("name", LESSONS)
def test_lessons(visit, monkeypatch, name):
    from labkit import runner  # here, so that the other steps run on a machine without Jupyter

    if not visit.is_rehearsal:
        monkeypatch.setenv(recorded.SPOOL_VARIABLE, str(visit.spool("lessons") / name))
    notebook, out = ROOT / "notebooks" / f"{name}.ipynb", visit.out / "lessons" / name
    (result,) = runner.run([notebook], out=out, device=visit.device)
    assert result.ok, f"{result.status}: {result.message}"
    if not visit.is_rehearsal:
        assert [skip for skip in result.skipped if skip[0] in GPU_LIBRARIES] == []


def test_answers(visit, figures):
    if not visit.spool("lessons").exists() and not visit.replaces_recordings:
        pytest.skip("no lesson got an answer from a GPU library")
    figures(recordings.gather_answers(visit))
