"""Views of the arguments, and whether a function claims to take them."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from labkit.study.calling import Caller
from labkit.study.compare.trials import Arrays


def are_contiguous(args: Arrays) -> bool:
    return all(x.flags.c_contiguous for x in args)


def in_each_layout(args: Arrays) -> Iterator[Arrays]:
    """All of the arguments in each layout, and then each alone, so that their strides differ."""
    places = [n for n, x in enumerate(args) if x.ndim]
    groups = [places, *([n] for n in places if len(places) > 1)]
    for lay_out, group in product((_stepped, _padded, np.asfortranarray), groups):
        laid = tuple(lay_out(x) if n in group else x for n, x in enumerate(args))
        if not are_contiguous(laid):
            yield laid


def _stepped(x: np.ndarray) -> np.ndarray:
    return np.stack([x, x[..., ::-1], np.roll(x, 1)], -1)[..., 0]


def _padded(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, x[..., ::-1]], -1)[..., : x.shape[-1]]


def ignores_strides(caller: Caller, args: Arrays) -> bool:
    """Triton has no `strided=True`, so a wrapper claims a view by reading each of its strides."""
    if not (caller.container.startswith("torch") and caller.has_kernels):
        return False
    import torch

    from labkit.frontends.triton.tensors import is_users

    unread: dict[int, set[int]] = {}  # by storage, the strides of its view

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = call(*args, **kwargs or {})
            # It may ask a reshaped view, so go by the values.
            if call is torch.Tensor.stride and is_users(sys._getframe(1)):
                steps = result if isinstance(result, tuple) else (result,)
                unread.get(args[0].untyped_storage().data_ptr(), set()).difference_update(steps)
            return result

    copies = caller.copies(args)
    for x in copies:
        if isinstance(x, torch.Tensor) and not x.is_contiguous():
            sides = zip(x.shape, x.stride(), strict=True)
            unread[x.untyped_storage().data_ptr()] = {step for side, step in sides if side > 1}
    with Listener(), suppress(Exception):
        caller.native(args, copies)
    return any(unread.values())
