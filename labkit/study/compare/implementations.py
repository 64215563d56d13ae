"""The things that a comparison runs: the user's functions, libraries, and recordings of them."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from string import ascii_lowercase
from typing import Any

import numpy as np

from labkit import floats, skips, vendors
from labkit.arrays import is_on_gpu
from labkit.devices import launches
from labkit.devices.choice import gpu_name
from labkit.errors import DeviceUnavailable, Unsupported
from labkit.floats import Expected, Kind, Verdict
from labkit.ops import Op
from labkit.ops.blending import Blended
from labkit.study.compare.calling import as_op
from labkit.study.compare.containers import preferred_container
from labkit.vendors import Vendor, recorded

Arrays = tuple[np.ndarray, ...]

_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Outcome:
    """One call, judged. A result that is wrong as a whole is described in words."""

    verdict: Verdict
    got_text: str = ""
    want_text: str = ""


@dataclass(eq=False)
class Implementation:
    """A function that computes the op in one dtype, on arrays of one container."""

    name: str
    role: str  # "candidate" or "library"
    op: Op
    dtype: np.dtype
    function: Callable[..., Any]
    container: str
    vendor: Vendor | None = None
    version: str = ""
    returns: type = np.ndarray  # what the function last gave back
    _held_gpu_arrays: bool = False
    _launches: dict[str, launches.Launch] = field(default_factory=dict)

    @property
    def launches_kernels(self) -> bool:
        return bool(self._launches)

    @property
    def ran_on(self) -> str:
        if not self._launches and self._held_gpu_arrays:
            return f"gpu ({gpu_name()})"
        return launches.ran_on(list(self._launches.values()))

    def warm_up(self, inputs: Sequence[Arrays]) -> None:
        """Have a library that compiles for each shape do so on all cores at once."""
        if self.vendor and self.vendor.compiles_per_shape:
            function = self.vendor.function(self.op, self.dtype)
            by_shape = {tuple(x.shape for x in args): args for args in inputs}
            threads = len(os.sched_getaffinity(0))
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
                for args in by_shape.values():
                    pool.submit(function, *args)  # Any error recurs in `attempt`, to be judged.

    def attempt(
        self, args: Arrays, expected: Expected, max_ulp: float | None, *, record: bool = False
    ) -> Outcome:
        """Call the function on copies of `args`, and judge it. Only `Unsupported` gets out."""
        try:
            result = self._call(args)
            if container := self._wrong_container(result):
                wanted = self.container if self.op.native else "an array"
                return _failure(Kind.WRONG_CONTAINER, expected, container, wanted)
            got = _as_array(result, expected.want.dtype)
        except Unsupported:
            raise
        except DeviceUnavailable as error:
            raise Unsupported(str(error)) from error
        except (Exception, SystemExit) as error:
            message = " ".join(f"{type(error).__name__}: {error}".split())
            return _failure(Kind.RAISED, expected, message[:_LONGEST_MESSAGE], "a result")
        if record and self.vendor and self.vendor.on_gpu:
            question = self.vendor.name, self.op.name, args, self.op.settings
            recorded.save(*question, got, self.version, expected.want)
        return _judged(got, expected, max_ulp)

    def _call(self, args: Arrays) -> Any:
        with (
            launches.watch() as log,
            vendors.computing_on(self.container, args),
            warnings.catch_warnings(action="ignore"),
        ):
            arrays = [vendors.from_numpy(x, self.container) for x in args]
            self._held_gpu_arrays |= self.container in ("cupy", "torch-cuda")
            try:
                result = self.function(*arrays)
            finally:
                self._launches.update((launch.ran_on, launch) for launch in log)
        self.returns = type(result)
        self._held_gpu_arrays |= is_on_gpu(result)
        # PyTorch's sort and max give (values, indices).
        return getattr(result, "values", result) if isinstance(result, tuple) else result

    def _wrong_container(self, result: Any) -> str | None:
        container = vendors.container_of(result)
        if container == "numpy" and result.dtype == object:
            return "numpy array of objects"
        if self.op.native:
            return None if container == self.container else container or type(result).__name__
        holds_numbers = isinstance(result, float | int | list) or hasattr(result, "__array__")
        return None if container or holds_numbers else type(result).__name__


@dataclass(eq=False)
class Recording(Implementation):
    """What a GPU library answered on another machine, for the inputs that were recorded."""

    card: str = ""

    @property
    def ran_on(self) -> str:
        return f"recorded ({self.card})"

    def attempt(
        self, args: Arrays, expected: Expected, max_ulp: float | None, *, record: bool = False
    ) -> Outcome:
        answer = self.function(args, self.op.settings, expected.want)
        if answer is None:
            raise Unsupported("no answer was recorded")
        self.card, self.version = answer.card, answer.version
        return _judged(answer.output, expected, max_ulp)


def from_function(
    name: str, function: Callable[..., Any], op: Op, dtype: np.dtype, example: Arrays
) -> Implementation:
    """A candidate, with its keywords bound."""
    function = as_op(function, op, len(example))
    with warnings.catch_warnings(action="ignore"):
        container = preferred_container(function, example)
    return Implementation(name, "candidate", op, dtype, function, container)


def from_library(name: str, role: str, vendor: Vendor, op: Op, dtype: np.dtype) -> Implementation:
    """A library's own function. Raises `Unsupported` with the reason if it cannot run."""
    if not vendor.has(op):
        raise Unsupported(f"{vendor.name} has no {op.name}")
    if reason := vendor.unavailable():
        skips.note(vendor.name, reason)
        raise Unsupported(reason)
    function = vendor.native(op, dtype)
    return Implementation(
        name, role, op, dtype, function, vendor.container, vendor, vendor.version()
    )


def from_recording(name: str, vendor: Vendor, op: Op, dtype: np.dtype) -> Recording:
    """A recording is never a candidate: it says nothing about this machine."""
    lookup = partial(recorded.lookup, vendor.name, op.name)
    return Recording(name, "library", op, dtype, lookup, "numpy", vendor)


def _as_array(result: Any, dtype: np.dtype) -> np.ndarray:
    """A Python float, or a list of them, has no dtype of its own, so it takes the one wanted."""
    got = vendors.to_numpy(result)
    first = result[0] if isinstance(result, list) and result else result
    if type(first) in (float, int) and floats.is_float(dtype):
        return floats.round_to(got, dtype)
    return got


def _judged(got: np.ndarray, expected: Expected, max_ulp: float | None) -> Outcome:
    verdict = expected.judge(got, max_ulp)
    if verdict.whole is Kind.WRONG_DTYPE:
        return Outcome(verdict, got.dtype.name, expected.want.dtype.name)
    if verdict.whole is Kind.WRONG_SHAPE:
        return Outcome(verdict, str(got.shape), str(expected.want.shape))
    return Outcome(verdict)


def _failure(kind: Kind, expected: Expected, got_text: str, want_text: str) -> Outcome:
    nothing = np.zeros(0)
    verdict = Verdict(nothing, expected.want, nothing.astype(np.uint8), nothing, kind)
    return Outcome(verdict, got_text, want_text)


def argument_names(op: Op, count: int) -> list[str]:
    if isinstance(op, Blended):
        return [*argument_names(op.inner, count - 1), "out"]
    if op.name.endswith("_backward") and count == 2:
        return ["dy", "x"]
    letters = "xyz" if count == 1 or (op.elementwise and count <= 3) else ascii_lowercase
    return list(letters[:count]) if count <= len(letters) else [f"x{n}" for n in range(count)]
