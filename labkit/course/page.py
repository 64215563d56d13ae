"""A lesson's opening line, and its own tables."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import pandas as pd
from IPython import get_ipython

from labkit import skips, vendors
from labkit.devices import choice, context
from labkit.display.tables import Table, paragraph


@dataclass(frozen=True, repr=False)
class Note:
    """A sentence or a few, shown as text."""

    text: str
    tint: str | None = None

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        body = paragraph(self.text, self.tint)
        return f'<div style="white-space:pre-wrap">{body}</div>'


def start(*libraries: str) -> Note:
    """Say where the kernels will run, and which of the lesson's libraries can."""
    on_gpu = context.resolve() == "gpu"
    sentences = [f"Kernels run on {choice.gpu_name() if on_gpu else 'the CPU, from their PTX'}."]
    present, absent = [], []
    for name in libraries:
        vendor = vendors.choose(name)
        if reason := vendor.unavailable():
            skips.note(name, reason)
            absent.append(name)
        else:
            present.append(f"{name} {vendor.version()}")
    if present:
        sentences.append(f"Beside them: {', '.join(present)}.")
    if absent:
        sentences.append(f"Cannot run here: {', '.join(absent)}.")
    return Note(" ".join(sentences), "muted")


def needs(*packages: str) -> Note:
    """Say what is running where. Without one of `packages`, every later cell is skipped."""
    missing = [name for name in packages if not find_spec(name)]
    if not missing:
        versions = ", ".join(f"{name} {version(name)}" for name in packages)
        return Note(f"{start().text} With {versions}.", "muted")
    for name in missing:
        skips.note(name, f"{name} is not installed: pip install {name}")
    names = " and ".join(missing)
    get_ipython().input_transformers_post.append(lambda _: [f"print('Skipped: no {names}.')\n"])
    remedy = f"To run it, pip install {' '.join(missing)}, and restart the kernel."
    return Note(
        f"The rest of this notebook is skipped, since it needs {names}. {remedy}", "caution"
    )


def table(data: Any, caption: str = "", *, bad: Callable[[Any], bool] | None = None) -> Table:
    """Anything that makes a DataFrame, with no float hidden. Cells that are `bad` are tinted.

    An index of labels becomes the first column.
    """
    frame = pd.DataFrame(data)
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis(["\n".join(map(str, name)) for name in frame.columns], axis=1)
    tints = {
        (row, str(name)): "bad"
        for name, column in frame.items()
        for row, value in enumerate(column.to_numpy())
        if bad and bad(value)
    }
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names])
    return Table(frame, caption, tints, star=True)
