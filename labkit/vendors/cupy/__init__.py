"""CuPy as its users call it, and so with the flush-to-zero that it compiles into every kernel."""

import functools
import importlib.metadata
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from labkit.devices.choice import why_no_gpu
from labkit.errors import Unsupported
from labkit.vendors.base import ArrayLibrary, Op

# Running it without a GPU relies on its private names.
_TESTED_VERSIONS = ("14.0.", "14.1.", "14.2.")
_COMES_COMPILED = {"matmul_tf32": "cuBLAS", "sort": "Thrust"}
_NEVER_THROUGH_CUB = ("concat", "scal")


class CuPyOnCpu(ArrayLibrary):
    name = module = "cupy"
    container = "numpy"
    is_slow = is_stateless = True

    def unavailable(self) -> str | None:
        if not self.version():
            return "cupy is not installed: pip install cupy-cuda13x"
        if not self.version().startswith(_TESTED_VERSIONS):
            return (
                f"cupy {self.version()} needs a GPU. Only 14.0 to 14.2 are known to run without "
                "one: pip install 'cupy-cuda13x<14.3'"
            )
        return None

    def version(self) -> str:
        return getattr(sys.modules.get("cupy"), "__version__", None) or _installed_version()

    def get_ready(self, op: Op) -> None:
        from labkit.vendors.cupy import host

        if self.has(op) and op.name not in _COMES_COMPILED and not self.unavailable():
            host.start()

    def version_for(self, op: Op) -> str:
        if op.name == "matmul":
            return f"{self.version()} without CUB or cuBLAS"
        is_usual = op.elementwise or op.name in _NEVER_THROUGH_CUB
        return self.version() if is_usual else f"{self.version()} without CUB"

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        from labkit.vendors.cupy import host

        if library := _COMES_COMPILED.get(op.name):
            raise Unsupported(f"cupy's {op.name} is {library}'s machine code, which needs a GPU")
        call = functools.partial(host.call, cloudpickle.dumps((op, dtype)))
        return functools.partial(_dot_product, call) if op.name == "matmul" else call


def _dot_product(call: Callable[..., Any], a: np.ndarray, b: np.ndarray) -> Any:
    """For a lone row by a lone column, CuPy has a kernel of its own."""
    if max(a.ndim, b.ndim) > 2 or not a.size == b.size == a.shape[-1] > 0:
        raise Unsupported("cupy multiplies matrices in cuBLAS's machine code, which needs a GPU")
    return call(a, b)


@functools.cache
def _installed_version() -> str:
    """Asked of the installer's records, since importing CuPy takes a second."""
    names = ("cupy-cuda13x", "cupy", "cupy-cuda12x")
    found = (each for name in names for each in importlib.metadata.distributions(name=name))
    return next((each.version for each in found), "")


class CuPy(ArrayLibrary):
    name = module = container = "cupy"
    on_gpu = True
    on_cpu = CuPyOnCpu()
    remedy = "pip install cupy-cuda13x"

    def unavailable(self) -> str | None:
        return why_no_gpu() or super().unavailable()

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        from cupy.cuda.compiler import CompileException

        function = super().native(op, dtype)

        def call(*arrays: Any) -> Any:
            try:
                return function(*arrays)
            except ImportError as error:
                raise Unsupported(
                    f"cupy's {op.name} needs a library that is not installed: "
                    "pip install 'numerics-labkit[cublas]'"
                ) from error
            except (TypeError, ValueError, NotImplementedError, CompileException) as error:
                # CuPy has ml_dtypes' types for only some functions, and no one way to say which.
                for name in map(str, (dtype, op.settings.get("dtype"))):
                    if "bfloat16" in name or "float8" in name:
                        raise Unsupported(f"cupy has no {name} {op.name}") from error
                raise

        return call


VENDORS = (CuPy(),)
