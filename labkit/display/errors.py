"""Error plotted over the input's value or length, under lanes that mark each divergence."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit import floats
from labkit.display import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 120  # points across the plot; each shows the worst of the inputs under it
_MARK_COLUMNS = 60
_EXACT = 0.01  # errors below this are drawn at it, since a log axis has no zero
_LANE_INCHES = 0.17
_CURVE_INCHES = 2.0
_MOST_LANES = 14
_INF, _NAN = 1.07, 1.2  # their places, where the finite values span -1 to 1
_LINEAR_RANGE = 1e6


def height(points: pd.DataFrame) -> float:
    """In inches, for a panel that is to hold `points`."""
    return 2.9 + _LANE_INCHES * min(len(_lanes(points)), _MOST_LANES)


def draw(ax: "Axes", points: pd.DataFrame, over: str, title: str, argument: str) -> None:
    """Draw one dtype's `points`: impl, role, dtype, x, kind ("" for a measured error) and ulp.

    They are drawn `over` "length", "size" (a log axis that just holds them) or else by value.
    """
    x = points["x"].to_numpy(float)
    if over == "length":
        place, x_label = _length_axis(ax, x)
    elif over == "size":
        place, x_label = _size_axis(ax, x), argument
    else:
        place, x_label = _value_axis(ax, points, argument)
    points = points.assign(place=place)
    measured = points[points["kind"] == ""]
    top = _top_decade(measured, floats.format_of(points["dtype"].iloc[0]))
    clipped = bool((measured["ulp"] > 10.0**top).any())
    measured = measured.assign(ulp=measured["ulp"].clip(_EXACT, 10.0**top))
    roles = points.groupby("impl", sort=False)["role"].first()
    for order, (impl, role) in enumerate(roles.items()):
        # Each candidate is drawn smaller than the one before, so that equal errors both show.
        size = max(5.2 - 1.2 * order, 2.8) if role == "candidate" else 2.2
        _draw_errors(ax, str(impl), measured[measured["impl"] == impl], size, over == "length")
    lanes_share = _draw_lanes(ax, _lanes(points))
    _scale_errors(ax, top, clipped, lanes_share)
    style.legend(ax, top=1 - lanes_share, markerscale=1.4)
    style.label(ax, title, x_label, "worst error (ULP)")


def _top_decade(measured: pd.DataFrame, form: floats.Format) -> int:
    """Where the axis ends: a library's wild error must not flatten the candidates' curves."""
    under_test = measured.loc[measured["role"] == "candidate", "ulp"]
    every_bit_wrong = 2.0 ** (form.precision + 2)
    limit = max(100, 10 * under_test.max()) if len(under_test) else np.inf
    worst = measured["ulp"].to_numpy(float).max(initial=1)
    return int(np.ceil(np.log10(min(worst, limit, every_bit_wrong))))


def _length_axis(ax: "Axes", lengths: np.ndarray) -> tuple[np.ndarray, str]:
    powers = np.log2(np.maximum(lengths, 1))
    top = max(int(np.ceil(powers.max())), 1)
    ticks = range(int(powers.min()), top + 1, 1 if top - powers.min() <= 9 else 2)
    ax.set_xticks(ticks, [f"{2**power:,}" for power in ticks])
    return powers, "length of the input"


def _size_axis(ax: "Axes", x: np.ndarray) -> np.ndarray:
    """Mirrored about a gap, if `x` has both signs."""
    sizes = np.abs(x[np.isfinite(x) & (x != 0)])
    low, high = np.log10([sizes.min(), sizes.max()])
    signs = np.unique(np.sign(x[x != 0]))

    def place_of(values: np.ndarray) -> np.ndarray:
        decades = np.log10(np.clip(np.abs(values), sizes.min(), sizes.max())) - low
        return np.sign(values) * (decades + (high - low) / 6)

    step = np.ceil((high - low) * len(signs) / 7)
    ticks = 10 ** (step * np.arange(np.floor(low / step), high / step + 1))
    if high - low < 2:
        ticks = np.outer(ticks, [1, 3]).ravel()
    ticks = np.outer(signs, ticks[(ticks >= sizes.min()) & (ticks <= sizes.max())]).ravel()
    ax.set_xticks(place_of(ticks), [f"{tick:g}" for tick in ticks])
    return place_of(x)


def _value_axis(ax: "Axes", points: pd.DataFrame, argument: str) -> tuple[np.ndarray, str]:
    x = points["x"].to_numpy(float)
    sizes = np.abs(x[x != 0])
    if np.isfinite(x).all() and (not sizes.size or sizes.max() / _LINEAR_RANGE <= sizes.min()):
        return x, argument
    form = floats.format_of(points["dtype"].iloc[0])

    def place_of(values: Any) -> np.ndarray:
        ordinals = floats.ordinal(floats.round_to(values, form.dtype))
        return ordinals / floats.ordinal(np.asarray(form.max, form.dtype))

    decade = 10.0 ** round(np.log10(form.max) / 2)
    values = [-decade, -1, -1 / decade, 0, 1 / decade, 1, decade]
    ax.set_xticks(
        [-_INF, *place_of(values), _INF, _NAN],
        ["-inf", *(f"{value:g}" for value in values), "inf", "nan"],
    )
    ax.set_xlim(-_INF - 0.05, _NAN + 0.05)
    place = np.select([np.isnan(x), np.isinf(x)], [_NAN, np.sign(x) * _INF], place_of(x))
    return place, f"{argument} (each {form.name} value gets the same width)"


def _columns(place: pd.Series, ax_span: float, count: int) -> pd.Series:
    return (place * (count / (ax_span or 1))).round()


def _draw_errors(ax: "Axes", impl: str, curve: pd.DataFrame, size: float, joined: bool) -> None:
    span = curve["place"].max() - curve["place"].min()
    worst = curve.loc[curve.groupby(_columns(curve["place"], span, _COLUMNS))["ulp"].idxmax()]
    ax.plot(
        worst["place"],
        worst["ulp"],
        linestyle="-" if joined else "none",
        linewidth=size / 3,
        marker="o",
        markersize=size,
        markeredgewidth=0,
        color=style.colour(impl),
        label=f" {style.plain(impl)}",  # matplotlib hides a label that starts with an underscore
    )


def _lanes(points: pd.DataFrame) -> list[pd.DataFrame]:
    """A lane for each implementation and kind, or for each implementation if that is too many."""
    diverged = points[points["kind"] != ""]
    lanes = diverged.groupby(["impl", "kind"], sort=False)
    return [
        lane
        for _, lane in (
            lanes if len(lanes) <= _MOST_LANES else diverged.groupby("impl", sort=False)
        )
    ]


def _draw_lanes(ax: "Axes", lanes: list[pd.DataFrame]) -> float:
    """Mark the divergences along the top. Returns the share of the height that this took."""
    if not lanes:
        return 0.0
    inches = _LANE_INCHES * (min(len(lanes), _MOST_LANES) + 0.4)
    share = inches / (inches + _CURVE_INCHES)
    low, high = ax.get_xlim()
    for number, lane in enumerate(lanes):
        level = 1 - share * (number + 0.7) / (len(lanes) + 0.4)
        impl, kinds = lane["impl"].iloc[0], lane["kind"].unique()
        name = f"{impl}: {kinds[0]}" if len(kinds) == 1 else f"{impl}: {len(kinds)} kinds"
        colour = style.colour(impl)
        ax.text(
            1.02,
            level,
            style.plain(name),
            color=colour,
            size=9,
            va="center",
            transform=ax.transAxes,
        )
        for kind, marks in lane.groupby("kind", sort=False):
            columns = _columns(marks["place"], high - low, _MARK_COLUMNS)
            places = marks.groupby(columns)["place"].first()
            style.mark_off_scale(ax, places, str(kind), colour, level=level)
    ax.fill_between([0, 1], 1 - share, 1, transform=ax.transAxes, color="#f3f4f6", lw=0, zorder=0)
    return share


def _scale_errors(ax: "Axes", top: int, clipped: bool, lanes_share: float) -> None:
    bottom = np.log10(_EXACT)
    margin = 0.05 * (top - bottom)
    height = (top - bottom + 2 * margin) / (1 - lanes_share)
    ax.set_yscale("log")
    ax.set_ylim(10 ** (bottom - margin), 10 ** (bottom - margin + height))
    powers = np.arange(top, -1, -max(1, -(-top // 5)))[::-1]
    names = [f"{10**power:,}" if power < 4 else f"1e{power}" for power in powers.tolist()]
    names[-1] = "≥" * clipped + names[-1]
    ax.set_yticks([_EXACT, *10.0**powers], [f"≤{_EXACT}", *names])
    ax.minorticks_off()
