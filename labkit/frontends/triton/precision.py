"""PyTorch's ops that a card computes in float32, where the CPU would stay in 16 bits.

They are the references of people's tests, which would otherwise blame the kernel.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NARROW = (torch.float16, torch.bfloat16)


def _named(names: str) -> set[Any]:
    owners = torch, Tensor, functional
    return {
        getattr(owner, name) for name in names.split() for owner in owners if hasattr(owner, name)
    }


# The CPU's sums in these lose up to 24 times what float32 sums do.
_SUMS = _named("layer_norm cross_entropy nll_loss")
# From the lists in PyTorch's manual: CUDA's autocast makes these float32, and the CPU's does not.
_AUTOCAST = _SUMS | _named(
    """acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm log log10
    log1p log2 log_softmax logsumexp norm normalize pdist pow __pow__ __rpow__ __rdiv__ __rtruediv__
    reciprocal renorm rsqrt sinh softmax softmin softplus sum tan"""
)
_PRODUCTS = _named("mm bmm addmm baddbmm")  # whose `out_dtype` the CPU lacks
FUNCTIONS = _AUTOCAST | _PRODUCTS


def as_on_a_card(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    first: Any = args[0] if args else kwargs.get("input")
    if function in _PRODUCTS:
        if dtype := kwargs.get("out_dtype"):
            rest = {key: value for key, value in kwargs.items() if key != "out_dtype"}
            return _in_float(function, args, rest).to(dtype)
    elif getattr(first, "dtype", None) in _NARROW and kwargs.get("out") is None:
        if torch.is_autocast_enabled("cpu"):
            return _in_float(function, args, kwargs)
        if function in _SUMS:
            return _in_float(function, args, kwargs).to(first.dtype)
    return function(*args, **kwargs)


def _in_float(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    def widened(key: object, value: Any) -> Any:
        is_input = key != "out" and isinstance(value, Tensor)
        return value.float() if is_input and value.dtype in _NARROW else value

    with torch.autocast("cpu", enabled=False):
        return function(
            *(widened(*pair) for pair in enumerate(args)),
            **{key: widened(key, value) for key, value in kwargs.items()},
        )
