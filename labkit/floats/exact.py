"""Arithmetic at any precision: MPFR through gmpy2 where it is installed, else mpmath."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

DEFAULT_PRECISION = 160
_BEYOND_EVERY_RANGE = 20_000  # an exponent at which even long double is zero or infinite
_one_at_a_time = threading.RLock()  # mpmath's precision is shared between threads


class Mpmath:
    """Real functions of mpmath numbers under their C names. Outside its domain one gives NaN."""

    def __init__(self) -> None:
        import mpmath

        self._library: Any = mpmath.mp.clone()
        mp = self._library
        self._renamed: dict[str, Callable[..., Any]] = {
            "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
            "erfc": lambda x: mp.erfc(min(max(x, -1e5), 1e5)),  # mpmath overflows further out
            "exp2": lambda x: mp.power(2, x),
            "fmod": lambda x, y: mp.sign(x) * (abs(x) % abs(y)),
            "lgamma": lambda x: mp.re(mp.loggamma(x)),
            "log2": lambda x: mp.log(x, 2),
            "pow": mp.power,
            "rint": mp.nint,
            "tgamma": mp.gamma,
            "trunc": lambda x: mp.sign(x) * mp.floor(abs(x)),
            "y0": lambda x: mp.bessely(0, x),
            "y1": lambda x: mp.bessely(1, x),
        }

    def precision(self, bits: int) -> AbstractContextManager[Any]:
        return self._library.workprec(bits)

    def number(self, value: Any) -> Any:
        if not np.isfinite(value):
            return self._library.mpf(float(value))
        numerator, denominator = value.as_integer_ratio()
        return self._library.ldexp(numerator, 1 - denominator.bit_length())

    def parts(self, number: Any) -> tuple[int, int]:
        """(m, e) such that a finite number is m * 2**e."""
        mantissa, exponent = number.man_exp
        return int(mantissa) * (-1 if number < 0 else 1), int(exponent)

    def function(self, name: str) -> Callable[..., Any]:
        function = self._renamed.get(name) or getattr(self._library, name)

        def real(*numbers: Any) -> Any:
            result = function(*numbers)
            return self._library.nan if isinstance(result, self._library.mpc) else result

        return real


class Mpfr:
    """The same interface on MPFR, which is some twenty times faster."""

    def __init__(self) -> None:
        import gmpy2

        self._library: Any = gmpy2
        self._renamed: dict[str, Callable[..., Any]] = {
            "lgamma": lambda x: self._library.lgamma(x)[0],
            "pow": pow,
            "tgamma": self._library.gamma,
        }

    def precision(self, bits: int) -> AbstractContextManager[Any]:
        return self._library.context(precision=bits)

    def number(self, value: Any) -> Any:
        if isinstance(value, float) or not np.isfinite(value) or value == 0:
            return self._library.mpfr(float(value))
        numerator, denominator = value.as_integer_ratio()
        return self._library.div_2exp(self._library.mpfr(numerator), denominator.bit_length() - 1)

    def parts(self, number: Any) -> tuple[int, int]:
        mantissa, exponent = self._library.mpfr(number, 1).as_mantissa_exp()  # floor gives an int
        return int(mantissa), int(exponent)

    def function(self, name: str) -> Callable[..., Any]:
        return self._renamed.get(name) or getattr(self._library, name)


Arithmetic = Mpmath | Mpfr


@cache
def arithmetic() -> Arithmetic:
    return Mpfr() if find_spec("gmpy2") else Mpmath()


def evaluate(
    function: Callable[..., Any], *arrays: np.ndarray, precision: int = DEFAULT_PRECISION
) -> np.ndarray:
    """Apply a function of exact numbers to 1-D float64 or long double arrays.

    Results are rounded to odd, so that rounding them again to a narrower type is still correct.
    """
    library = arithmetic()
    dtype, digits = arrays[0].dtype, np.finfo(arrays[0].dtype).nmant + 1
    factors, mantissas, exponents = [], [], []
    with _one_at_a_time, library.precision(precision):
        for values in zip(*map(_scalars, arrays), strict=True):
            try:
                number = function(*map(library.number, values))
            except (ZeroDivisionError, ValueError):  # how mpmath reports a pole
                number = np.nan
            factor, mantissa, exponent = _round_to_odd(library, number, digits)
            factors.append(factor)
            mantissas.append(mantissa)
            exponents.append(min(max(exponent, -_BEYOND_EVERY_RANGE), _BEYOND_EVERY_RANGE))
    with np.errstate(over="ignore", under="ignore"):
        magnitudes = np.ldexp(np.array(mantissas, dtype), np.array(exponents, np.intc))
    return np.array(factors, dtype) * magnitudes


@np.errstate(over="ignore", under="ignore")
def _scalars(x: np.ndarray) -> list[Any]:
    """Python's floats where they hold the values, since NumPy's scalars are slow to convert."""
    narrow = x.astype(np.float64)
    return narrow.tolist() if np.array_equal(narrow, x, equal_nan=True) else list(x)


def _round_to_odd(library: Arithmetic, number: Any, digits: int) -> tuple[float, int, int]:
    """(f, m, e) such that the result is f * m * 2**e."""
    if isinstance(number, int | float) or number == 0 or not abs(number) < np.inf:
        return float(number), 1, 0
    mantissa, exponent = library.parts(number)
    excess = max(mantissa.bit_length() - digits, 0)
    kept, dropped = divmod(abs(mantissa), 1 << excess)
    return -1.0 if mantissa < 0 else 1.0, kept | (dropped != 0), exponent + excess
