"""What the notebooks share."""

import subprocess
import sys
from itertools import combinations

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import labkit as lk
from labkit import lesson, runner
from labkit.course import widget
from tests.runner.support import write_notebook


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


def test_a_check_does_not_judge_what_a_failed_cell_left_behind():
    script = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: None
shell.run_cell("from labkit import lesson")
shell.run_cell("x = 1 / 0")  # the check has an x of its own
for cell in ["mine = 1 / 0", "mine = 1", "mine = 1 / 0", "other = 2", "mine = (", "mine = 1"]:
    shell.run_cell(cell)
    shell.run_cell("with lesson.check(): assert all(mine == x for x in [1])")
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert [line.startswith("Solved") for line in lines] == [False, True, False, False, False, True]
    assert "defines mine failed" in lines[2]


def test_a_notebook_without_what_it_needs_passes_and_says_what_it_skipped(tmp_path):
    start = "from labkit import lesson; lesson.needs('numpy', 'absent_package')"
    path = write_notebook(tmp_path / "a.ipynb", start, "import absent_package")
    (result,) = runner.run([path], out=tmp_path / "out")
    assert result.ok
    assert [name for name, _ in result.skipped] == ["absent_package"]
    assert "Skipped: no absent_package." in (tmp_path / "out" / "a.html").read_text()


def test_starting_a_lesson_leaves_numpy_as_it_was():
    before = np.geterr()
    lesson.start()
    assert np.geterr() == before


def test_a_slider_redraws_a_picture_that_is_part_of_its_widget(monkeypatch):
    shown, drawn = [], []
    monkeypatch.setattr(widget, "_someone_is_there", lambda: True)
    monkeypatch.setattr(widget, "display", lambda bundle, raw: shown.append(bundle))

    def draw(length=5):
        drawn.append(length)
        plt.plot(range(length))

    lesson.explore(draw, length=[2, 3])
    stand_in, live = shown
    assert live["image/png"] in stand_in["text/html"]
    model = "IPY_MODEL_" + live["application/vnd.jupyter.widget-view+json"]["model_id"]
    slider, picture = ipywidgets.widget_serialization["from_json"](model, None).children
    first = picture.value
    slider.value = 3

    assert drawn == [5, 3]
    assert picture.value != first


@pytest.mark.parametrize("reach", [1.5, 5.6, 200, 1e15])
def test_the_labels_of_a_mirrored_axis_stand_apart(reach):
    sizes = np.geomspace(1 / reach, reach, 50, dtype="float32")
    x = np.concatenate([-sizes, sizes])
    lesson.plot_errors("square", {"numpy": "numpy"}, x, title="t", log_x=True)
    plt.gcf().draw_without_rendering()
    boxes = [label.get_window_extent() for label in plt.gca().get_xticklabels()]
    assert len(boxes) >= 2
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("length", [6, 8])
def test_the_words_in_a_grid_fit_their_cells(length):
    grid = pd.DataFrame([["spurious_nan"] * length], ["sum_parallel_add_guarded"])
    lesson.plot_outcomes(grid, title="t", x="x")
    plt.gcf().draw_without_rendering()
    ax = plt.gca()
    assert ax.texts or ax.get_legend()
    assert all(word.get_window_extent().width < ax.bbox.width / length for word in ax.texts)


def test_a_plot_marks_what_has_no_place_on_its_axis():
    lesson.plot_lines({"sum": [1, np.nan, np.inf]}, title="t", x="x", y="y", log_y=True)
    marks = {line.get_label(): list(line.get_xdata()) for line in plt.gca().lines}
    assert (marks["sum: NaN"], marks["sum: inf"]) == ([1], [2])


def test_an_error_plot_keeps_a_single_nan_among_many_inputs():
    x = np.linspace(-1e-3, 100, 10_000, dtype="float32")
    lesson.plot_errors("pow", {"fast": lesson.kernel("pow_fast_math")}, x, 2, title="t")
    assert "fast: spurious_nan" in [text.get_text() for text in plt.gca().texts]
