"""Call a user's function, or a library's, as an op on NumPy arrays.

Nothing declares which keywords a function takes, or whose arrays, so both are found out here.
"""

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from labkit import arrays, skips, vendors
from labkit.devices import context
from labkit.devices.choice import gpu_name
from labkit.errors import ArgumentError, LabkitError, Unsupported
from labkit.frontends.cuda import BoundKernel
from labkit.ops import Op
from labkit.vendors import Vendor

_OTHER_NAMES = {
    "axis": ("dim",),
    "keepdims": ("keepdim",),
    "correction": ("ddof",),
    "eps": ("epsilon",),
    "is_causal": ("causal",),
    "scale": ("sm_scale", "softmax_scale"),
}
_MODULE_OF = {"torch": "torch", "jax": "jax", "cupy": "cupy", "torch-cuda": "torch"}
_NEEDS_A_GPU = {"cupy": "cupy", "torch.cuda": "torch-cuda"}  # a package, and its adapter

# A function that fails in one of these ways took its arguments, and then met a fault of its own.
_OWN_FAULTS = (KeyError, ArithmeticError, LabkitError)
_REFUSALS = (TypeError, AttributeError)


@dataclass(eq=False)
class Caller:
    """`function` computes the op on arrays of `container`, with the op's keywords bound."""

    name: str
    function: Callable[..., Any]
    container: str
    vendor: Vendor | None = None
    version: str = ""
    op: Op | None = None  # which knows the arguments that are numbers, and not arrays
    needs_rows: bool = False  # it takes no vectors
    untaken: tuple[str, ...] = ()  # the user's params that the function has no parameter for
    launches: dict[str, context.Launch] = field(default_factory=dict)  # one for each place
    _held_gpu_arrays: bool = False

    @property
    def ran_on(self) -> str:
        """Where the calls so far have run."""
        if not self.launches and self._held_gpu_arrays:
            return f"gpu ({gpu_name()})"
        return context.ran_on(list(self.launches.values()))

    @property
    def has_kernels(self) -> bool:
        """Whether the executor may have something to run. Triton launches on a GPU by itself."""
        return bool(self.launches) or (self.container == "torch-cuda" and "triton" in sys.modules)

    def __call__(self, *args: np.ndarray) -> Any:
        """The result as a NumPy array, or a tuple of them. The arguments stay as they were."""
        result = self.native(args, self.copies(args))
        if isinstance(result, tuple):
            return tuple(map(arrays.to_numpy, result))
        return arrays.to_numpy(result)

    def copies(self, args: Sequence[np.ndarray]) -> list[Any]:
        copy = partial(arrays.from_numpy, container=self.container)
        return list(self.op.passed(tuple(args), copy) if self.op else map(copy, args))

    def native(self, args: Sequence[np.ndarray], copies: Sequence[Any]) -> Any:
        """What the function itself returns for `copies` of `args`, which it may change."""
        with context.watch() as log, arrays.computing_on(self.container, args):
            try:
                result = self.function(*copies)
            finally:
                self.launches.update((launch.ran_on, launch) for launch in log)
        self._held_gpu_arrays |= any(map(arrays.is_on_gpu, (*copies, result)))
        return result


def prepare(
    given: Any, op: Op, dtype: np.dtype, example: Sequence[np.ndarray], name: str | None = None
) -> Caller:
    """Make a function, a library or its name ready for arguments that are like `example`.

    Raises `Unsupported` with the reason if it cannot run here.
    """
    given = checked(given, name)
    if isinstance(given, Vendor):
        return _library(given, op, dtype, name or given.name)
    takes_a_list = op.variadic and _takes_one_argument(given, op)
    keywords, untaken = _keywords_for(given, op, 1 if takes_a_list else len(example))
    function = partial(given, **keywords) if keywords else given
    if takes_a_list:
        function = _with_a_list(function)
    caller = Caller(name or name_of(given), function, "numpy", op=op, untaken=untaken)
    with warnings.catch_warnings(action="ignore"):
        return _fitted(caller, example)


def checked(given: Any, name: str | None = None) -> Callable[..., Any] | Vendor:
    if isinstance(given, str):
        return vendors.choose(given)
    if not (callable(given) or isinstance(given, Vendor)):
        hint = " Use its .bind()." if hasattr(given, "bind") else ""
        raise ArgumentError(
            f"The candidate {name or given!r} is a {type(given).__name__}, and must be a function "
            f"on arrays or a library's name.{hint}"
        )
    return given


def name_of(given: Any) -> str:
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


def _library(vendor: Vendor, op: Op, dtype: np.dtype, name: str) -> Caller:
    if not vendor.has(op):
        raise Unsupported(f"{vendor.name} has no {op.name}")
    if reason := vendor.unavailable():
        skips.note(vendor.name, reason)
        raise Unsupported(reason)
    function, version = vendor.native(op, dtype), vendor.version_for(op)
    return Caller(name, function, vendor.container, vendor, version, op)


def _with_a_list(function: Callable[..., Any]) -> Callable[..., Any]:
    def joined(*parts: Any) -> Any:
        return function(list(parts))

    return joined


def _with_rows(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    def with_rows(*args: Any) -> Any:
        first = (None,) * (axes - args[0].ndim)
        result = function(
            *(x[first] if getattr(x, "shape", 0) == args[0].shape else x for x in args)
        )

        def without(y: Any) -> Any:
            return y[(0,) * len(first)] if y.shape[: len(first)] == (1,) * len(first) else y

        return tuple(map(without, result)) if isinstance(result, tuple) else without(result)

    return with_rows


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A bound kernel passes its arguments on to its plan, and a PyTorch module to `forward`."""
    inner = function.plan if isinstance(function, BoundKernel) else function
    try:
        return list(inspect.signature(getattr(inner, "forward", inner)).parameters.values())
    except (TypeError, ValueError):  # Most functions written in C have no signature.
        return []


def _takes_one_argument(function: Callable[..., Any], op: Op) -> bool:
    """As `np.concatenate` does, and `torch.cat`, whose signature Python cannot see."""
    parameters = _parameters(function)
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return False
    params = {*op.settings, *chain(*_OTHER_NAMES.values())}
    required = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    return not parameters or sum(p.name not in params for p in required) == 1


def _keywords_for(
    function: Callable[..., Any], op: Op, positional: int
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The user's params that `function` takes, with the defaults that it cannot lack; and the rest.

    A param that it does not take is taken to be built into it, as a kernel's constants are.
    """
    parameters = _parameters(function)
    if not parameters:
        return dict(op.params), ()
    rest = [p for n, p in enumerate(parameters) if n >= positional or p.kind is p.KEYWORD_ONLY]
    named = {p.name: p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    required = {name for name, p in named.items() if p.default is p.empty}
    keywords, untaken = {}, {}
    for key, value in op.settings.items():
        name = next((one for one in (key, *_OTHER_NAMES.get(key, ())) if one in named), key)
        if name in required or (name in named and key in op.params):
            keywords[name] = value
        elif key in op.params:
            untaken[key] = value
    # A call that must fail anyway gets them all, so that its error names what was on offer.
    if any(p.kind is p.VAR_KEYWORD for p in parameters) or required - keywords.keys():
        return keywords | untaken, ()
    return keywords, tuple(untaken)


def _fitted(caller: Caller, example: Sequence[np.ndarray]) -> Caller:
    """The caller with the first container in which its function takes ones shaped like `example`.

    A function that takes no vector, as many for rows do not, is given each as a matrix of one row.
    """
    ones = [
        np.ones(x.shape, x.dtype) if x.ndim and arrays.is_float(x.dtype) else x for x in example
    ]
    errors: dict[str, BaseException] = {}
    for axes in (0, 2, 3) if example[0].ndim == 1 else (0,):
        function = _with_rows(caller.function, axes) if axes else caller.function
        tried: list[str] = []
        pending = ["torch"] if _annotated_as_tensor(caller.function) else ["numpy"]
        while pending:
            tried.append(container := pending[0])
            fitted = replace(caller, function=function, container=container, needs_rows=axes > 0)
            probe = replace(fitted, launches={})
            try:
                result = probe.native(ones, probe.copies(ones))
            except _OWN_FAULTS:
                return fitted
            except (Exception, SystemExit) as error:
                errors.setdefault(container, error)
                # Looked up only now, since the function itself may have imported its library.
                pending = [name for name in _usable_containers() if name not in tried]
                continue
            # JAX takes NumPy's arrays too, but narrows them, and leaves their operators to NumPy.
            is_jax = arrays.container_of(result) == "jax"
            return replace(fitted, container="jax") if is_jax else fitted
    return replace(caller, container=_most_telling(errors))


def _most_telling(errors: dict[str, BaseException]) -> str:
    """The container in which a function that fails in all of them shows why."""
    for package, library in _NEEDS_A_GPU.items():
        reached = any(_raised_in(package, error) for error in errors.values())
        if reached and (reason := vendors.get(library).unavailable()):
            raise Unsupported(f"it needs {library}, and {reason}")
    accepted = (name for name, error in errors.items() if not isinstance(error, _REFUSALS))
    telling = (name for name, error in errors.items() if "numpy.ndarray" not in str(error))
    return next(accepted, None) or next(telling, "numpy")


def _usable_containers() -> list[str]:
    imported = (name for name, module in _MODULE_OF.items() if module in sys.modules)
    return [name for name in imported if not vendors.get(name).unavailable()]


def _annotated_as_tensor(function: Callable[..., Any]) -> bool:
    """Methods such as `x.var()` run on NumPy's arrays too, and mean something else there."""
    annotations = [parameter.annotation for parameter in _parameters(function)[:1]]
    return "torch" in sys.modules and any("Tensor" in str(note) for note in annotations)


def _raised_in(package: str, error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith(package) for frame, _ in frames)
