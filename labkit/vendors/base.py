"""What labkit needs from a library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from labkit.arrays import computing_on, from_numpy, to_numpy
from labkit.errors import Unsupported


class Op(Protocol):
    """The part of an operation's record that an adapter reads."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...

    @property
    def elementwise(self) -> bool: ...

    @property
    def blends(self) -> bool: ...

    @property
    def libraries(self) -> Collection[str]: ...

    def vendor(self, library: str, module: ModuleType) -> Callable[..., Any]: ...


class Vendor(ABC):
    """One library. Making an adapter, and asking what it `has`, imports nothing."""

    name: str
    container: str  # The arrays that `native` takes: one of `arrays.CONTAINERS`.
    on_gpu: bool = False
    is_slow: bool = False  # so that a row that is only on show should get fewer cases
    is_stateless: bool = False  # no switch of the user's changes its answers
    compiles_per_shape: bool = False  # so that each new length costs more than the op itself
    on_cpu: "Vendor | None" = None  # the same library's source on the executor, for want of a GPU

    @abstractmethod
    def unavailable(self) -> str | None:
        """Why the library cannot run here and how to get it, or None if it can."""

    @abstractmethod
    def version(self) -> str:
        """The version of an available library."""

    def get_ready(self, op: Op) -> None:  # noqa: B027
        """Begin whatever start-up can go on in the background."""

    def version_for(self, op: Op) -> str:
        """What a row shows: the version, and any way in which this is not its usual path."""
        return self.version()

    @abstractmethod
    def has(self, op: Op) -> bool:
        """Whether the library offers `op` at all."""

    @abstractmethod
    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        """`op` on the library's own arrays, with the op's settings bound.

        It may change its arguments. This method and the function may raise `Unsupported`.
        """

    def function(self, op: Op, dtype: np.dtype) -> Callable[..., np.ndarray]:
        """`op` from NumPy arrays to a NumPy array. The arguments are left as they were."""
        native = self.native(op, dtype)

        def on_numpy(*arrays: np.ndarray) -> np.ndarray:
            with computing_on(self.container, arrays):
                arguments = [from_numpy(x, self.container) for x in arrays]
                return to_numpy(native(*arguments))

        return on_numpy


class ArrayLibrary(Vendor):
    """A library whose functions the op catalogue spells."""

    module: str  # The root module's name, which is also the library's name in `Op.libraries`.
    remedy: str  # How to install the library.

    def unavailable(self) -> str | None:
        return why_not_importable(self.module, self.remedy)

    def version(self) -> str:
        return str(import_module(self.module).__version__)

    def has(self, op: Op) -> bool:
        return self.module in op.libraries

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        if not self.has(op):
            raise Unsupported(f"{self.name} has no {op.name}")
        return op.vendor(self.module, import_module(self.module))


def why_not_importable(module: str, remedy: str) -> str | None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed: {remedy}"
    except Exception as error:  # A broken install can fail in any way.
        return f"importing {module} raised {type(error).__name__}: {error}"
    return None
