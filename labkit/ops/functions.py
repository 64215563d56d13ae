"""Call a function that the user wrote for NumPy's arrays or for PyTorch's."""

import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
            return self.function(*signature.passed(args, copy), **keywords)
