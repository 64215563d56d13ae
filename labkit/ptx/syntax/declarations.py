"""Parse the declarations of variables, registers and parameters."""

import math
from dataclasses import replace

from labkit.ptx.syntax.operands import Scope, parse_operand
from labkit.ptx.syntax.tokens import Tokens
from labkit.ptx.syntax.tree import TYPE_BITS, Group, Immediate, Operand, Variable

SPACES = (".global", ".const", ".shared", ".local", ".param", ".reg")

_INTEGERS = [f".{kind}{bits}" for kind in "bus" for bits in (8, 16, 32, 64)]
_TYPES = (*_INTEGERS, ".b128", ".f16", ".f16x2", ".f32", ".f64", ".pred")
_HANDLES = (".texref", ".samplerref", ".surfref")
_MAX_NUMBERED = 2**16  # variables from one name<count>
_MAX_PADDING = 2**24  # zeros that one short row of an initialiser may stand for


def skip_attribute(tokens: Tokens) -> None:
    if tokens.accept(".attribute"):
        tokens.expect("(")
        if tokens.accept(".unified"):
            tokens.skip_past(")")
        else:
            tokens.expect(".managed")
        tokens.expect(")")


def declare(tokens: Tokens, scope: Scope, variables: dict[str, Variable], is_extern: bool) -> None:
    """A declaration of one or more names. Those in memory are added to `variables`."""
    model = _model(tokens)
    while True:
        named = replace(model, line=tokens.line, name=tokens.name())
        if tokens.accept("<"):
            _numbered(tokens, scope, variables, named)
        else:
            variable = _variable(tokens, named, may_be_open=is_extern)
            if not (is_extern and variable.name in variables):
                _enter(tokens, scope, variables, variable, is_extern)
        if not tokens.accept(","):
            return tokens.expect(";")


def parameters(tokens: Tokens, scope: Scope, is_entry: bool) -> list[Variable]:
    found: dict[str, Variable] = {}
    if not tokens.accept("("):
        return []
    while not tokens.accept(")"):
        if found:
            tokens.expect(",")
        if tokens.peek() != ".param" and (is_entry or tokens.peek() != ".reg"):
            raise tokens.unexpected("'.param'")
        model = _model(tokens)
        if is_entry and tokens.accept(".ptr"):  # what follows describes what it points to
            tokens.option(SPACES[:4])
            _alignment(tokens)
        named = replace(model, line=tokens.line, name=tokens.name())
        found[named.name] = _variable(tokens, named, may_be_open=not is_entry)
        _enter(tokens, scope, {}, found[named.name])
    return list(found.values())


def _model(tokens: Tokens) -> Variable:
    """What opens a declaration, as a variable of one element that has no name yet."""
    if not (space := tokens.option(SPACES)):
        raise tokens.unexpected("a state space such as .global")
    skip_attribute(tokens)
    align = _alignment(tokens)
    skip_attribute(tokens)
    length = int((tokens.option((".v2", ".v4")) or ".v1")[2])
    if not (type_ := ".b64" if tokens.option(_HANDLES) else tokens.option(_TYPES)):
        raise tokens.unexpected("a type such as .b32")
    if type_ == ".pred" and (space, length) != (".reg", 1):
        raise tokens.error("only a single register can be a .pred")
    size = length * max(TYPE_BITS[type_[1:]] // 8, 1)
    if size > 16:
        raise tokens.error("a vector holds at most 128 bits")
    return Variable("", space[1:], type_[1:], size, align or size)


def _alignment(tokens: Tokens) -> int | None:
    if not tokens.accept(".align"):
        return None
    align = tokens.integer()
    if align.bit_count() != 1 or align > 2**16:
        raise tokens.error(f"an alignment must be a power of two, not {align}")
    return align


def _numbered(tokens: Tokens, scope: Scope, variables: dict[str, Variable], stem: Variable) -> None:
    count = tokens.integer()
    tokens.expect(">")
    if stem.name in scope.ranges:
        raise tokens.error(f"{stem.name}<> is declared twice")
    if stem.space == "reg":
        scope.ranges[stem.name] = (stem, count)
        return
    if count + len(variables) > _MAX_NUMBERED:
        raise tokens.error(f"{stem.name}<> makes more than {_MAX_NUMBERED:,} variables")
    for number in range(count):
        _enter(tokens, scope, variables, replace(stem, name=f"{stem.name}{number}"))


def _enter(
    tokens: Tokens,
    scope: Scope,
    variables: dict[str, Variable],
    variable: Variable,
    is_extern: bool = False,
) -> None:
    if scope.find_here(variable.name) and variable.name not in scope.externs:
        raise tokens.error(f"{variable.name} is declared twice", variable.line)
    (scope.externs.add if is_extern else scope.externs.discard)(variable.name)
    unique = replace(variable, name=variable.name + scope.suffix)
    scope.names[variable.name] = unique.operand
    if variable.space != "reg":
        variables[unique.name] = unique
        scope.element_bytes[unique.name] = TYPE_BITS[variable.type] // 8


def _variable(tokens: Tokens, named: Variable, may_be_open: bool) -> Variable:
    """With the sides and the initial values that follow its name."""
    sides = []
    while named.space != "reg" and tokens.accept("["):
        sides.append(0 if tokens.peek() == "]" else tokens.integer())
        tokens.expect("]")
    if named.space in ("global", "const") and tokens.accept("="):
        initialiser, element = parse_operand(tokens, Scope()), TYPE_BITS[named.type] // 8
        if sides[:1] == [0] and isinstance(initialiser, Group):
            sides[0] = len(initialiser.items)
        vector = [named.size // element] * (named.size > element)
        named = replace(named, initial=tuple(_values(tokens, named, initialiser, sides + vector)))
    if 0 in sides and not may_be_open:
        raise tokens.error(f"{named.name} needs a size, or .extern", named.line)
    return replace(named, size=named.size * math.prod(sides))


def _values(tokens: Tokens, named: Variable, given: Operand, sides: list[int]) -> list[Operand]:
    """In the order of memory. A short row is filled with zeros."""
    if isinstance(given, Group) != bool(sides):
        raise tokens.error(f"the braces in {named.name}'s value do not match its shape", named.line)
    if not isinstance(given, Group):
        is_float = isinstance(given, Immediate) and given.float_bits is not None
        if named.type[0] != "b" and is_float != (named.type[0] == "f"):
            raise tokens.error(f"{named.name}'s value is not of its type", named.line)
        return [given]
    if len(given.items) > sides[0]:
        raise tokens.error(f"{named.name} has more initial values than elements", named.line)
    values: list[Operand] = []
    for index, item in enumerate(given.items):
        if (missing := index * math.prod(sides[1:]) - len(values)) > _MAX_PADDING - len(values):
            raise tokens.error(f"{named.name} has too many initial values", named.line)
        values += [Immediate(0)] * missing + _values(tokens, named, item, sides[1:])
    return values
