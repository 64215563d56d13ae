"""What the GPU libraries answered on a real card, for machines that have none.

While `make gpu-check` runs the lessons, `save` appends each answer to a spool. The check then packs
the spools into one file, which `lookup` reads.
"""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labkit.bundled import recordings_dir
from labkit.vendors.recorded import answers, encoding
from labkit.vendors.recorded.answers import Answer

__all__ = ["FILE_NAME", "SPOOL_VARIABLE", "Answer", "has", "lookup", "save"]

FILE_NAME = "libraries.npz"
SPOOL_VARIABLE = "LABKIT_RECORD_ANSWERS"


def save(
    library: str,
    op: str,
    arrays: Sequence[np.ndarray],
    params: Mapping[str, Any],
    output: np.ndarray,
    version: str,
    want: np.ndarray,
) -> None:
    """Note a GPU library's answer, if the check asked for that. `want` is the right answer."""
    if spool := os.environ.get(SPOOL_VARIABLE):
        key = encoding.key_of(library, op, arrays, params, want)
        answers.append(Path(spool), library, version, key, encoding.encode(output, want))


def has(library: str) -> bool:
    book = _book(recordings_dir() / FILE_NAME)
    return book is not None and library in book.versions


def lookup(
    library: str,
    op: str,
    arrays: Sequence[np.ndarray],
    params: Mapping[str, Any],
    want: np.ndarray,
) -> Answer | None:
    """The recorded answer to exactly this call, or None."""
    book = _book(recordings_dir() / FILE_NAME)
    if book is None:
        return None
    return book.find(library, encoding.key_of(library, op, arrays, params, want), want)


@functools.cache
def _book(path: Path) -> answers.Book | None:
    if not path.is_file():
        return None
    book = answers.Book(path)
    return book if book.card else None
