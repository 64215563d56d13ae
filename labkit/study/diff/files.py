"""Open files of tensors, each through its own library."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from labkit.errors import ArgumentError, LabkitError
from labkit.study.diff import checkpoints
from labkit.study.diff.tensors import InFile

FLOAT8_ADVICE = (
    "holds single bytes with no dtype, as a float8 array does once NumPy has saved it. "
    "Save it as .safetensors, or load it and view it as its own dtype."
)
_UNPACKED_IN_MEMORY = 2**25
_SAFETENSORS_DTYPES = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Packed:
    """A member of an .npz archive. It is unpacked when its turn comes, to disk if it is large."""

    archive: Any
    member: str

    def unpack(self, label: str, stack: ExitStack) -> np.ndarray | bytes | InFile:
        with _reading(label):
            is_small = self.archive.zip.getinfo(self.member).file_size <= _UNPACKED_IN_MEMORY
            if is_small or not self.member.endswith(".npy"):
                return self.archive[self.member]
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "member.npy")
            with self.archive.zip.open(self.member) as packed, path.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            return _read_npy(path, stack)


def load(path: Path, stack: ExitStack) -> Any:
    """A file's tensor, or its dict of them. The file stays open until `stack` closes."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise ArgumentError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise ArgumentError(f"Cannot tell the format of {path}. Use {', '.join(_READERS)}.")
    with _reading(str(path)):
        return reader(path, stack)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except LabkitError:
        raise
    except Exception as error:  # a damaged file can make its reader fail in any way
        cause = str(error).partition(". ")[0] or type(error).__name__
        if "'<f1'" in cause:  # what NumPy writes for float8_e5m2, and cannot read
            raise ArgumentError(f"{label} {FLOAT8_ADVICE}") from None
        if "Object arrays" in cause or "Python objects" in cause:
            raise ArgumentError(
                f"{label} holds pickled objects, and loading them could run code. "
                "Save plain arrays, with np.savez for a dict."
            ) from None
        raise ArgumentError(
            f"{label} is truncated, damaged or of another format ({cause}). Save or copy it again."
        ) from None


def _read_npy(path: Path, _: ExitStack) -> InFile:
    array = np.lib.format.open_memmap(path, "r")
    return InFile(path, array.offset, array.shape, array.dtype, np.isfortran(array))


def _read_npz(path: Path, stack: ExitStack) -> dict[str, Packed]:
    archive: Any = np.lib.npyio.NpzFile(stack.enter_context(path.open("rb")))
    members = (name for name in archive.zip.namelist() if not name.endswith("/"))
    return {name.removesuffix(".npy"): Packed(archive, name) for name in members}


def _read_safetensors(path: Path, _: ExitStack) -> dict[str, InFile]:
    """The library checks the file and lists its tensors, but cannot give float8 to NumPy.

    The tensors fill the end of the file with no gaps, so each is mapped where it lies.
    """
    tensors, offset = {}, path.stat().st_size
    with safetensors.safe_open(path, "numpy") as file:
        for name in reversed(file.offset_keys()):
            entry = file.get_slice(name)
            kind, shape = entry.get_dtype(), tuple(entry.get_shape())
            if kind not in _SAFETENSORS_DTYPES:  # F4 and F6, compared as the bytes that pack them
                kind, shape = "U8", (math.prod(shape) * int(kind[1]) // 8,)
            dtype = np.dtype(_SAFETENSORS_DTYPES[kind])
            offset -= math.prod(shape) * dtype.itemsize
            tensors[name] = InFile(path, offset, shape, dtype)
    return dict(reversed(tensors.items()))


_READERS: dict[str, Callable[[Path, ExitStack], Any]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    **dict.fromkeys([".pt", ".pth", ".bin", ".ckpt", ".tar"], checkpoints.read),
}
