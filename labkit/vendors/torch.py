"""PyTorch, on the CPU and on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.errors import Unsupported
from labkit.vendors.base import ArrayLibrary, Op


class Torch(ArrayLibrary):
    name = module = container = "torch"
    remedy = "pip install 'numerics-labkit[torch]'"

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        function = super().native(op, dtype)

        def call(*tensors: Any) -> Any:
            try:
                return function(*tensors)
            except RuntimeError as error:
                # A dtype that has no kernel is a gap in the library, not a wrong answer.
                if "not implemented for" in str(error):
                    raise Unsupported(f"{self.name} has no {dtype} {op.name}") from error
                raise

        return call


class TorchCuda(Torch):
    name = container = "torch-cuda"
    on_gpu = True

    def unavailable(self) -> str | None:
        if reason := super().unavailable():
            return reason
        import torch

        if torch.version.cuda is None:
            return "this PyTorch is built for the CPU only: install a CUDA build"
        return None if torch.cuda.is_available() else "PyTorch finds no GPU"


VENDORS = (Torch(), TorchCuda())
