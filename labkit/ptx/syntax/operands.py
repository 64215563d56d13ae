"""Parse an instruction's operands, in the scope where it stands."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from labkit.ptx.syntax.tokens import Tokens, is_name, literal
from labkit.ptx.syntax.tree import (
    SINK,
    Address,
    Group,
    Immediate,
    Negated,
    Operand,
    Register,
    Special,
    Symbol,
)

_MAX_NESTING = 16
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")
_SPECIAL = re.compile(
    r"%(n?(tid|ctaid|clusterid|cluster_ctaid)\.[xyz]|laneid|lanemask_(eq|l[et]|g[et])|n?warpid"
    r"|n?smid|gridid|clock(64|_hi)?|globaltimer(_lo|_hi)?|envreg\d+|pm\d(_64)?|\w+_smem_\w+"
    r"|cluster_\w+(\.[xyz])?|is_explicit_cluster|current_graph_exec)"
)
_BY_PRECEDENCE: list[dict[str, Callable[[int, int], int]]] = [
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": lambda a, b: a * b % 2**64},
]


@dataclass
class Scope:
    """The names declared between one pair of braces. `suffix` keeps them apart from others."""

    parent: Scope | None = None
    suffix: str = ""
    names: dict[str, Operand] = field(default_factory=dict)
    ranges: dict[str, tuple[str, int]] = field(default_factory=dict)  # %r<n>: its type, and n
    labels: set[str] = field(default_factory=set)

    def find(self, name: str) -> Operand | None:
        if name in self.names:
            return self.names[name]
        if (numbered := _NUMBERED.fullmatch(name)) and numbered[1] in self.ranges:
            type_, count = self.ranges[numbered[1]]
            if int(numbered[2]) < count:
                self.names[name] = Register(name + self.suffix, type_)
                return self.names[name]
        return self.parent.find(name) if self.parent else None

    def find_label(self, name: str) -> str | None:
        if name in self.labels:
            return name + self.suffix
        return self.parent.find_label(name) if self.parent else None


def parse_operands(tokens: Tokens, scope: Scope, until: str, depth: int = 0) -> list[Operand]:
    operands: list[Operand] = []
    while not tokens.accept(until):
        if operands and not tokens.accept(","):
            raise tokens.unexpected(f"',' or {until!r}")
        operand = parse_operand(tokens, scope, depth)
        if tokens.accept("|"):
            operand = Group((operand, parse_operand(tokens, scope, depth)))
        operands.append(operand)
    return operands


def parse_operand(tokens: Tokens, scope: Scope, depth: int = 0, level: int = 0) -> Operand:
    if level == len(_BY_PRECEDENCE):
        return _primary(tokens, scope, depth + 1)
    left = parse_operand(tokens, scope, depth, level + 1)
    while tokens.peek() in _BY_PRECEDENCE[level]:
        sign = tokens.take()
        combine = _BY_PRECEDENCE[level][sign]
        match left, parse_operand(tokens, scope, depth, level + 1):
            case Immediate(a, None), Immediate(b, None):
                left = Immediate(combine(a, b))
            case Symbol(name, a), Immediate(b, None) if sign in "+-":
                left = Symbol(name, combine(a, b))
            case Register(), Immediate(b, None) if sign in "+-":
                left = Address(left, combine(0, b))
            case _:
                raise tokens.error(f"{sign!r} cannot join these operands")
    return left


def _primary(tokens: Tokens, scope: Scope, depth: int) -> Operand:
    if depth > _MAX_NESTING:
        raise tokens.error(f"an operand is nested more than {_MAX_NESTING} deep")
    token = tokens.peek()
    if found := scope.find(token) or literal(token):
        tokens.take()
        if isinstance(found, Immediate) and tokens.accept("("):
            return _byte_of_address(tokens, found, parse_operands(tokens, scope, ")", depth))
        return found
    if tokens.accept("{"):
        return Group(tuple(parse_operands(tokens, scope, "}", depth)))
    if tokens.accept("("):
        items = parse_operands(tokens, scope, ")", depth)
        is_number = len(items) == 1 and isinstance(items[0], Immediate)
        return items[0] if is_number else Group(tuple(items))
    if tokens.accept("["):
        return _address(parse_operands(tokens, scope, "]", depth))
    if token in ("-", "!", "~"):
        return _unary(tokens, tokens.take(), _primary(tokens, scope, depth + 1))
    return _named(tokens, scope)


def _byte_of_address(tokens: Tokens, mask: Immediate, inside: list[Operand]) -> Symbol:
    """0xFF00(name), by which an initialiser takes one byte of an address."""
    match inside:
        case [Symbol(name, offset)] if mask.value > 0:
            return Symbol(name, offset, shift=max(mask.value.bit_length() - 8, 0))
    raise tokens.error("a mask applies to the name of a variable")


def _address(inside: list[Operand]) -> Address:
    match inside:
        case [Address() as address]:
            return address
        case [Symbol(name, offset)]:
            return Address(Symbol(name), offset)
        case [base]:
            return Address(base)
    return Address(Group(tuple(inside)))  # a texture or tensor coordinate


def _unary(tokens: Tokens, sign: str, operand: Operand) -> Operand:
    match sign, operand:
        case "!", Register(_, "pred") as predicate:
            return Negated(predicate)
        case "-", Immediate(value, None):
            return Immediate(-value)
        case "-", Immediate(value, int(bits)):
            return Immediate(value ^ 1 << bits - 1, bits)
        case "~", Immediate(value, None):
            return Immediate(~value)
    raise tokens.error(f"{sign!r} does not apply to this operand")


def _named(tokens: Tokens, scope: Scope) -> Operand:
    token = tokens.peek()
    if token == SINK.name or _SPECIAL.fullmatch(token):
        return Special(tokens.take())
    if tokens.accept("WARP_SZ"):
        return Immediate(32)
    if tokens.peek(1) == "(" and tokens.accept("generic"):
        tokens.take()
        symbol = scope.find(name := tokens.name()) or Symbol(name)
        tokens.expect(")")
        return symbol
    stem, _, selector = token.partition(".")
    if selector and (register := scope.find(stem)):
        return Group((register, Special(tokens.take().removeprefix(stem))))  # %r1.b0
    if token.startswith("%"):
        raise tokens.error(f"the register {token[:40]} is not declared; add a .reg line for it")
    if not is_name(token):
        raise tokens.unexpected("an operand")
    return Symbol(tokens.take())
