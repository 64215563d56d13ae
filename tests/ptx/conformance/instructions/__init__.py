"""Every arithmetic instruction of PTX with its modifiers, as records batched into kernels."""

from . import approximate, bitwise, comparisons, conversions, floating, integers, video
from .batch import Batch, make_batches
from .case import Case

BATCHES = [
    *make_batches("floating", floating.cases()),
    *make_batches("approximate", approximate.cases()),
    *make_batches("conversions", conversions.cases()),
    *make_batches("comparisons", comparisons.cases()),
    *make_batches("integers", integers.cases()),
    *make_batches("bitwise", bitwise.cases()),
    *make_batches("video", video.cases()),
]
CASES = {case.name: case for batch in BATCHES for case in batch.cases}

__all__ = ["BATCHES", "CASES", "Batch", "Case"]
