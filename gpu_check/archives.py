"""Pack the check's output into a few small archives, to carry off a rented machine."""

import tarfile
from pathlib import Path

MOST_BYTES = 15 * 2**20
_ENTRY_BYTES = 2048  # a file's header and padding
# The most valuable come first, so that the first archive alone is worth the visit.
_CONTENTS = ("recordings", "report.txt", "logs", "special-functions", "lessons")


def pack(out: Path) -> None:
    """Each archive opens alone. A lesson's page is left out, since its notebook holds the same."""
    paths = [path for name in _CONTENTS for path in (out / name, *sorted((out / name).rglob("*")))]
    groups: list[list[Path]] = []
    room = 0
    for path in paths:
        if path.is_file() and path.suffix != ".html":
            size = path.stat().st_size + _ENTRY_BYTES
            if size > room:
                groups.append([])
                room = MOST_BYTES
            groups[-1].append(path)
            room -= size
    (out / "archives").mkdir(exist_ok=True)
    for number, group in enumerate(groups, 1):
        target = out / "archives" / f"gpu-check-{number}.tar.gz"
        with tarfile.open(target, "w:gz", compresslevel=1) as archive:
            for path in group:
                archive.add(path, path.relative_to(out))
