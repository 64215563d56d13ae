"""Lesson 24: an epsilon and an update that are too small for 16 bits."""

from functools import partial
from typing import Any

import numpy as np

from labkit.course.variants._launch import BLOCK, Launch, blocks_for, broadcast, each
from labkit.course.variants._variant import Variant, twins
from labkit.frontends.cuda import out


def _moments(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    return rng.standard_normal(size), 0.5 + rng.random(size)


def _one_step(launch: Launch, weight: Any, gradient: Any, m: Any, v: Any, step: int) -> Any:
    arrays = broadcast(weight, gradient, m, v)
    results = (out(weight.shape) for _ in range(3))
    return launch(blocks_for(weight.size), BLOCK, *arrays, *results, weight.size, int(step))


def _state(rng: np.random.Generator, size: int) -> tuple[np.ndarray, ...]:
    return *rng.standard_normal((2, size)), *_moments(rng, size), np.array(10)


_adamw = partial(
    Variant, "adamw", file="optimizer.cu", run=_one_step, inputs=_state, dtypes=("float16",)
)
_descend = partial(
    Variant,
    "add_repeatedly",
    file="optimizer.cu",
    entry="descend<{name}>",
    run=each(change=0.5, steps=1),
    dtypes=("bfloat16",),
)

VARIANTS = [
    *twins(
        "adam_direction",
        "adam_narrow",
        "adam_wide",
        file="optimizer.cu",
        entry="map2<{T}, {name}>",
        run=each(),
        inputs=_moments,
        dtypes=("float16",),
    ),
    _adamw("adamw_narrow", "faulty", twin="adamw_wide", entry="adamw<__half>"),
    _adamw("adamw_wide", "repaired", twin="adamw_narrow", entry="adamw<float>"),
    _descend("rounded", "faulty", twin="with_master"),
    _descend("with_master", "repaired", twin="rounded"),
    _descend("stochastic", "repaired", twin="rounded"),
]
