"""Find out whose arrays a function was written for."""

import inspect
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from labkit import vendors
from labkit.errors import LabkitError, Unsupported
from labkit.frontends.cuda import BoundKernel

_MODULE_OF = {"torch": "torch", "jax": "jax", "cupy": "cupy", "torch-cuda": "torch"}
_NEEDS_A_GPU = {"cupy": "cupy", "torch.cuda": "torch-cuda"}  # a package, and its adapter

# A function that fails in one of these ways took its arguments, and then met a fault of its own.
_OWN_FAULTS = (LookupError, ArithmeticError, LabkitError)
_REFUSALS = (TypeError, AttributeError)


def preferred_container(function: Callable[..., Any], example: Sequence[np.ndarray]) -> str:
    """The first container in which `function` takes arrays of ones shaped like `example`.

    Raises `Unsupported` if the function needs a GPU library that cannot run here.
    """
    ones = [np.ones(x.shape, x.dtype) for x in example]
    errors: dict[str, BaseException] = {}
    pending = ["torch"] if _annotated_as_tensor(function) else ["numpy"]
    while pending:
        container = pending.pop(0)
        try:
            with vendors.computing_on(container, ones):
                result = function(*(vendors.from_numpy(x, container) for x in ones))
        except _OWN_FAULTS:
            return container
        except (Exception, SystemExit) as error:
            errors[container] = error
            # Looked up only now, since the function itself may have imported its library.
            pending = [name for name in _usable_containers() if name not in errors]
            continue
        # JAX takes NumPy's arrays too, but narrows them, and leaves their operators to NumPy.
        return "jax" if vendors.container_of(result) == "jax" else container

    for package, library in _NEEDS_A_GPU.items():
        reached = any(_raised_in(package, error) for error in errors.values())
        if reached and (reason := vendors.get(library).unavailable()):
            raise Unsupported(f"it needs {library}, and {reason}")
    accepted = (name for name, error in errors.items() if not isinstance(error, _REFUSALS))
    # If it fails on all of them, show the error that is not just about being given NumPy's arrays.
    telling = (name for name, error in errors.items() if "numpy.ndarray" not in str(error))
    return next(accepted, None) or next(telling, "numpy")


def _usable_containers() -> list[str]:
    imported = (name for name, module in _MODULE_OF.items() if module in sys.modules)
    return [name for name in imported if not vendors.get(name).unavailable()]


def _annotated_as_tensor(function: Callable[..., Any]) -> bool:
    """Methods such as `x.var()` run on NumPy's arrays too, and mean something else there."""
    annotations = [parameter.annotation for parameter in parameters_of(function)[:1]]
    return "torch" in sys.modules and any("Tensor" in str(note) for note in annotations)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A bound kernel passes its arguments on to its plan, and a PyTorch module to `forward`."""
    inner = function.plan if isinstance(function, BoundKernel) else function
    try:
        return list(inspect.signature(getattr(inner, "forward", inner)).parameters.values())
    except (TypeError, ValueError):  # Most functions written in C have no signature.
        return []


def _raised_in(package: str, error: BaseException) -> bool:
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return any(name.startswith(package) for name in modules)
