"""The vocabulary that machine code and Python share when tracing.

A mark has 64 bits. From the top: the index of an event in the log, the sign of the true value, a
Reach, and the base-2 logarithm of the true value as a float32. The true value is what a number
would have been, had nothing overflowed.
"""

import ctypes
from ctypes import c_double, c_uint32, c_uint64, c_void_p
from enum import IntEnum

import numpy as np

from labkit.ptx.observers.marks.products import POOL

MAX_EVENTS = 2**17  # past this, an instruction keeps only its latest event of each kind
MAX_SITES = 2**22  # in all the kernels of one trace
REACH_SHIFT, SIGN_SHIFT, INDEX_SHIFT = 32, 35, 36
OPERANDS = 3
PARENTS = OPERANDS + 1


class Reach(IntEnum):
    """How far a cause carries."""

    SPECIAL = 1  # while the value stays NaN or infinite
    FAINT = 2  # like ASTRAY, but both values are as good as 0, so that it is no fault as yet
    TINY = 3  # while the value stays small enough for a flushed subnormal to matter
    ASTRAY = 4  # an overflow has turned finite again: until the value agrees with the true one
    LASTING = 5  # through everything, until a NaN takes its place
    COMPARED = 6  # like LASTING, and a select that it decides is blamed in its place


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
    SELECTION = 2  # its third operand is the mark of the predicate, and the number that was tested
    PRODUCT = 3  # of matrices: its first operands are the oddest of a row and of a column


class Coding(ctypes.Structure):
    """How to read an operand's bits. With no exponent bits it is no float, and counts as 1."""

    _fields_ = (
        ("largest", c_uint64),
        *((name, c_uint32) for name in ("exponent_bits", "fraction_bits", "is_literal", "slot")),
    )


class Check(ctypes.Structure):
    """What the rules know of one floating-point operation of a kernel."""

    _fields_ = (
        *((name, c_uint32) for name in ("rule", "formula", "negated", "rows", "columns")),
        ("result", Coding),
        ("operands", Coding * OPERANDS),
    )


class Book(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("log", "checks")),
        ("first_site", c_uint32),  # the log's number for this kernel's first check
        ("factors", c_double * POOL),  # the oddest number in each line of a product's factors
        ("pieces", c_void_p * (2 * POOL)),  # where those lines are, if in shared memory
    )


RECORD = np.dtype(
    [("site", "u4"), ("kind", "u4"), ("parents", "u4", PARENTS), ("operands", "f8", OPERANDS)]
)
KINDS = max(Kind) + 1
LOG_LENGTH = MAX_EVENTS + MAX_SITES * KINDS
