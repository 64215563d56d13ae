"""Judge a large input a block at a time, since a reference takes many times its input's memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from labkit.floats import Expected, Verdict
from labkit.ops import Op
from labkit.ops.rowwise import Rowwise
from labkit.study.compare.trials import Arrays, largest_of

_LARGE = 2**18
_BLOCK = 2**15  # elements, whose temporaries stay in the cache
_KEPT = 2**23  # elements whose blocks are kept, if there are other implementations to judge


@dataclass(frozen=True)
class _InBlocks(Expected):
    """`want` has the right shape and dtype, and no values: a verdict has those."""

    count: int = field(kw_only=True)  # of the rows or elements
    step: int = field(kw_only=True)
    block: Callable[[int], Expected] = field(kw_only=True)  # from its first row

    @np.errstate(over="ignore")
    def judge(self, got: object, max_ulp: float | None = None) -> Verdict:
        got, shape = np.asarray(got), self.want.shape
        if got.shape != shape:
            return super().judge(got)
        want, kind = np.empty(shape, self.want.dtype), np.zeros(shape, np.uint8)
        ulp = np.empty(shape, np.float64 if want.itemsize == 8 else np.float32)
        allowed = Expected(want)  # it gains a unit and a budget in the blocks that are wrong
        for at, verdict in self._verdicts(got.reshape(self.count, -1), max_ulp):
            if verdict.whole:
                return replace(verdict, got=got, want=self.want)
            parts = [(want, verdict.want), (ulp, np.minimum(verdict.ulp, np.finfo(ulp.dtype).max))]
            if not verdict.ok and (by := verdict.expected):
                if not np.ndim(allowed.unit):
                    allowed = Expected(want, np.zeros(shape), budget=np.zeros_like(ulp))
                parts += [
                    (kind, verdict.kind),
                    (allowed.unit, by.unit),
                    (allowed.budget, by.budget),
                ]
            for whole, part in parts:
                rows = whole.reshape(self.count, -1)[at]
                rows[...] = np.broadcast_to(part, verdict.kind.shape).reshape(rows.shape)
        return Verdict(got, want, kind, ulp, expected=allowed)

    def _verdicts(self, rows: np.ndarray, max_ulp: float | None) -> Iterator[tuple[slice, Verdict]]:
        for start in range(0, self.count, self.step):
            at, expected = slice(start, start + self.step), self.block(start)
            yield at, expected.judge(rows[at].reshape(expected.want.shape), max_ulp)


def expected_of(op: Op, args: Arrays, is_shared: bool) -> dict[str, Expected]:
    """`op.outputs(args)`, in blocks where the op's rows or elements have nothing in common."""
    x = largest_of(args)
    alike = all(arg.shape == x.shape or not arg.ndim for arg in args)
    if x.size < _LARGE or not (alike and (op.elementwise or _has_rows(op, x.ndim))):
        return op.outputs(args)
    rows = tuple(arg.reshape(-1) if op.elementwise and arg.ndim else arg for arg in args)
    count = x.size if op.elementwise else len(x)
    step, kept = math.ceil(_BLOCK * count / x.size), dict[int, dict[str, Expected]]()

    def block(start: int) -> dict[str, Expected]:
        part = tuple(arg[start : start + step] if arg.ndim else arg for arg in rows)
        outputs = kept.get(start) or op.outputs(part)
        if is_shared and start * x.size < _KEPT * count:
            kept[start] = outputs
        return outputs

    def whole(name: str, first: Expected) -> Expected:
        shape = x.shape if op.elementwise else (count, *first.want.shape[1:])
        want = np.broadcast_to(np.zeros((), first.want.dtype), shape)
        return _InBlocks(
            want,
            dtype_kinds=first.dtype_kinds,
            count=count,
            step=step,
            block=lambda start: block(start)[name],
        )

    return {name: whole(name, first) for name, first in block(0).items()}


def _has_rows(op: Op, ndim: int) -> bool:
    if not isinstance(op, Rowwise) or ndim < 2 or op.settings["axis"] is None:
        return False
    return bool(np.all(np.asarray(op.settings["axis"]) % ndim))
