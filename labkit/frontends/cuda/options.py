"""Check the compiler flags and the architecture that a kernel is given."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from labkit.devices import cards
from labkit.devices.choice import gpu_capability
from labkit.errors import ArgumentError

_DEFAULT_CAPABILITY = "90"
# Habits from nvcc's command line that ask for no more than NVRTC does anyway, but would fail.
_IMPLIED = re.compile(
    r"-O[0-3]|--?(expt-relaxed-constexpr|(expt-)?extended-lambda|lineinfo|generate-line-info)"
    r"|--?std=c\+\+1[14]"
)
_TAKES_NEXT_WORD = {"-I": "-I", "-D": "-D", "-U": "-U", "--include-path": "-I"}


def parse_flags(flags: str | Iterable[str] | None) -> tuple[str, ...]:
    """One NVRTC option an item, with include folders as absolute `-I` options."""
    try:
        words = shlex.split(flags) if isinstance(flags, str) else list(flags or ())
    except (TypeError, ValueError):
        words = [None]  # type: ignore[list-item]
    if not all(isinstance(word, str) for word in words):
        raise ArgumentError(f'flags is {flags!r}. Pass a list such as ["--use_fast_math"].')
    options = []
    remaining = iter(words)
    for word in remaining:
        if word in _TAKES_NEXT_WORD:
            word = _TAKES_NEXT_WORD[word] + next(remaining, "")
        if re.match(r"-arch|--gpu-architecture|--?gencode", word):
            raise ArgumentError(f'{word} does not belong in flags. Pass arch="compute_90" instead.')
        if folder := re.fullmatch(r"(?:-I=?|--include-path=)(.+)", word):
            word = f"-I{Path(folder[1].strip()).expanduser().absolute()}"
        if not _IMPLIED.fullmatch(word):
            options.append(word)
    return tuple(options)


def include_dirs(flags: Iterable[str]) -> list[Path]:
    return [Path(flag[2:]) for flag in flags if flag.startswith("-I")]


def capability(arch: str | int | None) -> str:
    """The "90" of "compute_90", "sm_90" or 90, and the "90a" of "H100". For None, the GPU's."""
    if arch is None:
        return gpu_capability() or _DEFAULT_CAPABILITY
    if match := re.fullmatch(r"(?:compute_|sm_)?(\d{2,3}[af]?)", str(arch)):
        return match[1]
    if card := cards.find(arch):
        return card.capability
    raise ArgumentError(f'arch is {arch!r}. Name one such as "compute_75", "sm_90" or "H100".')
