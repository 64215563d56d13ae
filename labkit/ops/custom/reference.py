"""Run a user's reference: in the wide type for the answer, or as a sound kernel would."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from labkit import arrays, floats
from labkit.errors import ArgumentError
from labkit.ops.functions import UserFunction
from labkit.ops.shrinking import Args
from labkit.ops.signature import Signature

Outputs = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Reference:
    function: UserFunction
    signature: Signature
    params: Mapping[str, Any]

    def exact(self, args: Args, wide: np.dtype) -> Outputs:
        return self.widest(args, wide)[0]

    def widest(self, args: Args, wide: np.dtype) -> tuple[Outputs, set[np.dtype]]:
        """The outputs from the widest type that it takes, and the dtypes that it was given.

        SciPy and PyTorch stop at float64, and a module's own weights may be float32.
        """
        every = map(np.dtype, (np.longdouble, np.float64, np.float32))
        ladder = [dtype for dtype in every if dtype.itemsize <= wide.itemsize]
        choices = [partial(self._widened, args, dtype) for dtype in ladder]
        outputs, given = self._run(choices)
        return outputs, {x.dtype for x in self._floating(given)}

    def working(self, args: Args) -> Outputs:
        """With the half types widened to float32, as a kernel computes."""
        return self.native(tuple(x.astype(working_dtype(x.dtype), copy=False) for x in args))

    def native(self, args: Args) -> Outputs:
        return self._run([lambda: args])[0]

    def takes(self, args: Args) -> bool:
        try:
            self.exact(args, np.dtype(np.float64))
        except ArgumentError:
            return False
        return True

    def _floating(self, args: Args) -> list[np.ndarray]:
        pairs = zip(self.signature.arguments, args, strict=True)
        return [x for argument, x in pairs if not argument.scalar and is_float(x.dtype)]

    @np.errstate(all="ignore")
    def _widened(self, args: Args, dtype: np.dtype) -> Args:
        return tuple(
            x.astype(dtype, order="C", copy=False) if is_float(x.dtype) and not each.scalar else x
            for each, x in zip(self.signature.arguments, args, strict=True)
        )

    def _run(self, choices: Any) -> tuple[Outputs, Args]:
        try:
            result, given = self.function(self.signature, choices, **self.params)
            outputs = {name: arrays.to_numpy(value) for name, value in _named(result).items()}
        except Exception as error:
            raise ArgumentError(
                f"The reference raised {type(error).__name__}: {error}. It was called with arrays "
                f"of shapes {[x.shape for x in choices[0]()]}. If it needs others, pass inputs=, "
                "or register it with an example."
            ) from error
        for x in outputs.values():
            if x.dtype.kind not in "biu" and not is_float(x.dtype):
                raise ArgumentError(
                    f"The reference gave {x.dtype}. Return an array of real numbers, or a tuple."
                )
        return outputs, given


def is_float(dtype: np.dtype) -> bool:
    """Long double too, which is no format of a kernel's."""
    return dtype.kind == "f" or floats.is_float(dtype)


def working_dtype(dtype: np.dtype) -> np.dtype:
    return floats.format_of(dtype).accumulator.dtype if floats.is_float(dtype) else dtype


def _named(result: Any) -> dict[str, Any]:
    if isinstance(result, Mapping) and result:
        names, parts = list(map(str, result)), list(result.values())
    elif isinstance(result, tuple) and result:
        parts = list(result)
        names = getattr(result, "__match_args__", None) or list(map(str, range(len(parts))))
    else:
        return {"": result}
    return dict(zip(names, parts, strict=True)) if len(parts) > 1 else {"": parts[0]}
