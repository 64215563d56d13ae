import matplotlib.pyplot as plt
import pytest

import labkit as lk
from labkit import vendors


@pytest.fixture(scope="module")
def survey():
    pytest.importorskip("jax")
    return lk.survey(["negative", "sqrt", "vector_norm"], ["numpy", "openblas", "jax"])


def test_the_grid_tells_faults_from_conventions(survey):
    assert survey.grid.loc["negative", "numpy"] == "ok"
    assert survey.grid.loc["sqrt", "openblas"] == ""
    assert survey.grid.loc["sqrt", "jax"] == "convention"  # it flushes subnormals
    assert "sqrt" not in repr(survey.faults("jax")) and "sqrt" in repr(survey.conventions())


def test_every_fault_in_the_grid_has_a_witness_that_compare_confirms(survey):
    faults = survey.divergences.query("convention == ''")
    cells = survey.grid.stack()
    assert set(zip(faults["op"], faults["impl"], strict=True)) == set(cells[cells == "fault"].index)
    for row in faults.itertuples():
        assert not lk.compare(row.op, [row.impl], [], inputs=[row.input]).ok


def test_versions_are_recorded_in_the_table_and_the_plot(survey):
    version = vendors.get("jax").version()
    assert survey.versions.set_index("library").loc["jax", "version"] == version
    figure = survey.plot()
    assert f"jax {version}" in [label.get_text() for label in figure.axes[0].get_xticklabels()]
    plt.close(figure)


def test_the_gate_fails_when_an_upgrade_breaks_an_op(tmp_path, monkeypatch):
    known = tmp_path / "known.json"
    lk.survey(["relu", "vector_norm"], "numpy").assert_ok(known=known, update=True)
    lk.survey(["relu", "vector_norm"], "numpy", seed=1).assert_ok(known=known)
    monkeypatch.setattr(vendors.get("numpy"), "native", lambda op, dtype: abs)
    with pytest.raises(AssertionError, match="numpy diverges"):
        lk.survey("relu", "numpy").assert_ok(known=known)


def test_a_skipped_library_is_named_and_can_be_required(monkeypatch):
    monkeypatch.setattr(vendors.get("torch"), "unavailable", lambda: "not installed")
    survey = lk.survey("abs", "numpy", require="torch")
    assert survey.grid.loc["abs"].tolist() == ["ok", "skipped"]
    assert "skipped: not installed" in repr(survey)
    with pytest.raises(AssertionError, match="torch is required"):
        survey.assert_ok()
    with pytest.raises(AssertionError, match="No library ran"):
        lk.survey("abs", "torch").assert_ok()


def test_the_cases_find_the_simd_body_of_a_library_unaided():
    torch = pytest.importorskip("torch")
    x, y = torch.full((64,), 1e30), torch.full((64,), 1e-10)
    if not torch.fmod(x, y).isnan().any():
        pytest.skip("this PyTorch's fmod is sound on this processor")
    (row,) = lk.survey("fmod", "torch").divergences.itertuples()
    x, y = map(torch.from_numpy, row.input)
    assert torch.fmod(x, y).isnan().any() and not torch.fmod(x[1:], y[1:]).isnan().any()
