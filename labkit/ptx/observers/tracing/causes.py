"""The vocabulary that machine code and Python share when tracing."""

from enum import IntEnum

import numpy as np

MAX_EVENTS = 2**17  # past this, an instruction keeps only its latest event of each kind
REACH_BITS = 3  # a cause is an event's index, followed by its Reach
OPERANDS = 3
PARENTS = OPERANDS + 1


class Reach(IntEnum):
    """How far a cause carries."""

    SPECIAL = 1  # while the value stays NaN or infinite
    TINY = 2  # while the value stays small enough for a flushed subnormal to matter
    LASTING = 3  # through everything, until a NaN takes its place
    COMPARED = 4  # like LASTING, and a select that it decides is blamed in its place


class Kind(IntEnum):
    NAN_BORN = 1
    INF_BORN = 2
    NAN_LOST = 3
    FLUSHED = 4
    COMPARED = 5  # a NaN decided a comparison
    RESTORED = 6  # and the outcome was to choose NaN, so that nothing was lost
    JOINED = 7  # nothing happened: causes met, or an infinity was compared


class Rule(IntEnum):
    ARITHMETIC = 0
    COMPARISON = 1
    SELECTION = 2


RECORD = np.dtype(
    [("site", "u4"), ("kind", "u4"), ("parents", "u4", PARENTS), ("operands", "f8", OPERANDS)]
)


def overflow_index(site: int) -> int:
    return MAX_EVENTS + site * (max(Kind) + 1)
