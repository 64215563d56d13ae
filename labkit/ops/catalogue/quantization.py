"""Symmetric quantisation: each block is divided by a scale that makes it fill int8 or float8."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Expected, Format
from labkit.ops import large
from labkit.ops.declared import Declared
from labkit.ops.op import Args, Op
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import NO_LIBRARY

_LARGEST = {"int8": 127.0, "float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}
_SCALE = floats.format_of("float32")
_SCALE_ULPS = 4.0  # as the reciprocal of a quotient has
_TIE = 16 * _SCALE.unit_roundoff  # a quotient this near a tie may round either way
_LENGTHS = (257, 1, 3, 8, 31, 32, 33, 100, 128, 1024, 1025, 4096, 8193)


def _name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
    if name not in _LARGEST:
        raise ArgumentError(f"quantize's dtype must be one of {', '.join(_LARGEST)}, not {name}.")
    return name


def _signature(dtype: Any, block: Any, **settings: Any) -> Signature:
    if block is not None and not (isinstance(block, int | np.integer) and block > 0):
        raise ArgumentError(f"quantize's block must be a length or None, not {block!r}.")
    dims, of_scale = (f"... {block}*blocks", "... blocks") if block else ("... n", "...")
    outputs = Argument("q", dims, np.dtype(_name(dtype))), Argument("scale", of_scale, _SCALE.dtype)
    return Signature((Argument("x", dims),), outputs)


def _blocks(x: np.ndarray, block: int | None) -> np.ndarray:
    return x.reshape(*x.shape[:-1], -1, block) if block else x


def _scale(blocks: np.ndarray, largest: float, max_floor: float) -> Answer:
    """A floor may keep the scale from zero, and may be added to it. Zeros may have any scale."""
    scale = np.abs(blocks).max(axis=-1, initial=0) / largest
    # float32's epsilon is a common floor on the scale itself.
    floor = max(max_floor / largest, 2.0**-23) * (1 + _TIE) if max_floor else 0.0
    bias = np.where(scale == 0, _SCALE.max, floor)
    beyond = (scale * largest > _SCALE.max, np.inf)
    return Answer(scale, also=((np.isinf(scale), np.nan), beyond), any_zero=True, bias=bias)


def _codes(blocks: np.ndarray, scale: np.ndarray, name: str) -> Answer:
    """The blocks in units of their scale, which a float32 holds only if it is normal."""
    scale, largest = scale[..., None], _LARGEST[name]
    quotient = np.where(blocks == 0, blocks, blocks / scale)

    def rounded(x: np.ndarray) -> np.ndarray:
        x = np.clip(x, -largest, largest)
        return np.rint(np.nan_to_num(x)) if name == "int8" else x

    also = tuple((True, rounded(quotient * (1 + sign * _TIE))) for sign in (1, -1))
    tiny = (scale < _SCALE.smallest_normal) & blocks.any(axis=-1, keepdims=True)
    undefined = tiny | ~np.isfinite(scale) | (np.isnan(blocks) & (name == "int8"))
    return Answer(rounded(quotient), also=also, any_zero=True, undefined=undefined)


def _quantize(
    form: Format, x: np.ndarray, *, dtype: Any, block: Any, max_floor: float, chosen: Any = None
) -> tuple[Answer, Answer]:
    """`chosen` holds the scales that an implementation gave."""
    blocks, name = _blocks(x, block), _name(dtype)
    scale = _scale(blocks, _LARGEST[name], max_floor)
    used = scale.value
    if chosen is not None:
        # An fmax drops NaN. A float8 code then carries it, and an int8 one cannot.
        dropped = _scale(np.where(np.isnan(blocks), 0, blocks), _LARGEST[name], max_floor)
        scale = replace(dropped, value=np.where(np.isnan(chosen), scale.value, dropped.value))
        wrong = Expected.of(scale, _SCALE.dtype, _SCALE_ULPS).judge(chosen).kind
        used = np.where(wrong, scale.value, chosen)
    return _codes(blocks, used, name).map(lambda codes: codes.reshape(x.shape)), scale


@dataclass(frozen=True, eq=False)
class _Quantize(Declared):
    def ulps(self, dtype: Any) -> float:
        return _SCALE_ULPS if dtype == _SCALE.dtype else floats.CORRECTLY_ROUNDED

    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        named = {"dtype": _name(params["dtype"])} if "dtype" in params else {}
        return super().bind({**params, **named})

    def in_view_of(
        self, args: Args, wanted: Mapping[str, Expected], got: Sequence[np.ndarray]
    ) -> Mapping[str, Expected]:
        """The codes must go with the scale that was chosen, which may keep an axis of 1."""
        chosen, shape = got[1], wanted["scale"].want.shape
        if chosen.dtype != _SCALE.dtype or chosen.shape not in (shape, (*shape, 1)):
            return wanted

        def reference(*given: Any, **settings: Any) -> tuple[Answer, Answer]:
            codes, scale = _quantize(*given, **settings, chosen=chosen.reshape(shape))
            return codes, scale.map(lambda x: x.reshape(chosen.shape))

        return replace(self, reference=reference).outputs(args)


def _blocks_of(
    form: Format, length: int, largest: float, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    def noise() -> np.ndarray:
        return rng.standard_normal(length)

    def placed(place: int, value: float, row: np.ndarray) -> np.ndarray:
        return np.where(np.arange(length) == place % length, value, row)

    yield "ordinary", np.array([noise() * size for size in (1, 3, 0.1, 20, 0.5)])
    zeros = np.zeros(length)
    yield "blocks of zeros", np.array([noise(), zeros, -zeros, placed(-1, 1, zeros), zeros])
    peaks = [placed(at, peak, noise()) for at in (0, length // 2, -1) for peak in (9, -9)]
    yield "a peak in each place", np.array([*peaks, -np.abs(noise())])
    halves = rng.integers(-2 * 127, 2 * 127, (3, length)) / 2
    yield "ties", np.array([placed(0, largest, row) for row in halves])
    spread = rng.choice([-1, 1], (3, length)) * 2 ** rng.uniform(-34, 0, (3, length))
    yield "wide spread", np.array([placed(0, 1, row) for row in spread])
    sizes = (2.0**-7, 1e-4, 1e-6, 1e-15, form.smallest_normal, 1e3, min(form.max, _SCALE.max) / 8)
    yield "every scale", np.array([noise() * size for size in sizes])
    specials = [placed(at, value, noise()) for at in (0, -1) for value in (np.nan, np.inf)]
    yield "special values", np.array([noise(), *specials])


def _draw(
    form: Format, rng: np.random.Generator, brief: bool, dtype: Any, block: Any, **settings: Any
) -> Iterator[tuple[str, Any]]:
    shapes = [(block, count) for count in (3, 1, 2, 8, 33)] if block else [(n, 1) for n in _LENGTHS]
    for length, count in shapes[:1] if brief else shapes:
        for family, blocks in _blocks_of(form, length, _LARGEST[_name(dtype)], rng):
            picks = np.arange(len(blocks))[:, None] + np.arange(count)
            x = blocks[picks % len(blocks)] * 2.0 ** -(np.arange(count)[:, None] % 3)
            yield family, (x.reshape(len(x), -1),)
    for rows in () if brief else (1, 64, 129):
        yield "ordinary", (rng.standard_normal((rows, 2 * (block or 64))),)


def _in_torch(torch: Any, x: Any, dtype: str = "int8", block: Any = None, **rest: Any) -> Any:
    """Neither library has the op, so these are as models write it."""
    largest = _LARGEST[dtype]
    blocks = (x.unflatten(-1, (-1, block)) if block else x).float()
    scale = blocks.abs().amax(-1).clamp(min=1e-12) / largest
    q = (blocks / scale[..., None]).clamp(-largest, largest)
    return (q.round() if dtype == "int8" else q).to(getattr(torch, dtype)).reshape(x.shape), scale


def _in_jax(jax: Any, x: Any, dtype: str = "int8", block: Any = None, **rest: Any) -> Any:
    jnp, largest = jax.numpy, _LARGEST[dtype]
    blocks = (x.reshape(*x.shape[:-1], -1, block) if block else x).astype("float32")
    scale = jnp.maximum(jnp.abs(blocks).max(-1), 1e-12) / largest
    q = jnp.clip(blocks / scale[..., None], -largest, largest)
    return (jnp.round(q) if dtype == "int8" else q).astype(dtype).reshape(x.shape), scale


OPS = (
    _Quantize(
        "quantize",
        _signature,
        _quantize,
        _draw,
        large=large.many_rows,
        defaults={"dtype": "int8", "block": None, "max_floor": 2.0**-9},
        synonyms=("quantise", "scaled_quant", "quantize_int8", "quantize_fp8"),
        spellings={**NO_LIBRARY, "torch": _in_torch, "jax": _in_jax},
    ),
)
