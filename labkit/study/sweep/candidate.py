"""The function under test, as a sweep calls it: from many threads, on arrays that it reuses."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit import arrays
from labkit.devices import context
from labkit.errors import ArgumentError, LabkitError, Unsupported
from labkit.frontends.cuda import BoundKernel, Elementwise
from labkit.ops import Op
from labkit.study import calling

_one_call_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Candidate:
    name: str
    caller: calling.Caller
    is_kernel: bool = False  # it takes NumPy's arrays and CuPy's alike
    is_thread_safe: bool = False

    @property
    def takes_gpu_arrays(self) -> bool:
        return self.is_kernel or self.caller.container in ("cupy", "torch-cuda")

    def __call__(self, args: list[arrays.Array], spare: arrays.Array) -> arrays.Array:
        """The results, in `spare` or an array like it. The arguments stay as they were."""
        if isinstance(self.caller.function, Elementwise):
            self.caller.function.write(args, spare)  # fresh memory would cost more than the kernel
            return spare
        if self.is_thread_safe:
            return self._call(args)
        # An unknown function may keep state, such as an output buffer that its next call reuses.
        with _one_call_at_a_time, context.using(cores=None):
            spare[...] = self._call(args)
        return spare

    def _call(self, args: list[arrays.Array]) -> arrays.Array:
        on_gpu = arrays.is_cupy(args[0])
        copies = [self._copy_on_gpu(x) for x in args] if on_gpu else self.caller.copies(args)
        result = self.caller.native(args, copies)
        got = arrays.view(result) if on_gpu else arrays.to_numpy(result)
        if got is None or (got.dtype, got.shape) != (args[0].dtype, args[0].shape):
            found = "nothing" if got is None or result is None else f"{got.dtype} {got.shape}"
            raise ArgumentError(
                f"{self.name} returned {found} for {args[0].dtype} {args[0].shape}. A sweep needs "
                "one result an input, in the inputs' dtype."
            )
        return arrays.plain(got)

    def _copy_on_gpu(self, x: arrays.Array) -> Any:
        if self.caller.container != "torch-cuda":
            return x.copy()
        import torch

        return torch.from_dlpack(x.copy())


def prepare(given: Any, name: str | None, op: Op, dtype: np.dtype) -> Candidate:
    is_kernel = isinstance(given, Elementwise | BoundKernel)
    if isinstance(given, Elementwise):
        if (given.dtype, given.arity) != (dtype, op.arity):
            raise ArgumentError(
                f"{given!r} takes {given.arity} {given.dtype} argument(s), and this sweep of "
                f"{op.name} has {op.arity} in {dtype}."
            )
        caller = calling.Caller(calling.name_of(given), given, "numpy")
    else:
        try:
            caller = calling.prepare(given, op, dtype, [np.ones(8, dtype)] * op.arity)
        except Unsupported as reason:
            raise LabkitError(f"Cannot sweep {calling.name_of(given)}: {reason}") from None
    details = given.kernel.flags if is_kernel else caller.version.split()
    is_thread_safe = caller.vendor is not None or isinstance(given, np.ufunc)
    return Candidate(name or " ".join([caller.name, *details]), caller, is_kernel, is_thread_safe)
