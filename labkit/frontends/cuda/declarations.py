"""What labkit reads of C++: mangled names, and the declarations of kernels."""

import ctypes
import functools
import re
from typing import NamedTuple

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_LITERAL = r"""R"(?P<mark>\w*)\(.*?\)(?P=mark)"|"(?:\\.|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n])'"""
_COMMENT_OR_LITERAL = re.compile(f"{_COMMENT}|{_LITERAL}", re.DOTALL)
_SPACE_OR_LITERAL = re.compile(rf"(?:\s|{_COMMENT})+|(?P<literal>{_LITERAL})", re.DOTALL)
_ATTRIBUTE = re.compile(r"\b__(?:launch_bounds|cluster_dims|maxnreg|attribute)__\s*\([^{;]*?\)+")
_KERNEL = re.compile(r"\b__global__\b[\w\s:]*?\b(\w+)\s*\(([^{;]*)\)\s*\{")


class Declaration(NamedTuple):
    name: str  # without namespace or template arguments
    parameter_names: list[str]
    is_template: bool


def kernels_in(text: str) -> list[Declaration]:
    """The kernels that are spelt out in the text. This only ever improves messages."""
    code = _ATTRIBUTE.sub(" ", bare_code(text))
    found = []
    for match in _KERNEL.finditer(code):
        start = max(code.rfind(mark, 0, match.start()) for mark in ";{}")
        is_template = re.search(r"\btemplate\s*<", code[start + 1 : match.start()]) is not None
        names = [_parameter_name(parameter) for parameter in split_list(match[2])]
        found.append(Declaration(match[1], names, is_template))
    return found


def bare_code(text: str) -> str:
    """The text without its comments and its string and character literals."""
    return _COMMENT_OR_LITERAL.sub(" ", text)


def on_one_line(text: str) -> str:
    """The same code without comments, and with single spaces outside its literals."""
    return _SPACE_OR_LITERAL.sub(lambda found: found["literal"] or " ", text).strip()


def bare_name(name: str) -> str:
    """The "scale" of "ops::scale<float>"."""
    return name.partition("<")[0].rpartition("::")[2].strip()


def split_list(text: str) -> list[str]:
    """Split at the commas that lie outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip() not in ("", "void")]


def split_call(text: str) -> tuple[str, list[str]]:
    """Split "void f<int>(float*, int)" into "f<int>" and the types of its parameters."""
    depth = 0
    for position in range(text.rfind(")"), -1, -1):
        depth += (text[position] == ")") - (text[position] == "(")
        if depth == 0:
            name = text[:position].removeprefix("void ").replace("(anonymous namespace)::", "")
            return name, split_list(text[position + 1 : text.rfind(")")])
    return text, []


def demangle(symbol: str) -> str | None:
    """The C++ declaration behind a symbol, or None if it is an `extern "C"` one."""
    if not symbol.startswith("_Z"):
        return None
    runtime = _cxx_runtime()
    translate = runtime["__cxa_demangle"]
    translate.restype = ctypes.c_void_p
    text = ctypes.c_void_p(translate(symbol.encode(), None, None, ctypes.byref(ctypes.c_int())))
    try:
        return ctypes.string_at(text).decode() if text else None
    finally:
        runtime.free(text)


def kernel_name(symbol: str) -> str:
    """The name by which a user would ask for the kernel with this symbol."""
    declaration = demangle(symbol)
    return split_call(declaration)[0] if declaration else symbol


@functools.cache
def _cxx_runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")  # NumPy needs it too


def _parameter_name(parameter: str) -> str:
    words = re.findall(r"\w+", re.sub(r"=.*|\[.*", "", parameter, flags=re.DOTALL))
    return words[-1] if len(words) > 1 else ""
