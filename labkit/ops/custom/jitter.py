"""Run a reference with an error in each of its steps that float32 could not hold exactly.

Moving the arguments does not show what a kernel loses in between: an angle made from integer
positions is rounded, and a large one takes its sine with it. An exact step stays exact.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from labkit.ops.custom.constants import rebuilt
from labkit.ops.custom.reference import Reference

Share = Callable[[np.ndarray], np.ndarray]  # the relative error to give each value


def jittered(reference: Reference, share: Share) -> Reference:
    def shake(x: np.ndarray) -> np.ndarray:
        inexact = np.isfinite(x) & (x.astype(np.float32) != x)
        return np.where(inexact, x + x * share(x), x) if inexact.any() else x

    in_torch = reference.function.container == "torch"
    return (_in_torch if in_torch else _in_numpy)(reference, shake)


def _calling(reference: Reference, function: Callable[..., Any]) -> Reference:
    return replace(reference, function=replace(reference.function, function=function))


def _throughout(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_throughout(change, each) for each in value)
    if type(value) is dict:
        return {key: _throughout(change, each) for key, each in value.items()}
    return change(value)


def _in_numpy(reference: Reference, shake: Share) -> Reference:
    class Followed(np.ndarray):
        """Whatever NumPy computes from one of these is another."""

        def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **keywords: Any) -> Any:
            return step(getattr(ufunc, method), args, keywords, shaken)

        def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
            return step(function, args, keywords, plain)

    def plain(x: Any) -> Any:
        return x.view(np.ndarray) if isinstance(x, Followed) else x

    def shaken(x: Any) -> Any:
        return shake(plain(x)) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else plain(x)

    def followed(x: Any) -> Any:
        return x.view(Followed) if type(x) is np.ndarray else x

    def step(function: Any, args: Any, keywords: Any, operand: Callable[[Any], Any]) -> Any:
        result = function(*_throughout(operand, args), **_throughout(plain, keywords))
        return _throughout(followed, result)

    def arange(*args: Any, **keywords: Any) -> Any:  # positions and frequencies start from one
        return followed(np.arange(*args, **keywords))

    numpy = SimpleNamespace(**{**vars(np), "arange": arange})
    reference = rebuilt(reference, lambda value: numpy if value is np else value)
    function = reference.function.function
    return _calling(
        reference,
        lambda *args, **params: _throughout(plain, function(*map(followed, args), **params)),
    )


def _in_torch(reference: Reference, shake: Share) -> Reference:
    torch, function = sys.modules["torch"], reference.function.function

    def widened(x: Any) -> Any:
        single = isinstance(x, torch.Tensor) and x.dtype == torch.float32
        return x.double() if single else torch.float64 if x is torch.float32 else x

    class Shaking(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
        def __torch_function__(self, step: Any, types: Any, args: Any = (), kw: Any = None) -> Any:
            step = torch.Tensor.double if step is torch.Tensor.float else step
            result = step(*_throughout(widened, args), **_throughout(widened, kw or {}))
            given = [x for x in args if isinstance(x, torch.Tensor)]
            if not isinstance(result, torch.Tensor) or not result.is_floating_point():
                return result
            # A view, or a result in place, must go on sharing its memory.
            if result.itemsize < 4 or result._base is not None or any(result is x for x in given):
                return result
            values = result.detach().double()
            return result + (torch.from_numpy(shake(values.numpy())) - values).nan_to_num(0, 0, 0)

    def run(*args: Any, **params: Any) -> Any:
        with Shaking():
            return function(*args, **params)

    return _calling(reference, run)
