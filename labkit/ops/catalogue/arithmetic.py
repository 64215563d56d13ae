"""Arithmetic, comparison and rounding: the ops that IEEE 754 rounds correctly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Answer, Expected, Format, Kind
from labkit.ops.conventions import Convention, of_kind
from labkit.ops.elementwise import Direct, Elementwise, either_zero
from labkit.ops.op import Args, Op
from labkit.ops.spelling import NO_LIBRARY, everywhere, numpy_and_cupy

_WHOLE_RANGE = 4400  # bits that hold any sum of products of float64 values exactly


def maximum(m: Any, x: Any, y: Any) -> Any:
    return m.where(m.isnan(x) | (x > y), x, y)


def minimum(m: Any, x: Any, y: Any) -> Any:
    return m.where(m.isnan(x) | (x < y), x, y)


def _clip(m: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else maximum(m, x, min)
    return x if max is None else minimum(m, x, max)


def _tied_zeros(form: Format, value: Any, x: Any, y: Any) -> Answer:
    return Answer(value, any_zero=(x == y) & (np.signbit(x) != np.signbit(y)))


def _clip_leeway(form: Format, value: Any, x: Any, min: Any = None, max: Any = None) -> Answer:
    """Bounds that are NaN or crossed mean different things to different libraries."""
    low, high = -np.inf if min is None else min, np.inf if max is None else max
    disputed = ~np.less_equal(low, high) & ~np.isnan(x)
    dropping_nan = np.fmin(np.fmax(x, low), high)
    also = tuple((disputed, choice) for choice in (low, high, dropping_nan))
    unbounded = (np.isnan(low) | np.isnan(high)) & ~np.isnan(x)
    return Answer(value, also=(*also, (unbounded, x)), any_zero=True)


@dataclass(frozen=True, eq=False)
class _Clip(Elementwise):
    """The bounds are two more arrays, unless they are given as keywords."""

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        if params or (example is not None and len(example) == 1):
            unary = replace(self, arity=1, defaults={"min": None, "max": None})
            return Op.bind(unary, params)
        return self


def _opposite_signs(remainder: Any, y: Any) -> Any:
    return (remainder != 0) & ((remainder < 0) != (y < 0))


def _remainder(m: Any, x: Any, y: Any) -> Any:
    rest = m.fmod(x, y)
    return m.copysign(m.where(_opposite_signs(rest, y), rest + y, rest), y)


def _ieee_remainder(m: Any, x: Any, y: Any) -> Any:
    rest = m.fmod(abs(x), 2 * abs(y))  # twice, so that the quotient's parity is known
    beyond = m.where(2 * rest < 3 * abs(y), rest - abs(y), rest - 2 * abs(y))
    return m.where(2 * rest <= abs(y), rest, beyond) * m.copysign(1.0, x)


def _floor_divide(m: Any, x: Any, y: Any) -> Any:
    rest = m.fmod(x, y)
    whole = m.rint((x - rest) / y) - m.where(_opposite_signs(rest, y), 1.0, 0.0)
    return m.where(m.isnan(rest), x / y, m.copysign(whole, x / y))


def _floor_divide_leeway(form: Format, value: Any, x: Any, y: Any) -> Answer:
    """Python floors the exact quotient, and the array API standard the rounded one."""
    rounded = [floats.round_to(x / y, f.dtype).astype(x.dtype) for f in (form, form.accumulator)]
    also = (*((True, np.floor(quotient)) for quotient in rounded), (np.isinf(x), np.nan))
    # Python's method rounds twice, which shows once the quotient nearly fills the significand.
    large = np.abs(value) >= 2.0 ** (form.precision - 2)
    slack = np.where(large, 1 + 3 * form.unit_roundoff * np.abs(value), 0)
    return Answer(value, slack, also, any_zero=True)


def _round_away(m: Any, x: Any) -> Any:
    whole = m.trunc(x)
    return m.copysign(m.where(abs(x - whole) >= 0.5, abs(whole) + 1, whole), x)


def _fma_leeway(form: Format, value: Any, *args: Any) -> Answer:
    """A half type may be computed in float32, and so be rounded twice."""
    twice = form.accumulator.unit_roundoff * np.abs(value) + form.accumulator.smallest_subnormal
    return Answer(value, twice if form.bits < 32 else 0.0)


def _difference_of_products(m: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    lost = m.fma(-c, d, c * d)
    return m.where(m.isnan(lost), a * b - c * d, m.fma(a, b, -(c * d)) + lost)


def _products_leeway(form: Format, value: Any, a: Any, b: Any, c: Any, d: Any) -> Answer:
    """Either product may be rounded or fused, but equal products must cancel."""
    size = np.abs(a * b) + np.abs(c * d)
    slack = np.where(value == 0, 0, 2 * form.unit_roundoff * size + form.smallest_subnormal)
    finite = np.isfinite([a * b, c * d])
    overflowed = (finite & (np.abs([a * b, c * d]) > form.max)).any(axis=0)
    return Answer(value, slack, any_zero=True).or_not_finite(overflowed & ~np.isnan(size))


def _copysign_leeway(form: Format, value: Any, x: Any, y: Any) -> Answer:
    """Converting a half type to float32 need not keep the sign of a NaN."""
    return Answer(value, also=((np.isnan(y) & (form.bits < 32), -value),))


def _nextafter(form: Format, x: Any, y: Any) -> Answer:
    rising = y > x
    start = np.where(x == 0, np.where(rising, 0.0, -0.0), x)
    place = floats.ordinal(floats.round_to(start, form.dtype)) + np.where(rising, 1, -1)
    step = floats.widen(floats.from_ordinal(place, form.dtype))
    value = np.select([np.isnan(x) | np.isnan(y), x == y], [np.nan, y], step)
    return Answer(value, any_zero=x == y)


@dataclass(frozen=True, eq=False)
class _Predicate(Direct):
    """True or false, in any dtype, since C gives an int."""

    missed: Kind
    imagined: Kind

    def _expect(self, args: Args) -> Expected:
        want = np.asarray(self.answer(args).value)
        mismatch = np.where(want, self.missed, self.imagined)
        return Expected(want, dtype_kinds="biuf", mismatch=mismatch)


def _subtract_products(library: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return a * b - c * d


def _subtract_products_compiled(jax: Any, *args: Any) -> Any:
    return jax.jit(_subtract_products)(None, *args)


_TRITON_DROPS_NAN = Convention("propagates NaN on request", ("triton",), of_kind(Kind.LOST_NAN))
_TRITON_FAST_ROOT = Convention("is the fast root; sqrt_rn is exact", ("triton",), lambda *_: True)

OPS = (
    Elementwise("add", lambda m, x, y: x + y, arity=2),
    Elementwise("subtract", lambda m, x, y: x - y, arity=2, synonyms=("sub",)),
    Elementwise("multiply", lambda m, x, y: x * y, arity=2, synonyms=("mul",)),
    Elementwise("divide", lambda m, x, y: x / y, arity=2, synonyms=("div", "true_divide")),
    Elementwise("reciprocal", lambda m, x: 1 / x, synonyms=("rcp",)),
    Elementwise("sqrt", lambda m, x: m.sqrt(x), conventions=(_TRITON_FAST_ROOT,)),
    Elementwise(
        "fma",
        lambda m, x, y, z: m.fma(x, y, z),
        arity=3,
        leeway=_fma_leeway,
        precision=_WHOLE_RANGE,
        spellings=NO_LIBRARY,
    ),
    Elementwise(
        "difference_of_products",
        _difference_of_products,
        arity=4,
        leeway=_products_leeway,
        precision=_WHOLE_RANGE,
        spellings={
            **everywhere(_subtract_products),
            "jax": _subtract_products_compiled,
        },
    ),
    Elementwise("negative", lambda m, x: -x, synonyms=("neg",)),
    Elementwise("abs", lambda m, x: abs(x), synonyms=("fabs", "absolute")),
    Elementwise(
        "sign", lambda m, x: m.where(x > 0, 1.0, m.where(x < 0, -1.0, x)), leeway=either_zero
    ),
    Elementwise("copysign", lambda m, x, y: m.copysign(x, y), arity=2, leeway=_copysign_leeway),
    Direct("nextafter", _nextafter, arity=2),
    _Predicate("isnan", lambda form, x: Answer(np.isnan(x)), Kind.LOST_NAN, Kind.SPURIOUS_NAN),
    _Predicate("isinf", lambda form, x: Answer(np.isinf(x)), Kind.LOST_INF, Kind.SPURIOUS_INF),
    Elementwise("maximum", maximum, arity=2, leeway=_tied_zeros, conventions=(_TRITON_DROPS_NAN,)),
    Elementwise("minimum", minimum, arity=2, leeway=_tied_zeros, conventions=(_TRITON_DROPS_NAN,)),
    Elementwise(
        "fmax", lambda m, x, y: m.where(m.isnan(y) | (x > y), x, y), arity=2, leeway=_tied_zeros
    ),
    Elementwise(
        "fmin", lambda m, x, y: m.where(m.isnan(y) | (x < y), x, y), arity=2, leeway=_tied_zeros
    ),
    _Clip(
        "clip",
        _clip,
        arity=3,
        leeway=_clip_leeway,
        synonyms=("clamp",),
        spellings=numpy_and_cupy(lambda numpy, x, min=None, max=None: numpy.clip(x, min, max)),
    ),
    Elementwise("fmod", lambda m, x, y: m.fmod(x, y), arity=2),
    Elementwise("remainder", _remainder, arity=2, leeway=either_zero, synonyms=("mod",)),
    Elementwise(
        "ieee_remainder", _ieee_remainder, arity=2, synonyms=("remainderf",), spellings=NO_LIBRARY
    ),
    Elementwise(
        "floor_divide", _floor_divide, arity=2, leeway=_floor_divide_leeway, precision=_WHOLE_RANGE
    ),
    Elementwise("floor", lambda m, x: m.floor(x)),
    Elementwise("ceil", lambda m, x: m.ceil(x)),
    Elementwise("trunc", lambda m, x: m.trunc(x)),
    Elementwise("round", lambda m, x: m.rint(x), synonyms=("rint", "nearbyint")),
    Elementwise(
        "round_away",
        _round_away,
        synonyms=("roundf",),
        spellings={**NO_LIBRARY, "jax": "lax.round"},
    ),
)
