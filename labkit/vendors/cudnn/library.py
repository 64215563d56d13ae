"""cuDNN's C interface, through ctypes. CuPy no longer wraps it.

The prototypes and constants are those of cudnn_graph.h and cudnn_ops.h, in cuDNN 9.
"""

import atexit
import ctypes
import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_double, c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from labkit.errors import LabkitError, Unsupported

CONSTANTS = {
    "ACTIVATION_SIGMOID": 0,
    "ACTIVATION_RELU": 1,
    "ACTIVATION_TANH": 2,
    "ACTIVATION_CLIPPED_RELU": 3,
    "ACTIVATION_ELU": 4,
    "NOT_PROPAGATE_NAN": 0,
    "PROPAGATE_NAN": 1,
    "SOFTMAX_ACCURATE": 1,
    "SOFTMAX_LOG": 2,
    "SOFTMAX_MODE_CHANNEL": 1,
    "DATA_FLOAT": 0,
    "DATA_DOUBLE": 1,
    "DATA_HALF": 2,
    "DATA_BFLOAT16": 9,
    "TENSOR_NCHW": 0,
    "STATUS_NOT_SUPPORTED": 3000,
    "STATUS_NOT_SUPPORTED_SHAPE": 3002,
    "STATUS_NOT_SUPPORTED_DATA_TYPE": 3003,
    "STATUS_NOT_SUPPORTED_ARCH_MISMATCH": 3007,
}
DATA_TYPES = {
    "float16": "DATA_HALF",
    "bfloat16": "DATA_BFLOAT16",
    "float32": "DATA_FLOAT",
    "float64": "DATA_DOUBLE",
}
# The other NOT_SUPPORTED codes tell of a broken install, which must not pass for a missing op.
_REFUSALS = {value for name, value in CONSTANTS.items() if name.startswith("STATUS_NOT_SUPPORTED")}

_OPAQUE = _SCALE = c_void_p  # a handle, stream or descriptor; a host pointer to alpha or beta
_TENSOR = (_OPAQUE, c_void_p)  # a descriptor, then its data on the device
_CREATE = (c_int, [POINTER(_OPAQUE)])
_DESTROY = (c_int, [_OPAQUE])

# The result type and the parameter types of each function, named without its "cudnn".
PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "GetVersion": (c_size_t, []),
    "GetErrorString": (c_char_p, [c_int]),
    "GetLastErrorString": (None, [c_char_p, c_size_t]),
    "Create": _CREATE,
    "Destroy": _DESTROY,
    "SetStream": (c_int, [_OPAQUE, _OPAQUE]),
    "CreateTensorDescriptor": _CREATE,
    "SetTensor4dDescriptor": (c_int, [_OPAQUE, *[c_int] * 6]),
    "DestroyTensorDescriptor": _DESTROY,
    "CreateActivationDescriptor": _CREATE,
    "SetActivationDescriptor": (c_int, [_OPAQUE, c_int, c_int, c_double]),
    "DestroyActivationDescriptor": _DESTROY,
    "ActivationForward": (c_int, [_OPAQUE, _OPAQUE, _SCALE, *_TENSOR, _SCALE, *_TENSOR]),
    "ActivationBackward": (c_int, [_OPAQUE, _OPAQUE, _SCALE, *_TENSOR * 3, _SCALE, *_TENSOR]),
    "SoftmaxForward": (c_int, [_OPAQUE, c_int, c_int, _SCALE, *_TENSOR, _SCALE, *_TENSOR]),
    "SoftmaxBackward": (c_int, [_OPAQUE, c_int, c_int, _SCALE, *_TENSOR * 2, _SCALE, *_TENSOR]),
}

# A handle serves one thread at a time.
_handle_lock = threading.Lock()


class CudnnError(LabkitError):
    """cuDNN returned a status other than success."""


@functools.cache
def load() -> ctypes.CDLL:
    """The library: the copy that PyTorch has loaded, if it has. Loading needs no driver."""
    from cuda import pathfinder

    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cudnn").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise CudnnError("cuDNN is not installed: pip install 'numerics-labkit[cudnn]'") from None
    for name, (result, parameters) in PROTOTYPES.items():
        function = getattr(library, f"cudnn{name}")
        function.restype, function.argtypes = result, parameters
    return library


def version() -> str:
    number = load().cudnnGetVersion()
    return f"{number // 10_000}.{number // 100 % 100}.{number % 100}"


def call(name: str, *arguments: Any) -> None:
    status = getattr(load(), f"cudnn{name}")(*arguments)
    if status == 0:
        return
    detail = ctypes.create_string_buffer(512)
    load().cudnnGetLastErrorString(detail, len(detail))
    message = f"cudnn{name} returned {load().cudnnGetErrorString(status).decode()}"
    if status in _REFUSALS:
        raise Unsupported(message)
    raise CudnnError(" ".join([message, *detail.value.decode(errors="replace").split()]))


def scale(value: float, dtype: np.dtype) -> Any:
    """alpha or beta: a pointer to double for double tensors, and to float for all others."""
    return byref(c_double(value) if dtype == np.float64 else c_float(value))


@contextmanager
def tensor_descriptor(dtype: np.dtype, nchw: tuple[int, int, int, int]) -> Iterator[c_void_p]:
    layout, data_type = CONSTANTS["TENSOR_NCHW"], CONSTANTS[DATA_TYPES[dtype.name]]
    with _descriptor("Tensor") as descriptor:
        call("SetTensor4dDescriptor", descriptor, layout, data_type, *nchw)
        yield descriptor


@contextmanager
def activation_descriptor(mode: str, nan_option: str, coefficient: float) -> Iterator[c_void_p]:
    with _descriptor("Activation") as descriptor:
        choices = CONSTANTS[mode], CONSTANTS[nan_option]
        call("SetActivationDescriptor", descriptor, *choices, coefficient)
        yield descriptor


@contextmanager
def _descriptor(kind: str) -> Iterator[c_void_p]:
    descriptor = c_void_p()
    call(f"Create{kind}Descriptor", byref(descriptor))
    try:
        yield descriptor
    finally:
        call(f"Destroy{kind}Descriptor", descriptor)


@contextmanager
def handle() -> Iterator[c_void_p]:
    """The current card's handle, on CuPy's current stream.

    Sharing the stream orders cuDNN's work after CuPy's uploads, and before CuPy's downloads and
    its reuse of freed memory. So nothing here has to synchronise.
    """
    import cupy

    with _handle_lock:
        of_this_card = _handle_of(cupy.cuda.runtime.getDevice())
        call("SetStream", of_this_card, cupy.cuda.get_current_stream().ptr)
        yield of_this_card


@functools.cache
def _handle_of(card: int) -> c_void_p:
    """cuDNN binds a handle to the card that is current when it is made."""
    made = c_void_p()
    call("Create", byref(made))
    atexit.register(load().cudnnDestroy, made)
    return made
