"""Compare saved tensors, or dicts of them, by their bits."""

import os
from contextlib import ExitStack
from numbers import Real
from typing import Any

from labkit.errors import ArgumentError
from labkit.floats import Kind
from labkit.study.diff.result import Difference
from labkit.study.diff.scan import Outcome
from labkit.study.diff.sources import UNNAMED, entries, open_tensor
from labkit.study.diff.tensors import Tensor

__all__ = ["Difference", "diff"]


def diff(got: Any, want: Any, *, max_ulp: float | None = None) -> Difference:
    """Find where `got` diverges from `want`.

    Each is an array or tensor, a dict of them, or the path of a NumPy, safetensors or PyTorch
    file. Values must be the same, the sign of zero included, or else within `max_ulp`.
    """
    if max_ulp is not None and not (isinstance(max_ulp, Real) and max_ulp >= 0):
        raise ArgumentError(f"max_ulp is {max_ulp!r}. Give a number of ULPs, 0 or more, or None.")
    labels = _label(got, "got"), _label(want, "want")
    with ExitStack() as files:
        sides = [entries(got, files), entries(want, files)]
        if any(list(side) == [UNNAMED] for side in sides):
            return Difference([_diff_lone_tensors(sides, labels, max_ulp)])
        if not any(sides):
            raise ArgumentError(f"Neither {labels[0]} nor {labels[1]} holds any tensors.")
        names = {**sides[1], **sides[0]}
        return Difference([_diff_entry(name, sides, labels, max_ulp) for name in names])


def _label(source: Any, role: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else role


def _diff_lone_tensors(
    sides: list[dict[str, Any]], labels: tuple[str, str], max_ulp: float | None
) -> Outcome:
    with ExitStack() as unpacked:
        tensors = []
        for side, label in zip(sides, labels, strict=True):
            if len(side) != 1:
                raise ArgumentError(
                    f"{label} holds {len(side):,} tensors, and the other side is a single one. "
                    "Compare a dict with a dict, or pick one tensor."
                )
            [leaf] = side.values()
            tensors.append(open_tensor(leaf, label, unpacked))
        got, want = tensors
        if got.shape != want.shape:
            raise ArgumentError(
                f"The shapes differ: {labels[0]} has shape {got.shape}, and {labels[1]} has "
                f"{want.shape}. Reshape, transpose or slice one to match the other."
            )
        return _judge(os.path.basename(labels[0]), got, want, max_ulp)


def _diff_entry(
    name: str, sides: list[dict[str, Any]], labels: tuple[str, str], max_ulp: float | None
) -> Outcome:
    with ExitStack() as unpacked:
        got, want = (
            open_tensor(side[name], f"{name} in {label}", unpacked) if name in side else None
            for side, label in zip(sides, labels, strict=True)
        )
        if got and want:
            return _judge(name, got, want, max_ulp)
        [dtype] = [tensor.dtype.name for tensor in (got, want) if tensor]
        states = [f"shape {tensor.shape}" if tensor else "missing" for tensor in (got, want)]
        return Outcome("diff", dtype, name).wrong_as_a_whole(Kind.WRONG_CONTAINER, *states)


def _judge(name: str, got: Tensor, want: Tensor, max_ulp: float | None) -> Outcome:
    outcome = Outcome("diff", want.dtype.name, name)
    if got.shape != want.shape:
        shapes = f"shape {got.shape}", f"shape {want.shape}"
        return outcome.wrong_as_a_whole(Kind.WRONG_SHAPE, *shapes)
    are_numbers = [tensor.dtype.kind not in "SUO" for tensor in (got, want)]  # or text or settings
    if all(are_numbers) or not any(are_numbers):
        outcome.scan(got, want, max_ulp)
    if any(are_numbers) and got.dtype != want.dtype:
        outcome.wrong_as_a_whole(Kind.WRONG_DTYPE, got.dtype.name, want.dtype.name)
    return outcome
