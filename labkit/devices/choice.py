"""Whether there is a GPU to choose, and which."""

import ctypes
import functools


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
