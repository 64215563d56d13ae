"""The pictures that several lessons draw. Each takes a title that states the finding."""

from collections.abc import Mapping
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit.course.measure import Implementation, can_run, judge
from labkit.display import errors, style
from labkit.floats import Kind

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 80
_STRIP = 0.05  # the height of one row of marks above a plot, as a share of the plot's
_MOST_CELLS_WITH_WORDS = 6
_MOST_CELLS_WITH_NUMBERS = 200
_RIGHT = "#d8efdc"


def plot_errors(
    op: str,
    implementations: Mapping[str, Implementation],
    x: np.ndarray,
    *others: Any,
    title: str,
    xlabel: str = "x",
    log_x: bool = False,
    params: Mapping[str, Any] | None = None,
) -> None:
    """The worst ULP error of an elementwise op over `x`.

    `others` are the op's other arguments. A library that cannot run is left out.
    """
    arrays = [x, *(np.full_like(x, other) for other in others)]
    points = []
    for name, implementation in implementations.items():
        if can_run(op, implementation):
            verdict = judge(op, implementation, *arrays, **(params or {}))
            kinds = np.array([kind.label for kind in Kind])[verdict.kind]
            measured = np.isin(verdict.kind, (Kind.OK, Kind.INACCURATE))
            role = "library" if isinstance(implementation, str) else "candidate"
            found = dict(kind=np.where(measured, "", kinds), ulp=np.fmax(verdict.ulp, 0))
            who = dict(impl=name, role=role, dtype=x.dtype.name)
            points.append(pd.DataFrame(who | dict(x=x.astype(np.float64)) | found))
    frame = pd.concat(points, ignore_index=True)
    ax = style.axes(width=8.4, height=errors.height(frame))
    errors.draw(ax, frame, "size" if log_x else "input", title, xlabel)


def _widths(count: int) -> np.ndarray:
    """Earlier lines are wider, so that one still shows where a later one lies exactly on it."""
    return np.linspace(1.2, min(3.4, 0.4 + count), count)[::-1]


def plot_lines(
    data: Any, *, title: str, x: str, y: str, log_x: bool = False, log_y: bool = False
) -> None:
    """A line for each column of a DataFrame, over its index. NaN and inf are marked above."""
    frame = pd.DataFrame(data).astype(np.float64)
    ax = style.axes()
    marks = _Marks(ax)
    for (column, values), width in zip(frame.items(), _widths(frame.shape[1]), strict=True):
        name = str(column)
        finite = values.where(np.isfinite(values))
        dots = ".-" if len(frame) <= _MOST_DOTS else "-"
        ax.plot(finite, dots, color=style.colour(name), linewidth=width, label=style.plain(name))
        marks.add(frame.index[np.isnan(values)], "x", name, "NaN")
        marks.add(frame.index[np.isinf(values)], "^", name, "inf")
    ax.set_xscale("log" if log_x else "linear")
    if log_y and (frame > 0).any(axis=None):
        # A log axis has no 0, and an error of exactly 0 is worth seeing.
        if (frame == 0).any(axis=None):
            smallest = frame[frame > 0].min(axis=None)
            ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))
            ax.set_ylim(bottom=0)
        else:
            ax.set_yscale("log")
    else:  # without 0 in view, a trifling change would fill the plot
        ax.axhline(0, color=style.FAINT, zorder=0)
    marks.finish(title, x, y)


class _Marks:
    """Rows of marks above a plot, for results that have no place on its axis."""

    def __init__(self, ax: "Axes") -> None:
        self._ax = ax
        self._rows = 0

    def add(self, x: Any, marker: str, name: str, what: str) -> None:
        if len(x) == 0:
            return
        self._rows += 1
        self._ax.plot(
            x,
            np.full(len(x), 1 + _STRIP * (self._rows - 0.3)),
            linestyle="none",
            marker=marker,
            markersize=5,
            color=style.colour(name),
            label=style.plain(f"{name}: {what}"),
            transform=self._ax.get_xaxis_transform(),
            clip_on=False,
        )

    def finish(self, title: str, x: str, y: str) -> None:
        style.label(self._ax, "", x, y)
        style.legend(self._ax)
        _headline(self._ax.figure, title)


def plot_outcomes(data: Any, *, title: str, x: str, y: str = "") -> None:
    """A grid from a DataFrame whose cells are "ok" or a kind of divergence, as `outcome` gives."""
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    frame = pd.DataFrame(data)
    colours = {"ok": _RIGHT, **style.KIND_COLOURS}
    figure, ax = style.figure(height=1.4 + 0.3 * len(frame))
    cells = [[to_rgb(colours[cell]) for cell in row] for row in frame.to_numpy()]
    ax.pcolormesh(np.array(cells), edgecolors="white", linewidth=1.5 if frame.shape[1] < 40 else 0)
    ax.invert_yaxis()
    step = -(-frame.shape[1] // 16)
    columns = [style.plain(str(name)) for name in frame.columns[::step]]
    ax.set_xticks(np.arange(0, frame.shape[1], step) + 0.5, columns)
    ax.set_yticks(np.arange(len(frame)) + 0.5, [style.plain(str(name)) for name in frame.index])
    ax.tick_params(length=0, labelsize=9)
    ax.spines[:].set_visible(False)
    if frame.shape[1] <= _MOST_CELLS_WITH_WORDS:
        for (row, column), cell in np.ndenumerate(frame.to_numpy()):
            ink = style.GOOD if cell == "ok" else "white"
            ax.text(column + 0.5, row + 0.5, cell, ha="center", va="center", size=8, color=ink)
    else:
        present = dict.fromkeys(frame.to_numpy().flat)
        style.legend(ax, handles=[Patch(color=colours[kind], label=kind) for kind in present])
    style.label(ax, "", x, y)
    _headline(figure, title)


def plot_matrices(matrices: Mapping[str, np.ndarray], *, title: str) -> None:
    """Matrices side by side on one colour scale. NaN is a red cross, and inf an orange triangle."""
    from matplotlib.ticker import MaxNLocator

    values = [np.atleast_2d(matrix).astype(np.float64) for matrix in matrices.values()]
    finite = np.concatenate([matrix[np.isfinite(matrix)] for matrix in values])
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    widths = [matrix.shape[1] for matrix in values]
    height = 1.2 + min(3.0, 6.6 * max(map(len, values)) / sum(widths))
    figure, axes = style.figure(height=height, ncols=len(values), width_ratios=widths)
    for ax, name, matrix in zip(np.atleast_1d(axes), matrices, values, strict=True):
        # The darkest colours are left out, so that black numbers can be read on every cell.
        ax.imshow(matrix, cmap="YlGnBu", vmin=low, vmax=high + 0.7 * (high - low))
        _mark_cells(ax, np.isnan(matrix), "spurious_nan")
        _mark_cells(ax, np.isinf(matrix), "spurious_inf")
        if matrix.size <= _MOST_CELLS_WITH_NUMBERS and np.all(matrix == np.round(matrix)):
            for (row, column), value in np.ndenumerate(matrix):
                ax.text(column, row, f"{value:g}", ha="center", va="center", size=8)
        ax.set_title(style.plain(name), fontsize=10, color=style.INK)
        ax.set_xlabel("column", fontsize=9)
        ax.tick_params(labelsize=8)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    figure.axes[0].set_ylabel("row", fontsize=9)
    _headline(figure, title)


def plot_points(clouds: Mapping[str, np.ndarray], *, title: str) -> None:
    """Arrays of (x, y) rows, side by side on equal scales."""
    figure, axes = style.figure(height=3.2, ncols=len(clouds), sharex=True, sharey=True)
    for ax, (name, points) in zip(np.atleast_1d(axes), clouds.items(), strict=True):
        style.axes(ax).plot(*points.T, ".", markersize=4, color=style.colour(name))
        ax.set_title(style.plain(name), fontsize=10, color=style.INK)
        ax.set(xlabel="x", aspect="equal")
    figure.axes[0].set_ylabel("y")
    _headline(figure, title)


def _mark_cells(ax: "Axes", where: np.ndarray, kind: str) -> None:
    rows, columns = np.nonzero(where)
    ax.plot(columns, rows, style.KIND_MARKERS[kind], color=style.KIND_COLOURS[kind], mew=1.5, ms=5)


def _headline(figure: Any, title: str) -> None:
    """Over the whole figure, clear of the marks and panel titles above its axes."""
    look = dict(fontsize=11, fontweight="bold", color=style.INK)
    figure.suptitle(style.plain(fill(title, 80)), x=0.01, ha="left", **look)
