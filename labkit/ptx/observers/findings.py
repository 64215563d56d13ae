"""What observers report."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Instruction

_LONG_LIST = re.compile(r"\{([^,{}]+)(?:,[^,{}]+){3,}, *([^,{}]+)\}")  # of registers


def file_name(path: str) -> str:
    """A notebook's cell has a name that changes with each run, and tells its reader nothing."""
    is_cell = re.search(r"^<ipython-input-|ipykernel_\d+[/\\]\d+\.py$", path)
    return "cell" if is_cell else PurePath(path).name


@dataclass(frozen=True)
class Site:
    """An instruction, and the line of the user's that it came from."""

    path: str
    line: int
    source: str
    instruction: str = field(compare=False)
    file_text: str = field(compare=False, repr=False)

    @classmethod
    def of(cls, instruction: Instruction, sources: Sources) -> "Site":
        path, line = sources.locate(instruction)
        text = _LONG_LIST.sub(r"{\1, …, \2}", instruction.text)
        return cls(path, line, sources.quote(instruction), text, sources.text(path))

    def __str__(self) -> str:
        return f"{file_name(self.path)} line {self.line}"


@dataclass(frozen=True)
class Finding:
    """Two are equal if they say the same of the same lines, whichever threads they name."""

    event: str
    where: str  # the kernel
    site: Site
    other: Site | None = None  # the earlier access of a race, or where an unset value was used
    operation: str = ""  # tells apart the instructions of one line
    message: str = field(default="", compare=False)
    operands: tuple[np.floating, ...] = field(default=(), compare=False)


class Watched:
    """One launch, as one kind of observer saw it."""

    def __init__(self, kernel: str) -> None:
        self.kernel = kernel
        self.finished = False
        self.unchecked = ""  # what a limit left out
        self._findings: list[Finding] = []

    @property
    def findings(self) -> list[Finding]:
        return self._findings


def thread_name(thread: int, block: int, sides: tuple[int, ...], grid: tuple[int, ...]) -> str:
    """From the linear numbers of a thread and of its block."""

    def position(number: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, shape, order="F")))

    return f"thread {position(thread, sides)} of block {position(block, grid)}"
