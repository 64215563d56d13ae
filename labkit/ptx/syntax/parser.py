"""Read PTX text into a Module. Any well-formed instruction passes; lowering decides what runs."""

import math
import re
from dataclasses import replace
from functools import lru_cache

from labkit.errors import InvalidPtx, LimitExceeded
from labkit.ptx.isa.effects import Effect
from labkit.ptx.limits import MAX_SOURCE_BYTES
from labkit.ptx.syntax.operands import Scope, parse_operand, parse_operands
from labkit.ptx.syntax.source import is_library_file
from labkit.ptx.syntax.tokens import END, Tokens
from labkit.ptx.syntax.tree import (
    TYPE_BITS,
    Function,
    Group,
    Instruction,
    Location,
    Module,
    Negated,
    Operand,
    Register,
    Symbol,
    Variable,
    label,
)

_MAX_SCOPES = 64
_LINKAGE = (".visible", ".extern", ".weak", ".common")
_SPACES = (".global", ".const", ".shared", ".local", ".param", ".reg")
_OPAQUE_TYPES = ("texref", "samplerref", "surfref")
_OPCODE = re.compile(r"[a-z][a-z0-9_]*(\.[\w:]+)*", re.ASCII)
_FILE = re.compile(r'^\s*\.file\s+(\d{1,9})\s+"([^"\n]*)"', re.MULTILINE | re.ASCII)


@lru_cache(maxsize=64)
def parse(text: str, origin: str = "kernel.ptx") -> Module:
    """Parse a module. `origin` is what error messages call it."""
    if len(text) > MAX_SOURCE_BYTES:
        raise LimitExceeded(
            f"{origin} holds {len(text):,} bytes of PTX, and the limit is {MAX_SOURCE_BYTES:,}. "
            "Compile the kernel in a file of its own."
        )
    return _Parser(text, origin).parse_module()


class _Parser:
    def __init__(self, text: str, origin: str) -> None:
        self.tokens = Tokens(text.removeprefix("\ufeff").rstrip("\0"), origin)
        # Compilers list the files last, and .loc needs them first.
        files = {int(index): path for index, path in _FILE.findall(text)}
        self.module = Module(text, origin, files=files)
        self.user_files = {i: path for i, path in files.items() if not is_library_file(path)}
        self.location: Location | None = None
        self.locations: dict[tuple[int, ...], Location | None] = {}

    def parse_module(self) -> Module:
        tokens = self.tokens
        if not tokens.accept(".version"):
            raise tokens.unexpected("'.version', which starts every PTX module")
        tokens.take()
        while tokens.peek() != END:
            while tokens.peek() in _LINKAGE:
                tokens.take()
            if tokens.peek() in (".entry", ".func"):
                self._function()
            elif tokens.peek() in (".global", ".const", ".shared", ".local"):
                self._declare(Scope(), self.module.variables)
            else:
                self._module_directive()
        return self.module

    def _module_directive(self) -> None:
        tokens = self.tokens
        if tokens.accept(".target"):
            tokens.name()
            while tokens.accept(","):
                tokens.name()
        elif tokens.accept(".address_size"):
            if tokens.integer() != 64:
                raise tokens.error("only 64-bit addresses are supported; compile with -m64")
        elif tokens.accept(".file"):
            tokens.integer()
            tokens.take()
            while tokens.accept(","):
                tokens.integer()
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.accept(".pragma") or tokens.accept(".alias"):
            tokens.skip_past(";")
        else:
            raise tokens.unexpected("a directive such as .entry or .func")

    def _function(self) -> None:
        tokens, scope = self.tokens, Scope()
        line = tokens.line
        table = self.module.entries if tokens.take() == ".entry" else self.module.functions
        returns = self._parameters(scope)
        function = Function(tokens.name(), line, self._parameters(scope), returns)
        self._launch_bounds(function)
        if tokens.accept(";"):
            return
        if function.name in table:
            raise tokens.error(f"{function.name} is defined twice", line)
        self.location = None
        self._body(function, scope)
        table[function.name] = function

    def _parameters(self, scope: Scope) -> list[Variable]:
        tokens = self.tokens
        parameters: list[Variable] = []
        if not tokens.accept("("):
            return parameters
        while not tokens.accept(")"):
            if parameters:
                tokens.expect(",")
            if tokens.peek() not in (".param", ".reg"):
                raise tokens.unexpected("'.param'")
            parameters.append(variable := self._variable(*self._qualifiers()))
            in_register = variable.space == "reg"
            scope.names[variable.name] = (
                Register(variable.name, variable.type) if in_register else Symbol(variable.name)
            )
        return parameters

    def _launch_bounds(self, function: Function) -> None:
        tokens = self.tokens
        while tokens.peek().startswith("."):
            directive = tokens.take()
            if directive == ".pragma":
                tokens.skip_past(";")
                continue
            numbers = []
            while tokens.peek()[:1].isdigit():
                numbers.append(tokens.integer())
                tokens.accept(",")
            if directive == ".reqntid":
                function.required_block = (*numbers, 1, 1, 1)[:3]
            elif directive == ".maxntid":
                function.max_threads = math.prod(numbers)

    def _qualifiers(self) -> tuple[str, str, int, int | None]:
        """The space, type, vector length and alignment that open a declaration."""
        tokens = self.tokens
        words: list[str] = []
        align = None
        while tokens.peek().startswith("."):
            words += tokens.take().split(".")[1:]
            if words[-1] == "attribute":
                tokens.skip_past(")")
            elif words[-1] == "align":
                number = tokens.integer()
                align = align if "ptr" in words else number  # after .ptr it is the pointee's
        types = [word for word in words if word in TYPE_BITS or word in _OPAQUE_TYPES]
        if len(types) != 1 or (types == ["pred"] and words[0] != "reg"):
            raise tokens.error("a declaration needs one type, such as .b32")
        if align is not None and not (align.bit_count() == 1 and align <= 2**16):
            raise tokens.error(f"an alignment must be a power of two, not {align}")
        length = next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
        return words[0], types[0] if types[0] in TYPE_BITS else "b64", length, align

    def _variable(self, space: str, type_: str, length: int, align: int | None) -> Variable:
        tokens = self.tokens
        line, name = tokens.line, tokens.name()
        element = max(TYPE_BITS[type_] // 8, 1)
        count = length
        while tokens.accept("["):
            count *= 0 if tokens.peek() == "]" else tokens.integer()
            tokens.expect("]")
        initial = _flatten(parse_operand(tokens, Scope())) if tokens.accept("=") else []
        if count and len(initial) > count:
            raise tokens.error(f"{name} has more initial values than elements", line)
        size = element * (count or len(initial))
        return Variable(name, space, type_, size, align or element * length, tuple(initial), line)

    def _declare(self, scope: Scope, variables: dict[str, Variable]) -> None:
        tokens = self.tokens
        space, type_, length, align = self._qualifiers()
        while True:
            if space == "reg":
                self._declare_register(scope, type_, length)
            else:
                variable = self._variable(space, type_, length, align)
                unique = variable.name + scope.suffix
                scope.names[variable.name] = Symbol(unique)
                variables[unique] = replace(variable, name=unique)
            if not tokens.accept(","):
                return tokens.expect(";")

    def _declare_register(self, scope: Scope, type_: str, length: int) -> None:
        name = self.tokens.name()
        if self.tokens.accept("<"):
            scope.ranges[name] = (type_, self.tokens.integer())
            self.tokens.expect(">")
        elif length == 1:
            scope.names[name] = Register(name + scope.suffix, type_)
        else:
            parts = [f"{name}.{axis}" for axis in "xyzw"[:length]]
            scope.names |= {part: Register(part + scope.suffix, type_) for part in parts}
            scope.names[name] = Group(tuple(scope.names[part] for part in parts))

    def _body(self, function: Function, outer: Scope) -> None:
        tokens = self.tokens
        tokens.expect("{")
        scopes = [outer]
        jumps: list[tuple[int, Scope]] = []
        tables: dict[str, list[Operand]] = {}
        while scopes:
            scope = scopes[-1]
            if tokens.accept("{"):
                if len(scopes) > _MAX_SCOPES:
                    raise tokens.error(f"braces are nested more than {_MAX_SCOPES} deep")
                scopes.append(Scope(scope, f"@{tokens.position}"))
            elif tokens.accept("}"):
                scopes.pop()
            elif tokens.peek() in _SPACES or tokens.peek().startswith((".reg.", ".param.")):
                self._declare(scope, function.variables)
            elif tokens.accept(".loc"):
                self._locate()
            elif tokens.accept(".pragma"):
                tokens.skip_past(";")
            elif tokens.peek(1) == ":":
                self._label(function, scope, tables)
            elif not tokens.accept(";"):
                function.body.append(self._instruction(scope))
                if function.body[-1].does(Effect.JUMP, Effect.JUMP_TABLE):
                    jumps.append((len(function.body) - 1, scope))
        for index, scope in jumps:
            function.body[index] = self._resolve_jump(function.body[index], scope, tables)

    def _label(self, function: Function, scope: Scope, tables: dict[str, list[Operand]]) -> None:
        tokens = self.tokens
        name = tokens.name()
        tokens.take()
        if tokens.accept(".branchtargets"):
            tables[name] = parse_operands(tokens, scope, ";")
        elif tokens.accept(".callprototype") or tokens.accept(".calltargets"):
            tokens.skip_past(";")
        elif name in scope.labels:
            raise tokens.error(f"the label {name} is defined twice")
        else:
            scope.labels.add(name)
            function.body.append(label(name + scope.suffix))

    def _resolve_jump(
        self, jump: Instruction, scope: Scope, tables: dict[str, list[Operand]]
    ) -> Instruction:
        def resolve(target: Operand) -> Symbol:
            if isinstance(target, Symbol) and (unique := scope.find_label(target.name)):
                return Symbol(unique)
            raise self._bad_jump(jump)

        match jump.operands:
            case (target,) if jump.does(Effect.JUMP):
                return replace(jump, operands=(resolve(target),))
            case (index, Symbol(table)) if jump.does(Effect.JUMP_TABLE) and table in tables:
                return replace(jump, operands=(index, *map(resolve, tables[table])))
        raise self._bad_jump(jump)

    def _bad_jump(self, jump: Instruction) -> InvalidPtx:
        return self.tokens.error(f"`{jump.text}` names no label of this function", jump.line)

    def _locate(self) -> None:
        """Follow .loc. Code inlined from a library is placed at the user's line that called it."""
        tokens = self.tokens
        here = (tokens.integer(), tokens.integer(), tokens.integer())
        caller = None
        while tokens.accept(","):
            if tokens.name() == "inlined_at":
                caller = self.locations.get((tokens.integer(), tokens.integer(), tokens.integer()))
            else:
                parse_operand(tokens, Scope())
        file, line, _ = here
        own = Location(self.user_files[file], line) if line and file in self.user_files else None
        self.location = self.locations[here] = own or caller or self.location

    def _instruction(self, scope: Scope) -> Instruction:
        tokens = self.tokens
        start, line = tokens.position, tokens.line
        guard: Register | Negated | None = None
        if tokens.accept("@"):
            match parse_operand(tokens, scope):
                case Register(_, "pred") | Negated() as predicate:
                    guard = predicate
                case _:
                    raise tokens.error("'@' must be followed by a predicate register")
        if not _OPCODE.fullmatch(tokens.peek()):
            raise tokens.unexpected("an instruction")
        opcode, *modifiers = tokens.take().split(".")
        while tokens.peek().startswith(".") and not tokens.peek()[1:2].isdigit():
            modifiers += tokens.take().split(".")[1:]
        operands = tuple(parse_operands(tokens, scope, ";"))
        text = tokens.text_since(start).removesuffix(";")
        return Instruction(opcode, tuple(modifiers), operands, guard, text, line, self.location)


def _flatten(initialiser: Operand) -> list[Operand]:
    if isinstance(initialiser, Group):
        return [leaf for item in initialiser.items for leaf in _flatten(item)]
    return [initialiser]
