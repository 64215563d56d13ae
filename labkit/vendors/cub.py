"""CUB, from NVIDIA's headers. Its kernels run wherever labkit's own do."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from labkit.devices import context
from labkit.errors import CompileError, Unsupported
from labkit.frontends.cuda import Kernel, out
from labkit.frontends.cuda.expression import CXX_TYPES
from labkit.vendors.base import Op, Vendor
from labkit.vendors.rows import by_rows

_THREADS, _SORTED_BY_THREAD = 128, 8
_LONGEST_SORT = _THREADS * _SORTED_BY_THREAD
_OPS = ("sum", "max", "min", "argmax", "argmin", "cumulative_sum", "sort")
_VERSION = "#include <cub/version.cuh>\n__global__ void version(int* got) { *got = CUB_VERSION; }"


@functools.cache
def _ptx(cxx_type: str) -> str:
    """All the kernels at once, since reading CUB's headers takes seconds."""
    macros = {"ELEMENT": cxx_type, "THREADS": _THREADS, "SORTED_BY_THREAD": _SORTED_BY_THREAD}
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    return Kernel(Path(__file__).with_name("cub.cu"), "cub_sum", flags).ptx


@functools.cache
def _kernel(op: str, cxx_type: str) -> Kernel:
    return Kernel(_ptx(cxx_type), f"cub_{op}")


@functools.cache
def _version() -> str:
    with context.using("cpu", alone=True):
        number = int(Kernel(_VERSION).launch(1, 1, [out(())]))
    return f"{number // 100_000}.{number // 100 % 1000}.{number % 100}"


def _on_rows(op: str, reduces: bool, x: np.ndarray) -> np.ndarray:
    rows, length = x.shape
    if op == "sort" and length > _LONGEST_SORT:
        raise Unsupported(f"a block of cub's sorts at most {_LONGEST_SORT:,} elements")
    kernel = _kernel(op, CXX_TYPES[x.dtype.name])
    return kernel.launch(rows, _THREADS, (x, out(rows if reduces else x.shape), length))


class Cub(Vendor):
    name = "cub"
    container = "numpy"
    is_slow = is_stateless = True

    def unavailable(self) -> str | None:
        try:
            _version()
        except CompileError:
            return "CUB's headers are not installed: pip install 'cuda-toolkit[cccl]==13.*'"
        return None

    def version(self) -> str:
        return _version()

    def has(self, op: Op) -> bool:
        return op.name in _OPS

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        if not self.has(op) or dtype.name not in CXX_TYPES:
            raise Unsupported(f"cub has no {dtype} {op.name}")
        on_rows = functools.partial(_on_rows, op.name, "keepdims" in op.settings)
        return functools.partial(by_rows, on_rows, **op.settings)


VENDORS = (Cub(),)
