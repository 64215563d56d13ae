"""The file format of a recording: a .npz of plain arrays, with a header in JSON."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labkit.bundled import recordings_dir
from labkit.devices.choice import gpu_name
from labkit.errors import LabkitError

VERSION = 1


@dataclass(frozen=True)
class Provenance:
    """Where a recording was made. A rehearsal on the CPU has no card and no driver."""

    card: str | None
    capability: str | None
    driver: str | None
    compiler: str
    date: str


class Archive(NamedTuple):
    provenance: Provenance
    contents: Any  # whatever JSON the writer needs to make sense of its arrays
    arrays: Mapping[str, np.ndarray]


def write(path: Path, archive: Archive) -> None:
    """Write the whole file or nothing. Among the bundled recordings, only a GPU may write."""
    card = archive.provenance.card
    if recordings_dir().resolve() in path.resolve().parents and not (card and card == gpu_name()):
        raise LabkitError(f"Only a real GPU writes to {recordings_dir()}. Choose another folder.")
    header = {
        "version": VERSION,
        "provenance": asdict(archive.provenance),
        "contents": archive.contents,
    }
    members: dict[str, Any] = dict(archive.arrays)
    members["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        np.savez_compressed(file, **members)
    unfinished.replace(path)


def read(path: Path) -> Archive:
    remedy = "Restore it, or record it again with `make gpu-check`."
    try:
        with path.open("rb") as file, np.load(file) as members:
            arrays = dict(members)
        header = json.loads(arrays.pop("header").tobytes())
        if header["version"] != VERSION:
            raise LabkitError(
                f"{path} is a recording of version {header['version']}, and this labkit reads "
                f"version {VERSION}. {remedy}"
            )
        return Archive(Provenance(**header["provenance"]), header["contents"], arrays)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise LabkitError(f"{path} is not a whole recording ({error}). {remedy}") from None
