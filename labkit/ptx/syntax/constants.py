"""Constant expressions: C's operators, on 64-bit integers and on doubles."""

import operator
import struct
from collections.abc import Callable
from typing import Any

from labkit.ptx.syntax.tokens import double
from labkit.ptx.syntax.tree import Immediate

_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
PRECEDENCE = {sign: level for level, signs in enumerate(_LOOSEST_FIRST) for sign in signs.split()}

_ON_BOTH: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ON_FLOATS = {**_ON_BOTH, "/": operator.truediv}
_ON_INTEGERS = {
    **_ON_BOTH,
    "/": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "%": lambda a, b: a % 2**64 % (b % 2**64),
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "+": operator.pos,
    "-": operator.neg,
    "!": operator.not_,
    "~": operator.invert,
    ".u64": lambda a: a % 2**64,
    ".s64": lambda a: (a + 2**63) % 2**64 - 2**63,
}


def _integer(number: int) -> Immediate:
    return Immediate(int(number) if abs(number) < 2**64 else number % 2**64)


def fold(sign: str, a: Immediate, b: Immediate) -> Immediate | None:
    """None if the operator does not apply to these two."""
    try:
        if a.float_bits is b.float_bits is None:
            return _integer(_ON_INTEGERS[sign](a.value, b.value))
        if a.float_bits == b.float_bits == 64 and sign in _ON_FLOATS:
            result = _ON_FLOATS[sign](*struct.unpack(">2d", (a.value << 64 | b.value).to_bytes(16)))
            return _integer(result) if isinstance(result, bool) else double(result)
    except ZeroDivisionError:
        pass
    return None


def apply(sign: str, a: Immediate) -> Immediate | None:
    if a.float_bits is None:
        return _integer(_UNARY[sign](a.value))
    negated = Immediate(a.value ^ 1 << a.float_bits - 1, a.float_bits)
    return {"+": a, "-": negated}.get(sign)
