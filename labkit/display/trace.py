"""A trace as a table of events, and as the user's source with the lines at fault marked."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

import pandas as pd

from labkit.display.tables import TINTS, Table, paragraph
from labkit.ptx import Finding, Watched
from labkit.ptx.observers.findings import file_name

_NOTHING_SEEN = (
    "Nothing was traced: no kernel was launched in the block, and no torch op ran. NumPy, JAX and "
    "other threads are not seen, nor torch if it was imported inside the block."
)
_CLEAR_OF_KERNELS = (
    "No NaN, infinity or flushed subnormal that a kernel made or lost reached an output, and there "
    "was no race and no uninitialised value."
)
_CLEAR_OF_OPS = "No torch op made or lost a NaN or an infinity that mattered."
_NAMED = 5
_MOST_ROWS = 30
_CONTEXT = 2  # lines on each side of a marked one


@dataclass
class Coverage:
    """What was traced, and what could not be."""

    launches: Counter[str] = field(default_factory=Counter)  # by kernel
    ops: int = 0
    backward_ops: int = 0
    gaps: dict[str, None] = field(default_factory=dict)  # a sentence for each
    unread: dict[str, None] = field(default_factory=dict)  # ops on sparse tensors and the like
    was_cut_short: bool = False

    def add(self, launch: Sequence[Watched]) -> None:
        """One launch, as each observer saw it."""
        kernel = launch[0].kernel
        self.launches[kernel] += 1
        if not launch[0].finished:
            self.gaps[f"A launch of {kernel} stopped early, and was traced only that far."] = None
        self.gaps |= {f"In {kernel}, {seen.unchecked}.": None for seen in launch if seen.unchecked}


class Story(NamedTuple):
    events: Sequence[Finding]
    given: Sequence[Finding]  # where a NaN from outside was first used
    coverage: Coverage


def _table(events: Sequence[Finding], with_source: bool) -> Table:
    rows = [
        {
            "#": number,
            "event": event.event,
            "where": event.where,
            "instruction": event.site.instruction,
            "operands": event.operands,
            "line": str(event.site),
            **({"source": event.site.source} if with_source else {}),
        }
        for number, event in enumerate(events[:_MOST_ROWS], 1)
    ]
    frame = pd.DataFrame(rows)
    notes = [f"`events` has {len(events) - _MOST_ROWS:,} more."] * (len(events) > _MOST_ROWS)
    shown = frame if any(event.where for event in events) else frame.drop(columns="where")
    return Table(shown, tints={(0, "event"): "bad"}, notes=tuple(notes))


def _remarks(story: Story) -> Iterator[tuple[str, str | None]]:
    """The paragraphs under the table, each with its tint. Only whole work gets the all-clear."""
    events, given, seen = story
    for number, event in enumerate(events[:_MOST_ROWS], 1):
        yield from [(f"{number}. {event.message}", None)] * bool(event.message)
    gaps = [
        f"A NaN came from outside the trace, in the data or the weights. It was first used by "
        f"{one.site.instruction} at {', in '.join(filter(None, (str(one.site), one.where)))}."
        for one in given[:_NAMED]
    ]
    gaps += seen.gaps
    if seen.unread:
        gaps.append(f"The tensors of {_some(list(seen.unread))} could not be looked into.")
    if seen.was_cut_short and not seen.gaps:
        gaps.append("The block ended in an error, and was traced only that far.")
    yield from ((gap, "bad") for gap in gaps)
    parts = []
    if count := seen.launches.total():
        launches = "1 launch" if count == 1 else f"{count:,} launches"
        parts.append(f"{launches} of {_some(list(seen.launches))}, on the CPU")
    if seen.ops:
        backward = f" ({seen.backward_ops:,} in backward)" * bool(seen.backward_ops)
        parts.append(f"{seen.ops:,} torch op{'s' * (seen.ops > 1)}{backward}")
    if parts and not events and not gaps:
        clear = [_CLEAR_OF_KERNELS] * bool(count) + [_CLEAR_OF_OPS] * bool(seen.ops)
        yield " ".join(clear), "good"
    yield f"Traced {', and '.join(parts)}." if parts else _NOTHING_SEEN, "muted"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return ", ".join(names[:_NAMED]) + more


def as_text(story: Story) -> str:
    table = [repr(_table(story.events, with_source=True))] if story.events else []
    return "\n".join(table + [text for text, _ in _remarks(story)])


def as_html(story: Story) -> str:
    marks: dict[tuple[str, str], dict[int, list[str]]] = {}
    for number, event in enumerate(story.events[:_MOST_ROWS], 1):
        for site in dict.fromkeys(filter(None, (event.site, event.other))):
            lines = marks.setdefault((site.path, site.file_text), {})
            lines.setdefault(site.line, []).append(f"{number} {event.event}")
    table = _table(story.events, with_source=False)._repr_html_() if story.events else ""
    remarks = (paragraph(text, tint) for text, tint in _remarks(story))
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
    return paragraph(file_name(path), "muted") + listing
