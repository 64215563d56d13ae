"""C++ names, mangled and as people write them."""

import ctypes
import functools
import re

_QUALIFIER = re.compile(r"const|volatile|__restrict(__)?|__grid_constant__")
_ADDRESS = re.compile(r"&\((?:[\w:*& ]+ )??([\w:]+(?:<[^()]*>)?)\([^()]*\)\)")  # of a function
_HIDDEN_NAMESPACE = re.compile(
    r"\b(_INTERNAL|_GLOBAL__N)\w*::"
)  # in which nvcc puts what is static
_SAME = {
    "true": "1",
    "false": "0",
    "half": "__half",
    "half2": "__half2",
    "nv_bfloat16": "__nv_bfloat16",
    "nv_bfloat162": "__nv_bfloat162",
    "at": "c10",
    "unsigned int": "unsigned",
    "long long": "long",
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "short",
    "uint16_t": "unsigned short",
    "int32_t": "int",
    "uint32_t": "unsigned",
    "int64_t": "long",
    "uint64_t": "unsigned long",
    "size_t": "unsigned long",
}


def bare_name(name: str) -> str:
    """The "scale" of "ops::scale<float>"."""
    return name.partition("<")[0].rpartition("::")[2].strip()


def split_list(text: str, brackets: str = "<([{") -> list[str]:
    """Split at the commas that lie outside the brackets."""
    closers = brackets.translate(str.maketrans("<([{", ">)]}"))
    items, depth = [""], 0
    for piece in re.findall(r"""->|<<|[<>]=|"(?:\\.|[^"\\])*"|'.'|.""", text, re.DOTALL):
        if len(piece) == 1:
            depth += (piece in brackets) - (piece in closers)
        if piece == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += piece
    return [] if text.strip() in ("", "void") else [item.strip() for item in items]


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


def spelling(name: str) -> str:
    """The same for "k<&op, 4, half>" as for "k<op, 4u, __half>"."""
    name = re.sub(r"\([\w: ]+\)(?=-?\d)|&|(?<![\w>])::", "", name)
    name = re.sub(r"\b(\d+)[ulUL]+\b", r"\1", name)
    return re.sub(
        r"unsigned int|long long|\w+", lambda word: _SAME.get(word[0], word[0]), name
    ).replace(" ", "")


def kernel_name(symbol: str) -> str:
    """The name by which a user would ask for the kernel with this symbol."""
    declaration = demangle(symbol)
    if declaration is None:
        return symbol
    name = _HIDDEN_NAMESPACE.sub("", split_call(declaration)[0])
    while (plain := _ADDRESS.sub(r"\1", name)) != name:
        name = plain
    return re.sub(r"(?<=[< ])&(?=\w)", "", name)


@functools.cache
def _cxx_runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")  # NumPy needs it too


def parameter_name(declaration: str) -> str:
    """The "x" of "const float* __restrict__ x = nullptr", or "" if it has no name."""
    bare = re.sub(r"=.*|\[.*|(?<=\))\(.*", "", declaration)
    words = [word for word in re.findall(r"\w+", bare) if not _QUALIFIER.fullmatch(word)]
    return words[-1] if len(words) > 1 else ""
