"""Lines from a library's own source, as it is installed here."""

from importlib.util import find_spec
from pathlib import Path

from labkit.course.page import Note


def installed_lines(package: str, file: str, text: str) -> Note:
    """The lines of code in one of a package's files that hold `text`. Nothing is imported."""
    spec = find_spec(package)
    path = Path(spec.origin).parent / file if spec and spec.origin else None
    if path is None or not path.is_file():
        return Note(f"{package}/{file} is not installed here.", "muted")
    found = [
        f"{package}/{file}, line {number}:  {line.strip()}"
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1)
        if text in line.partition("#")[0]
    ]
    return Note("\n".join(found) or f"{package}/{file} does not mention {text} in this release.")
