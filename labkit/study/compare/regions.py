"""Classes and magnitudes of input, which tell one fault from another of its kind."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from labkit import floats

_CLASSES = ("+normal", "-normal", "+subnormal", "-subnormal", "+0", "-0", "+inf", "-inf", "nan")
_FIRST_SPECIAL = _CLASSES.index("+subnormal")
_NAMED_ARGUMENTS = 3


@np.errstate(invalid="ignore")
def _classes(x: np.ndarray) -> np.ndarray:
    """Each element's index in `_CLASSES`."""
    subnormal = floats.is_subnormal(x) if floats.is_float(x.dtype) else np.False_
    magnitude = np.select([subnormal, x == 0, np.isinf(x)], [np.uint8(n) for n in (2, 4, 6)], 0)
    return np.where(np.isnan(x), _CLASSES.index("nan"), magnitude + np.signbit(x))


def specials(operands: Sequence[np.ndarray]) -> np.ndarray:
    """For each element, how many of its operands are not normal numbers."""
    return np.sum([_classes(x) >= _FIRST_SPECIAL for x in operands], axis=0)


@np.errstate(all="ignore")
def oddness(operands: Sequence[np.ndarray]) -> np.ndarray:
    """Low for plain numbers near 1, which say the most about a fault, and high for special ones."""
    binades = [np.abs(np.log2(np.abs(x.astype(np.float64)))) for x in operands]
    distance = np.nan_to_num(binades, nan=2000, posinf=0).sum(axis=0)
    return distance + 10_000 * specials(operands)


def of_elements(operands: Sequence[np.ndarray]) -> dict[str, int]:
    """Names such as "-normal, +inf", each with the first element that it describes."""
    each = [_classes(x) for x in operands[:_NAMED_ARGUMENTS]]
    combined = reduce(lambda high, low: high * np.uint16(len(_CLASSES)) + low, each)
    firsts = ((combined == one).argmax() for one in np.flatnonzero(np.bincount(combined)))
    return {", ".join(_CLASSES[one[first]] for one in each): int(first) for first in firsts}


@np.errstate(invalid="ignore")
def of_arrays(args: Sequence[np.ndarray]) -> str:
    if any(np.isnan(x).any() for x in args):
        return "holds nan"
    return "holds inf" if any(np.isinf(x).any() for x in args) else "finite"


@np.errstate(invalid="ignore")
def magnitudes(x: np.ndarray) -> np.ndarray:
    """Those of its elements that are finite and not zero, which the classes cannot tell apart."""
    sizes = np.abs(x.astype(x.dtype if x.dtype == np.float32 else np.float64)).ravel()
    return sizes[np.isfinite(sizes) & (sizes > 0)]
