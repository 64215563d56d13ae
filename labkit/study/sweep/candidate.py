"""The function under test, as a sweep calls it: from many threads, on arrays that it reuses."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit import arrays, vendors
from labkit.devices.choice import using_cores
from labkit.errors import ArgumentError, LabkitError, Unsupported
from labkit.frontends.cuda import BoundKernel, Elementwise
from labkit.ops import Op
from labkit.study.compare import implementations

_ON_THE_GPU = ("cupy", "torch-cuda")
_one_call_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Candidate:
    name: str
    function: Callable[..., Any]
    container: str  # whose arrays the function takes
    is_kernel: bool = False  # it takes NumPy's and CuPy's alike
    is_thread_safe: bool = False

    @property
    def takes_gpu_arrays(self) -> bool:
        return self.is_kernel or self.is_gpu_library

    @property
    def is_gpu_library(self) -> bool:
        return self.container in _ON_THE_GPU

    def __call__(self, args: list[arrays.Array], spare: arrays.Array) -> arrays.Array:
        """The results, in `spare` or an array like it. The arguments stay as they were."""
        if isinstance(self.function, Elementwise):
            self.function.write(args, spare)  # fresh memory would cost more than the kernel
            return spare
        if self.is_thread_safe:
            return self._call(args)
        # An unknown function may keep state, such as an output buffer that its next call reuses.
        with _one_call_at_a_time, using_cores(None):
            spare[...] = self._call(args)
        return spare

    def _call(self, args: list[arrays.Array]) -> arrays.Array:
        on_gpu = arrays.is_cupy(args[0])
        setting = contextlib.nullcontext() if on_gpu else vendors.computing_on(self.container, args)
        with setting, np.errstate(all="ignore"):
            result = self.function(*map(self._private_copy, args))
            got = arrays.view(result) if on_gpu else vendors.to_numpy(result)
        if got is None or (got.dtype, got.shape) != (args[0].dtype, args[0].shape):
            found = "nothing" if got is None or result is None else f"{got.dtype} {got.shape}"
            raise ArgumentError(
                f"{self.name} returned {found} for {args[0].dtype} {args[0].shape}. A sweep needs "
                "one result an input, in the inputs' dtype."
            )
        return arrays.plain(got)

    def _private_copy(self, x: arrays.Array) -> Any:
        if not arrays.is_cupy(x):
            return vendors.from_numpy(x, self.container)
        if self.container != "torch-cuda":
            return x.copy()
        import torch

        return torch.from_dlpack(x.copy())


def prepare(given: Any, name: str | None, op: Op, dtype: np.dtype) -> Candidate:
    if isinstance(given, str):
        return _library(given, name, op, dtype)
    if not callable(given):
        raise ArgumentError(
            f"The candidate is {given!r}. Pass a function on arrays, such as "
            'lk.elementwise("logf(x)") or kernel.bind(...), or a library\'s name, such as "numpy".'
        )
    name = name or _name_of(given)
    if isinstance(given, Elementwise):
        if (given.dtype, given.arity) != (dtype, op.arity):
            raise ArgumentError(
                f"{given!r} takes {given.arity} {given.dtype} argument(s), and this sweep of "
                f"{op.name} has {op.arity} in {dtype}."
            )
        return Candidate(name, given, "numpy", is_kernel=True)
    example = tuple(np.ones(8, dtype) for _ in range(op.arity))
    found = implementations.from_function(name, given, op, dtype, example)
    is_kernel, is_ufunc = isinstance(given, BoundKernel), isinstance(given, np.ufunc)
    return Candidate(name, found.function, found.container, is_kernel, is_thread_safe=is_ufunc)


def _library(library: str, name: str | None, op: Op, dtype: np.dtype) -> Candidate:
    vendor = vendors.get(library)
    try:
        found = implementations.from_library(library, "candidate", vendor, op, dtype)
    except Unsupported as reason:
        raise LabkitError(f"Cannot sweep {library}: {reason}") from None
    name = name or f"{library} {found.version}"
    return Candidate(name, found.function, found.container, is_thread_safe=True)


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    flags = function.kernel.flags if isinstance(function, Elementwise | BoundKernel) else ()
    return " ".join([name, *flags])
