"""What every plot shares: its frame, its colours, and its marks for NaN and infinity."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK = "#24292f"
MUTED = "#6e7781"
FAINT = "#e4e7eb"
BAD = "#cf222e"
GOOD = "#1a7f37"
CAUTION = "#bf8700"

# Libraries are drawn in quiet colours, so that the code under test stands out.
_colours = {
    "numpy": "#4d77cf",
    "openblas": "#7f8fa6",
    "torch": "#c98a5e",
    "torch-cuda": "#8c564b",
    "jax": "#9c8ac9",
    "cupy": "#5aa9a2",
    "cublas": "#8fae3f",
    "cudnn": "#566b2f",
    "cub": "#3f8f6b",
    "triton": "#6f7fb8",
}
_LIBRARY_COUNT = len(_colours)
_OTHER_COLOURS = (
    *("#d55e00", "#009e73", "#b5179e", "#b58500", "#0091c2"),
    *("#5b2a86", "#ef6f9b", "#1b3a6b", "#6b8e00", "#444444"),
)

# A matplotlib marker for each kind of divergence. NaNs are crosses, infinities are triangles.
KIND_MARKERS = {
    "spurious_nan": "x",
    "lost_nan": "X",
    "spurious_inf": "^",
    "lost_inf": "v",
    "zero_sign": "d",
    "flushed": "s",
    "inaccurate": "o",
    "wrong_index": "P",
    "wrong_dtype": "h",
    "wrong_shape": "p",
    "wrong_container": "H",
    "raised": "*",
    "race": "<",
    "uninitialised": "1",
    "index_overflow": ">",
}

KIND_COLOURS = {
    "spurious_nan": "#cf222e",
    "lost_nan": "#b5179e",
    "spurious_inf": "#e36209",
    "lost_inf": "#8250df",
    "zero_sign": "#1b7c83",
    "flushed": "#0969da",
    "inaccurate": "#d4a72c",
    "wrong_index": "#8c564b",
    "wrong_dtype": "#57606a",
    "wrong_shape": "#57606a",
    "wrong_container": "#57606a",
    "raised": "#24292f",
    "race": "#a40e26",
    "uninitialised": "#6639ba",
    "index_overflow": "#953800",
}


def colour(implementation: str) -> str:
    """The colour of an implementation: fixed for a library, else kept from its first use."""
    if implementation not in _colours:
        given_out = len(_colours) - _LIBRARY_COUNT
        _colours[implementation] = _OTHER_COLOURS[given_out % len(_OTHER_COLOURS)]
    return _colours[implementation]


def figure(width: float = 7.6, height: float = 3.4, **subplots: Any) -> tuple["Figure", Any]:
    """`plt.subplots` on opaque white, which reads in a dark theme too, and makes a small PNG."""
    import matplotlib.pyplot as plt

    return plt.subplots(
        figsize=(width, height), dpi=96, facecolor="white", layout="constrained", **subplots
    )


def axes(ax: "Axes | None" = None, width: float = 7.6, height: float = 3.4) -> "Axes":
    """`ax`, or the axes of a new figure, with a light frame and grid."""
    if ax is None:
        _, ax = figure(width, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=9)
    ax.grid(color=FAINT, linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def plain(text: str) -> str:
    """`text` as matplotlib must be given it, to draw dollar signs and not mathematics."""
    return text.replace("$", r"\$")


def label(ax: "Axes", title: str, x: str = "", y: str = "") -> None:
    """Give `ax` a title that states the finding, and name its axes."""
    ax.set_title(plain(fill(title, 74)), loc="left", fontsize=11, fontweight="bold", color=INK)
    ax.set_xlabel(plain(x), fontsize=10, color=INK)
    ax.set_ylabel(plain(y), fontsize=10, color=INK)


def legend(ax: "Axes", top: float = 1, **options: Any) -> None:
    """A legend to the right of `ax`, where it hides no point."""
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, top), frameon=False, fontsize=9, **options)


def mark_off_scale(
    ax: "Axes", x: Any, kind: str, color: str, label: str | None = None, level: float = 0.97
) -> None:
    """Mark results that have no error to plot, such as NaN and inf, along the top of `ax`."""
    ax.plot(
        x,
        [level] * len(x),
        linestyle="none",
        marker=KIND_MARKERS[kind],
        markersize=5,
        color=color,
        label=label,
        transform=ax.get_xaxis_transform(),
    )
