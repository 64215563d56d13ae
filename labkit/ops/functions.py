"""Call a function that the user wrote for NumPy's arrays or for PyTorch's."""

import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from labkit import arrays
from labkit.ops.signature import Signature


@dataclass(eq=False)
class UserFunction:
    """The first call that succeeds settles whose arrays it takes."""

    function: Callable[..., Any]
    prefers_torch: bool = False  # `x.var()` runs in both libraries, and means something else
    container: str | None = None

    @property
    def parameters(self) -> list[inspect.Parameter]:
        try:
            signature = inspect.signature(getattr(self.function, "forward", self.function))
        except (TypeError, ValueError):  # most functions written in C have no signature
            return []
        return list(signature.parameters.values())

    def __call__(
        self, signature: Signature, choices: Sequence[Callable[[], Any]], **keywords: Any
    ) -> tuple[Any, tuple[np.ndarray, ...]]:
        """The result for the first of some versions of the arguments that it takes, and those."""
        errors = []
        for container in [self.container] if self.container else self._containers():
            for choice in choices:
                args = choice()
                if container == "torch" and (
                    "torch" not in sys.modules or any(x.dtype == np.longdouble for x in args)
                ):
                    continue
                try:
                    result = self._call(signature, args, container, keywords)
                except Exception as error:
                    errors.append(error)
                else:
                    self.container = container
                    return result, args
        # Show the error that is not just about being given the wrong kind of array.
        raise min(errors, key=lambda error: isinstance(error, TypeError | AttributeError))

    def _containers(self) -> list[str]:
        annotated = any("Tensor" in str(p.annotation) for p in self.parameters[:1])
        return ["torch", "numpy"] if annotated or self.prefers_torch else ["numpy", "torch"]

    def _call(self, signature: Signature, args: Any, container: str, keywords: Any) -> Any:
        def copy(x: np.ndarray) -> Any:
            return arrays.from_numpy(x, container)

        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            given = signature.passed(args, copy)
            if container == "torch" and isinstance(self.function, sys.modules["torch"].nn.Module):
                return _call_module(self.function, given, keywords)
            return self.function(*given, **keywords)


def _call_module(module: Any, args: tuple[Any, ...], keywords: Any) -> Any:
    """With its weights in the dtype of its input, and left as they were."""
    torch = sys.modules["torch"]
    floating = (x.dtype for x in args if torch.is_tensor(x) and x.is_floating_point())
    dtype, own = (
        next(floating, torch.float64),
        chain(module.named_parameters(), module.named_buffers()),
    )
    state = {
        k: x.detach().to("cpu", dtype if x.is_floating_point() else None, copy=True) for k, x in own
    }
    return torch.func.functional_call(module, state, args, keywords)
