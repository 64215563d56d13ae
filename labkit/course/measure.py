"""Judge one call, for a lesson's own pictures. `compare` does the same for many."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import ops, vendors
from labkit.floats import Kind, Verdict
from labkit.study import calling

Implementation = Callable[..., Any] | str


def can_run(op: str, implementation: Implementation) -> bool:
    """Whether this is a callable, or a library that is here and has the op."""
    if not isinstance(implementation, str):
        return True
    vendor = vendors.choose(implementation)
    return vendor.has(ops.get(op)) and not vendor.unavailable()


def judge(op: str, implementation: Implementation, *arrays: np.ndarray, **params: Any) -> Verdict:
    """Call a kernel, or a library by name, and give `kind`, `ulp`, `got` and `want` by element."""
    record = ops.get(op, params, example=arrays)
    got = calling.prepare(implementation, record, arrays[0].dtype, arrays)(*arrays)
    return record.expect(arrays).judge(got)


def outcome(op: str, implementation: Implementation, *arrays: np.ndarray, **params: Any) -> str:
    """The kind of the first divergence in one call, or else "ok"."""
    verdict = judge(op, implementation, *arrays, **params)
    wrong = verdict.kind[verdict.kind != Kind.OK]
    return (Kind(wrong[0]) if wrong.size else verdict.whole).label
