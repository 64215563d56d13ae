"""How a recorded GPU answer is shown. The lookup is a stand-in; no library is imitated."""

from types import SimpleNamespace

import numpy as np
import pytest

import labkit as lk
from labkit import vendors
from labkit.vendors import recorded


@pytest.fixture(autouse=True)
def a_recording_of_short_inputs(monkeypatch):
    def lookup(library, op, arrays, params, want):
        zeros = SimpleNamespace(output=np.zeros_like(want), card="Test card", version="1.2")
        return zeros if want.size == 1 else None

    monkeypatch.setattr(recorded, "has", lambda library: vendors.get(library).on_gpu)
    monkeypatch.setattr(recorded, "lookup", lookup)
    monkeypatch.setattr(vendors.get("torch-cuda"), "unavailable", lambda: "no driver")


def test_a_recording_is_labelled_judged_and_said_to_be_partial():
    result = lk.compare("abs", np.abs, ["torch-cuda"], inputs=[[3], [1, 2]])
    row = result.summary.set_index("impl").loc["torch-cuda"]
    assert (row["ran_on"], row["version"], row["inaccurate"]) == ("recorded (Test card)", "1.2", 1)
    assert result.skipped["reason"][0] == "no driver (its recording has 1 of 2 float32 cases)"
    assert "recorded (Test card)" in repr(result) and "recorded (Test card)" in repr(
        result.answers()
    )


def test_a_recording_never_counts_as_having_run():
    assert not lk.compare("abs", np.abs, [], inputs=[[0]], require=["torch-cuda"]).ok
    assert not lk.compare("abs", ["torch-cuda"], [], inputs=[[0]]).ok


def test_a_recording_fills_in_where_a_library_s_source_cannot_run(monkeypatch):
    monkeypatch.setattr(vendors.get("cupy"), "unavailable", lambda: "no driver")
    monkeypatch.setattr(vendors, "why_no_gpu", lambda: "no driver")
    result = lk.compare("matmul", np.matmul, ["cupy"], inputs=[([[[2]]], [[[3]]])])
    assert result.summary["ran_on"].tolist() == ["host", "recorded (Test card)"]
