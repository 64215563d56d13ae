"""CuPy as its users call it, and so with the flush-to-zero that it compiles into every kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.devices.choice import why_no_gpu
from labkit.errors import Unsupported
from labkit.vendors.base import ArrayLibrary, Op


class CuPy(ArrayLibrary):
    name = module = container = "cupy"
    on_gpu = True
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
                # CuPy has bfloat16 for only some functions, and no one way to say which.
                if dtype.name == "bfloat16":
                    raise Unsupported(f"cupy has no bfloat16 {op.name}") from error
                raise

        return call


VENDORS = (CuPy(),)
