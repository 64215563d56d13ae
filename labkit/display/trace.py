"""A trace as a table of events, and as the user's source with the lines at fault marked."""

from collections.abc import Sequence
from html import escape
from pathlib import PurePath

import pandas as pd

from labkit.display.tables import TINTS, Table, paragraph
from labkit.ptx.observers.tracing import Event

_NOTHING = "No NaN, infinity or flushed subnormal that a kernel made or lost reached an output."
_CONTEXT = 2  # lines on each side of a marked one


def _table(events: Sequence[Event], with_source: bool) -> Table:
    rows = [
        {
            "#": number,
            "event": event.event,
            "instruction": event.instruction,
            "operands": event.operands,
            "where": f"{PurePath(event.path).name} line {event.line}",
            **({"source": event.source} if with_source else {}),
        }
        for number, event in enumerate(events, 1)
    ]
    return Table(pd.DataFrame(rows), tints={(0, "event"): "bad"})


def as_text(events: Sequence[Event]) -> str:
    return repr(_table(events, with_source=True)) if events else _NOTHING


def as_html(events: Sequence[Event]) -> str:
    if not events:
        return paragraph(_NOTHING, "good")
    marks: dict[tuple[str, str], dict[int, list[str]]] = {}
    for number, event in enumerate(events, 1):
        lines = marks.setdefault((event.path, event.file_text), {})
        lines.setdefault(event.line, []).append(f"{number} {event.event}")
    listings = (_listing(path, text, lines) for (path, text), lines in marks.items() if text)
    return _table(events, with_source=False)._repr_html_() + "".join(listings)


def _listing(path: str, text: str, marks: dict[int, list[str]]) -> str:
    rows, previous = [], None
    for number, line in enumerate(text.rstrip().split("\n"), 1):
        if all(abs(number - marked) > _CONTEXT for marked in marks):
            continue
        if previous not in (None, number - 1):
            rows.append("<div>   ⋮</div>")
        previous = number
        code = escape(f"{number:4}  {line.rstrip()}")
        if number in marks:
            label = escape(", ".join(marks[number]))
            rows.append(f'<div style="{TINTS["bad"]}">{code}  <b>◀ {label}</b></div>')
        else:
            rows.append(f"<div>{code}</div>")
    listing = f'<pre style="margin:0 0 .5em;white-space:pre-wrap">{"".join(rows)}</pre>'
    return paragraph(PurePath(path).name, "muted") + listing
