"""PTX text as a stream of tokens that know their line."""

import os
import re
import struct
from collections.abc import Collection

from labkit.errors import InvalidPtx
from labkit.ptx.syntax.tree import Immediate

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z) | \n | \#(?:line)?[ \t]+\d[^\n]*
      | "(?:[^"\\\n]|\\[^\n])*"
      | (?:\d+\.\d*|\.\d+\b)(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ | \d\w*
      | \.[\w$]+(?:::\w+)*                        # .param.u64 is two tokens
      | %?[\w$]+(?:\.[\w$]+(?:::\w+)*)*           # and ld.param.u64, or %tid.x, is one
      | << | >> | [<>=!]= | && | \|\| | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NAME = re.compile(r"[A-Za-z][\w$]*|[_$%][\w$]+", re.ASCII)
_INTEGER = re.compile(
    r"""(?: 0[xX](?P<hex>[\da-fA-F]{1,16}) | 0[bB](?P<bin>[01]{1,64}) | (?P<oct>0[0-7]{0,22})
          | [1-9]\d{0,19} ) U?""",
    re.VERBOSE | re.ASCII,
)
_FLOAT_BITS = re.compile(r"0(?:f[\da-f]{8}|d[\da-f]{16})", re.IGNORECASE | re.ASCII)
_DECIMAL = re.compile(r"(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_ESCAPE = re.compile(rb'\\(?:([0-3][0-7]{2})|(["\\]))')

END = ""


def literal(token: str) -> Immediate | None:
    """The number that a token spells, if it spells one."""
    if integer := _INTEGER.fullmatch(token):
        base = {"hex": 16, "bin": 2, "oct": 8, None: 10}[integer.lastgroup]
        return Immediate(int(token.rstrip("U"), base))
    if _FLOAT_BITS.fullmatch(token):
        return Immediate(int(token[2:], 16), 4 * len(token[2:]))
    if _DECIMAL.fullmatch(token):
        return double(float(token))
    return None


def double(number: float) -> Immediate:
    return Immediate(int.from_bytes(struct.pack(">d", number)), 64)


def unquoted(string: str) -> str:
    """Compilers write the bytes of a path that are not plain ASCII in octal."""
    escaped = os.fsencode(string[1:-1])
    return os.fsdecode(_ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 8)]), escaped))


def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


class Tokens:
    def __init__(self, text: str, origin: str) -> None:
        self.origin = origin
        self.position = 0
        self._tokens: list[str] = []
        self._lines: list[int] = []
        line = 1
        for token in _TOKEN.findall(text):
            if token == "\n" or token.startswith(("//", "/*", "#line", "# ", "#\t")):
                line += token.count("\n")
            else:
                self._tokens.append(token)
                self._lines.append(line)
        self._tokens += [END, END]
        self._lines += [self._lines[-1] if self._lines else 1] * 2

    @property
    def line(self) -> int:
        return self._lines[self.position]

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self.position + ahead]

    def take(self) -> str:
        token = self.peek()
        if token == END:
            raise self.error("the text ends in the middle of a statement; is it truncated?")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def name(self) -> str:
        if not is_name(self.peek()):
            raise self.unexpected("a name")
        return self.take()

    def integer(self) -> int:
        number = literal(self.peek())
        if number is None or number.float_bits:
            raise self.unexpected("an integer")
        self.take()
        return number.value

    def option(self, tokens: Collection[str]) -> str | None:
        return self.take() if self.peek() in tokens else None

    def string(self) -> str:
        if len(self.peek()) < 2 or not self.peek().startswith('"'):
            raise self.unexpected("a string in quotes")
        return unquoted(self.take())

    def skip_past(self, token: str) -> None:
        while self.take() != token:
            pass

    def text_since(self, start: int) -> str:
        """The tokens from `start` on, spaced as compilers write an instruction."""
        text = " ".join(self._tokens[start : self.position])
        return re.sub(r"(?<=[@!\[{(+|-]) | (?=[,;\]})+|])", "", text)

    def unexpected(self, wanted: str) -> InvalidPtx:
        if self.peek() == END:
            return self.error(f"expected {wanted}, but the text ends; is it truncated?")
        return self.error(f"expected {wanted}, found {self.peek()[:40]!r}")

    def error(self, message: str, line: int | None = None) -> InvalidPtx:
        return InvalidPtx(f"{self.origin} line {line or self.line}: {message}")
