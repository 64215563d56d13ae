"""From an instruction back to the line that the user wrote."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from labkit.errors import InvalidPtx, UnsupportedInstruction
from labkit.ptx.syntax.tree import Instruction, Location, Module

_LIBRARY_FILE = re.compile(
    r"""(^|/)( labkit/[^/]+(?<!\.cu)                # the stand-ins for <math.h> and the like
             | triton/(language|tools)/.+
             | ( \w+-packages/nvidia/\w+ | (usr/local|opt)/cuda[-\d.]*
               | bin/\.\./? | targets/[\w-]+ )/include/.+
             | usr/include/.+
             | __nv_nvrtc_builtin_header\.h )$""",
    re.VERBOSE,
)
_ADAPTED_FILE = re.compile(r"/(cub|cuda/(std/)?__functional|triton/language)/")


def files_to_point_at(files: Mapping[int, str]) -> dict[int, str]:
    """The user's. Where labkit's own kernel only calls a library, that library's too."""
    is_adapter = any("labkit/vendors/" in path for path in files.values())
    return {
        number: path
        for number, path in files.items()
        if not _LIBRARY_FILE.search(path) or (is_adapter and _ADAPTED_FILE.search(path))
    }


class Malformed(Exception):
    """An instruction is not valid PTX. Its arguments are the instruction and the reason."""


class Unsupported(Exception):
    """An instruction does not run here. Its arguments are the instruction and what it needs."""


@dataclass(frozen=True)
class Sources:
    """A module, and the text of those of its source files that are not on disk."""

    module: Module
    texts: Mapping[str, str] = field(default_factory=dict)

    def locate(self, instruction: Instruction) -> Location:
        """Its line in the user's source, or else in the PTX."""
        return instruction.location or Location(self.module.origin, instruction.line)

    def place(self, instruction: Instruction) -> str:
        path, line = self.locate(instruction)
        return f"{PurePath(path).name} line {line}"

    def text(self, path: str) -> str:
        if path == self.module.origin:
            return self.module.text
        for name, text in self.texts.items():
            # NVRTC writes a relative name as a path from the working directory.
            if path == name or path.endswith(f"/{name}"):
                return text
        try:
            return Path(path).read_text("utf-8-sig", "replace") if Path(path).is_file() else ""
        except (OSError, ValueError):
            return ""

    def quote(self, instruction: Instruction) -> str:
        """The source line, or the instruction itself when the source is not at hand."""
        path, line = self.locate(instruction)
        lines = self.text(path).split("\n")
        return (lines[line - 1].strip() if 0 < line <= len(lines) else "") or instruction.text

    @contextmanager
    def refusing_by_line(self) -> Iterator[None]:
        """Give the passes' refusals their place in the source."""
        try:
            yield
        except Malformed as refusal:
            instruction, reason = refusal.args
            raise InvalidPtx(
                f"{self.module.origin} line {instruction.line}: `{instruction.text}` is not "
                f"valid PTX: {reason}."
            ) from None
        except Unsupported as refusal:
            instruction, need = refusal.args
            in_ptx = f" (PTX line {instruction.line})" if instruction.location else ""
            raise UnsupportedInstruction(
                f"{self.place(instruction)} needs {need}, which the CPU executor does not run. "
                f'Launch it with device="gpu".\n  {instruction.text}{in_ptx}'
            ) from None
