"""Several outputs, and a kernel's preconditions."""

import numpy as np
import pytest

import labkit as lk
from tests.study.compare.faulty import check, kinds

ROWS = [(np.float32([[1, 2, 4], [8, 16, 32]]),)]


def moments(x):
    return {"mean": x.mean(-1), "var": x.var(-1)}


def unbiased(x):
    return x.mean(-1), x.var(-1, ddof=1)


def test_a_divergence_names_its_output(tmp_path):
    result = check(moments, unbiased, inputs=ROWS)
    assert set(result.divergences["output"]) == {"var"} and "in output var" in repr(result)
    assert result.answers().frame["output"].tolist() == ["mean", "var"]
    with pytest.raises(AssertionError, match=result.divergences["kind"][0]):
        exec(result.script(), {})
    result.assert_ok(known=tmp_path / "known.json", update=True)
    with pytest.raises(AssertionError, match="in output mean"):
        check(moments, lambda x: unbiased(x)[::-1], inputs=ROWS).assert_ok(tmp_path / "known.json")


def test_outputs_come_in_order_or_by_name_and_none_may_be_missing():
    assert check(moments, lambda x: [x.mean(-1), x.var(-1)], inputs=ROWS).ok
    assert check(moments, lambda x: dict(var=x.var(-1), mean=x.mean(-1)), inputs=ROWS).ok
    assert kinds(check(moments, lambda x: x.mean(-1), inputs=ROWS)) == {"wrong_container"}


def test_assumptions_are_kept_and_stated():
    def in_fours(x):
        assert x.shape[-1] % 4 == 0 and not (x < 0).any()
        return np.sqrt(np.where(x < np.finfo(x.dtype).tiny, x * 0, x))

    result = check("sqrt", in_fours, multiple_of=4, assume=lambda x: x >= 0, ftz=True)
    assert result.ok and len(result.notes) == 1
    assert (
        "multiple of 4" in repr(result)
        and "satisfy" in repr(result)
        and "subnormal" in repr(result)
    )


def test_inputs_that_were_left_out_or_overflowed_are_named():
    result = check("abs", np.abs, inputs=[[1e5, 1], [1]], multiple_of=2, dtype="float16")
    assert "1 of 2 inputs" in repr(result) and "made finite values of x infinite" in repr(result)


def test_the_witness_of_a_scalar_argument_is_a_number():
    result = check(lambda x, k: x * k, lambda x, k: x + k, inputs=[(np.float32([1, 3]), 2.5)])
    assert not lk.compare(
        lambda x, k: x * k, lambda x, k: x + k, inputs=[result.divergences["input"][0]]
    ).ok
