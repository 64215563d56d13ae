"""The disk cache. It only ever saves time: a damaged or unwritable cache changes no result."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

_FORMAT = b"labkit-cache 1\n"
_DIGEST_BYTES = 32


def cache_dir() -> Path:
    """The folder of compiled kernels: `LABKIT_CACHE`, else `labkit` in the user's cache folder."""
    if chosen := os.environ.get("LABKIT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "labkit"


def remember(kind: str, ingredients: object, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, which must depend on nothing but the repr of `ingredients`."""
    path = cache_dir() / kind / hashlib.sha256(ascii(ingredients).encode()).hexdigest()
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        payload = entry[len(_FORMAT) + _DIGEST_BYTES :]
        if entry == _sealed(path, payload):  # damaged machine code would crash Python
            return payload
    payload = make()
    _store(path, _sealed(path, payload))
    return payload


def _store(path: Path, entry: bytes) -> None:
    """Write atomically, so that other processes see the whole entry or none of it."""
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(entry)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def _sealed(path: Path, payload: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(path.name.encode() + payload).digest() + payload
