"""The ways in which a result can diverge."""

from enum import IntEnum


class Kind(IntEnum):
    """The codes in `Verdict.kind`. Tables show their labels."""

    OK = 0
    SPURIOUS_NAN = 1
    LOST_NAN = 2
    SPURIOUS_INF = 3
    LOST_INF = 4
    ZERO_SIGN = 5
    FLUSHED = 6
    INACCURATE = 7
    WRONG_INDEX = 8
    WRONG_DTYPE = 9
    WRONG_SHAPE = 10
    WRONG_CONTAINER = 11
    RAISED = 12
    RACE = 13
    UNINITIALISED = 14
    INDEX_OVERFLOW = 15

    @property
    def label(self) -> str:
        return self.name.lower()


KINDS = tuple(kind.label for kind in Kind if kind is not Kind.OK)
