import io

import matplotlib.pyplot as plt
import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import labkit as lk
from labkit.display import style
from labkit.display.tables import Table
from labkit.display.values import text
from tests.study.compare.faulty import SPECIALS, check, relu, relu_dropping_nan


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "value, shown",
    [
        (np.float32(1e-40), "1e-40"),
        (np.float32(-0.0), "-0.0"),
        (ml_dtypes.bfloat16(-0.0), "-0.0"),
        (np.float32([0.0] * 30 + [-0.0]), "[0.0]*30 + [-0.0]"),
        (np.arange(100, dtype=np.float16), "[0.0, 1.0, 2.0, … 94 more …, 97.0, 98.0, 99.0]"),
        (np.float32([[1, 2], [3, np.nan]]), "[[1.0, 2.0], [3.0, nan]]"),
    ],
)
def test_a_cell_hides_nothing(value, shown):
    assert text(value) == shown


def test_a_float32_column_keeps_its_own_digits():
    table = Table(pd.DataFrame({"x": np.float32([0.1, 1e-45])}))
    assert repr(table).split() == ["x", "0.1", "1e-45"]


def test_names_and_messages_stay_text():
    def hostile(x):
        raise ValueError("<img src=x> costs $1 or $2")

    result = lk.compare("relu", {"<script>$\\oops$": hostile}, [], inputs=SPECIALS)
    for html in (result._repr_html_(), result.answers()._repr_html_()):
        assert "<script>" not in html and "<img" not in html and "&lt;script&gt;" in html
    result.plot().figure.savefig(io.BytesIO())


def test_the_repr_gives_the_finding_the_witness_and_the_skips():
    result = lk.compare("relu", [relu_dropping_nan, relu], ["openblas"], inputs=SPECIALS)
    lines = [" ".join(line.split()) for line in repr(result).splitlines()]
    assert lines[0].endswith(
        "relu_dropping_nan gives a number where the answer is NaN; relu passes."
    )
    assert "openblas skipped: openblas has no relu" in lines
    assert "relu_dropping_nan lost_nan 1 x = nan 0.0 (0x00000000) nan (0x7fc00000)" in lines


def test_answers_stand_side_by_side_with_the_wrong_one_marked():
    table = check("relu", relu_dropping_nan, against=["numpy"], inputs=SPECIALS).answers()
    assert list(table.frame.columns) == ["x", "want", "mine", "numpy"]
    assert table.frame.iloc[5].tolist() == ["nan", "nan", "0.0", "nan"]
    assert table.tints == {(5, "mine"): "bad"}


def test_without_inputs_the_answers_are_to_the_witnesses():
    assert check("relu", relu_dropping_nan).answers().frame["x"].tolist() == ["nan"]


def test_a_plot_states_its_finding_marks_nan_and_is_small():
    ax = check("square", lambda x: x * np.sqrt(x) ** 2).plot()
    assert "mine gives NaN where the answer is a number" in ax.get_title(loc="left")
    assert ax.get_xlabel() and ax.get_ylabel()
    (crosses,) = (line for line in ax.lines if line.get_marker() == "x")
    assert crosses.get_color() == style.colour("mine") and crosses.get_xdata().max() <= 0
    ax.figure.savefig(png := io.BytesIO(), format="png")
    assert png.tell() < 60_000


def test_a_plot_has_a_panel_for_each_dtype_or_uses_the_axes_given():
    both = check("sum", np.sum, dtype=["float32", "float64"], inputs=[[1, 2], [1, 2, 3]])
    assert len(both.plot()) == 2
    _, ax = plt.subplots()
    assert check("relu", relu, inputs=SPECIALS).plot(ax, over="length") is ax
    with pytest.raises(lk.ArgumentError, match="one dtype"):
        both.plot(ax)
    with pytest.raises(lk.ArgumentError, match='over "length"'):
        both.plot(over="input")


def test_a_result_with_no_error_to_measure_still_plots():
    (curve,) = check("argmax", np.argmax, inputs=[[1, 2], [3, 1, 2]]).plot().lines
    assert len(curve.get_xdata()) == 2


def test_a_library_keeps_its_colour_and_candidates_differ():
    assert style.colour("numpy") == "#4d77cf"
    assert style.colour("first") == style.colour("first") != style.colour("second")
