"""Cut C++ text into tokens and directives, and know what its macros stand for."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_LITERAL = r"""R"(?P<mark>\w*)\(.*?\)(?P=mark)"|"(?:\\.|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n]){1,4}'"""
_NUMBER = r"\.?\d(?:[eEpP][-+]|'\w|[\w.])*"
_DIRECTIVE = rf"""\#(?:\\[ \t]*\n|{_COMMENT}|"(?:\\.|[^"\\\n])*"|[^\n])*"""
_PIECE = re.compile(
    rf"(?P<comment>{_COMMENT})|(?P<directive>{_DIRECTIVE})"
    rf"|{_LITERAL}|{_NUMBER}|\w+|::|->|<<=?|[=!<]=|[^\s\\]",
    re.DOTALL,
)
_SPACE_OR_LITERAL = re.compile(rf"(?:\s|\\\n|{_COMMENT})+|(?P<literal>{_LITERAL})", re.DOTALL)
_COMMENT_OR_LITERAL = re.compile(f"{_COMMENT}|{_LITERAL}", re.DOTALL)
_WORD = re.compile(r"\b[^\W\d]\w*")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Directive(NamedTuple):
    kind: str  # "include", "define", "if"...
    rest: str  # on one line, without comments
    start: int
    end: int


class Conditional(NamedTuple):
    """From an #if to its #endif."""

    start: int
    end: int
    tested: frozenset[str]


class Lexed(NamedTuple):
    tokens: list[Token]
    directives: list[Directive]
    conditionals: list[Conditional]


def bare_code(text: str) -> str:
    """The text without its comments and its string and character literals."""
    return _COMMENT_OR_LITERAL.sub(" ", text)


def on_one_line(text: str) -> str:
    """The same code without comments, and with single spaces outside its literals."""
    return _SPACE_OR_LITERAL.sub(lambda found: found["literal"] or " ", text).strip()


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(bare_code(text)))


@functools.lru_cache(maxsize=256)
def lex(text: str) -> Lexed:
    """The tokens of every branch of every #if, with brackets that pair up as in any one of them."""
    lexed = Lexed([], [], [])
    groups: list[list[tuple[Directive, int]]] = []  # each branch, and the index of its first token
    for piece in _PIECE.finditer(text):
        if piece.lastgroup == "directive":
            kind, rest = re.findall(r"#\s*(\w*)\s*(.*)", on_one_line(piece[0]), re.DOTALL)[0]
            directive = Directive(kind, rest, *piece.span())
            lexed.directives.append(directive)
            if kind.startswith("if"):
                groups.append([])
            if groups and kind.startswith(("if", "el", "endif")):
                groups[-1].append((directive, len(lexed.tokens)))
            if groups and kind == "endif":
                _close(groups.pop(), lexed)
        elif piece.lastgroup != "comment":
            lexed.tokens.append(Token(piece[0], *piece.span()))
    return lexed._replace(tokens=[token for token in lexed.tokens if token.text])


def _close(group: Sequence[tuple[Directive, int]], lexed: Lexed) -> None:
    """Where each branch opens or closes the same bracket, only the first one's is to count."""
    tokens, is_unbalanced = lexed.tokens, False
    for (directive, first), (_, last) in zip(group, group[1:], strict=False):  # noqa: RUF007
        depth = sum(_DEPTH.get(token.text, 0) for token in tokens[first:last])
        is_prose = directive.rest == "0"
        for index in range(first, last) if is_prose or (depth and is_unbalanced) else ():
            if is_prose or not tokens[index].text.isidentifier():
                tokens[index] = tokens[index]._replace(text="" if is_prose else " ")
        is_unbalanced |= bool(depth) and not is_prose
    tested = words_in(" ".join(directive.rest for directive, _ in group)) - {"defined"}
    lexed.conditionals.append(Conditional(group[0][0].start, group[-1][0].end, frozenset(tested)))


def closing(tokens: Sequence[Token], opening: int) -> int:
    """The index of the bracket that closes the one at `opening`, else the last index."""
    depth = 0
    for index in range(opening, len(tokens)):
        depth += _DEPTH.get(tokens[index].text, 0)
        if depth <= 0:
            return index
    return len(tokens) - 1


class Macro(NamedTuple):
    parameters: tuple[str, ...] | None
    body: str

    def expand(self, arguments: Sequence[str]) -> str:
        """One step: the macros in the result are left as they are."""
        values = {}
        for index, name in enumerate(self.parameters or ()):
            given = arguments[index:] if name.endswith("...") else arguments[index : index + 1]
            values[name.removesuffix("...").strip() or "__VA_ARGS__"] = ", ".join(given)

        def replaced(found: re.Match[str]) -> str:
            if found[0].strip() == "##":
                return ""
            if found["name"] not in values:
                return found[0]
            value = values[found["name"]]
            return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", value)) if found["hash"] else value

        return re.sub(rf"{_LITERAL}|\s*##\s*|(?P<hash>#\s*)?(?P<name>\w+)", replaced, self.body)


class Macros(dict[str, list[Macro]]):
    """Every definition of each macro, since it is not known which branch of an #if counts."""

    def __init__(self, definitions: Iterable[str]) -> None:
        self._words: dict[str, set[str]] = {}
        self._pasted: dict[str, list[str]] = {}  # patterns of the names that ## may make
        for definition in definitions:
            for name, listed, body in re.findall(r"^(\w+)(\([^)]*\))?\s*(.*)", definition):
                parameters = tuple(re.findall(r"[\w.]+(?:\s*\.\.\.)?", listed)) if listed else None
                macro = Macro(parameters, body)
                if macro not in self.setdefault(name, []):
                    self[name].append(macro)
                self._words.setdefault(name, set()).update(words_in(body) - set(parameters or ()))
                for chain in re.findall(r"\w+(?:\s*##\s*\w+)+", body):
                    parts = [part.strip() for part in chain.split("##")]
                    pattern = "".join(r"\w*" if p in (parameters or ()) else p for p in parts)
                    self._pasted.setdefault(name, []).append(pattern)

    def reach(self, words: Iterable[str], declared: Iterable[str] = ()) -> set[str]:
        """The words, and all that they may expand to. Pasting may make any name in `declared`."""
        found = set(words)
        pending = [word for word in found if word in self]
        while pending:
            name = pending.pop()
            new = set(self._words[name])
            if patterns := self._pasted.get(name):
                new.update(filter(re.compile("|".join(patterns)).fullmatch, declared))
            pending += [word for word in new - found if word in self]
            found |= new
        return found
