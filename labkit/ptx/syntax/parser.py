"""Read PTX text into a Module. Instructions are checked later: see validation.py."""

import math
import re
from dataclasses import replace
from functools import lru_cache

from labkit.errors import InvalidPtx, LimitExceeded
from labkit.ptx.isa.effects import Effect
from labkit.ptx.limits import MAX_SOURCE_BYTES
from labkit.ptx.syntax.declarations import SPACES, declare, parameters, skip_attribute
from labkit.ptx.syntax.operands import Scope, parse_operand, parse_operands
from labkit.ptx.syntax.source import files_to_point_at
from labkit.ptx.syntax.tokens import END, Tokens, unquoted
from labkit.ptx.syntax.tree import (
    Function,
    Instruction,
    Location,
    Module,
    Negated,
    Operand,
    Register,
    Symbol,
    label,
)

_MAX_SCOPES = 64
_LINKAGE = (".visible", ".extern", ".weak", ".common")
_VERSION = re.compile(r"\d+\.\d+", re.ASCII)
_TARGET = re.compile(r"(?:sm|compute)_(\d{2,3})([af]?)", re.ASCII)
_TARGET_OPTIONS = ("debug", "texmode_unified", "texmode_independent", "map_f64_to_f32")
# The most numbers that each takes.
_KERNEL_DIRECTIVES = {
    **dict.fromkeys((".maxntid", ".reqntid", ".reqnctapercluster"), 3),
    **dict.fromkeys((".maxnreg", ".minnctapersm", ".maxnctapersm", ".maxclusterrank"), 1),
    **dict.fromkeys((".explicitcluster", ".blocksareclusters"), 0),
}
_FUNCTION_DIRECTIVES = {".noreturn": 0, ".abi_preserve": 1, ".abi_preserve_control": 1}
_MAY_REPEAT = ("sync", "approx", "sat", "cc", "uni")  # ptxas does not mind
_OPCODE = re.compile(r"[a-z][a-z0-9_]*(\.[\w:]+)*", re.ASCII)
_FILE = re.compile(r'^\s*\.file\s+(\d{1,9})\s+("(?:[^"\\\n]|\\.)*")', re.MULTILINE | re.ASCII)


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
        files = {int(index): unquoted(path) for index, path in _FILE.findall(text)}
        self.module = Module(text, origin, files=files)
        self.user_files = files_to_point_at(files)
        self.scope = Scope()
        self.location: Location | None = None
        self.locations: dict[tuple[int, ...], Location | None] = {}

    def parse_module(self) -> Module:
        tokens = self.tokens
        self._header()
        while tokens.peek() != END:
            is_extern = tokens.option(_LINKAGE) == ".extern"
            if tokens.peek() in (".entry", ".func"):
                self._function()
            elif tokens.peek() in (".global", ".const", ".shared"):
                declare(tokens, self.scope, self.module.variables, is_extern)
            else:
                self._module_directive()
        return self.module

    def _header(self) -> None:
        tokens = self.tokens
        if not tokens.accept(".version"):
            raise tokens.unexpected("'.version', which starts every PTX module")
        if not _VERSION.fullmatch(tokens.peek()):
            raise tokens.unexpected("a version such as 8.0")
        tokens.take()
        tokens.expect(".target")
        if not (target := _TARGET.fullmatch(tokens.peek())):
            raise tokens.unexpected("a target such as sm_90")
        tokens.take()
        self.module.sm, self.module.is_specific = int(target[1]), bool(target[2])
        while tokens.accept(","):
            if not tokens.option(_TARGET_OPTIONS):
                raise tokens.unexpected(f"one of {', '.join(_TARGET_OPTIONS)}")
        if tokens.accept(".address_size") and tokens.integer() != 64:
            raise tokens.error("only 64-bit addresses are supported; compile with -m64")

    def _module_directive(self) -> None:
        tokens = self.tokens
        if tokens.accept(".file"):
            tokens.integer()
            tokens.string()
            while tokens.accept(","):
                tokens.integer()
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.accept(".pragma"):
            self._pragma()
        elif tokens.accept(".alias"):
            self._alias()
        else:
            raise tokens.unexpected("a directive such as .entry or .func")

    def _pragma(self) -> None:
        self.tokens.string()
        while self.tokens.accept(","):
            self.tokens.string()
        self.tokens.expect(";")

    def _alias(self) -> None:
        tokens, functions = self.tokens, self.module.functions
        alias = tokens.name()
        tokens.expect(",")
        if tokens.peek() not in functions:
            raise tokens.unexpected("a function that is defined above")
        functions[alias] = replace(functions[tokens.take()], name=alias)
        tokens.expect(";")

    def _function(self) -> None:
        tokens, scope = self.tokens, self.scope.inner("")
        line, is_entry = tokens.line, tokens.take() == ".entry"
        table = self.module.entries if is_entry else self.module.functions
        skip_attribute(tokens)
        returns = [] if is_entry else parameters(tokens, scope, is_entry)
        function = Function(tokens.name(), line, parameters(tokens, scope, is_entry), returns)
        self._tuning(function, _KERNEL_DIRECTIVES if is_entry else _FUNCTION_DIRECTIVES)
        if tokens.accept(";"):
            return
        if function.name in table or function.name in self.module.variables:
            raise tokens.error(f"{function.name} is defined twice", line)
        self.location = None
        self._body(function, scope)
        table[function.name] = function

    def _tuning(self, function: Function, allowed: dict[str, int]) -> None:
        tokens = self.tokens
        while directive := tokens.option((*allowed, ".pragma")):
            if directive == ".pragma":
                self._pragma()
                continue
            numbers = [tokens.integer()] if allowed[directive] else []
            while len(numbers) < allowed[directive] and tokens.accept(","):
                numbers.append(tokens.integer())
            if directive in (".reqntid", ".maxntid") and 0 in numbers:
                raise tokens.error(f"{directive} needs positive numbers")
            if directive == ".reqntid":
                function.required_block = (*numbers, 1, 1, 1)[:3]
            elif directive == ".maxntid":
                function.max_threads = math.prod(numbers)
            elif directive == ".reqnctapercluster":
                function.cluster = math.prod(numbers)
        if function.required_block and function.max_threads:
            raise tokens.error("a kernel takes .reqntid or .maxntid, not both")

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
                scopes.append(scope.inner(f"@{tokens.position}"))
            elif tokens.accept("}"):
                scopes.pop()
            elif tokens.peek() in SPACES:
                declare(tokens, scope, function.variables, is_extern=False)
            elif tokens.accept(".loc"):
                self._locate()
            elif tokens.accept(".pragma"):
                self._pragma()
            elif tokens.peek(1) == ":":
                self._label(function, scope, tables)
            else:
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
            modifiers.append(tokens.take()[1:])
        modifiers = [
            m for i, m in enumerate(modifiers) if m not in _MAY_REPEAT or m not in modifiers[:i]
        ]
        operands = tuple(parse_operands(tokens, scope, ";"))
        text = tokens.text_since(start).removesuffix(";")
        return Instruction(opcode, tuple(modifiers), operands, guard, text, line, self.location)
