"""The check under an exercise."""

from collections.abc import Iterator
from contextlib import contextmanager

from IPython.display import display

from labkit.course.page import Note
from labkit.errors import LabkitError

SOLVED = "Solved."
UNSOLVED = "Not yet."


@contextmanager
def check() -> Iterator[None]:
    """Show whether the assertions inside hold, and if not, why. The notebook goes on either way."""
    try:
        yield
    except (AssertionError, LabkitError) as error:
        display(Note(f"{UNSOLVED} {error}", "caution"))
    else:
        display(Note(f"{SOLVED} Your kernel passes every case.", "good"))
