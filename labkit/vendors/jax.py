"""JAX, on its CPU backend even where it has a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.vendors.base import ArrayLibrary, Op


class Jax(ArrayLibrary):
    name = module = container = "jax"
    is_slow = compiles_per_shape = True
    remedy = "pip install 'numerics-labkit[jax]'"

    def native(self, op: Op, dtype: np.dtype) -> Callable[..., Any]:
        import jax

        function = super().native(op, dtype)
        cpu = jax.devices("cpu")[0]

        def call(*arrays: Any) -> Any:
            with jax.default_device(cpu):
                return function(*arrays)

        return call


VENDORS = (Jax(),)
