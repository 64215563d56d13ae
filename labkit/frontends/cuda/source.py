"""Read a kernel's source, and the local headers that it includes."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labkit import ptx
from labkit.errors import ArgumentError, LimitExceeded

_GAP = r"(?:[ \t\f\v]|\\\n|(?>/\*(?s:.*?)\*/))*"  # what may stand between a directive's words
# Comments are not told from code here, for a header too many does no harm.
_DIRECTIVE = rf"(?:^|\*/)[ \t\f\v]*(?:#|%:|\?\?=){_GAP}"
_INCLUDE = re.compile(rf'({_DIRECTIVE}include{_GAP})("[^"\n]+"|<[^>\n]+>)', re.MULTILINE)
_ANY_READ = re.compile(
    rf'{_DIRECTIVE}(?:include|embed){_GAP}("[^"\n]+"|<[^>\n]+>)?|__has_(?:include|embed)',
    re.MULTILINE,
)
_PTX_HEADER = re.compile(r"(?:\s|//.*|/\*(?s:.*?)\*/)*+\.version\s")
_LOOKS_LIKE_PATH = re.compile(r"[^\n;{}]*\.(cuh?|ptx|h|hpp|cpp)|[\w./~-]+", re.IGNORECASE)
_INCLUDE_FOLDERS = ("include", "includes", "inc", "common", "Common", "utils")
_MAX_LEVELS_UP = 5


@dataclass(frozen=True)
class Source:
    """CUDA C++ or PTX text, under the name that messages give it."""

    name: str
    text: str
    folder: Path  # where its quoted includes are looked for

    @property
    def is_ptx(self) -> bool:
        return self.name.lower().endswith(".ptx") or _PTX_HEADER.match(self.text) is not None


@dataclass
class Unit:
    """A source with all its local headers, which is what NVRTC is handed."""

    main: str
    texts: dict[str, str] = field(default_factory=dict)  # as the user wrote them
    linked: dict[str, str] = field(default_factory=dict)  # each local include by its full path
    needs: frozenset[str] | None = None  # the words that are left, if `linked` has been pruned

    @property
    def is_complete(self) -> bool:
        """False if only the preprocessor can tell which files are included."""
        return all(
            _ANY_READ.findall(re.sub(r"\\[ \t]*\n", "", text))
            == [spelling for _, spelling in _INCLUDE.findall(text)]
            for text in self.texts.values()
        )


def read(source: "str | os.PathLike[str] | Source") -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, os.PathLike):
        path = Path(source).expanduser().absolute()
        return Source(str(path), _read_file(path), path.parent)
    if not isinstance(source, str):
        raise ArgumentError(
            "source must be CUDA C++ text or a pathlib.Path to a .cu or .ptx file, "
            f"not {type(source).__name__}."
        )
    _check_size(len(source), "The source")
    if _LOOKS_LIKE_PATH.fullmatch(source.strip()):
        raise ArgumentError(
            f"A str is compiled as CUDA C++, and {source!r} looks like a file's name. "
            f"Pass pathlib.Path({source!r})."
        )
    text = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    _check_is_text(text, "The source")
    return Source("kernel.ptx" if _PTX_HEADER.match(text) else "kernel.cu", text, Path.cwd())


def gather(
    source: Source, include_dirs: Sequence[Path], is_provided: Callable[[str], bool]
) -> Unit:
    """Follow the local includes.

    NVRTC could read them itself, but it rejects a byte order mark, and the cache would not notice
    an edit. A header that is neither found nor provided is looked for in the file's project.
    """
    unit = Unit(source.name, {source.name: source.text})
    pending = [(source.name, source.folder)]

    def link(include: re.Match[str]) -> str:
        directive, spelling = include.groups()
        wanted = Path(spelling[1:-1].replace("\\", "/"))
        is_nearby = spelling.startswith('"') or wanted.is_absolute()
        candidates = (place / wanted for place in [folder] * is_nearby + list(include_dirs))
        path = next(filter(os.path.isfile, candidates), None)
        if path is None and Path(source.name).is_absolute() and not is_provided(str(wanted)):
            path = next(filter(os.path.isfile, (p / wanted for p in _project(source.folder))), None)
        if path is None:
            return include[0]
        header = re.sub(r'["\n]|(?<=\*)(?=/)', "'", str(path.resolve()))  # fit for an #include
        if header not in unit.texts:
            unit.texts[header] = _read_file(path)
            pending.append((header, path.parent))
        return f'{directive}"{header}"'

    while pending:
        name, folder = pending.pop()
        unit.linked[name] = _INCLUDE.sub(link, unit.texts[name])
    return unit


def _project(folder: Path) -> Iterator[Path]:
    """The folders that a project's build is likely to name with -I, nearest first."""
    for place in [folder, *folder.parents][: _MAX_LEVELS_UP + 1]:
        if len(place.parts) < 3 or place == Path.home():  # /usr/include is not the project's
            return
        yield place
        yield from (place / name for name in _INCLUDE_FOLDERS)
        if (place / ".git").exists():
            return


def _read_file(path: Path) -> str:
    try:
        _check_size(path.stat().st_size, str(path))
        # Outside comments and strings CUDA is ASCII, so an accent in a legacy encoding can go.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ArgumentError(
            f"Cannot read {path}: {error.strerror}. Pass the path of a .cu or .ptx file."
        ) from None
    _check_is_text(text, str(path))
    return text


def _check_size(size: int, what: str) -> None:
    if size > ptx.MAX_SOURCE_BYTES:
        raise LimitExceeded(
            f"{what} has {size:,} bytes, and the limit is {ptx.MAX_SOURCE_BYTES:,}. "
            "Keep only the kernel under study in it."
        )


def _check_is_text(text: str, what: str) -> None:
    if "\0" in text:
        raise ArgumentError(
            f"{what} holds NUL bytes, so it is binary or UTF-16. "
            "labkit reads CUDA C++ and PTX, saved as UTF-8."
        )
