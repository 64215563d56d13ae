import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import labkit as lk
from labkit import ops, vendors
from tests.study.compare.faulty import SPECIALS, check, relu, relu_dropping_nan

FORMAT_1 = Path(__file__).parent / "data" / "known-format-1.json"
DEFAULT_CASES_1 = FORMAT_1.with_name("known-format-1-default-cases.json")


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.json"


@pytest.fixture
def faulty():
    return check("relu", relu_dropping_nan, inputs=SPECIALS)


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setattr(vendors.get("torch"), "unavailable", lambda: "torch is not installed")


def nan_where(condition):
    return lambda x: np.where(condition(x), np.nan, np.abs(x))


def test_a_failure_gives_its_witness_in_decimal_and_bits(faulty):
    with pytest.raises(AssertionError) as failure:
        faulty.assert_ok()
    assert str(failure.value).splitlines() == [
        "mine diverges on 1 of 6 results (relu, float32, host).",
        "  lost_nan at x = nan (0x7fc00000): got 0.0 (0x00000000), want nan",
    ]


def test_a_wrong_integer_is_reported_without_ulps():
    result = check(
        "astype", lambda x, dtype: x.astype(dtype) + 1, inputs=[[3]], params={"dtype": "int32"}
    )
    with pytest.raises(AssertionError, match=r"got 4, want 3$"):
        result.assert_ok()


def test_asserting_without_candidates_is_an_error():
    with pytest.raises(lk.LabkitError, match="no candidates"):
        lk.compare("relu", against=["numpy"], inputs=SPECIALS).assert_ok()


def test_a_skipped_library_fails_only_if_it_is_required(no_torch, caplog):
    caplog.set_level("INFO", "labkit.skips")
    check("relu", relu, against=["torch"], inputs=SPECIALS).assert_ok()
    assert caplog.messages == ["torch: torch is not installed"]
    required = check("relu", relu, require="torch", inputs=SPECIALS)
    assert not required.ok
    with pytest.raises(AssertionError, match="torch is required, and was skipped: torch is not"):
        required.assert_ok()


def test_a_comparison_in_which_no_candidate_ran_does_not_pass(no_torch):
    with pytest.raises(AssertionError, match="was skipped"):
        check("relu", "torch", inputs=SPECIALS).assert_ok()


def test_the_file_is_written_only_on_request(faulty, known):
    with pytest.raises(lk.ArgumentError, match="update=True"):
        faulty.assert_ok(known=known)
    assert not known.exists()
    faulty.assert_ok(known=str(known), update=True)
    written = known.stat().st_mtime_ns
    faulty.assert_ok(known=known)
    assert known.stat().st_mtime_ns == written and os.listdir(known.parent) == [known.name]
    assert "lost_nan at x = nan" in known.read_text()


def test_a_format_1_file_is_still_read(faulty):
    faulty.assert_ok(known=FORMAT_1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(faulty, known, encoding):
    known.write_text(FORMAT_1.read_text(), encoding=encoding, newline="\r\n")
    faulty.assert_ok(known=known)


def test_a_known_fault_passes_at_every_seed(known):
    def naive(x):
        return np.exp(x) - 1

    check("expm1", naive).assert_ok(known=known, update=True)
    for seed in (1, 2):
        check("expm1", naive, seed=seed).assert_ok(known=known)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "worse, report",
    [
        (lambda x: np.where(x == 0, x, nan_where(lambda x: x > 100)(x)), "zero_sign"),
        (nan_where(lambda x: np.abs(x) > 100), "known only for"),
        (nan_where(lambda x: x > 50), "the count rose|magnitudes"),
        (nan_where(lambda x: (x > 1) & (x < 1.001)), "known only for magnitudes of 100"),
    ],
)
def test_a_new_or_spreading_fault_fails(known, worse, report, seed):
    check("abs", nan_where(lambda x: x > 100)).assert_ok(known=known, update=True)
    with pytest.raises(AssertionError, match=report):
        check("abs", worse, seed=seed).assert_ok(known=known)


def test_a_known_error_that_grows_fails(known):
    check("abs", lambda x: x * np.float32(1.001), inputs=[[3]]).assert_ok(known=known, update=True)
    with pytest.raises(AssertionError, match="worst error rose"):
        check("abs", lambda x: x * np.float32(1.1), inputs=[[3]]).assert_ok(known=known)


def test_an_entry_follows_its_fault_to_other_inputs_and_no_further(known):
    def slightly_off(x):
        return np.exp(x) * np.float32(1 + 1e-5)

    x, fresh = np.random.default_rng(0).standard_normal((2, 1000))
    check("exp", slightly_off, inputs=[x]).assert_ok(known=known, update=True)
    for inputs in ([fresh], [x, [1.5]]):
        check("exp", slightly_off, inputs=inputs).assert_ok(known=known)
        with pytest.raises(AssertionError, match="worst error rose"):
            check("exp", lambda x: x * 0 + 7, inputs=inputs).assert_ok(known=known)
    with pytest.raises(AssertionError, match="known only for magnitudes"):
        check("exp", slightly_off, inputs=[x, [50]]).assert_ok(known=known)


def test_a_rare_fault_does_not_excuse_a_common_one_on_other_inputs(known):
    x = np.linspace(1, 2, 100)
    check("abs", nan_where(lambda x: x == 1), inputs=[x]).assert_ok(known=known, update=True)
    with pytest.raises(AssertionError, match="from 1 of 100 to 99 of 99"):
        check("abs", nan_where(lambda x: x > 0), inputs=[x[1:]]).assert_ok(known=known)


def raising(error, where):
    def function(x):
        if where(x.size):
            raise error(x.size)
        return np.abs(x)

    return function


@pytest.mark.parametrize(
    "changed, report",
    [
        (raising(lambda n: TypeError(f"{n} is too long"), lambda n: n > 2), "known only as"),
        (raising(lambda n: ValueError("illegal address"), lambda n: n > 2), "known only as"),
        (raising(lambda n: ValueError(f"{n} is too long"), lambda n: n == 2), "passed when"),
    ],
    ids=["another type", "another message", "another case"],
)
def test_a_known_exception_excuses_no_other(known, changed, report):
    too_long = raising(lambda n: ValueError(f"{n} is too long"), lambda n: n > 2)
    inputs = [np.ones(n) for n in (1, 2, 3, 4)]
    check("abs", too_long, inputs=inputs).assert_ok(known=known, update=True)
    check("abs", too_long, inputs=[np.ones(9)]).assert_ok(known=known)
    with pytest.raises(AssertionError, match=report):
        check("abs", changed, inputs=inputs).assert_ok(known=known)


def test_another_seed_may_show_a_known_fault_as_another_kind(known):
    first, second = (
        np.abs(
            np.concatenate([case.args[0] for case in ops.get("abs").cases("float32", seed, True)])
        )
        for seed in (0, 1)
    )
    rare = np.setdiff1d(second[(second > 200) & (second < 1e30)], first)[0]

    def function(x):
        return np.where(x == rare, np.inf, nan_where(lambda x: x > 100)(x))

    check("abs", function).assert_ok(known=known, update=True)
    with pytest.warns(UserWarning, match="spurious_inf"):
        check("abs", function, seed=1).assert_ok(known=known)


@pytest.mark.filterwarnings("ignore:Nothing is worse")
@pytest.mark.parametrize(
    "op, recorded, worse, report",
    [
        ("abs", nan_where(lambda x: x > 100), nan_where(lambda x: x > 99), "the count rose"),
        ("max", np.fmax.reduce, lambda x: np.fmax.reduce(x[::2]), "inaccurate"),
        (
            "sort",
            lambda x: np.sort(x) if x.size < 1000 else int("long"),
            lambda x: np.sort(x) if x.size < 1000 else 1 // 0,
            "known only as ValueError",
        ),
    ],
)
def test_a_file_from_release_0_1_gates_on_the_default_cases(op, recorded, worse, report):
    """Its counts hold only while that release's cases stay, to the bit, the first of today's."""
    check(op, recorded).assert_ok(known=DEFAULT_CASES_1)
    with pytest.raises(AssertionError, match=report):
        check(op, worse).assert_ok(known=DEFAULT_CASES_1)


def test_a_fault_is_known_only_for_its_own_dtype():
    with pytest.raises(AssertionError, match="float64"):
        check("relu", relu_dropping_nan, inputs=SPECIALS, dtype="float64").assert_ok(known=FORMAT_1)


def test_a_fault_that_has_gone_is_reported_and_passes():
    with pytest.warns(UserWarning, match="have gone:\n  mine: lost_nan in float32 relu"):
        check("relu", relu, inputs=SPECIALS).assert_ok(known=FORMAT_1)


def test_an_update_keeps_notes_and_other_comparisons(faulty, known):
    known.write_text(FORMAT_1.read_text())
    faulty.assert_ok(known=known, update=True)
    (relu_now, other_now), (relu_then, other_then) = (
        json.loads(path.read_text())["divergences"] for path in (known, FORMAT_1)
    )
    assert relu_then.items() < relu_now.items() and other_now == other_then
    check("relu", relu, inputs=SPECIALS).assert_ok(known=known, update=True)
    assert [entry["op"] for entry in json.loads(known.read_text())["divergences"]] == ["softplus"]


def test_updates_in_parallel_lose_nothing(known):
    results = [lk.compare("relu", {n: relu_dropping_nan}, [], inputs=SPECIALS) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda result: result.assert_ok(known=known, update=True), results))
    assert len(json.loads(known.read_text())["divergences"]) == 8


def test_a_write_that_fails_leaves_the_old_file(faulty, known, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    known.write_text('{"format": 1, "divergences": []}')
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(lk.LabkitError, match="No space left"):
        faulty.assert_ok(known=known, update=True)
    assert json.loads(known.read_text())["divergences"] == []
    assert os.listdir(known.parent) == [known.name]


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize(
    "text, message",
    [
        ("", "not JSON"),
        ('{"format": 1, "diverg', "not JSON"),
        ("[]", 'no "format"'),
        ('{"format": 3}', "Upgrade labkit"),
        ('{"format": 1}', 'no "divergences"'),
        ('{"format": 1, "divergences": [3]}', "divergence 1 is not an object"),
        ('{"format": 1, "divergences": [{"op": "relu"}]}', "has no 'dtype'"),
        ('{"format": 1, "divergences": [{"count": "3"}]}', "'3' for 'count'"),
        ('{"format": 2, "divergences": [{"where": "abc"}]}', "'abc' for 'where'"),
        ('{"format": 2, "divergences": [{"magnitudes": [[1]]}]}', "for 'magnitudes'"),
        ('{"format": 1, "divergences": [{"knid": "x"}]}', "unknown field"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(faulty, known, text, message, update):
    known.write_text(text)
    with pytest.raises(lk.LabkitError, match=message):
        faulty.assert_ok(known=known, update=update)
    assert known.read_text() == text
