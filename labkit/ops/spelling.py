"""How each array library spells an op."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from labkit.errors import Unsupported

# A dotted name under the library's root module; or a function of that module, the op's arrays and
# its params; or None where the library lacks the op. A missing entry means the op's own name.
Spelling = str | Callable[..., Any] | None

# Where a name is looked for, in order.
_NAMESPACES = {
    "numpy": ("", "linalg."),
    "torch": ("", "nn.functional.", "linalg."),
    "jax": ("", "numpy.", "nn.", "numpy.linalg."),
    "cupy": ("", "linalg."),
}

LIBRARIES = tuple(_NAMESPACES)
NO_LIBRARY: Mapping[str, Spelling] = dict.fromkeys(LIBRARIES)


def find(spelling: Spelling, library: str, module: ModuleType) -> Callable[..., Any]:
    if callable(spelling):
        return partial(spelling, module)
    for namespace in _NAMESPACES[library]:
        try:
            return attrgetter(f"{namespace}{spelling}")(module)
        except AttributeError:
            continue
    raise Unsupported(f"this version of {library} has no {spelling}")


def everywhere(spelling: Spelling) -> dict[str, Spelling]:
    return dict.fromkeys(LIBRARIES, spelling)


def array_functions(module: ModuleType) -> Any:
    """Where a library keeps what NumPy has at its root."""
    return getattr(module, "numpy", module)


def numpy_and_cupy(spelling: Spelling) -> dict[str, Spelling]:
    return {"numpy": spelling, "cupy": spelling}


def in_scipy(name: str, **defaults: Any) -> dict[str, Spelling]:
    """What NumPy and CuPy leave to scipy.special and its GPU twin, which widen the half types."""

    def special(home: str, root: Any, x: Any, **params: Any) -> Any:
        function = getattr(import_module(home), name)
        return function(x, **{**defaults, **params}).astype(x.dtype)

    return {
        "numpy": partial(special, "scipy.special"),
        "cupy": partial(special, "cupyx.scipy.special"),
    }


def by_differentiating(
    name: str, forward: Mapping[str, Spelling], count: int = 1
) -> dict[str, Spelling]:
    """How to spell the gradient in the first `count` arrays, in the libraries with one."""

    def in_torch(torch: Any, dy: Any, *args: Any, **params: Any) -> Any:
        function = find(forward.get("torch", name), "torch", torch)
        with torch.enable_grad():
            varied = [x.detach().requires_grad_() for x in args[:count]]
            found = torch.autograd.grad(function(*varied, *args[count:], **params), varied, dy)
        return found if len(found) > 1 else found[0]

    def in_jax(jax: Any, dy: Any, *args: Any, **params: Any) -> Any:
        function = find(forward.get("jax", name), "jax", jax)
        _, pull_back = jax.vjp(lambda *x: function(*x, *args[count:], **params), *args[:count])
        found = pull_back(dy)
        return found if len(found) > 1 else found[0]

    has_jax = forward.get("jax", name) is not None
    return {**NO_LIBRARY, "torch": in_torch, "jax": in_jax if has_jax else None}


def torch_reduction(name: str) -> Callable[..., Any]:
    """A torch reduction, under the array API's `axis` and `keepdims`."""

    def reduce(torch: Any, x: Any, axis: Any = None, keepdims: bool = False, **params: Any) -> Any:
        if axis == ():  # torch reads no dimensions as all of them
            return reduce(torch, x[None], 0, **params)
        dim = tuple(range(x.ndim)) if axis is None else axis
        return find(name, "torch", torch)(x, dim=dim, keepdim=keepdims, **params)

    return reduce


def over_any_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reduction over any axes, from `function(module, x)` which reduces only the last one."""

    def reduce(module: Any, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        kept = [side for place, side in enumerate(x.shape) if place not in axes]
        last = tuple(range(len(kept), x.ndim))
        moved = array_functions(module).moveaxis(x, tuple(sorted(axes)), last)
        result = function(module, moved.reshape((*kept, -1)))
        ones = [1 if place in axes else side for place, side in enumerate(x.shape)]
        return result.reshape(ones) if keepdims else result

    return reduce
