"""One step of an optimizer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np

from labkit import floats
from labkit.errors import ArgumentError
from labkit.floats import Answer, Format
from labkit.ops import large
from labkit.ops.declared import Declared
from labkit.ops.layout import LENGTHS, MORE_LENGTHS
from labkit.ops.op import Args, Op, as_array
from labkit.ops.signature import Argument, Signature
from labkit.ops.spelling import NO_LIBRARY

_DEFAULTS = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}
_STEPS = (1, 2, 3, 10, 1000, 100_000)
_LENGTH = 515


def _signature(state_dtype: Any, **settings: Any) -> Signature:
    state = None if state_dtype == "same" else floats.dtype_of(state_dtype)
    param = Argument("param")
    moments = (
        Argument("exp_avg", dtype=state),
        Argument("exp_avg_sq", dtype=state, example=np.ones(1)),
    )
    step = Argument("step", "", np.int64, scalar=int, example=np.asarray(10))
    return Signature((param, Argument("grad"), *moments, step), (param, *moments))


def _average(form: Format, stored: Format, old: Any, new: Any, beta: float) -> Answer:
    """beta * old + (1 - beta) * new, with the error that it has before it is stored."""
    working = form.accumulator
    kept, added = beta * old, (1 - beta) * new
    slack = 3 * stored.unit_roundoff * (np.abs(kept) + np.abs(added))
    slack = slack + working.unit_roundoff * np.abs(new)  # 1 - 0.999f is 200 ULP from 0.001
    return Answer(kept + added, slack + 2 * working.smallest_subnormal)


def _correction(form: Format, beta: float, step: int) -> tuple[Any, Any]:
    """1 - beta ** step, and its relative error when beta is rounded or the power is a fast one."""
    power = form.wide.type(beta) ** step
    return 1 - power, form.accumulator.unit_roundoff * (1 + (4 + 2 * step) * power / (1 - power))


def _adamw(
    form: Format, p: Any, g: Any, m: Any, v: Any, step: Any, state_dtype: Any, **given: float
) -> tuple[Answer, ...]:
    stored = form if state_dtype == "same" else floats.format_of(state_dtype)
    first = _average(form, stored, m, g, given["beta1"])
    second = _average(form, stored, v, g * g, given["beta2"])
    (c1, c1_error), (c2, c2_error) = (
        _correction(form, given[beta], int(step)) for beta in ("beta1", "beta2")
    )

    def rate(average: Any) -> Any:
        return given["lr"] / c1 / (np.sqrt(average / c2) + given["eps"])

    decayed, update = (
        p * (1 - given["lr"] * given["weight_decay"]),
        first.value * rate(second.value),
    )
    most = (np.abs(first.value) + first.slack) * rate(np.maximum(second.value - second.slack, 0))
    share = 4 * form.unit_roundoff + 8 * form.accumulator.unit_roundoff + c1_error + c2_error / 2
    slack = most * (1 + share) - np.abs(update)

    # A term may leave the range before a small factor brings it back. A stored moment may too.
    terms = np.abs([g * g, second.value / c2, first.value / c1, g - m])
    escaped = (terms > form.accumulator.max).any(axis=0) & ~np.isnan([p, g, m, v]).any(axis=0)
    frozen = second.value + second.slack > stored.max
    also: Any = ((np.isinf(p), np.nan),)  # from p - lr * weight_decay * p
    bias = np.where(frozen, update, 0)
    param = Answer(decayed - update, slack, also, any_zero=True, undefined=escaped, bias=bias)
    moments = []
    for average, term in (first, g - m), (second, g * g - v):
        beyond = np.abs(term) > form.accumulator.max  # an average taken as a lerp is then NaN
        slack = average.slack + 2 * stored.smallest_subnormal
        also = ((beyond, np.nan), (beyond, term * np.inf))
        moments.append(Answer(average.value, slack, also, any_zero=True))
    return param, *moments


def _state(size: Any, length: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of param, grad and the moments, as training with gradients of this size leaves them."""
    p, g, m = rng.standard_normal((3, length))
    # Beside a small weight, the update shows in full.
    p *= rng.choice([1, 0.02, 1e-3, 0], length)
    return np.array([p, size * g, size * m / 3, size**2 * rng.uniform(0.25, 2, length)])


def _families(form: Format, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    yield "ordinary", _state(1, _LENGTH, rng)
    for family, low, high in (
        ("small gradients", 1e-6, 0.1),
        ("gradients near epsilon", 1e-10, 1e-6),
        ("large gradients", 1, 1e3),
    ):
        yield family, _state(np.geomspace(low, high, _LENGTH), _LENGTH, rng)
    state = _state(np.geomspace(1e-6, 2e3, _LENGTH), _LENGTH, rng)
    yield "moments of zero", state * [[1], [1], [0], [0]]
    yield "no gradient", state * [[1], [0], [1], [1]]
    yield "no gradient yet", state * [[1], [0], [0], [0]]
    yield "large weights", _state(1, _LENGTH, rng) * [[form.max / 8], [1], [1], [1]]
    for row, value in (*product(range(4), [np.nan]), (0, np.inf), (1, np.inf), (1, -np.inf)):
        spoiled = _state(1, _LENGTH, rng)
        spoiled[row, [0, _LENGTH // 2, -1]] = value
        yield f"{value} anywhere", spoiled


def _draw(
    form: Format, rng: np.random.Generator, brief: bool, **settings: Any
) -> Iterator[tuple[str, Any]]:
    for step in _STEPS[::3] if brief else _STEPS:
        yield from ((family, (*state, step)) for family, state in _families(form, rng))
    for length in () if brief else sorted(LENGTHS + MORE_LENGTHS):
        yield "ordinary", (*_state(1, length, rng), 3)


@dataclass(frozen=True, eq=False)
class _Step(Declared):
    def bind(self, params: Mapping[str, Any], example: Sequence[Any] | None = None) -> Op:
        """Moments that the user gives wider than the weights stay so."""
        if example and len(example) == self.arity and "state_dtype" not in params:
            weights, moments = (as_array(example[n]).dtype for n in (0, 2))
            if floats.is_float(moments) and moments.itemsize > weights.itemsize:
                wider = {**self.defaults, "state_dtype": moments.name}
                return Declared.bind(replace(self, defaults=wider), params)
        return super().bind(params)

    def _check(self, args: Args) -> None:
        super()._check(args)
        if args[-1] < 1:
            raise ArgumentError(f"{self.name}'s step counts from 1, and this one is {args[-1]}.")


def _in_torch(torch: Any, p: Any, g: Any, m: Any, v: Any, step: int, **params: Any) -> Any:
    """PyTorch keeps the moments in the dtype of the weights, which are widened to theirs."""
    given = {**_DEFAULTS, **params}
    given.pop("state_dtype", None)
    weights, before = p.to(m.dtype), torch.tensor(step - 1.0)
    state: Any = [weights], [g.to(m.dtype)], [m], [v], [], [before]
    import_module("torch.optim.adamw").adamw(*state, amsgrad=False, maximize=False, **given)
    return weights.to(p.dtype), m, v


def _in_jax(jax: Any, p: Any, g: Any, m: Any, v: Any, step: int, **params: Any) -> Any:
    """JAX's own Adam has no decay, so that comes first."""
    given, optimizers = {**_DEFAULTS, **params}, import_module("jax.example_libraries.optimizers")
    adam = optimizers.adam(*(given[key] for key in ("lr", "beta1", "beta2", "eps")))
    decayed = p.astype(m.dtype) * (1 - given["lr"] * given["weight_decay"])
    state = optimizers.pack_optimizer_state(optimizers.JoinPoint((decayed, m, v)))
    state = adam.update_fn(step - 1, g.astype(m.dtype), state)
    weights, m, v = optimizers.unpack_optimizer_state(state).subtree
    return weights.astype(p.dtype), m, v


OPS = (
    _Step(
        "adamw",
        _signature,
        _adamw,
        _draw,
        large=large.many_elements,
        max_ulp=2,
        defaults={**_DEFAULTS, "state_dtype": "same"},
        synonyms=("adam", "fused_adam"),
        spellings={**NO_LIBRARY, "torch": _in_torch, "jax": _in_jax},
    ),
)
