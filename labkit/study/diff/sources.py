"""Turn whatever was given as `got` or `want` into named tensors."""

import os
from argparse import Namespace
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack
from enum import Enum
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from labkit import arrays
from labkit.errors import ArgumentError
from labkit.study.diff import files
from labkit.study.diff.tensors import InFile, InMemory, Tensor

UNNAMED = ""


def entries(source: Any, stack: ExitStack) -> dict[str, Any]:
    """The leaves of a file or a nest of dicts and lists, by dotted name. One array is UNNAMED."""
    if isinstance(source, str | os.PathLike):
        source = files.load(Path(source).expanduser(), stack)
    leaves = {}
    try:
        for path, leaf in _leaves(source, ()):
            name = ".".join(path)
            if name in leaves:
                raise ArgumentError(f"Two tensors are both called {name!r}. Rename one.")
            leaves[name] = leaf
    except RecursionError:
        raise ArgumentError("A dict or list contains itself. Pass only its tensors.") from None
    return leaves


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list | tuple | deque) and not _is_one_array(value):
        value = dict(enumerate(value))
    elif isinstance(value, Namespace):
        value = vars(value)
    elif np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        value = {"data": value.filled(0), "mask": value.mask}
    if isinstance(value, Mapping) and (value or not path):
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    else:
        yield path, _boxed(value) if path and _is_setting(value) else value


def _is_one_array(sequence: Any) -> bool:
    """Whether these are numbers, in rows of one length, that one dtype holds exactly."""
    items = list(_items(sequence))
    if not all(isinstance(item, int | float | complex) for item in items):
        return False
    try:
        array = np.array(sequence)
    except ValueError:
        return False
    kept = (
        new == old or old != old for new, old in zip(_items(array.tolist()), items, strict=True)
    )
    return array.dtype != object and all(kept)


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | deque):
        for item in value:
            yield from _items(item)
    else:
        yield value.item() if isinstance(value, np.generic) else value


def _is_setting(value: Any) -> bool:
    """Whether this is no array, and yet a value that == can compare, such as None or a dtype."""
    if isinstance(value, int):
        return np.asarray(value).dtype == object
    if isinstance(value, str | bytes | bytearray | set | slice | Mapping | Enum | type):
        return True
    if isinstance(value, float | complex | tuple | InFile | files.Packed):
        return False
    has_only_identity = type(value).__eq__ is object.__eq__ and hasattr(value, "__dict__")
    return isinstance(value, Hashable) and not (hasattr(value, "__array__") or has_only_identity)


def _boxed(setting: Any) -> InMemory:
    box = np.empty((), object)
    box[()] = setting
    return InMemory(box)


def open_tensor(leaf: Any, label: str, stack: ExitStack) -> Tensor:
    if isinstance(leaf, files.Packed):
        leaf = leaf.unpack(label, stack)
    if isinstance(leaf, bytes):
        leaf = _boxed(leaf)
    if isinstance(leaf, InMemory):
        return leaf
    try:
        tensor = leaf if isinstance(leaf, InFile) else InMemory(arrays.to_numpy(_dense(leaf)))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{label} is not a dense array ({error}). Convert it.") from None
    _require_comparable(tensor.dtype, label)
    return tensor


def _dense(leaf: Any) -> Any:
    """The values of a tensor of a kind that NumPy lacks."""
    if arrays.container_of(leaf) not in ("torch", "torch-cuda"):
        return leaf
    import torch

    if leaf.is_quantized:
        return leaf.dequantize()
    if leaf.dtype == torch.complex32:
        return torch.view_as_real(leaf.resolve_conj())
    return leaf.view(torch.uint8) if "float4" in str(leaf.dtype) else leaf.to_dense()


def _require_comparable(dtype: np.dtype, label: str) -> None:
    if dtype == np.dtype("V1"):
        raise ArgumentError(f"{label} {files.FLOAT8_ADVICE}")
    from_ml_dtypes = dtype.type is getattr(ml_dtypes, dtype.name, None)
    extended = dtype.type in (np.longdouble, np.clongdouble)
    if extended or not (dtype.kind in "biufcSU" or from_ml_dtypes):
        raise ArgumentError(
            f"{label} has dtype {dtype}. diff takes arrays of floats up to 64 bits, complex "
            "numbers, integers, booleans or text, and files or dicts of such arrays."
        )
