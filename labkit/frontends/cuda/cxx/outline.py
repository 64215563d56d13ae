"""Cut a file into its declarations, and tell what each one names and whether it is host code.

This needs no grammar, only brackets that pair up, so unknown macros and types do not disturb it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from labkit.frontends.cuda.cxx.names import split_list
from labkit.frontends.cuda.cxx.tokens import Macros, Token, closing, lex, on_one_line

_CLASS_KEYS = {"struct", "class", "union", "enum"}
_ON_THE_DEVICE = re.compile(r"__(global|device|constant|shared|managed)__|[A-Z\d_]*_DEVICE\w*")
# A bracket after one of these holds no parameters.
_NO_FUNCTION = re.compile(
    r"__(launch_bounds|cluster_dims|maxnreg|attribute|align|typeof|block_size)__|__declspec|_Pragma"
    r"|alignas|decltype|sizeof|noexcept|explicit|requires|void|bool|char|short|int|long|float|double"
    r"|unsigned"
)
_SHOUTED = re.compile(r"[A-Z][A-Z\d]*_[A-Z\d_]+")
_ENDS_LINE = re.compile(r"[ \t]*(//|\n|$)")
_MAX_NESTING = 16  # of macros that expand to declarations

Kind = Literal["function", "type", "variable", "macro", "other"]


@dataclass(eq=False)
class Declaration:
    text: str = field(repr=False)  # that the positions refer to: a file, or a macro's expansion
    start: int
    end: int
    scope: tuple[str, ...]
    kind: Kind = "other"
    names: list[str] = field(default_factory=list)  # none if it has an effect without being named
    words: set[str] = field(default_factory=set)  # but for those of its parts
    marks: set[str] = field(default_factory=set)  # the words outside its brackets, macros expanded
    template: str = ""  # "template <class T>"
    is_specialisation: bool = False
    parameters: str = ""
    body: tuple[int, int] | None = None
    parts: list["Declaration"] = field(
        default_factory=list
    )  # a class's members; what a macro makes
    is_host: bool = False

    @property
    def is_kernel(self) -> bool:
        return self.kind == "function" and "__global__" in self.marks and bool(self.names)

    @property
    def qualified_name(self) -> str:
        return "::".join([*self.scope, self.names[0]])

    def walk(self) -> Iterator["Declaration"]:
        """Itself, and what it expands to if it is a macro."""
        yield self
        for part in self.parts if self.kind == "macro" else ():
            yield from part.walk()


def outline(text: str, macros: Macros) -> list[Declaration]:
    """The declarations in all namespaces, in order. The namespaces' own braces belong to none."""
    reader = _Reader(text, macros, 0)
    return reader.declarations(0, len(reader.tokens), (), None)


class _Reader:
    def __init__(self, text: str, macros: Macros, nesting: int) -> None:
        self.text, self.macros, self.nesting = text, macros, nesting
        self.tokens = lex(text).tokens

    def word(self, index: int) -> str:
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def source(self, first: int, stop: int) -> str:
        if first >= stop:
            return ""
        return on_one_line(self.text[self.tokens[first].start : self.tokens[stop - 1].end])

    def declarations(
        self, index: int, stop: int, scope: tuple[str, ...], owner: str | None
    ) -> list[Declaration]:
        """`owner` is the name of the class whose members these are."""
        found, scopes = [], [scope]
        while index < stop:
            word, following = self.word(index), self.word(index + 1)
            if word in (";", " "):
                index += 1
            elif word == "}":
                scopes, index = scopes[:-1] or scopes, index + 1
            elif word in ("public", "protected", "private") and following == ":":
                index += 2
            elif (brace := self._namespace_brace(index)) is not None:
                names = re.sub(r"\b(inline|namespace|extern)\b|\".*", "", self.source(index, brace))
                scopes.append((*scopes[-1], *re.findall(r"\w+", names)))
                index = brace + 1
            else:
                declaration, index = self._macro(index, scopes[-1], owner) or self._declaration(
                    index, stop, scopes[-1], owner
                )
                found.append(declaration)
        return found

    def _namespace_brace(self, index: int) -> int | None:
        if self.word(index) == "extern" and self.word(index + 2) == "{":
            return index + 2
        index += self.word(index) == "inline"
        if self.word(index) != "namespace":
            return None
        while self.word(index).isidentifier() or self.word(index) == "::":
            index += 1
        return index if self.word(index) == "{" else None

    def _begin(self, first: int, last: int, scope: tuple[str, ...]) -> Declaration:
        return Declaration(self.text, self.tokens[first].start, self.tokens[last].end, scope)

    def _macro(
        self, first: int, scope: tuple[str, ...], owner: str | None
    ) -> tuple[Declaration, int] | None:
        """A macro that stands for whole declarations, or for nothing that is known."""
        name, definitions = self.word(first), self.macros.get(self.word(first))
        is_call = self.word(first + 1) == "(" and all(
            macro.parameters is not None for macro in definitions or ()
        )
        last = closing(self.tokens, first + 1) if is_call else first
        following = self.word(last + 1)
        declaration = self._begin(first, last + (following == ";"), scope)
        declaration.kind = "macro"
        after = last + 1 + (following == ";")
        if not definitions:  # from a library's header, such as TORCH_LIBRARY
            ends_line = _ENDS_LINE.match(self.text, declaration.end)
            is_alone = following == ";" or (ends_line and following != "{")
            if not (is_alone and is_call and _SHOUTED.fullmatch(name)):
                return None
            declaration.is_host = owner is None  # a member may be data, and must not go unnoticed
            return declaration, after
        if (
            self.nesting > _MAX_NESTING
            or any(m.parameters is not None for m in definitions) > is_call
        ):
            return None
        arguments = split_list(self.source(first + 2, last), "([") if is_call else []
        texts = [macro.expand(arguments) for macro in definitions]
        declaration.words = {token.text for token in self.tokens[first : last + 1]}
        if any(map(_depth, texts)):
            if _depth(texts[0]) <= 0 or re.search(r'\bnamespace\b|extern\s*"', texts[0]):
                return declaration, after
            return self._opened_by_macro(first, last, texts[0], scope)
        readers = [_Reader(f"{text};", self.macros, self.nesting + 1) for text in texts]
        parts = [p for r in readers for p in r.declarations(0, len(r.tokens), scope, owner)]
        is_whole = any(text.endswith((";", "}")) for text in texts) or (
            parts and all(part.kind == "macro" for part in parts)
        )
        if not is_whole and following != ";":
            return None
        if len(texts) > 1:  # it can only stay or go whole
            words = {word for part in parts for word in part.words}
            for part in parts:
                part.words = words
        declaration.parts, declaration.words = parts, {name}
        declaration.is_host = bool(parts) and all(part.is_host for part in parts)
        return declaration, after

    def _opened_by_macro(
        self, first: int, last: int, opening: str, scope: tuple[str, ...]
    ) -> tuple[Declaration, int]:
        """A table or a struct from BEGIN(name) to END(). It stays or goes whole."""
        depth = _depth(opening)
        while depth > 0 and last + 1 < len(self.tokens):
            last += 1
            word = self.word(last)
            depth += _depth(self.macros[word][0].body if word in self.macros else word[0])
        if self.word(last) in self.macros and self.word(last + 1) == "(":
            last = closing(self.tokens, last + 1)
        declaration = self._begin(first, last, scope)
        declaration.words = {token.text for token in self.tokens[first : last + 1]}
        closed = _Reader(opening + "}" * _depth(opening) + ";", self.macros, self.nesting + 1)
        *_, model = closed.declarations(0, len(closed.tokens), scope, None)
        declaration.is_host = model.is_host
        if model.kind != "type":  # an enum names more than its beginning shows
            declaration.names = model.names
        return declaration, last + 1

    def _declaration(
        self, first: int, stop: int, scope: tuple[str, ...], owner: str | None
    ) -> tuple[Declaration, int]:
        index = first
        while self.word(index) == "template" and self.word(index + 1) == "<":
            index = self._past_angles(index + 1)
        head = index
        outer: list[int] = []  # the tokens that lie in no bracket and no initialiser
        name = parameters = body = None
        initialises = has_colon = False
        while index < stop and (word := self.word(index)) not in (";", "}"):
            previous = self.word(index - 1)
            if (
                word == "operator"
                and name is None
                and not initialises
                and self.word(first) != "using"
            ):
                name, index = index, index + 2
                while index < stop and self.word(index) != "(":
                    index += 1
                parameters = index
                continue
            if word == "<" and previous.isidentifier() and not initialises:
                index = self._past_angles(index)
                continue
            if not initialises:
                outer.append(index)
            if word == "(" and name is None and not initialises and len(outer) > 1:
                if self._names_a_function(outer[-2], index, outer):
                    name, parameters = outer[-2], index
            elif word == "{" and not initialises and body is None:
                is_member_initialiser = has_colon and (previous.isidentifier() or previous == ">")
                if name is not None and not is_member_initialiser:
                    body, index = index, closing(self.tokens, index)
                    break
                if name is None and any(self.word(i) in _CLASS_KEYS for i in outer):
                    body = index
            has_colon |= word == ":" and name is not None
            initialises = word == "=" or (initialises and word != ",")
            index = closing(self.tokens, index) + 1 if word in ("(", "[", "{") else index + 1
        is_cut_short = index >= stop or (self.word(index) == "}" and None in (name, body))
        last = max(first, min(index, stop) - is_cut_short)

        found = self._begin(first, last, scope)
        found.template = self.source(first, head)
        found.marks = self.macros.reach(self.word(i) for i in outer)
        words = self.tokens[first : last + 1]
        if body is not None:
            end = closing(self.tokens, body)
            found.body = self.tokens[body].start, self.tokens[end].end
            if name is None and "enum" not in found.marks:
                tag = [self.word(i) for i in outer if i < body]
                tag = [word for word in tag[: [*tag, ":"].index(":")] if word.isidentifier()]
                found.parts = self.declarations(body + 1, end, scope, tag[-1])
                words = self.tokens[first:body] + self.tokens[end : last + 1]
        found.words = {token.text for token in words}
        if name is not None and parameters is not None and "typedef" not in found.marks:
            self._describe_function(found, name, parameters, owner)
        else:
            self._describe_other(found, outer, body, owner)
        only_instantiates = "template" in found.marks and not found.template
        if owner is None and (only_instantiates or self.word(first) == "static_assert"):
            found.is_host, found.names = True, []  # or at least as needless
        return found, last + 1

    def _past_angles(self, index: int) -> int:
        """The index after the template arguments that start here, or after a mere `<`."""
        depth, start = 0, index
        while (word := self.word(index)) not in ("", ";", "}", ")"):
            depth += (word == "<" and self.word(index - 1).isidentifier()) - (word == ">")
            index = closing(self.tokens, index) + 1 if word in ("(", "[", "{") else index + 1
            if depth <= 0:
                return index
        return start + 1

    def _names_a_function(self, name: int, bracket: int, outer: list[int]) -> bool:
        word, inside = self.word(name), self.word(bracket + 1)
        if not word.isidentifier() or _NO_FUNCTION.fullmatch(word) or word == "static_assert":
            return False
        if inside in ("*", "&", "-", ".") or inside[:1].isdigit():  # float (*f)(), or dim3 d(8)
            return False
        following = self.word(closing(self.tokens, bracket) + 1)
        if any(macro.parameters is not None for macro in self.macros.get(word, ())):
            return following == "{" and not any(self.word(i) in _CLASS_KEYS for i in outer)
        is_attribute = _SHOUTED.fullmatch(word) and following.isidentifier()
        return not is_attribute or following in ("const", "noexcept", "override")

    def _describe_function(
        self, found: Declaration, name: int, bracket: int, owner: str | None
    ) -> None:
        found.kind, word = "function", self.word(name)
        found.parameters = self.source(bracket + 1, closing(self.tokens, bracket))
        found.is_specialisation = (
            bracket > name + 1 or found.template.replace(" ", "") == "template<>"
        )
        is_member = "::" in (self.word(name - 1), self.word(name - 2))
        if word != "operator" and word not in self.macros:
            found.names = [word]
        elif is_member and self.word(name - 2).isidentifier():
            found.names = [self.word(name - 2)]
        is_for_both = "constexpr" in found.marks or "consteval" in found.marks
        # A virtual function has a say in the layout, and a trait may ask what another would return.
        only_declares = found.body is None and (
            bool(found.template) or bool(found.words & {"default", "delete"})
        )
        found.is_host = not (
            is_for_both
            or (owner is not None and (only_declares or "virtual" in found.marks))
            or any(map(_ON_THE_DEVICE.fullmatch, found.marks))
        )

    def _describe_other(
        self, found: Declaration, outer: list[int], body: int | None, owner: str | None
    ) -> None:
        words = [self.word(index) for index in outer]
        if words[:2] == ["using", "namespace"] or "operator" in words or not words:
            return
        bases = range(words.index(":"), words.index("{")) if body and ":" in words else ()
        for position, index in enumerate(outer):
            word, following = words[position], [*words[position + 1 : position + 2], ";"][0]
            if position in bases:
                continue
            if word.isidentifier() and following in ("(", "[", "{", "=", ",", ":", ";", "final"):
                found.names.append(word)
                found.is_specialisation |= self.word(index + 1) == "<"
            elif word == "(":  # float (*name)(float), and float (name)
                inside = self.tokens[index + 1 : closing(self.tokens, index)]
                if inside and inside[0].text in ("*", "&"):
                    found.names.append(inside[-1].text)
        found.names = [
            name
            for name in found.names
            if name not in _CLASS_KEYS and not _NO_FUNCTION.fullmatch(name)
        ]
        if body is not None and "enum" in found.marks:
            found.names += _enumerators(self.tokens[body : closing(self.tokens, body)])
        is_type = body is not None or found.marks & {"typedef", "using", "namespace"}
        if is_type or (words[0] in _CLASS_KEYS and len(words) <= 2 + (":" in words) * 4):
            found.kind = "type"
            return
        found.kind = "variable"
        marks = self.macros.reach(found.words)
        is_shared = marks & {"const", "constexpr", "concept"} or any(
            map(_ON_THE_DEVICE.fullmatch, marks)
        )
        found.is_host = owner is None and not is_shared
        if not found.is_host and any(name in self.macros for name in found.names):
            found.names = []


def _depth(code: str) -> int:
    return code.count("{") - code.count("}")


def _enumerators(tokens: list[Token]) -> list[str]:
    """Too many, if their values have commas. That does no harm."""
    pairs = zip(tokens, tokens[1:], strict=False)  # noqa: RUF007
    return [token.text for before, token in pairs if before.text in ("{", ",")]
