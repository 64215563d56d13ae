"""Recorded answers, made up here in a temporary folder, under a card that does not exist."""

import json

import numpy as np
import pytest

import labkit as lk
from labkit import bundled, floats, ops
from labkit.devices.choice import why_no_gpu
from labkit.vendors import recorded
from labkit.vendors.recorded import answers, archive, encoding

MADE = archive.Provenance("Test Card", "90", "0", "NVRTC 0", "2000-01-01")
X = np.float32([1, 2, np.nan])
without_a_gpu = pytest.mark.skipif(not why_no_gpu(), reason="a GPU gives its own answers")


@pytest.fixture
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv(recorded.SPOOL_VARIABLE, str(tmp_path / "spool"))
    monkeypatch.setattr(recorded, "recordings_dir", lambda: tmp_path)
    return tmp_path / "spool"


def pack(*spools, made=MADE, budget=10**6):
    path = recorded.recordings_dir() / recorded.FILE_NAME
    return answers.pack([[spool] for spool in spools], path, made, budget)


def save_exp(x, output):
    recorded.save("cupy", "exp", (x,), {}, output, "1.2.3", ops.get("exp").expect([x]).want)


def find_exp(x):
    return recorded.lookup("cupy", "exp", (x,), {}, ops.get("exp").expect([x]).want)


@pytest.mark.parametrize("dtype", [*floats.FLOATS, "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (0,), (50, 3)])
def test_any_bits_survive_the_encoding(dtype, shape):
    rng = np.random.default_rng(0)
    output, want = (
        np.frombuffer(rng.bytes(8 * 150), dtype, int(np.prod(shape))).reshape(shape)
        for _ in range(2)
    )
    for beside in (want, output, np.zeros(7), want.T.copy().T):
        got = encoding.decode(encoding.encode(output, beside), beside)
        assert (got.dtype, got.shape, got.tobytes()) == (output.dtype, shape, output.tobytes())


def test_an_answer_within_a_step_takes_about_two_bits_an_element():
    rng = np.random.default_rng(0)
    want = rng.standard_normal(8000).astype(np.float32)
    output = floats.from_ordinal(floats.ordinal(want) + rng.integers(-1, 2, want.size), "float32")
    assert len(encoding.encode(output, want)) * 8 / want.size < 2.5


def test_only_the_very_same_call_is_found(spool):
    output = np.float32([3, -0.0, 5])
    recorded.save("cupy", "sum", (X,), {"axis": (0,)}, output, "1.2.3", X)
    pack(spool)
    answer = recorded.lookup("cupy", "sum", (X.copy(),), {"axis": (0,)}, X)
    floats.assert_same_bits(answer.output, output)
    assert (answer.card, answer.version) == ("Test Card", "1.2.3")
    others = [
        ("cublas", "sum", (X,), {"axis": (0,)}, X),
        ("cupy", "mean", (X,), {"axis": (0,)}, X),
        ("cupy", "sum", (-X,), {"axis": (0,)}, X),
        ("cupy", "sum", (X.repeat(2)[::2],), {"axis": (0,)}, X),
        ("cupy", "sum", (X,), {"axis": None}, X),
        ("cupy", "sum", (X,), {"axis": (0,)}, X + 1),
    ]
    assert [recorded.lookup(*call) for call in others] == [None] * len(others)


def test_the_bits_of_the_references_nan_do_not_matter(spool):
    recorded.save("cupy", "exp", (X,), {}, -X, "1.2.3", X)
    pack(spool)
    answer = recorded.lookup("cupy", "exp", (X,), {}, np.float32([1, 2, -np.nan]))
    assert answer.output.tobytes() == (-X).tobytes()


def test_nothing_is_saved_unless_the_check_asks(spool, monkeypatch):
    monkeypatch.delenv(recorded.SPOOL_VARIABLE)
    save_exp(X, X)
    assert pack(spool) == (0, 0)
    assert find_exp(X) is None


def test_the_budget_goes_to_short_answers_and_then_to_the_first_tier(spool, monkeypatch):
    rng = np.random.default_rng(0)
    lesson, huge, short, long = (rng.random(n, np.float32) for n in (2000, 9000, 100, 1500))
    for x in (huge, lesson):
        save_exp(x, -x)
    survey = spool.with_name("survey")
    monkeypatch.setenv(recorded.SPOOL_VARIABLE, str(survey))
    for x in (long, short):
        save_exp(x, -x)
    with next(survey.iterdir()).open("a") as file:
        file.write('["cupy", "half a li')

    assert pack(spool, survey, budget=12_000) == (2, 4)
    assert (recorded.recordings_dir() / recorded.FILE_NAME).stat().st_size <= 12_000
    assert [find_exp(x) is not None for x in (lesson, short, huge, long)] == [1, 1, 0, 0]


@without_a_gpu
def test_a_comparison_shows_a_recorded_answer_as_such(spool):
    save_exp(X, np.fmax(ops.get("exp").expect([X]).want, 0))
    pack(spool)
    result = lk.compare("exp", {"mine": np.exp}, against=[], inputs=[(X,)], require=["cupy"])
    row = result.summary.set_index("impl").loc["cupy"]
    assert (row.ran_on, row.version, row.lost_nan) == ("recorded (Test Card)", "1.2.3", 1)
    assert "recorded (Test Card)" in result._repr_html_()
    assert list(result.skipped.impl) == ["cupy"]


@without_a_gpu
def test_a_recording_does_not_meet_a_requirement(spool):
    save_exp(X, np.exp(X))
    pack(spool)
    with pytest.raises(AssertionError, match="cupy"):
        lk.compare("exp", np.exp, against=["cupy"], inputs=[(X,)], require=["cupy"]).assert_ok()


def test_answers_from_no_card_are_never_shown(spool):
    save_exp(X, X)
    pack(spool, made=archive.Provenance(None, None, None, "NVRTC 0", "2000-01-01"))
    assert find_exp(X) is None


def test_only_a_real_gpu_writes_among_the_bundled_recordings():
    path = bundled.recordings_dir() / "never.npz"
    with pytest.raises(lk.LabkitError, match="Only a real GPU"):
        archive.write(path, archive.Archive(MADE, None, {}))
    assert not path.exists()


def test_a_cut_recording_or_a_later_version_is_refused(tmp_path):
    path = tmp_path / "recording.npz"
    archive.write(path, archive.Archive(MADE, None, {"x": X}))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(lk.LabkitError, match="not a whole recording"):
        archive.read(path)
    np.savez(path, header=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(lk.LabkitError, match="version 99"):
        archive.read(path)
