"""The end of lesson 6: fused attention on tensor cores."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from labkit.arrays import module_of, plain
from labkit.course.variants._launch import WARP, Launch
from labkit.course.variants._variant import Variant
from labkit.frontends.cuda import out

_QUERIES, _WIDTH = 16, 32  # that one warp takes


def _attention(
    launch: Launch, q: Any, k: Any, v: Any, mask: Any = None, scale: float | None = None
) -> Any:
    """`mask` is true where a query may see a key, or is added to the scores."""
    xp, (*heads, m, d), (n, e) = module_of(q), q.shape, v.shape[-2:]
    mask = xp.zeros(()) if mask is None else mask
    if mask.dtype == bool:
        mask = xp.where(mask, 0, -np.inf)
    mask = xp.broadcast_to(mask.astype(np.float32), (*heads, m, n))
    k, v = (xp.broadcast_to(x, (*heads, *x.shape[-2:])) for x in (k, v))
    grid = -(-m // _QUERIES), prod(heads), -(-e // _WIDTH)
    arrays = (*map(plain, (q, k, v, mask)), out((*heads, m, e)))
    return launch(grid, WARP, *arrays, m, n, d, e, d**-0.5 if scale is None else scale)


def _one_head(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    return tuple(rng.standard_normal((3, 1, 1, size // 16 + 1, 16)))


_variant = partial(
    Variant,
    "scaled_dot_product_attention",
    file="attention.cu",
    run=_attention,
    inputs=_one_head,
    dtypes=("float16",),
    arch="sm_80",
)
_FAULTY, _GUARDED = "attention_shifted", "attention_guarded"

VARIANTS = [
    _variant(_FAULTY, "faulty", twin=_GUARDED, entry="attention<weight_shifted<float>>"),
    _variant(_GUARDED, "partial", twin=_FAULTY, entry="attention<weight_guarded<float>>"),
]
