"""NumPy, PyTorch, JAX and CuPy arrays, in and out, without changing a bit.

A container is the name of a kind of array: "numpy", "torch", "torch-cuda", "jax" or "cupy".
"""

import functools
import math
import mmap
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from labkit.errors import ArgumentError

CONTAINERS = ("numpy", "torch", "torch-cuda", "jax", "cupy")
_MAP_NORESERVE = 0x4000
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


def container_of(value: object) -> str | None:
    """Which library's array `value` is, or None. Imports nothing."""
    if isinstance(value, np.ndarray | np.generic):
        return "numpy"
    if _is_instance(value, "torch", "Tensor"):
        return "torch-cuda" if getattr(value, "is_cuda", False) else "torch"
    if _is_instance(value, "jax", "Array"):
        return "jax"
    return "cupy" if is_cupy(value) else None


def is_cupy(array: object) -> bool:
    return _is_instance(array, "cupy", "ndarray")


def is_on_gpu(value: Any) -> bool:
    container = container_of(value)
    if container == "jax":
        return any(device.platform == "gpu" for device in value.devices())
    return container in ("cupy", "torch-cuda")


def any_cupy(values: Sequence[object]) -> bool:
    return "cupy" in sys.modules and any(map(is_cupy, values))


def module_of(array: Array) -> Any:
    return sys.modules["cupy"] if is_cupy(array) else np


def view(value: object) -> Array | None:
    """The same memory as a NumPy or a CuPy array. None if the value is not an array."""
    if isinstance(value, np.ndarray):
        return value
    if value is None or isinstance(value, int | float | np.generic):
        return None
    if is_cupy(value):
        return value
    if _is_instance(value, "torch", "Tensor"):
        return _view_tensor(value)
    if hasattr(value, "__cuda_array_interface__"):
        import cupy

        return cupy.asarray(value)
    return np.asarray(value) if hasattr(value, "__array__") else None


def address_of(array: Array) -> int:
    """Where the first element is."""
    return int(array.data.ptr if is_cupy(array) else array.__array_interface__["data"][0])


def bounds(array: Array) -> tuple[int, int]:
    """The address of the lowest byte, and the one past the highest."""
    start = end = address_of(array)
    if array.size == 0:
        return start, end
    for side, step in zip(array.shape, array.strides, strict=True):
        start, end = start + min((side - 1) * step, 0), end + max((side - 1) * step, 0)
    return start, end + array.itemsize


def allocation_of(array: Array) -> int:
    """A number that all the views of one allocation share."""
    if is_cupy(array):
        return int(array.data.mem.ptr)
    while getattr(array, "base", None) is not None:
        array = array.base
    return id(array)


def laid_over(memory: Array, offset: int, like: Array) -> Array:
    """An array of the shape, dtype and strides of `like`, which starts `offset` into some bytes."""
    if is_cupy(memory):
        return type(memory)(like.shape, like.dtype, memory.data + offset, like.strides)
    return np.ndarray(like.shape, like.dtype, memory, offset, like.strides)


def is_writable(array: Array) -> bool:
    return getattr(array.flags, "writeable", True)  # CuPy has no read-only arrays


def plain(array: Array, strided: bool = False) -> Array:
    """The array itself if a kernel can read it through a pointer, else a copy that it can.

    Only a kernel that is told the strides can read a view that is not contiguous.
    """
    flags = array.flags
    if (strided or flags.c_contiguous) and array.dtype.isnative and getattr(flags, "aligned", True):
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def to_numpy(value: Any) -> np.ndarray:
    """`value` on the host, with its dtype and bits. It may share memory with `value`."""
    if _is_instance(value, "torch", "Tensor"):  # not through `view`, which would need CuPy
        return _view_tensor(value.cpu().resolve_conj().resolve_neg())
    return value.get() if is_cupy(value) else np.asarray(value)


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


def untouched(shape: int | Sequence[int], dtype: Any, container: str = "numpy") -> Any:
    """Zeros for NumPy or torch, of any size, whose pages take memory only once they are written."""
    dtype = dtype_named(dtype)
    size = math.prod(np.atleast_1d(shape).tolist()) * dtype.itemsize
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    memory = np.frombuffer(pages, np.uint8, size)
    if container == "numpy":
        return memory.view(dtype).reshape(shape)
    import torch

    return torch.from_numpy(memory).view(getattr(torch, dtype.name)).reshape(shape)


def copy_with_strides(x: np.ndarray) -> np.ndarray:
    """A writable copy that keeps the strides of `x`, and whatever lies between its elements."""
    if x.flags.c_contiguous or x.flags.f_contiguous:
        return x.copy(order="K")
    return laid_over(*memory_under(x), x)


def computing_on(container: str, arrays: Sequence[np.ndarray]) -> AbstractContextManager[Any]:
    """The settings under which `container` computes on `arrays` quietly and at their full width."""
    is_narrowed = container == "jax" and any(x.dtype.itemsize == 8 for x in arrays)
    return _jax_at_full_width() if is_narrowed else np.errstate(all="ignore")


@contextmanager
def _jax_at_full_width() -> Iterator[None]:
    """The switch is local to this block and thread."""
    import jax

    with np.errstate(all="ignore"), jax.enable_x64(True):
        yield


def _is_instance(value: object, module: str, class_name: str) -> bool:
    # Nobody can hold an array of a library that has not been imported.
    array_class = getattr(sys.modules.get(module), class_name, None)
    return array_class is not None and isinstance(value, array_class)


def memory_under(x: np.ndarray) -> tuple[np.ndarray, int]:
    """A copy of the bytes that `x` spans, and the offset of its first element in them."""
    if x.size == 0:
        return np.zeros(0, np.uint8), 0
    low, high = bounds(x)
    lowest = x[(*(slice(-1, None) if step < 0 else slice(1) for step in x.strides), ...)]
    first_bytes = lowest.reshape(1).view(np.uint8)
    span = np.lib.stride_tricks.as_strided(first_bytes, (high - low,), (1,))
    return span.copy(), address_of(x) - low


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
    return laid_over(cupy.asarray(memory), offset, x)


def _view_tensor(tensor: Any) -> Array:
    import torch

    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_conj() or tensor.is_neg():
        raise ArgumentError(
            "The tensor's memory does not hold its values: it is sparse, on the meta device, or "
            "lazily conjugated or negated. Pass tensor.to_dense().clone()."
        )
    dtype = dtype_named(str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "u1"))
    storage, size = tensor.untyped_storage(), dtype.itemsize
    strides = tuple(step * size for step in tensor.stride())
    if tensor.is_cuda:
        import cupy

        # DLPack, unlike torch's array interface, makes CuPy's stream wait for torch's.
        memory = cupy.from_dlpack(tensor.new_empty(0, dtype=torch.uint8).set_(storage))
        start = memory.data + tensor.storage_offset() * size
        return cupy.ndarray(tuple(tensor.shape), dtype, start, strides)
    tensor = tensor.detach()
    if dtype.kind == "V" or size == 1:  # torch exports bfloat16 and float8 only as integers
        tensor = tensor.view(torch.int16 if size == 2 else torch.uint8)
    # The chain of `base` is to end in the storage, so that views are known to be one allocation.
    array = tensor.numpy()
    lender = SimpleNamespace(base=storage, array=array)
    lender.__array_interface__ = array.__array_interface__ | {"strides": strides}
    return np.asarray(lender).view(dtype)
