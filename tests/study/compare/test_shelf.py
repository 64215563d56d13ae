"""A second comparison may reuse the first one's cases and library rows, and must not show it."""

import numpy as np
import pytest

import labkit as lk
from labkit import ops
from labkit.study.compare import shelf

FLOAT32 = np.dtype("float32")


def test_another_candidate_is_judged_afresh_on_the_same_cases():
    assert lk.compare("abs", np.abs, ["numpy"]).ok
    wrong = lk.compare("abs", np.positive, ["numpy"])
    assert not wrong.ok and set(wrong.divergences.impl) == {"positive"}


@pytest.mark.parametrize(
    "change",
    [
        {"params": {"axis": 0}},
        {"dtype": "float16"},
        {"seed": 1},
        {"multiple_of": 8},
        {"max_ulp": 1},
    ],
    ids=str,
)
def test_what_was_kept_changes_no_result(change):
    lk.compare("sum", against=["numpy"])
    after_another = lk.compare("sum", against=["numpy"], **change)
    lk.compare("abs", against=["numpy"])
    assert after_another.summary.equals(lk.compare("sum", against=["numpy"], **change).summary)


def test_writing_to_a_witness_spoils_no_case():
    first = lk.compare("abs", np.positive, [])
    for args in first.divergences.input:
        args[0][...] = 7
    assert repr(lk.compare("abs", np.positive, [])) == repr(first)


def test_cases_that_were_not_all_drawn_are_not_kept():
    op = ops.get("negative")
    next(shelf.cases(op, FLOAT32, 5))
    assert len(list(shelf.cases(op, FLOAT32, 5))) == len(list(op.cases(FLOAT32, 5)))


def test_a_users_reference_is_asked_again():
    scale = 2

    def reference(x):
        return x * scale

    assert lk.compare(reference, lambda x: x * 2, []).ok
    scale = 4
    assert not lk.compare(reference, lambda x: x * 2, []).ok


def test_a_trace_sees_a_library_that_has_just_run():
    lk.compare("reciprocal", against=["cupy"])
    with lk.trace() as trace:
        lk.compare("reciprocal", against=["cupy"])
    assert "inf_born" in set(trace.events.event)
