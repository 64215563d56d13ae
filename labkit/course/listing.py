"""A kernel's own source, and the PTX that one line of it became."""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any

from labkit.bundled import kernels_dir
from labkit.course.variants import Variant
from labkit.errors import ArgumentError
from labkit.ptx import parse

_MOST_INSTRUCTIONS = 10


@dataclass(frozen=True, repr=False)
class Listing:
    """Code to show. `"max.f32" in listing` searches it, so that a lesson can assert on it."""

    code: str
    instructions: tuple[str, ...] = ()  # all that a line became, though only the first are shown

    def __contains__(self, text: str) -> bool:
        return any(text in part for part in (self.code, *self.instructions))

    def __repr__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return f"```cpp\n{self.code}\n```"


def source(where: Variant | str, *names: str) -> Listing:
    """Functions or structs, each with its comment, from a variant's file or a file in kernels/.

    With no names, the function that is named as the variant is. To pick one of several overloads,
    add its parameters: "is_nan(__half x)".
    """
    file = where if isinstance(where, str) else where.file
    lines = (kernels_dir() / file).read_text(encoding="utf-8").splitlines()
    if not names and isinstance(where, Variant):
        names = (where.name,)
    return Listing("\n\n".join(_definition(lines, name, file) for name in names))


def _definition(lines: list[str], name: str, file: str) -> str:
    """The first mention of a name in code is its definition, since C++ needs it before any use."""
    mention = re.compile(rf"\b{re.escape(name)}\s*[({{:]")
    found = [i for i, line in enumerate(lines) if mention.search(line.partition("//")[0])]
    if not found:
        raise ArgumentError(f"kernels/{file} defines no function or struct named {name!r}.")
    first = last = found[0]
    while first > 0 and re.fullmatch(r"\s*(//.*|template <.*>)", lines[first - 1]):
        first -= 1
    while not _is_closed("".join(lines[found[0] : last + 1])) and last + 1 < len(lines):
        last += 1
    return dedent("\n".join(lines[first : last + 1]))


def _is_closed(code: str) -> bool:
    return 0 < code.count("{") == code.count("}")


def ptx(kernel: Any, text: str) -> Listing:
    """The first line of a kernel's source that holds `text`, with the PTX that came of it.

    `kernel` is a Kernel, or anything that has one: a variant, a bound or an elementwise kernel.
    """
    kernel = getattr(kernel, "kernel", kernel)
    made: dict[tuple[str, int], list[str]] = {}
    for function in parse(kernel.ptx).entries.values():
        for instruction in function.body:
            if instruction.location and instruction.opcode != "label":
                made.setdefault(instruction.location, []).append(instruction.text)
    for (path, number), instructions in sorted(made.items()):
        line = _source_line(kernel, path, number)
        if text in line:
            shown = [" ".join(each.split()) for each in instructions[:_MOST_INSTRUCTIONS]]
            if len(instructions) > len(shown):
                shown.append(f"// and {len(instructions) - len(shown)} more")
            heading = f"// {Path(path).name}, line {number}\n{line.strip()}\n// becomes"
            return Listing("\n".join([heading, *shown]), tuple(instructions))
    raise ArgumentError(f"No line of {kernel.name} that holds {text!r} gave any instruction.")


def _source_line(kernel: Any, path: str, number: int) -> str:
    """A kernel that was given as text has a file name, but no file."""
    text = Path(path).read_text(encoding="utf-8") if Path(path).is_file() else kernel.source
    return text.split("\n")[number - 1]
