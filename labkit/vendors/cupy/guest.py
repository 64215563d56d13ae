"""CuPy itself, in a process of its own, on a device that the parent process plays.

CuPy's compiled modules take their few CUDA calls from a table when they are imported. This script
fills that table first, so CuPy picks, writes and compiles every kernel as it always does, and hands
each allocation, copy and launch to the parent. All of CuPy's private names are in this file.
"""

import ctypes
import functools
import os
import pickle
import sys
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_ssize_t, c_uint, py_object
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from labkit import cache

SOURCE_NAME = "cupy_kernel.cu"
_CAPABILITY = {75: 9, 76: 0}  # cudaDevAttrComputeCapabilityMajor and Minor
_WARP_SIZE = 32
_FROM_HOST, _TO_HOST = 1, 2  # cudaMemcpyKind

_kept: list[Any] = []  # what CuPy holds only an address of


def _replace(module: ModuleType, name: str, result: Any, types: list[Any], body: Any) -> None:
    """For Python's callers and for Cython's, which pass one more argument of their own."""
    python = ctypes.PyDLL(None)
    python.PyCapsule_GetName.restype = ctypes.c_void_p
    python.PyCapsule_New.restype = py_object
    callback = ctypes.PYFUNCTYPE(result, *types)(body)
    _kept.append(callback)
    signature = ctypes.c_void_p(python.PyCapsule_GetName(py_object(module.__pyx_capi__[name])))
    module.__pyx_capi__[name] = python.PyCapsule_New(callback, signature, None)
    setattr(module, name, body)


class _Device:
    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._modules: list[bytes] = [b""]  # PTX, by a handle that is never null
        self._functions: dict[int, list[int]] = {}  # the sizes of their parameters
        self.sources: dict[bytes, str] = {}

    def ask(self, *request: Any) -> Any:
        try:
            if request:
                self._parent.send(request)
            return self._parent.recv()
        except (EOFError, OSError):  # an exception cannot pass up through CuPy's C code
            os._exit(0)

    def install(self) -> None:
        from cupy_backends.cuda.api import driver, runtime

        address, nothing, ask = c_ssize_t, py_object, self.ask
        copy, fill = [address, address, c_size_t, c_int], [address, c_int, c_size_t]
        calls: list[tuple[ModuleType, str, Any, list[Any], Any]] = [
            (runtime, "getDevice", c_int, [], lambda: 0),
            (runtime, "getDeviceCount", c_int, [], lambda: 1),
            (
                runtime,
                "getDeviceProperties",
                py_object,
                [c_int],
                lambda _: {"warpSize": _WARP_SIZE},
            ),
            (runtime, "deviceGetAttribute", c_int, [c_int] * 2, lambda a, _: _CAPABILITY.get(a, 0)),
            (runtime, "streamIsCapturing", c_int, [], lambda *_: 0),
            (runtime, "eventCreateWithFlags", address, [], lambda *_: 0),
            (runtime, "eventQuery", py_object, [], lambda *_: 0),
            (runtime, "hostAlloc", address, [c_size_t], self._host_memory),
            (runtime, "malloc", address, [c_size_t], functools.partial(ask, "allocate")),
            *((runtime, name, nothing, copy, self._copy) for name in ("memcpy", "memcpyAsync")),
            *((runtime, name, nothing, fill, self._fill) for name in ("memset", "memsetAsync")),
            (driver, "moduleLoadData", address, [py_object], self._load),
            (driver, "moduleGetFunction", address, [address, py_object], self._function),
            (
                driver,
                "launchKernel",
                nothing,
                [address, *[c_uint] * 7, *[address] * 2],
                self._launch,
            ),
        ]
        for call in calls:
            _replace(*call)
        for name in ("_ensure_context", "setDevice", "free", "eventRecord", "streamSynchronize"):
            _replace(runtime, name, nothing, [], lambda *_: None)

    def _host_memory(self, size: int) -> int:
        _kept.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(_kept[-1])

    def _copy(self, to: int, source: int, size: int, kind: int) -> None:
        if kind == _FROM_HOST:
            self.ask("write", to, ctypes.string_at(source, size))
        elif kind == _TO_HOST:
            ctypes.memmove(to, self.ask("read", source, size), size)
        else:
            self.ask("copy", to, source, size)

    def _fill(self, to: int, value: int, size: int) -> None:
        self.ask("write", to, bytes([value & 0xFF]) * size)

    def _load(self, ptx: bytes) -> int:
        self._modules.append(ptx)
        return len(self._modules) - 1

    def _function(self, module: int, name: str) -> int:
        ptx, handle = self._modules[module], len(self._functions) + 1
        texts = {SOURCE_NAME: self.sources[ptx]}
        self._functions[handle] = self.ask("load", handle, ptx.rstrip(b"\0").decode(), name, texts)
        return handle

    def _launch(self, function: int, *rest: int) -> None:
        *dims, shared, _, parameters = rest
        sizes = self._functions[function]
        places = (c_ssize_t * len(sizes)).from_address(parameters)
        args = list(map(ctypes.string_at, places, sizes))
        self.ask("launch", function, tuple(dims[:3]), tuple(dims[3:]), args, shared)


def _compile_with_lines(device: _Device, scratch: str) -> None:
    """CuPy's own call and options, with line numbers for `trace`, through labkit's cache."""
    import cupy
    from cupy.cuda import compiler

    compile_ = compiler._compile_using_nvrtc_no_warning

    def with_lines(source: str, options: tuple[str, ...], arch: str, _: str, *rest: Any) -> Any:
        def make() -> bytes:
            # Precompiled headers halve the time, and leave the PTX as it is.
            lined = (*options, "--generate-line-info", "--pch", f"--pch-dir={scratch}")
            return pickle.dumps(compile_(source, lined, arch, SOURCE_NAME, rest[0]))

        versions = cupy.__version__, compiler._get_nvrtc_version()
        ptx, names = pickle.loads(
            cache.remember("cupy", (source, options, rest[0], versions), make)
        )
        device.sources[ptx] = source
        return ptx, names

    compiler._compile_using_nvrtc_no_warning = with_lines
    compiler._preprocess = lambda *_: ""  # only part of the key to CuPy's own cache


def serve(parent: Connection, scratch: str) -> None:
    """Each request is a pickled op and the places of its arguments, and so is the answer's."""
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",
        CUPY_ACCELERATORS="",  # CUB's device-wide kernels come compiled
        CUPY_CACHE_IN_MEMORY="1",
        CUPY_COMPILE_WITH_PTX="1",
    )
    device = _Device(parent)
    device.install()
    import cupy

    from labkit.vendors.cupy import CuPy

    _compile_with_lines(device, scratch)
    cupy.cuda.set_allocator(None)  # a pool would hide an overrun in a neighbour

    @functools.lru_cache(maxsize=8)
    def function_of(packed: bytes) -> Callable[..., Any]:
        return CuPy().native(*pickle.loads(packed))

    def array_at(address: int, shape: Any, strides: Any, dtype: Any) -> Any:
        memory = cupy.cuda.UnownedMemory(address, 0, owner=None, device_id=0)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

    reply: tuple[Any, ...] = ()
    while True:
        packed, places = device.ask(*reply)
        try:
            got = function_of(packed)(*(array_at(*place) for place in places))
            parts = got if isinstance(got, tuple) else [got]
            found = [(x.data.ptr, x.shape, x.strides, x.dtype) for x in map(cupy.asarray, parts)]
            reply = "returned", found, isinstance(got, tuple)
        except Exception as error:
            reply = "raised", type(error).__name__, str(error)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2])
