"""Check a launch's arguments against the kernel's parameters, the same way for both devices."""

import contextlib
import ctypes
import math
import numbers
import reprlib
import struct
from typing import Any

import numpy as np

from labkit import arrays
from labkit.devices.parameters import Parameter
from labkit.errors import ArgumentError, OutOfRange

# An array stands for a pointer to it, None for a null pointer, and bytes for a value.
Argument = arrays.Array | None | bytes

_POINTER_SIZE = 8
# What else a pointer to each type may be given, since the bytes mean the same.
_ALSO_ACCEPTED = {
    "int8": ("bytes8",),
    "uint8": ("bool",),
    "float8_e4m3fn": ("uint8",),
    "float8_e5m2": ("uint8",),
}


# The commonest values, which `struct` packs in a tenth of the time.
_PACKERS = {
    (kind, np.dtype(code).name): struct.Struct(f"<{code}").pack
    for kind, codes in ((int, "iIqQ"), (float, "fd"))
    for code in codes
}


class Mismatch(Exception):
    """A value does not suit its parameter. The message continues "the parameter ..."."""

    def __init__(self, message: str, error: type[ArgumentError] = ArgumentError) -> None:
        super().__init__(message)
        self.error = error

    def refusal(self, kernel: str, parameter: object) -> ArgumentError:
        return self.error(f"In {kernel}, `{parameter}` {self}")


def convert(parameter: Parameter, value: Any, strided: bool = False) -> Argument:
    if parameter.rank is not None:
        array = _pointer(parameter, value, strided=True)
        if array is None or array.ndim != parameter.rank:
            raise Mismatch(
                f"takes an array of {parameter.rank} dimensions, and got {_shown(value)}."
            )
        return array
    if parameter.is_pointer:
        return _pointer(parameter, value, strided)
    if parameter.cxx_type is None:
        return _by_width(parameter, value, strided)
    if parameter.dtype is None:
        return _struct_or_enum(parameter, value)
    if parameter.lanes == 1:
        return _scalar(parameter.dtype, value)
    lanes = list(value) if isinstance(value, tuple | list) or np.ndim(value) == 1 else []
    if len(lanes) != parameter.lanes:
        raise Mismatch(f"takes a tuple of {parameter.lanes} numbers, and got {_shown(value)}.")
    return b"".join(_scalar(parameter.dtype, lane) for lane in lanes)


def accessor(parameter: Parameter, array: arrays.Array) -> bytes:
    """The struct through which a PyTorch accessor finds the array."""
    numbers = [*array.shape, *(step // array.itemsize for step in array.strides)]
    code = "i" if parameter.size == _POINTER_SIZE + 4 * len(numbers) else "q"
    return struct.pack(f"<Q{len(numbers)}{code}", arrays.address_of(array), *numbers)


def _pointer(parameter: Parameter, value: Any, strided: bool) -> arrays.Array | None:
    if value is None:
        return None
    array = arrays.view(value)
    if array is None:
        wanted = f"a {parameter.dtype} array" if parameter.dtype else "an array"
        raise Mismatch(f"takes {wanted}, lk.out(shape) or None, and got {_shown(value)}.")
    if array.dtype.hasobject or isinstance(array, np.ma.MaskedArray):
        raise Mismatch("cannot point to Python objects or a masked array. Pass plain numbers.")
    if not _points_to(parameter, array.dtype):
        raise Mismatch(
            f"takes a {parameter.dtype} array, and got {array.dtype.name}. Convert the values "
            f'with .astype("{parameter.dtype}"), or pass the same bits with .view().'
        )
    if not array.dtype.isnative:
        raise Mismatch(f'got a byte-swapped array. Convert it with .astype("{array.dtype.name}").')
    flags = array.flags
    if not (strided or flags.c_contiguous):
        raise Mismatch(
            f"got an array that is not C-contiguous (shape {array.shape}, strides "
            f"{array.strides}), and a kernel sees only its address. Pass a .copy(), "
            "or launch with strided=True if the kernel is told the strides."
        )
    if not getattr(flags, "aligned", True):
        raise Mismatch("got an array whose elements are not aligned. Pass a .copy().")
    return array


def _points_to(parameter: Parameter, dtype: np.dtype) -> bool:
    wanted, name = parameter.dtype, arrays.name_of(dtype)
    if wanted is None or name == wanted or name in _ALSO_ACCEPTED.get(wanted, ()):
        return True
    if dtype.kind == "c":
        return parameter.lanes == 2 and np.finfo(dtype).dtype.name == wanted
    return {dtype[field].base.name for field in dtype.names or ()} == {wanted}


def _scalar(dtype_name: str, value: Any) -> bytes:
    if pack := _PACKERS.get((type(value), dtype_name)):
        try:
            return pack(value)
        except (struct.error, OverflowError):
            pass  # and say below what is wrong
    if getattr(value, "shape", None) == () and (array := arrays.view(value)) is not None:
        value = (array.get() if arrays.is_cupy(array) else array)[()]
    dtype = arrays.dtype_named(dtype_name)
    if isinstance(value, np.generic) and value.dtype == dtype:
        return value.tobytes()
    if arrays.is_float(dtype):
        return _float(dtype, value)
    if dtype.kind == "b":
        return _integer(value, 1, 0, 1)
    span = 1 << 8 * dtype.itemsize
    lowest = -span // 2 if dtype.kind == "i" else 0
    return _integer(value, dtype.itemsize, lowest, lowest + span - 1)


def _float(dtype: np.dtype, value: Any) -> bytes:
    if not _is_integer(value) and not _is_float(value):
        raise Mismatch(f"takes a number, and got {_shown(value)}.")
    with contextlib.suppress(OverflowError), np.errstate(all="ignore"):
        rounded = np.array(float(value)).astype(dtype)
        if math.isfinite(rounded) or not math.isfinite(value):
            return rounded.tobytes()
    raise Mismatch(f"got {_shown(value)}, which is beyond the range of {dtype.name}.")


def _integer(value: Any, size: int, lowest: int, highest: int) -> bytes:
    if not _is_integer(value):
        raise Mismatch(f"takes an integer, and got {_shown(value)}.")
    if not lowest <= int(value) <= highest:
        message = f"takes an integer from {lowest:,} to {highest:,}, and got {int(value):,}."
        raise Mismatch(message, OutOfRange)
    return int(value).to_bytes(size, "little", signed=int(value) < 0)


def _any_integer(value: Any, size: int) -> bytes:
    """PTX does not say whether an integer is signed, so either range will do."""
    return _integer(value, size, -(1 << 8 * size - 1), (1 << 8 * size) - 1)


def _struct_or_enum(parameter: Parameter, value: Any) -> bytes:
    if parameter.ptx_type != "b8" and _is_integer(value):
        return _any_integer(value, parameter.size)
    is_record = isinstance(value, np.generic | np.ndarray) and value.dtype.isnative
    if (is_record and not value.dtype.hasobject) or isinstance(value, bytes | ctypes.Structure):
        raw = value.tobytes() if is_record else bytes(value)
        if len(raw) != parameter.size:
            raise Mismatch(
                f"is {parameter.size} bytes wide, and got {len(raw)}. "
                "For a struct's padding, make its dtype with align=True."
            )
        return raw
    raise Mismatch(
        f"takes {parameter.size} bytes by value: a NumPy scalar or record, a ctypes.Structure or "
        f"bytes. It got {_shown(value)}."
    )


def _by_width(parameter: Parameter, value: Any, strided: bool) -> Argument:
    kind, size = parameter.ptx_type[0], parameter.size
    if kind == "f":
        return _scalar(f"float{8 * size}", value)
    if parameter.ptx_type == "b8" and size > 1:
        return _struct_or_enum(parameter, value)
    if value is None or arrays.view(value) is not None:
        if size != _POINTER_SIZE:
            raise Mismatch(f"is {size} bytes wide, too narrow for a pointer. Pass a number.")
        return _pointer(parameter, value, strided)
    if isinstance(value, np.generic) and _is_float(value) and value.itemsize == size < 4:
        return value.tobytes()  # PTX has no parameter type for the narrow floats
    if kind == "b" and _is_float(value) and size > 1:
        return _scalar(f"float{8 * size}", value)
    return _any_integer(value, size)


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral | np.bool_)


def _is_float(value: object) -> bool:
    if isinstance(value, np.generic):
        return arrays.is_float(value.dtype)
    return isinstance(value, float)


def _shown(value: Any) -> str:
    if getattr(value, "ndim", 0):
        return f"an array of shape {tuple(value.shape)}"
    return f"{reprlib.repr(value)} ({type(value).__name__})"
