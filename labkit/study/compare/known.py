"""The file of known divergences: JSON that a person can read, review and edit."""

import base64
import fcntl
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labkit.errors import ArgumentError, LimitExceeded

FORMAT = 2
MAX_BYTES = 32 * 2**20
_MAX_CASES = 2**24


class Scope(NamedTuple):
    """What one implementation was asked."""

    op: str
    params: str
    dtype: str
    impl: str


@dataclass(frozen=True)
class Entry:
    """One kind of divergence. Only the first four fields are required in a file."""

    op: str
    dtype: str
    impl: str
    kind: str
    params: str = ""
    output: str = ""
    example: str = ""  # for the reader
    note: str = ""  # the reader's own, which an update keeps
    inputs: list[str] = field(default_factory=list)  # the classes of input that diverge
    causes: list[str] = field(default_factory=list)  # the exceptions, or a race's lines
    magnitudes: list[list[float]] = field(default_factory=list)  # an argument's least and greatest
    max_ulp: float | None = None
    count: int | None = None  # of `results`, on the cases that `cases` identifies
    results: int | None = None
    cases: str = ""
    where: str = ""  # which of those cases diverge, packed
    seed: int | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.op, self.params, self.dtype, self.impl)

    @property
    def key(self) -> tuple[Scope, str, str]:
        return self.scope, self.kind, self.output

    @property
    def is_format_1(self) -> bool:
        """Whether it was recorded in format 1, whatever the file that now holds it."""
        return self.results is None


def packed(numbers: set[int]) -> str:
    bits = np.packbits(np.bincount(list(numbers)).astype(bool))
    return base64.b64encode(zlib.compress(bits.tobytes())).decode()


def unpacked(text: str) -> set[int]:
    data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_CASES // 8)
    return set(np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8))).tolist())


def _is_valid(name: str, value: Any) -> bool:
    if name in ("inputs", "causes"):
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if name == "magnitudes":
        return isinstance(value, list) and all(map(_is_span, value))
    if name in ("max_ulp", "count", "results", "seed"):
        return isinstance(value, int | float if name == "max_ulp" else int) and value >= 0
    try:
        return isinstance(value, str) and (name != "where" or bool(unpacked(value)))
    except (ValueError, zlib.error):
        return False


def _is_span(value: Any) -> bool:
    numbers = isinstance(value, list) and all(isinstance(end, int | float) for end in value)
    return numbers and len(value) in (0, 2)


def read(path: Path) -> list[Entry]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LimitExceeded(f"{path} is larger than {MAX_BYTES:,} bytes. Is it the right file?")
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ArgumentError(
            f"{path} does not exist. To record today's divergences in it, "
            "call assert_ok(known=..., update=True) once."
        ) from None
    except OSError as error:
        raise ArgumentError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON ({error})") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise _damaged(path, 'it has no "format" number')
    if document["format"] > FORMAT:
        raise ArgumentError(
            f"{path} has format {document['format']}, and this labkit reads up to {FORMAT}. "
            "Upgrade labkit."
        )
    if not isinstance(document.get("divergences"), list):
        raise _damaged(path, 'it has no "divergences" list')
    return [_entry(item, number, path) for number, item in enumerate(document["divergences"], 1)]


def _entry(item: Any, number: int, path: Path) -> Entry:
    if not isinstance(item, dict):
        raise _damaged(path, f"divergence {number} is not an object")
    for name, value in item.items():
        if name not in {one.name for one in fields(Entry)}:
            raise _damaged(path, f"divergence {number} has an unknown field, {name!r}")
        if not _is_valid(name, value):
            raise _damaged(path, f"divergence {number} has {value!r} for {name!r}")
    if missing := [name for name in ("op", "dtype", "impl", "kind") if name not in item]:
        raise _damaged(path, f"divergence {number} has no {missing[0]!r}")
    return Entry(**item)


def _damaged(path: Path, why: str) -> ArgumentError:
    return ArgumentError(
        f"{path} is not a file of known divergences: {why}. "
        "Mend it, or delete it and record it again with update=True."
    )


def update(path: Path, scopes: set[Scope], entries: Iterable[Entry]) -> None:
    """Replace what the file says of `scopes` with `entries`, and keep the rest."""
    path = path.resolve()  # A symbolic link stays a link.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            old = read(path) if path.exists() else []
            notes = {entry.key: entry.note for entry in old}
            kept = [entry for entry in old if entry.scope not in scopes]
            items = [
                _item(entry, notes.get(entry.key, ""))
                for entry in sorted([*kept, *entries], key=lambda entry: entry.key)
            ]
            document = {"format": FORMAT, "divergences": items}
            _replace(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}. It is unchanged.") from None


def _item(entry: Entry, note: str) -> dict[str, Any]:
    values = asdict(entry) | {"note": note}
    empty: tuple[Any, ...] = (None, "", [], [[]] * len(entry.magnitudes))
    return {name: value for name, value in values.items() if value not in empty}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Tests that run in parallel may update one file. Locking its folder leaves nothing behind."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
