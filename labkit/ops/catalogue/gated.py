"""Activations with a gate."""

from typing import Any

import numpy as np

from labkit.floats import Answer, Format
from labkit.ops.catalogue.activations import FORMULA_ULPS, gated, sigmoid
from labkit.ops.elementwise import Elementwise
from labkit.ops.spelling import NO_LIBRARY


def _swiglu(m: Any, gate: Any, up: Any) -> Any:
    return gated(m, gate, sigmoid(m, gate)) * up


def _leeway(form: Format, value: Any, gate: Any, up: Any) -> Answer:
    """The three factors may be multiplied in any order, and each product stored in the dtype."""
    working = form.accumulator
    closing = np.clip(-gate, 0, 1e4)
    # exp(x) as exp2(x * log2(e)), which is Triton's, rounds its argument.
    slack = 2 * working.unit_roundoff * closing * np.abs(value)
    slack = slack + form.smallest_subnormal * (1 + np.abs(up) + closing * (1 + np.abs(up)))
    shut = gate < np.log(form.smallest_normal)  # the sigmoid is subnormal, and may be zero
    early = np.abs(gate * up) > working.max
    vanishing = shut | (np.abs(gate) < form.smallest_normal)
    also = (
        (shut & ~np.isnan(up), 0.0),
        (early, gate * up * np.inf),
        ((gate == -np.inf) | (vanishing & early), np.nan),
    )
    # Far enough out the sigmoid is zero in any type, and its spacing explains nothing.
    slack = np.where(gate < np.log(form.smallest_subnormal) - 10, 0, slack)
    return Answer(value, slack, also, any_zero=True, bias=np.where(shut, -value, 0))


OPS = (
    Elementwise(
        "swiglu",
        _swiglu,
        arity=2,
        names=("gate", "up"),
        standard=False,
        leeway=_leeway,
        max_ulp=FORMULA_ULPS,
        synonyms=("silu_and_mul", "silu_mul"),
        spellings={
            **NO_LIBRARY,
            "torch": lambda torch, gate, up: torch.nn.functional.silu(gate) * up,
            "jax": lambda jax, gate, up: jax.nn.silu(gate) * up,
        },
    ),
)
