"""Which device a launch uses."""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from labkit.errors import ArgumentError, DeviceUnavailable

_CHOICES = ("auto", "cpu", "gpu")
_default: ContextVar[str | None] = ContextVar("labkit_device", default=None)
_cores: ContextVar[int | None] = ContextVar("labkit_cores", default=None)


def requested(device: str | None = None) -> str:
    """What is asked for: by the argument, else by `using`, else by `LABKIT_DEVICE`."""
    origin = "device"
    if device is None:
        device = _default.get()
    if device is None:
        origin, device = "LABKIT_DEVICE", os.environ.get("LABKIT_DEVICE") or "auto"
    if not isinstance(device, str) or device not in _CHOICES:
        raise ArgumentError(f'{origin} is {device!r}. Use "auto", "cpu" or "gpu".')
    return device


def resolve(device: str | None = None) -> str:
    """Where a launch runs, "cpu" or "gpu"."""
    device = requested(device)
    if device == "cpu":
        return "cpu"
    reason = why_no_gpu()
    if reason and device == "gpu":
        raise DeviceUnavailable(
            f'The device is set to "gpu", but {reason}. '
            'Use "auto" or "cpu" to run kernels on the CPU.'
        )
    return "cpu" if reason else "gpu"


@contextmanager
def using(device: str | None) -> Iterator[str]:
    """Make a device the default of the launches inside. Yields "cpu" or "gpu"."""
    resolved = resolve(device)
    token = _default.set(resolved)
    try:
        yield resolved
    finally:
        _default.reset(token)


@contextmanager
def using_cores(count: int | None) -> Iterator[None]:
    """Let each CPU launch inside use this many cores, or with None all of them."""
    token = _cores.set(count)
    try:
        yield
    finally:
        _cores.reset(token)


def cores() -> int | None:
    return _cores.get()


@functools.cache
def why_no_gpu() -> str | None:
    """Why no kernel can run on a GPU here, or None if one can."""
    try:
        ctypes.CDLL("libcuda.so.1")  # far cheaper than importing CuPy to ask
    except OSError:
        return "this machine has no NVIDIA driver"
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
    except ImportError as error:
        return f"CuPy does not import ({str(error).strip()})"
    except RuntimeError as error:  # the base of CuPy's CUDARuntimeError
        return f"CUDA does not start ({error})"
    return None if count else "the NVIDIA driver sees no GPU"


def gpu_name() -> str | None:
    """The current card's name, or None without a GPU."""
    card = _current_card()
    return None if card is None else _describe(card)[0]


def gpu_capability() -> str | None:
    """The current card's compute capability, such as "90", or None without a GPU."""
    card = _current_card()
    return None if card is None else _describe(card)[1]


def _current_card() -> int | None:
    if why_no_gpu():
        return None
    import cupy

    return cupy.cuda.runtime.getDevice()


@functools.cache
def _describe(card: int) -> tuple[str, str]:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(card)
    return properties["name"].decode(), f"{properties['major']}{properties['minor']}"
