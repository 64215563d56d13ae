"""Open what torch.save wrote, without letting its pickle run code."""

import pickle
import re
import warnings
import zipfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from labkit import vendors
from labkit.errors import ArgumentError

# By module, the names that only build data. Protocol 2 spells `builtins` as Python 2 did.
_HARMLESS = {
    "builtins|__builtin__": "bytearray|bytes|complex|dict|float|frozenset|int|list|long|set|slice"
    "|x?range",
    "_codecs": "encode",
    "argparse": "Namespace",
    "collections": "Counter|OrderedDict|defaultdict|deque",
    "datetime": "date|datetime|timedelta|timezone",
    r"pathlib(\._local)?": "(Pure)?PosixPath|PureWindowsPath",
    "numpy": "dtype",
    r"numpy\._?core\.(multiarray|numeric)": "scalar|_frombuffer",
    "torch": r"Size|Tensor|device|bool|(b?float|u?int|complex|qu?int)\d\w*|per_\w+_affine",
    r"torch\._utils": r"_rebuild_(tensor|parameter|qtensor|sparse_tensor)\w*",
    r"torch\._tensor": "_rebuild_from_type_v2",
    r"torch\.nn\.parameter": "Parameter",
    r"torch\.serialization": "_get_layout",
    r"torch\.storage": "UntypedStorage",
    r"torch\.torch_version": "TorchVersion",
}


class _Foreign(Exception):
    """The pickle names something that is not known to be plain data."""


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("ndarray", "_reconstruct"):
            return lambda *_: np.empty(0)  # filled by the pickle; np.ndarray could wrap any bytes
        if any(re.fullmatch(m, module) and re.fullmatch(n, name) for m, n in _HARMLESS.items()):
            return super().find_class(module, name)
        raise _Foreign(f"{module}.{name}")


def _unpickle(file: IO[bytes], **options: Any) -> Any:
    return _DataUnpickler(file, **options).load()


_DATA_PICKLE = SimpleNamespace(__name__="pickle", Unpickler=_DataUnpickler, load=_unpickle)


def read(path: Path, _: ExitStack) -> Any:
    if reason := vendors.get("torch").unavailable():
        raise ArgumentError(f"Reading {path} needs PyTorch, but {reason}")
    import torch

    if torch.__version__ < "2.6":  # a TorchVersion, which compares as a version
        raise ArgumentError(
            f"A crafted file can make PyTorch {torch.__version__} run code, so {path} was not "
            "opened. Upgrade to 2.6 or later."
        )
    options = {"map_location": "cpu", "mmap": zipfile.is_zipfile(path)}
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, weights_only=True, **options)
    except pickle.UnpicklingError:
        pass  # PyTorch's safe loader knows neither protocol 4 nor NumPy's values
    try:
        return torch.load(path, weights_only=False, pickle_module=_DATA_PICKLE, **options)
    except _Foreign as name:
        raise ArgumentError(
            f"{path} holds a pickled {name}, and loading that could run code. "
            "Save only tensors and plain settings, such as model.state_dict()."
        ) from None
