"""Parse an instruction's operands, in the scope where it stands."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from labkit.errors import UnsupportedInstruction
from labkit.ptx.syntax import constants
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
    Variable,
)

_MAX_NESTING = 16
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")
_SPECIAL_VECTOR = re.compile(r"%(n?(tid|ctaid|clusterid)|cluster_n?ctaid)")
_SPECIAL = re.compile(
    rf"{_SPECIAL_VECTOR.pattern}\.[xyz]|%(laneid|lanemask_(eq|l[et]|g[et])|n?warpid|n?smid|gridid"
    r"|clock(64|_hi)?|globaltimer(_lo|_hi)?|envreg([12]?\d|3[01])|pm[0-7](_64)?|\w+_smem_\w+"
    r"|cluster_n?ctarank|is_explicit_cluster|current_graph_exec)"
)
_COMPONENTS = {name: index % 4 for index, name in enumerate("xyzwrgba")}


@dataclass
class Scope:
    """The names declared between one pair of braces. `suffix` keeps them apart from others."""

    parent: Scope | None = None
    suffix: str = ""
    names: dict[str, Operand] = field(default_factory=dict)
    ranges: dict[str, tuple[Variable, int]] = field(default_factory=dict)  # %r<n>: %r, and n
    labels: set[str] = field(default_factory=set)
    externs: set[str] = field(default_factory=set)  # declared, and not yet defined
    element_bytes: dict[str, int] = field(default_factory=dict)  # of the arrays, for a[i]

    def inner(self, suffix: str) -> Scope:
        return Scope(self, suffix, element_bytes=self.element_bytes)

    def find_here(self, name: str) -> Operand | None:
        numbered = None if name in self.names else _NUMBERED.fullmatch(name)
        if numbered and numbered[1] in self.ranges:
            model, count = self.ranges[numbered[1]]
            if int(numbered[2]) < count:
                self.names[name] = replace(model, name=name + self.suffix).operand
        return self.names.get(name)

    def find(self, name: str) -> Operand | None:
        return self.find_here(name) or (self.parent.find(name) if self.parent else None)

    def find_label(self, name: str) -> str | None:
        if name in self.labels:
            return name + self.suffix
        return self.parent.find_label(name) if self.parent else None


def parse_operands(tokens: Tokens, scope: Scope, until: str, depth: int = 0) -> list[Operand]:
    operands: list[Operand] = []
    while not tokens.accept(until):
        if operands and not tokens.accept(","):
            raise tokens.unexpected(f"',' or {until!r}")
        operands.append(parse_operand(tokens, scope, depth))
    return operands


def parse_operand(tokens: Tokens, scope: Scope, depth: int = 0, level: int = 0) -> Operand:
    """An operand, with those operators after it that bind at least as tightly as `level`."""
    left = _primary(tokens, scope, depth + 1)
    while constants.PRECEDENCE.get(sign := tokens.peek(), -1) >= level:
        tokens.take()
        right = parse_operand(tokens, scope, depth + 1, constants.PRECEDENCE[sign] + 1)
        left = _joined(tokens, sign, left, right)
    if level == 0 and isinstance(left, Immediate) and tokens.accept("?"):
        yes = parse_operand(tokens, scope, depth + 1)
        tokens.expect(":")
        no = parse_operand(tokens, scope, depth + 1)
        return yes if left.value else no
    return left


def _joined(tokens: Tokens, sign: str, left: Operand, right: Operand) -> Operand:
    match left, sign, right:
        case Immediate() as a, _, Immediate() as b if folded := constants.fold(sign, a, b):
            return folded
        case Symbol(name, offset), "+", Immediate(more, None):
            return Symbol(name, offset + more)
        case Address(base, offset), "+", Immediate(more, None):
            return Address(base, offset + more)
        case Register(), "+", Immediate(offset, None):
            return Address(left, offset)
        case Register() | Special(), "|", Register() | Special():
            return Group((left, right))
    raise tokens.error(f"{sign!r} cannot join these operands")


def _primary(tokens: Tokens, scope: Scope, depth: int) -> Operand:
    if depth > _MAX_NESTING:
        raise tokens.error(f"an operand is nested more than {_MAX_NESTING} deep")
    token = tokens.peek()
    if found := scope.find(token) or literal(token):
        tokens.take()
        if isinstance(found, Immediate) and tokens.accept("("):
            return _byte_of_address(tokens, found, parse_operands(tokens, scope, ")", depth))
        return _element(tokens, scope, found, depth) if isinstance(found, Symbol) else found
    if tokens.accept("{"):
        return Group(tuple(parse_operands(tokens, scope, "}", depth)))
    if tokens.accept("("):
        if cast := tokens.option((".s64", ".u64")):
            tokens.expect(")")
            return _unary(tokens, cast, _primary(tokens, scope, depth + 1))
        items = parse_operands(tokens, scope, ")", depth)
        is_number = len(items) == 1 and isinstance(items[0], Immediate)
        return items[0] if is_number else Group(tuple(items))
    if tokens.accept("["):
        address = _address(parse_operands(tokens, scope, "]", depth))
        tokens.accept(".unified")
        return address
    if token in ("+", "-", "!", "~"):
        return _unary(tokens, tokens.take(), _primary(tokens, scope, depth + 1))
    return _named(tokens, scope)


def _element(tokens: Tokens, scope: Scope, array: Symbol, depth: int) -> Operand:
    """A variable, or the address a[i]."""
    if not tokens.accept("["):
        return array
    match parse_operands(tokens, scope, "]", depth):
        case [Immediate(index, None)]:
            return Address(array, index * scope.element_bytes.get(array.name, 1))
    raise UnsupportedInstruction(
        f"{tokens.origin} line {tokens.line} needs an array indexed by a register, which the CPU "
        "executor does not run. Compute the address with mad."
    )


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
        case _, Immediate() as number if folded := constants.apply(sign, number):
            return folded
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
    found = scope.find(stem)
    if _SPECIAL_VECTOR.fullmatch(stem):
        found = Group((*(Special(f"{stem}.{axis}") for axis in "xyz"), Immediate(0)))
    if isinstance(found, Group) and _COMPONENTS.get(selector or "x", 4) < len(found.items):
        tokens.take()
        return found.items[_COMPONENTS[selector]] if selector else found
    if isinstance(found, Register):
        return Group((found, Special(tokens.take().removeprefix(stem))))  # %r1.b0
    if token.startswith("%"):
        raise tokens.error(f"the register {token[:40]} is not declared; add a .reg line for it")
    if not is_name(token):
        raise tokens.unexpected("an operand")
    return Symbol(tokens.take())
