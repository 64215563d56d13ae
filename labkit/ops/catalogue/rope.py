"""Rotary position embedding: pair i turns by position * base ** (-2i / dim) radians."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Answer, Format
from labkit.ops import large
from labkit.ops.declared import Declared
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import NO_LIBRARY

_FARTHEST = 2**20
_TRIG_ROUNDINGS = 16  # the absolute error of a fast sine whose angle has been reduced
# Heads and their size. They are few, since Triton compiles for each.
_HEADS = ((3, 64), (1, 2), (2, 6), (5, 16), (4, 80), (33, 32), (8, 128), (2, 192), (1, 520))


def _pairs(dim: int, interleaved: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each element: the number of its pair, its partner's place, and the sign of its sine."""
    place = np.arange(dim)
    if interleaved:
        return place // 2, place ^ 1, np.where(place % 2, 1, -1)
    return place % (dim // 2), np.roll(place, dim // 2), np.where(place < dim // 2, -1, 1)


def _rope(form: Format, x: Any, positions: Any, base: float, interleaved: bool) -> Answer:
    dim, roundoff = x.shape[-1], form.accumulator.unit_roundoff
    pair, partner, sign = _pairs(dim, interleaved)
    frequency = form.wide.type(base) ** (-2 * pair.astype(form.wide) / dim)
    angle = positions.reshape(-1, *[1] * (x.ndim - 1)) * frequency
    other, cosine, sine = sign * x[..., partner], np.cos(angle), np.sin(angle)
    # A frequency may come from pow, from exp and log, or from repeated multiplication. The first
    # is 1 by any of them, so its angle is exact, and only the sine itself can be wrong there.
    roundings = np.where(pair, 8 + 6 * np.abs(np.log(frequency)) + 2 * pair, 0)
    inexact = np.abs(angle) > 2**form.accumulator.precision
    turn = roundoff * ((roundings + inexact) * np.abs(angle) + _TRIG_ROUNDINGS)
    slack = turn * (np.abs(x) + np.abs(other))
    # The table and the products may be stored in the dtype.
    for factor, trig in (x, cosine), (other, sine):
        stored = np.abs(factor) * floats.ulp_of(trig, form.dtype)
        slack = slack + stored + floats.ulp_of(factor * trig, form.dtype)
    infinite = (np.isinf(x) | np.isinf(other)) & ~np.isnan(x) & ~np.isnan(other)
    also = ((angle == 0, x), *((infinite, end) for end in (np.inf, -np.inf, np.nan)))
    return Answer(x * cosine + other * sine, slack, also, any_zero=True)


def _positions(tokens: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    yield "ordinary", np.arange(tokens)
    yield "positions out of order", rng.integers(0, 256, tokens)
    for end in (2**9, 2**12, 2**17, _FARTHEST):
        yield "far positions", rng.integers(end // 2, end, tokens) | 1
    yield "the farthest positions", _FARTHEST - np.arange(tokens)[::-1]


def _values(
    form: Format, shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    noise = rng.standard_normal(shape)
    yield "zeros among ones", rng.integers(0, 2, shape)
    yield "small", noise * 2.0**-10
    yield "subnormal", noise * form.smallest_normal / 8
    yield "near the largest value", rng.uniform(-1, 1, shape) * form.max
    for value in (np.nan, np.inf, -np.inf):
        yield f"{value} anywhere", np.where(rng.random(shape) < 0.02, value, noise)


def _draw(
    form: Format, rng: np.random.Generator, brief: bool, **settings: Any
) -> Iterator[tuple[str, Any]]:
    for head in _HEADS[:1] if brief else _HEADS:
        for family, positions in _positions(17, rng):
            yield family, (rng.standard_normal((17, *head)), positions)
    for family, x in _values(form, (17, *_HEADS[0]), rng):
        yield family, (x, rng.permutation(17))
    for tokens in () if brief else (1, 2, 64, 129, 1025):
        for head in _HEADS[0], _HEADS[3]:
            yield "ordinary", (rng.standard_normal((tokens, *head)), 5 + np.arange(tokens))


def _in_torch(
    torch: Any, x: Any, positions: Any, base: float = 10000.0, interleaved: bool = False
) -> Any:
    """Neither library has the op, so these are as models write it, with float32 angles."""
    working, dim = torch.promote_types(x.dtype, torch.float32), x.shape[-1]
    frequency = base ** (-torch.arange(0, dim, 2, dtype=working, device=x.device) / dim)
    angle = positions.to(working).reshape(-1, *[1] * (x.ndim - 1)) * frequency
    cosine, sine = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = a * cosine - b * sine, b * cosine + a * sine
    return torch.stack(turned, -1 if interleaved else -2).reshape(x.shape)


def _in_jax(
    jax: Any, x: Any, positions: Any, base: float = 10000.0, interleaved: bool = False
) -> Any:
    jnp = jax.numpy
    working, dim = jnp.promote_types(x.dtype, "float32"), x.shape[-1]
    frequency = base ** (-jnp.arange(0, dim, 2, dtype=working) / dim)
    angle = positions.astype(working).reshape(-1, *[1] * (x.ndim - 1)) * frequency
    cosine, sine = jnp.cos(angle).astype(x.dtype), jnp.sin(angle).astype(x.dtype)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
    turned = a * cosine - b * sine, b * cosine + a * sine
    return jnp.stack(turned, -1 if interleaved else -2).reshape(x.shape)


OPS = (
    Declared(
        "rope",
        Signature(
            (
                Argument("x", "tokens ... 2*pairs"),
                Argument("positions", "tokens", np.int32, example=np.arange(256)),
            ),
            (Argument("y", "tokens ... 2*pairs"),),
            {"...": 5, "pairs": 8},
        ),
        _rope,
        _draw,
        large=large.many_rows,
        max_ulp=1,
        defaults={"base": 10000.0, "interleaved": False},
        synonyms=("rotary_embedding", "apply_rotary"),
        spellings={**NO_LIBRARY, "torch": _in_torch, "jax": _in_jax},
    ),
)
