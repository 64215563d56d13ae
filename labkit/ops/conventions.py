"""Divergences that a library documents or a user intends, to be told from faults."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from labkit import floats
from labkit.floats import Expected, Kind, Verdict


@dataclass(frozen=True)
class Convention:
    name: str
    libraries: tuple[str, ...]
    explains: Callable[[Any, tuple[np.ndarray, ...], Verdict], Any]  # (op, args, verdict) -> mask


def of_kind(*kinds: Kind) -> Callable[..., Any]:
    return lambda op, args, verdict: np.isin(verdict.kind, kinds)


def flushed(args: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return tuple(floats.flush(arg) if floats.is_float(arg.dtype) else arg for arg in args)


def noting_flushes(
    expected: Expected, args: tuple[np.ndarray, ...], exact: Callable[..., np.ndarray]
) -> Expected:
    """Let it tell a result that comes of reading subnormal inputs as zero."""
    dtype = expected.want.dtype
    subnormal = (floats.is_subnormal(x).any() for x in args if floats.is_float(x.dtype))
    if not (floats.is_float(dtype) and any(subnormal)):
        return expected
    return replace(expected, if_flushed=cache(lambda: floats.round_to(exact(flushed(args)), dtype)))


@np.errstate(all="ignore")
def excusing_flushes(
    op: Any, args: tuple[np.ndarray, ...], output: str, verdict: Verdict, max_ulp: float | None
) -> Verdict:
    """The verdict without what flushing the inputs, the terms or the result accounts for."""
    if verdict.whole:
        return verdict
    floating = [x for x in args if floats.is_float(x.dtype)]
    verdicts = [verdict]
    if any(floats.is_subnormal(x).any() for x in floating):
        verdicts.append(op.outputs(flushed(args))[output].judge(verdict.got, max_ulp))
    excused = np.isin([each.kind for each in verdicts], (Kind.OK, Kind.FLUSHED)).any(axis=0)
    if floats.is_float(verdict.got.dtype):
        tiny = op.signature.format(args).accumulator.smallest_normal
        terms = len(args) if op.elementwise else 2 * max(max(x.shape, default=1) for x in args)
        sizes = [np.abs(x.astype(np.float64)) for x in floating]
        small = [(size > 0) & (size < np.sqrt(tiny)) for size in sizes]
        from_small = sum(small) > 0 if op.elementwise else any(map(np.any, small))
        got = verdict.got.astype(np.float64)
        for want in (each.want.astype(np.float64) for each in verdicts):
            excused |= (got != want) & (np.abs(got - want) < terms * tiny)
            excused |= (got == 0) & (want == 0) & from_small
            # A flushed factor, such as the sigmoid in silu(-88), takes its product with it.
            vanished = (got == 0) & (want != 0) & (np.abs(want) < 128 * tiny)
            excused |= vanished & np.logical_not(from_small)
    kind = np.where(excused, Kind.OK, verdict.kind).astype(np.uint8)
    return replace(verdict, kind=kind, ulp=np.where(kind == verdict.kind, verdict.ulp, np.nan))


def _flushing(op: Any, args: tuple[np.ndarray, ...], verdict: Verdict, dtypes: set[str]) -> Any:
    """Right for the flushed inputs, or off by no more than flushed terms can add up to."""
    floating = [arg for arg in args if floats.is_float(arg.dtype)]
    form = floats.format_of(floating[0].dtype)
    if form.name not in dtypes:
        return False
    outputs = op.outputs(args) if len(op.signature.outputs) > 1 else {}
    wants = {
        name: one.want for name, one in outputs.items() if one.want.dtype == verdict.want.dtype
    }
    # What is wanted of one output can depend on another, as topk's values do on its indices.
    same = [name for name, want in wants.items() if want.tobytes() == verdict.want.tobytes()]
    after = op.outputs(flushed(args))[[*same, *wants, ""][0]].judge(verdict.got)
    explained = after.kind == Kind.OK
    if floats.is_float(verdict.want.dtype):
        terms = 2 if op.elementwise else 2 * max(max(arg.shape, default=1) for arg in args)
        distance = np.abs(floats.widen(verdict.got) - floats.widen(after.want))
        explained = explained | ((distance > 0) & (distance <= terms * form.smallest_normal))
    # Below this, differences between inputs are subnormal, and anything may follow from losing one.
    small = form.smallest_normal * 2**form.precision
    for arg in floating:
        size = np.abs(floats.widen(arg))
        size = size if op.elementwise else size.max(initial=0)
        explained = explained | ((size > 0) & (size < small))
    return explained


# float16 is computed in float32, where its subnormals are normal. XLA sets the processor's flush
# modes, and CuPy compiles with -ftz=true, which leaves float64 alone.
FLUSHING = tuple(
    Convention("flushes subnormals to zero", (library,), partial(_flushing, dtypes=dtypes))
    for library, dtypes in (
        ("jax", {"bfloat16", "float32", "float64"}),
        ("cupy", {"bfloat16", "float32"}),
    )
)
