"""Rounding from a wider type, and error in units of the last place."""

from typing import Any

import numpy as np

from labkit.floats.formats import format_of

_EXPONENT_BITS = 0x7FF << 52


@np.errstate(invalid="ignore")
def widen(x: Any) -> np.ndarray:
    """x, unchanged in value, in the type that references work in."""
    x = np.asarray(x)
    return x.astype(format_of(x.dtype).wide)


@np.errstate(invalid="ignore")
def _at_least_double(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values if values.dtype == np.longdouble else values.astype(np.float64, copy=False)


@np.errstate(all="ignore")
def ulp_of(exact: Any, dtype: Any) -> np.ndarray:
    """The spacing of `dtype` at each exact value, as float64. Past the range it stops growing."""
    form, exact = format_of(dtype), _at_least_double(exact)
    # In float64's bits, since frexp is slow, and all of long double's arithmetic slower.
    size = np.abs(exact.astype(np.float64, copy=False))
    size = np.asarray(np.fmin(np.fmax(size, form.smallest_normal), form.max))
    binade = np.asarray(size.view(np.int64) & _EXPONENT_BITS).view(np.float64)
    if exact.dtype != np.float64:
        at_an_edge = (size == binade) & (size > form.smallest_normal)
        edges = binade[at_an_edge]
        binade[at_an_edge] = np.where(np.abs(exact[at_an_edge]) < edges, edges / 2, edges)
    binade *= 2.0 ** (1 - form.precision)
    return binade


@np.errstate(all="ignore")
def round_to(values: Any, dtype: Any) -> np.ndarray:
    """Round to nearest, ties to even, once. A plain cast to bfloat16 or float8 may round twice."""
    form = format_of(dtype)
    values = _at_least_double(values)
    if form.bits < 32:
        unit = ulp_of(values, dtype)
        values = np.asarray(np.rint(values / unit) * unit, dtype=np.float64)
    return values.astype(form.dtype)


@np.errstate(all="ignore")
def ulp_error(got: Any, exact: Any) -> np.ndarray:
    """|got - exact| in units of the last place that `exact` has in got's dtype."""
    got = np.asarray(got)
    distance = np.abs(widen(got) - _at_least_double(exact))
    return np.asarray(distance / ulp_of(exact, got.dtype), dtype=np.float64)
