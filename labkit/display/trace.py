"""A trace as a table of events, and as the user's source with the lines at fault marked."""

from collections.abc import Sequence
from html import escape
from pathlib import PurePath

import pandas as pd

from labkit.display.tables import TINTS, Table, paragraph
from labkit.ptx import Finding, Watched

Launches = Sequence[Sequence[Watched]]  # each as every observer saw it

_NO_LAUNCH = (
    "Nothing was traced: no kernel was launched in the block. Calls to libraries, and launches "
    "from other threads, are not seen."
)
_NOTHING = (
    "No NaN, infinity or flushed subnormal that a kernel made or lost reached an output, and there "
    "was no race and no uninitialised value."
)
_NAMED_KERNELS = 5
_CONTEXT = 2  # lines on each side of a marked one


def _table(events: Sequence[Finding], with_source: bool) -> Table:
    rows = [
        {
            "#": number,
            "event": event.event,
            "instruction": event.site.instruction,
            "operands": event.operands,
            "where": str(event.site),
            **({"source": event.site.source} if with_source else {}),
        }
        for number, event in enumerate(events, 1)
    ]
    return Table(pd.DataFrame(rows), tints={(0, "event"): "bad"})


def _remarks(events: Sequence[Finding], launches: Launches) -> list[tuple[str, str | None]]:
    """The paragraphs under the table, each with its tint. Only whole launches get the all-clear."""
    if not launches:
        return [(_NO_LAUNCH, "muted")]
    gaps = [
        f"A launch of {seen.kernel} stopped early, and was traced only that far."
        for seen, *_ in launches
        if not seen.finished
    ]
    gaps += [f"In {x.kernel}, {x.unchecked}." for launch in launches for x in launch if x.unchecked]
    remarks = [
        (f"{n}. {event.message}", None) for n, event in enumerate(events, 1) if event.message
    ]
    remarks += [(gap, "bad") for gap in dict.fromkeys(gaps)]
    if not events and not gaps:
        remarks.append((_NOTHING, "good"))
    kernels = list(dict.fromkeys(seen.kernel for seen, *_ in launches))
    names = ", ".join(kernels[:_NAMED_KERNELS])
    if len(kernels) > _NAMED_KERNELS:
        names += f" and {len(kernels) - _NAMED_KERNELS} more"
    count = "1 launch" if len(launches) == 1 else f"{len(launches):,} launches"
    return [*remarks, (f"Traced {count} of {names}, on the CPU.", "muted")]


def as_text(events: Sequence[Finding], launches: Launches) -> str:
    table = [repr(_table(events, with_source=True))] if events else []
    return "\n".join(table + [text for text, _ in _remarks(events, launches)])


def as_html(events: Sequence[Finding], launches: Launches) -> str:
    marks: dict[tuple[str, str], dict[int, list[str]]] = {}
    for number, event in enumerate(events, 1):
        for site in dict.fromkeys(filter(None, (event.site, event.other))):
            lines = marks.setdefault((site.path, site.file_text), {})
            lines.setdefault(site.line, []).append(f"{number} {event.event}")
    table = _table(events, with_source=False)._repr_html_() if events else ""
    remarks = (paragraph(text, tint) for text, tint in _remarks(events, launches))
    listings = (_listing(path, text, lines) for (path, text), lines in marks.items() if text)
    return "".join([table, *remarks, *listings])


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
