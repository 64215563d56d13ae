"""Play the GPU for CuPy: hold its memory, and run its launches on the CPU executor."""

import builtins
import functools
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np

import labkit
from labkit import ptx
from labkit.devices import context, cpu
from labkit.devices.buffers import poison
from labkit.errors import Unsupported

_ALIGNMENT = 256  # of every allocation on a GPU
_UNWRITTEN = poison(holds_nan=True)
_MOST_KEPT_CALLS, _MOST_KEPT_BYTES = 32, 2**20
_one_call_at_a_time = threading.Lock()


class _Call:
    """One call's memory, and all that CuPy did to it.

    CuPy's Python sees only shapes, dtypes and what it reads from the device. While those stay the
    same, so do its steps, and repeating them spares a dozen messages a call.
    """

    def __init__(self, args: Sequence[np.ndarray]) -> None:
        self.memory: list[np.ndarray] = []
        self.steps: list[Callable[[], bool | None]] = []  # true: CuPy would have gone another way
        self.result: Any = None
        # Always contiguous: each other layout would cost a compilation of the same arithmetic.
        self.args = [self.array(self.allocate(x.nbytes), x.shape, None, x.dtype) for x in args]
        self._upload(args)

    def repeat(self, args: Sequence[np.ndarray]) -> bool:
        """Whether the same steps hold for these values."""
        for block in self.memory:
            block.fill(_UNWRITTEN)
        self._upload(args)
        return not any(step() for step in self.steps)

    def _upload(self, args: Sequence[np.ndarray]) -> None:
        for place, x in zip(self.args, args, strict=True):
            place[...] = x

    def _do(self, function: Callable[..., None], *args: Any, **options: Any) -> None:
        self.steps.append(functools.partial(function, *args, **options))
        self.steps[-1]()

    def array(self, address: int, shape: Any, strides: Any, dtype: Any) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        block = next(b for b in self.memory if 0 <= address - b.ctypes.data < b.size)
        return np.ndarray(shape, dtype, block.data, address - block.ctypes.data, strides)

    def _bytes(self, address: int, size: int) -> np.ndarray:
        return self.array(address, (size,), None, np.uint8)

    def allocate(self, size: int) -> int:
        padded = np.full(size + _ALIGNMENT, _UNWRITTEN, np.uint8)
        self.memory.append(padded[-padded.ctypes.data % _ALIGNMENT :][:size])
        return int(self.memory[-1].ctypes.data)

    def read(self, address: int, size: int) -> bytes:
        place = self._bytes(address, size)
        seen = place.tobytes()
        self.steps.append(lambda: place.tobytes() != seen)
        return seen

    def write(self, address: int, data: bytes) -> None:
        self._do(np.copyto, self._bytes(address, len(data)), np.frombuffer(data, np.uint8))

    def copy(self, to: int, source: int, size: int) -> None:
        self._do(np.copyto, self._bytes(to, size), self._bytes(source, size))

    def launch(
        self, program: ptx.Program, grid: Any, block: Any, args: list[bytes], shared: int
    ) -> None:
        name, names = program.function.name, [f"argument {n + 1}" for n in range(len(args))]
        self._do(cpu.launch, program, name, grid, block, args, shared, names, reachable=self.memory)


class _Guest:
    """The process that CuPy runs in."""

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
        self._programs: dict[int, ptx.Program] = {}
        self._recent: dict[Any, _Call] = {}  # the latest last

    def call(self, packed: bytes, args: Sequence[np.ndarray]) -> Any:
        key = packed, *((x.shape, x.dtype) for x in args)
        call = self._recent.pop(key, None)
        # An observer would count the launches of a repeat that is given up.
        if not call or context.current().observers or not call.repeat(args):
            self._serve(packed, call := _Call(args))
        if isinstance(call.result, Exception):
            return call.result
        if sum(block.size for block in call.memory) <= _MOST_KEPT_BYTES:
            self._recent[key] = call
            if len(self._recent) > _MOST_KEPT_CALLS:
                del self._recent[next(iter(self._recent))]
        if isinstance(call.result, tuple):
            return tuple(x.copy() for x in call.result)
        return call.result.copy()

    def _serve(self, packed: bytes, call: _Call) -> None:
        self._pipe.send((packed, [(x.ctypes.data, x.shape, x.strides, x.dtype) for x in call.args]))
        while call.result is None:
            match self._pipe.recv():
                case "returned", places, is_tuple:
                    results = tuple(call.array(*place) for place in places)
                    call.result = results if is_tuple else results[0]
                case "raised", name, message:
                    call.result = _exception(name, message)
                case "load", *details:
                    self._pipe.send(self._load(*details))
                case "launch", handle, *details:
                    call.launch(self._programs[handle], *details)
                    self._pipe.send(None)
                case request, *details:
                    self._pipe.send(getattr(call, request)(*details))

    def _load(self, handle: int, text: str, name: str, sources: dict[str, str]) -> list[int]:
        module = ptx.parse(text, origin=f"the PTX of {name}")
        self._programs[handle] = ptx.Program(module, name, sources=sources)
        return [parameter.size for parameter in module.entries[name].params]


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


def start() -> None:
    with _one_call_at_a_time:
        _guest(os.getpid())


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
