"""What the latest comparison made that no candidate has a say in: cases, and libraries' rows.

They are over half of the cost of comparing again, as one does after each edit of a kernel.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from labkit.ops import Case, Op
from labkit.study.compare.run import Run

Row = tuple[Run, list[str]]  # with the reasons why some cases did not run

_MOST_ENTRIES = 8

# The key has the op's repr, and so the addresses of its functions, which the value keeps in use.
_entries: dict[tuple[Any, ...], tuple[Op, Any]] = {}


def _key(op: Op, dtype: np.dtype, seed: int, what: object) -> tuple[Any, ...]:
    """It also makes room."""
    subject = op.name, dtype, seed
    key = subject, repr(op), what
    is_full = len(_entries) >= _MOST_ENTRIES and key not in _entries
    if is_full or any(other[0] != subject for other in list(_entries)):
        _entries.clear()
    return key


def cases(op: Op, dtype: np.dtype, seed: int, brief: bool = False) -> Iterator[Case]:
    """`op.cases`, which are kept once they have all been drawn."""
    if op.calls_users_code:
        yield from op.cases(dtype, seed, brief)
    elif entry := _entries.get(key := _key(op, dtype, seed, brief)):
        yield from entry[1]
    else:
        drawn = []
        for case in op.cases(dtype, seed, brief):
            drawn.append(case)
            yield case
        _entries[key] = op, drawn


def row(op: Op, dtype: np.dtype, seed: int, how: object, make: Callable[[], Row]) -> Row:
    """What `make` gives, which must depend on nothing but the other arguments."""
    if op.calls_users_code:
        return make()
    if entry := _entries.get(key := _key(op, dtype, seed, how)):
        return entry[1], []
    run, refusals = make()
    if not refusals:  # their cause may pass
        _entries[key] = op, run
    return run, refusals
