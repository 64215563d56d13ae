"""Play the GPU for CuPy: hold its memory, and run its launches on the CPU executor."""

import builtins
import functools
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np

import labkit
from labkit import ptx
from labkit.devices import cpu
from labkit.errors import Unsupported

_ALIGNMENT = 256  # of every allocation on a GPU
_one_call_at_a_time = threading.Lock()


class _Guest:
    """The process that CuPy runs in, and the requests that it may make."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        root = Path(labkit.__file__).parent.parent
        imports = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        self._scratch = tempfile.TemporaryDirectory(prefix="labkit-cupy-")
        with theirs:
            arguments = str(theirs.fileno()), self._scratch.name
            self.process = subprocess.Popen(
                [sys.executable, "-Pm", f"{__package__}.guest", *arguments],
                env=os.environ | {"PYTHONPATH": imports},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is this process's to handle
            )
        self._programs: dict[int, tuple[ptx.Program, str]] = {}
        self._memory: list[np.ndarray] = []
        self._pipe.recv()

    def call(self, packed: bytes, args: Sequence[np.ndarray]) -> Any:
        self._memory = []
        self._pipe.send((packed, [self._upload(x) for x in args]))
        while True:
            request, *details = self._pipe.recv()
            if request == "returned":
                places, is_tuple = details
                results = tuple(self._array(*place).copy() for place in places)
                return results if is_tuple else results[0]
            if request == "raised":
                return _exception(*details)
            self._pipe.send(getattr(self, request)(*details))

    def _upload(self, x: np.ndarray) -> tuple[Any, ...]:
        # Always contiguous: each other layout would cost a compilation of the same arithmetic.
        address = self.allocate(x.nbytes)
        copy = self._array(address, x.shape, None, x.dtype)
        copy[...] = x
        return address, x.shape, copy.strides, x.dtype

    def _array(self, address: int, shape: Any, strides: Any, dtype: Any) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        block = next(b for b in self._memory if 0 <= address - b.ctypes.data < b.size)
        return np.ndarray(shape, dtype, block.data, address - block.ctypes.data, strides)

    def allocate(self, size: int) -> int:
        padded = np.full(size + _ALIGNMENT, 0xFF, np.uint8)
        self._memory.append(padded[-padded.ctypes.data % _ALIGNMENT :][:size])
        return int(self._memory[-1].ctypes.data)

    def read(self, address: int, size: int) -> bytes:
        return self._array(address, (size,), None, np.uint8).tobytes()

    def write(self, address: int, data: bytes) -> None:
        self._array(address, (len(data),), None, np.uint8)[:] = np.frombuffer(data, np.uint8)

    def load(self, handle: int, text: str, name: str, sources: dict[str, str]) -> list[int]:
        module = ptx.parse(text, origin=f"the PTX of {name}")
        self._programs[handle] = ptx.Program(module, name, sources=sources), name
        return [parameter.size for parameter in module.entries[name].params]

    def launch(self, handle: int, grid: Any, block: Any, args: list[bytes], shared: int) -> None:
        names = [f"argument {number + 1}" for number in range(len(args))]
        program, name = self._programs[handle]
        cpu.launch(program, name, grid, block, args, shared, names, reachable=self._memory)


def _exception(name: str, message: str) -> Exception:
    if name == Unsupported.__name__:
        return Unsupported(message)
    if name.startswith("CU"):  # CUDARuntimeError, CUBLASError and so on
        return Unsupported("cupy needs a GPU for this call")
    kind = getattr(builtins, name, None)
    return kind(message) if kind else RuntimeError(f"{name}: {message}")


@functools.cache
def _guest(pid: int) -> _Guest:
    """One for each process, since a fork must not share its parent's."""
    return _Guest()


def call(packed: bytes, *args: np.ndarray) -> Any:
    """Run a pickled op and dtype, on NumPy's arrays."""
    with _one_call_at_a_time:
        guest = None
        try:
            guest = _guest(os.getpid())
            result = guest.call(packed, args)
        except BaseException as error:  # the two are out of step, so the next call starts afresh
            _guest.cache_clear()
            if guest:
                guest.process.kill()
                guest.process.wait()
            if isinstance(error, EOFError | ConnectionError):
                raise Unsupported("cupy stopped when it was run without a GPU") from None
            raise
    if isinstance(result, Exception):
        raise result
    return result
