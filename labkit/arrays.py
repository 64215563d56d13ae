"""NumPy, PyTorch, JAX and CuPy arrays, in and out, without changing a bit.

A container is the name of a kind of array: "numpy", "torch", "torch-cuda", "jax" or "cupy".
"""

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from labkit.errors import ArgumentError

CONTAINERS = ("numpy", "torch", "torch-cuda", "jax", "cupy")
Array = Any  # a NumPy or a CuPy array


def dtype_named(name: Any) -> np.dtype:
    if isinstance(name, str) and name.startswith(("bfloat16", "float8")):
        import ml_dtypes  # noqa: F401  (slow to import; it teaches NumPy these names)
    return np.dtype(name)


@functools.lru_cache(maxsize=64)
def name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time, which shows in the cost of a launch


def is_float(dtype: np.dtype) -> bool:
    return name_of(dtype).startswith(("float", "bfloat"))


def is_cupy(array: object) -> bool:
    return _is_instance(array, "cupy", "ndarray")


def module_of(array: Array) -> Any:
    return sys.modules["cupy"] if is_cupy(array) else np


def view(value: object) -> Array | None:
    """The same memory as a NumPy or a CuPy array. None if the value is not an array."""
    if isinstance(value, np.ndarray) or is_cupy(value):
        return value
    if _is_instance(value, "torch", "Tensor"):
        return _view_tensor(value)
    if hasattr(value, "__cuda_array_interface__"):
        import cupy

        return cupy.asarray(value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return np.asarray(value)
    return None


def is_plain(array: Array) -> bool:
    """Whether a pointer to the first element is all that a kernel needs to read the array."""
    aligned = is_cupy(array) or array.flags.aligned
    return array.flags.c_contiguous and array.dtype.isnative and aligned


def plain(array: Array) -> Array:
    """The array itself if it is plain, else a plain copy."""
    if is_plain(array):
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def container_of(value: object) -> str | None:
    """Which library's array `value` is, or None. Imports nothing."""
    if isinstance(value, np.ndarray | np.generic):
        return "numpy"
    if _is_instance(value, "torch", "Tensor"):
        return "torch-cuda" if getattr(value, "is_cuda", False) else "torch"
    if _is_instance(value, "jax", "Array"):
        return "jax"
    if _is_instance(value, "cupy", "ndarray"):
        return "cupy"
    return None


def is_on_gpu(value: Any) -> bool:
    container = container_of(value)
    if container == "jax":
        return any(device.platform == "gpu" for device in value.devices())
    return container in ("cupy", "torch-cuda")


def to_numpy(value: Any) -> np.ndarray:
    """`value` on the host, with its dtype and bits. It may share memory with `value`."""
    container = container_of(value)
    if container in ("torch", "torch-cuda"):
        return _view_tensor(value.cpu().resolve_conj().resolve_neg())
    if container == "cupy":
        return value.get()
    return np.asarray(value)


def from_numpy(x: np.ndarray, container: str) -> Any:
    """A private copy of `x` in `container`, strided like `x` where the library allows it.

    A JAX array is put on the CPU, even where JAX has a GPU.
    """
    if container == "numpy":
        return copy_with_strides(x)
    if container == "torch":
        return _numpy_to_torch(x, "cpu")
    if container == "torch-cuda":
        return _numpy_to_torch(x, "cuda")
    if container == "jax":
        return _numpy_to_jax(x)
    if container == "cupy":
        return _numpy_to_cupy(x)
    raise ArgumentError(f"container must be one of {', '.join(CONTAINERS)}, not {container!r}.")


def copy_with_strides(x: np.ndarray) -> np.ndarray:
    """A writable copy that keeps the strides of `x`, and whatever lies between its elements."""
    if x.flags.c_contiguous or x.flags.f_contiguous:
        return x.copy(order="K")
    memory, offset = memory_under(x)
    return np.ndarray(x.shape, x.dtype, buffer=memory, offset=offset, strides=x.strides)


@contextmanager
def computing_on(container: str, arrays: Sequence[np.ndarray]) -> Iterator[None]:
    """The settings under which `container` computes on `arrays` quietly and at their full width.

    JAX narrows 64-bit types unless told not to. Its switch is local to this block and thread.
    """
    with np.errstate(all="ignore"):
        if container == "jax" and any(x.dtype.itemsize == 8 for x in arrays):
            import jax

            with jax.enable_x64(True):
                yield
        else:
            yield


def _is_instance(value: object, module: str, class_name: str) -> bool:
    # Nobody can hold an array of a library that has not been imported.
    array_class = getattr(sys.modules.get(module), class_name, None)
    return array_class is not None and isinstance(value, array_class)


def memory_under(x: np.ndarray) -> tuple[np.ndarray, int]:
    """A copy of the bytes that `x` spans, and the offset of its first element in them."""
    if x.size == 0:
        return np.zeros(0, np.uint8), 0
    low, high = byte_bounds(x)
    lowest = x[(*(slice(-1, None) if step < 0 else slice(1) for step in x.strides), ...)]
    first_bytes = lowest.reshape(1).view(np.uint8)
    span = np.lib.stride_tricks.as_strided(first_bytes, (high - low,), (1,))
    return span.copy(), x.ctypes.data - low


def _numpy_to_torch(x: np.ndarray, device: str) -> Any:
    import torch

    dtype = getattr(torch, x.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise ArgumentError(f"PyTorch has no {x.dtype.name}. Use another dtype.")
    if x.size == 0:
        return torch.empty(x.shape, dtype=dtype, device=device)
    if any(step < 0 or step % x.itemsize for step in x.strides):
        x = x.copy()  # A tensor's strides are whole elements, and never negative.
    memory, _ = memory_under(x)
    elements = torch.from_numpy(memory).to(device).view(dtype)
    return elements.as_strided(x.shape, [step // x.itemsize for step in x.strides])


def _numpy_to_jax(x: np.ndarray) -> Any:
    import jax

    with computing_on("jax", [x]):
        return jax.device_put(x.copy(), jax.devices("cpu")[0])


def _numpy_to_cupy(x: np.ndarray) -> Any:
    import cupy

    if x.size == 0:
        return cupy.empty(x.shape, x.dtype)
    # Bytes are uploaded as they are: CuPy's own conversions flush subnormals.
    memory, offset = memory_under(x)
    on_device = cupy.asarray(memory)
    return cupy.ndarray(x.shape, x.dtype, memptr=on_device.data + offset, strides=x.strides)


def _view_tensor(tensor: Any) -> Array:
    import torch

    tensor = tensor.detach()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat16", "float8")):  # torch exports these only as integers
        tensor = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
    if not tensor.is_cuda:
        return tensor.numpy().view(dtype_named(name))
    import cupy

    # DLPack, unlike torch's array interface, makes CuPy's stream wait for torch's.
    return cupy.from_dlpack(tensor).view(dtype_named(name))
