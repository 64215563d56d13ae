"""The largest magnitude along a model, against the limit of its dtype."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit.display import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TICKS = 16
_USES = 4
_LONGEST_NAME = 22
_DECADES_BELOW_ONE = 6
_COLOURS = ("#0969da", "#7f8fa6", "#9c8ac9", "#5aa9a2")  # from the narrowest dtype


def draw(points: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """`points` is a trace's `magnitudes`."""
    ax = style.axes(ax, 8.4, 4.2)
    largest = points["largest"].to_numpy()
    is_drawn = np.isfinite(largest) & (largest > 0)
    limits = points.groupby("dtype")["limit"].first().sort_values()
    for n, dtype in enumerate(limits.index):
        at = np.flatnonzero(is_drawn & (points["dtype"] == dtype))
        ax.plot(at, largest[at], ".", color=_COLOURS[n % len(_COLOURS)], label=dtype, markersize=5)
    joined = np.flatnonzero(largest != 0)  # The line breaks at NaN and infinity.
    ax.plot(joined, largest[joined], color=style.MUTED, linewidth=0.4, zorder=1)
    limit = min(limits.iloc[0], 1e300)  # matplotlib's own arithmetic would overflow
    ax.axhline(limit, color=style.BAD, linestyle="--", label=f"{limits.index[0]}'s limit")
    for name, kind, at in (
        ("inf", "spurious_inf", np.flatnonzero(np.isinf(largest))),
        ("NaN", "spurious_nan", np.flatnonzero(np.isnan(largest))),
    ):
        if at.size:
            style.mark_off_scale(ax, at, kind, style.KIND_COLOURS[kind], name)
    if (backward := points["backward"].to_numpy()).any():
        shade: dict[str, Any] = {"color": style.FAINT, "alpha": 0.6, "step": "mid", "linewidth": 0}
        shade |= {"where": backward, "transform": ax.get_xaxis_transform(), "label": "backward"}
        ax.fill_between(np.arange(len(points)), 0, 1, **shade)
    low = max(np.log10(largest[is_drawn].min(initial=1)), -_DECADES_BELOW_ONE)
    high = min(np.log10(largest[is_drawn].max(initial=limit)), 300)
    span = max(high - low, 1)
    ax.set_yscale("log")
    ax.set_ylim(10 ** (low - span / 20), 10 ** min(high + span / 7, 305))
    _name_places(ax, points)
    style.label(ax, _headline(points), "ops, in order", "largest magnitude")
    style.legend(ax)
    return ax


def _name_places(ax: "Axes", points: pd.DataFrame) -> None:
    """A tick where a module begins, as far as there is room."""
    names = np.where(points["where"] != "", points["where"], "line " + points["line"].astype(str))
    starts = [0, *np.flatnonzero(names[1:] != names[:-1]) + 1]
    # A model's own ops, or one norm, may come between all of its layers, and would name nothing.
    uses = Counter(names[starts])
    rare = [start for start in starts if uses[names[start]] <= _USES]
    ticks: list[int] = []
    for start in rare or starts:
        if not ticks or start - ticks[-1] >= len(names) / _TICKS:
            ticks.append(int(start))
    stems = {name.partition(".")[0] for name in names[ticks] if name.count(".") > 2}
    shared = f"{stems.pop()}." if len(stems) == 1 else ""  # such as "transformer."
    short = (_shortened(name.removeprefix(shared)) for name in names[ticks])
    ax.set_xticks(ticks, map(style.plain, short), rotation=35, ha="right", rotation_mode="anchor")


def _shortened(path: str) -> str:
    """Its start says how deep in the model it is."""
    return path if len(path) <= _LONGEST_NAME else f"{path[: _LONGEST_NAME - 1]}…"


def _headline(points: pd.DataFrame) -> str:
    share = (points["largest"] / points["limit"]).to_numpy()
    special = np.flatnonzero(~np.isfinite(share))
    row = points.iloc[special[0] if special.size else share.argmax()]
    op = f"{row['op'].partition('.')[2]}{' (backward)' * bool(row['backward'])}"
    place = f"{op} in {row['where']}" if row["where"] else f"{op} at line {row['line']}"
    if special.size:
        return f"{place} gives the first {'NaN' if np.isnan(row['largest']) else 'infinity'}"
    reach = f"{row['largest']:.3g}, of {row['dtype']}'s {row['limit']:.5g}"
    return f"{place} comes nearest to its limit: {reach}"
