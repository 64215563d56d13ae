"""Python source for data: arrays to the bit, and kernels with their headers."""

import base64
import re
import zlib
from typing import Any

import numpy as np

from labkit import floats
from labkit.arrays import memory_under
from labkit.display.values import runs
from labkit.frontends.cuda import Kernel
from labkit.frontends.cuda.source import Unit

_LISTED = 64
_LINKED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)".*$', re.MULTILINE)
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once.*$", re.MULTILINE)


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or floats.is_float(dtype)


def dtype_source(dtype: np.dtype) -> str:
    return f"{dtype.type.__module__.replace('numpy', 'np')}.{dtype.name}"


def array_source(x: np.ndarray) -> str:
    """An expression for an array with the bits, shape and strides of `x`."""
    if x.size > _LISTED and not any(x.strides):  # too large to have been made
        if x.flat[0]:
            return array_source(x.copy())
        return f"untouched({x.shape}, {dtype_source(x.dtype)})"
    if x.flags.c_contiguous:
        return _flat_source(x.ravel()) + (f".reshape({x.shape})" if x.ndim != 1 else "")
    memory, offset = memory_under(x)
    buffer = _flat_source(memory.view(x.dtype) if memory.size % x.itemsize == 0 else memory)
    layout = f"offset={offset}, strides={x.strides}"
    return f"np.ndarray({x.shape}, {dtype_source(x.dtype)}, buffer={buffer}, {layout})"


def _flat_source(flat: np.ndarray) -> str:
    dtype = dtype_source(flat.dtype)
    repeats = [(value, 1) for value in flat] if flat.size <= _LISTED else runs(flat)
    if flat.size > 8:
        repeats = runs(flat) or repeats
    if flat.size and not repeats:
        return f"np.frombuffer({bytes_source(flat.tobytes())}, {dtype}).copy()"
    values = np.array([value for value, _ in repeats], flat.dtype)
    counts = [count for _, count in repeats]
    source = f"np.array([{', '.join(map(_number_source, values))}], {dtype})"
    if not _reads_back(values):
        bits = ", ".join(map(floats.hex_bits, values))
        source = f"np.array([{bits}], np.uint{8 * flat.itemsize}).view({dtype})"
    if len(values) == flat.size:
        return source
    return f"{source}.repeat({counts[0] if len(counts) == 1 else counts})"


@np.errstate(invalid="ignore")
def _number_source(value: Any) -> str:
    if not floats.is_float(value.dtype):
        return repr(value.item())
    if np.isfinite(value):
        return floats.decimal(value)
    return "-" * bool(np.signbit(value)) + ("np.nan" if np.isnan(value) else "np.inf")


@np.errstate(all="ignore")
def _reads_back(values: np.ndarray) -> bool:
    """Decimals cannot spell a NaN's payload, and may be rounded twice on their way back."""
    if not floats.is_float(values.dtype):
        return True
    numbers = [float(_number_source(value).replace("np.", "")) for value in values]
    return np.array(numbers, values.dtype).tobytes() == values.tobytes()


def bytes_source(data: bytes) -> str:
    return f"zlib.decompress(base64.b64decode({base64.b64encode(zlib.compress(data)).decode()!r}))"


def kernel_source(kernel: Kernel) -> str:
    text = kernel.source if kernel.unit is None else _inlined(kernel.unit, [kernel.unit.main])
    quotable = "'''" not in text and not text.endswith(("'", "\\"))
    arguments = [f"r'''{text}'''" if quotable else repr(text), repr(kernel.name)]
    if flags := [flag for flag in kernel.flags if not flag.startswith("-I")]:
        arguments.append(f"flags={flags}")
    if kernel.arch is not None:
        arguments.append(f"arch={kernel.arch!r}")
    return f"lk.Kernel({', '.join(arguments)})"


def _inlined(unit: Unit, including: list[str]) -> str:
    """The last file of `including`, with the text of each local header in place of its #include."""

    def header(include: re.Match[str]) -> str:
        path = include[1]
        if path not in unit.linked:
            return include[0]
        if path in including:
            return ""
        text, once = _PRAGMA_ONCE.subn("", _inlined(unit, [*including, path]))
        guard = f"INLINED_HEADER_{list(unit.linked).index(path)}"
        return f"#ifndef {guard}\n#define {guard}\n{text}\n#endif" if once else text

    return _LINKED_INCLUDE.sub(header, unit.linked[including[-1]])
