"""The disk cache. It only ever saves time: a damaged or unwritable cache changes no result."""

import contextlib
import hashlib
import json
import os
import threading
from pathlib import Path

_FORMAT = b"labkit-cache 1\n"
_DIGEST_BYTES = 32


def cache_dir() -> Path:
    """The folder of compiled kernels: `LABKIT_CACHE`, else `labkit` in the user's cache folder."""
    if chosen := os.environ.get("LABKIT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "labkit"


def key_of(*ingredients: object) -> str:
    return hashlib.sha256(json.dumps(ingredients).encode()).hexdigest()


def load(key: str) -> bytes | None:
    """What was stored under the key, or None if it is absent or damaged."""
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    payload = entry[len(_FORMAT) + _DIGEST_BYTES :]
    return payload if entry == _seal(key, payload) else None


def store(key: str, payload: bytes) -> None:
    """Write atomically, so that other processes see the whole entry or none of it."""
    path = _path(key)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_seal(key, payload))
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def _path(key: str) -> Path:
    return cache_dir() / "nvrtc" / key


def _seal(key: str, payload: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + payload).digest() + payload
