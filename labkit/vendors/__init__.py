"""One adapter a library. A module here lists its adapters in `VENDORS`.

Those in its `ON_REQUEST` run a library with an unusual option, and only when asked for by name.
"""

from difflib import get_close_matches
from functools import cache
from importlib import import_module

from labkit.arrays import from_numpy
from labkit.devices.choice import why_no_gpu
from labkit.errors import ArgumentError
from labkit.vendors.base import ArrayLibrary, Vendor

__all__ = ["ArrayLibrary", "Vendor", "choose", "from_numpy", "get", "names"]

# In the order in which tables show them.
_MODULES = ("numpy", "openblas", "torch", "jax", "cupy", "cub", "triton", "cublas", "cudnn")


@cache
def _adapters(listing: str) -> dict[str, Vendor]:
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return {vendor.name: vendor for module in modules for vendor in getattr(module, listing, ())}


def names() -> list[str]:
    """Every library that has an adapter, whether or not it can run here."""
    return list(_adapters("VENDORS"))


def choose(name: str, required: bool = False) -> Vendor:
    """The adapter to run here. With no GPU a library's source will do, unless it is `required`."""
    vendor = get(name)
    return vendor.on_cpu if vendor.on_cpu and why_no_gpu() and not required else vendor


def get(name: str) -> Vendor:
    """The adapter called `name`."""
    adapters = _adapters("VENDORS") | _adapters("ON_REQUEST")
    if isinstance(name, str) and name in adapters:
        return adapters[name]
    nearest = get_close_matches(str(name).lower(), adapters, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise ArgumentError(f"No library is called {name!r}.{hint} Choose from {', '.join(names())}.")
