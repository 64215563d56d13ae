"""Tables that read as text and as HTML, in a light or a dark theme, and hide no float."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

import pandas as pd

from labkit.display.values import text

__all__ = ["TINTS", "Table", "paragraph", "records", "text"]

# Styles are inline, because JupyterLab drops <style> from a notebook that is not yet trusted.
# Backgrounds are translucent and text keeps the theme's colour, so that both themes read.
TINTS = {
    "bad": "background-color:rgba(229,57,53,.24)",
    "caution": "background-color:rgba(255,179,0,.24)",
    "good": "background-color:rgba(46,160,67,.20)",
    "muted": "opacity:.62",
}
_UNBROKEN = 12  # characters in a name that is kept on one line


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows as dicts. pandas's own `to_dict` would widen each float32 to a Python float."""
    columns = [column.to_numpy() for _, column in frame.items()]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def paragraph(sentence: str, tint: str | None = None, bold: bool = False) -> str:
    """One escaped line of HTML."""
    styles = ["margin:.4em 0"]
    if tint:
        styles.append(TINTS[tint])
    if tint and tint != "muted":
        styles.append("padding:.3em .6em")
    body = f"<b>{_escaped(sentence)}</b>" if bold else _escaped(sentence)
    return f'<div style="{";".join(styles)}">{body}</div>'


@dataclass(frozen=True, repr=False)
class Table:
    """A DataFrame as it is shown. The index is left out.

    `tints` maps (row position, column name) to a key of `TINTS`. The text form stars bad cells
    when `star` is set. `notes` are lines under the table.
    """

    frame: pd.DataFrame
    caption: str = ""
    tints: Mapping[tuple[int, str], str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    star: bool = False

    def _columns(self) -> dict[str, list[str]]:
        # Arrays keep a float32 a float32, where iterating over a Series would widen it.
        return {
            str(name): [text(value) for value in column.to_numpy()]
            for name, column in self.frame.items()
        }

    def __repr__(self) -> str:
        columns = []
        for name, cells in self._columns().items():
            lines = [str(name)]
            for row, cell in enumerate(cells):
                starred = self.star and self.tints.get((row, name)) == "bad"
                lines.append(f"{cell} *" if starred else cell)
            lines = [line.replace("\n", ", ") for line in lines]
            width = max(map(len, lines))
            columns.append([line.ljust(width) for line in lines])
        rows = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        return "\n".join(line for line in (self.caption, *rows, *self.notes) if line)

    def _repr_html_(self) -> str:
        columns = self._columns()
        head = "".join(_cell("th", str(name)) for name in columns)
        rows = []
        for row in range(len(self.frame)):
            cells = (
                _cell("td", column[row], self.tints.get((row, name)))
                for name, column in columns.items()
            )
            rows.append(f"<tr>{''.join(cells)}</tr>")
        caption = paragraph(self.caption, bold=True) if self.caption else ""
        notes = "".join(paragraph(note, "muted") for note in self.notes)
        return (
            f'{caption}<table style="margin:.3em 0;table-layout:auto">'
            f"<thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>{notes}"
        )


def _cell(tag: str, content: str, tint: str | None = None) -> str:
    styles = ["text-align:left", "padding:.4em", *([TINTS[tint]] if tint else [])]
    lines = (" ".join(map(_word, line.split(" "))) for line in content.split("\n"))
    return f'<{tag} style="{";".join(styles)}">{"<br>".join(lines)}</{tag}>'


def _word(word: str) -> str:
    """In a narrow window a cell wraps between words and inside a long name, never in a number."""
    if "-" in word:  # A browser would break 1e-38 at its hyphen.
        return f'<span style="white-space:nowrap">{_escaped(word)}</span>'
    return _escaped(word).replace("_", "_<wbr>") if len(word) > _UNBROKEN else _escaped(word)


def _escaped(content: str) -> str:
    # A span keeps MathJax from reading two dollar signs as a formula.
    return escape(content).replace("\n", "<br>").replace("$", "<span>$</span>")
