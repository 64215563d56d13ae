"""What the notebooks share."""

from unittest.mock import Mock

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import pytest

import labkit as lk
from labkit import lesson
from labkit.course import widget


@pytest.fixture(autouse=True)
def no_figures_left_open():
    yield
    plt.close("all")


def test_source_shows_a_whole_function_with_its_comment_and_no_more():
    lines = lesson.source(lesson.kernel("relu_less")).code.splitlines()
    assert [line.split()[0] for line in lines] == ["//", "template"]
    method = lesson.source("reductions.cu", "merge").code
    assert method.startswith("__device__ void merge(Kahan other) {")
    assert method.endswith("\n}")


def test_ptx_shows_the_instructions_of_one_line():
    source = """__global__ void k(float* x) {
        float root = __fsqrt_rn(x[0]);
        x[1] = fmaxf(root, 2.0f);
    }"""
    listing = lesson.ptx(lk.Kernel(source), "fmaxf")
    assert "line 3" in listing
    assert "max.f32" in listing
    assert "sqrt" not in listing


def test_a_listing_of_what_is_not_there_is_refused():
    with pytest.raises(lk.ArgumentError, match="no function"):
        lesson.source("pow.cu", "relu_less")
    with pytest.raises(lk.ArgumentError, match="No line"):
        lesson.ptx(lesson.kernel("relu_less"), "powf")


def test_a_check_reports_a_kernel_that_does_not_compile_and_hides_no_other_error(capsys):
    with lesson.check():
        lk.elementwise("x +")
    assert capsys.readouterr().out.startswith("Not yet.")
    with pytest.raises(NameError), lesson.check():
        raise NameError


def test_moving_a_slider_redraws_the_picture(monkeypatch):
    shown, drawn = [], []
    picture = Mock()
    monkeypatch.setattr(widget, "_someone_is_there", lambda: True)
    monkeypatch.setattr(widget, "display", lambda thing, **_: shown.append(thing) or picture)

    def draw(length=5):
        drawn.append(length)
        plt.plot(range(length))

    lesson.explore(draw, length=[2, 3])
    sliders, first = shown
    assert isinstance(sliders, ipywidgets.VBox)
    sliders.children[0].value = 3

    assert drawn == [5, 3]
    assert picture.update.call_args.args[0].data != first.data


def test_a_plot_marks_what_has_no_place_on_its_axis():
    lesson.plot_lines({"sum": [1, np.nan, np.inf]}, title="t", x="x", y="y", log_y=True)
    marks = {line.get_label(): list(line.get_xdata()) for line in plt.gca().lines}
    assert (marks["sum: NaN"], marks["sum: inf"]) == ([1], [2])


def test_an_error_plot_keeps_a_single_nan_among_many_inputs():
    x = np.linspace(-1e-3, 100, 10_000, dtype="float32")
    lesson.plot_errors("pow", {"fast": lesson.kernel("pow_fast_math")}, x, 2, title="t")
    assert "fast: spurious_nan" in [line.get_label() for line in plt.gca().lines]
