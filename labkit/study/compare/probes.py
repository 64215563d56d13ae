"""Checks that need no reference: races, 32-bit indices, and answers that depend on the batch."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from labkit import arrays, floats
from labkit.devices import context
from labkit.errors import IndexOverflow, KernelFault, LabkitError, OutOfRange, Unsupported
from labkit.floats import Kind
from labkit.ops import Case, Op, large
from labkit.study.compare.run import Run
from labkit.study.compare.trials import (
    REFUSALS,
    Arrays,
    Divergence,
    Entrant,
    largest_of,
    raised,
    size_of,
)

_OBSERVED_SIZE = 2**17  # of one of labkit's cases
_OBSERVED_INPUTS = 2**22  # elements, in all of the user's inputs
_BATCH, _DISTINCT_ROWS, _ROW_LENGTH = 2100, 211, 1024
_SMALLER_BATCHES = np.cumsum([0, *[1] * 16, *[8] * 8, *[128] * 4, 512])


def observe(run: Run, on_cpu: Entrant, cases: Sequence[Case], own_cases: bool) -> None:
    """Look for races and uninitialised values, which a right answer does not rule out."""
    what = "races and uninitialised values"
    chosen = _telling(cases) if own_cases else _affordable(cases)
    if not own_cases and len(chosen) < len(cases):
        run.untried.append(f"{what} in the {len(cases) - len(chosen):,} largest inputs")
    # What made a result wrong may be what an observer can name.
    suspects = [found.args for found in run.plainest.values()]
    suspects = [args for args in suspects if own_cases and size_of(args) <= _OBSERVED_SIZE]
    limits: list[str] = []
    # An output that was never written has shown as a wrong value, unless NaN was the right one.
    with_gaps = not run.findings
    for number, args in enumerate([*(case.args for case in chosen), *suspects]):
        try:
            found, unchecked = on_cpu.observe(args, with_gaps)
        except Unsupported as reason:
            limits.append(str(reason))
            break
        run.note(found, on_cpu, number)
        limits += filter(None, unchecked)
    run.untried += [f"{what} ({limit.rstrip('.')})" for limit in limits[:1]]


def _telling(cases: Sequence[Case]) -> list[Case]:
    """Which accesses meet depends mostly on the shape, and sometimes on the values.

    So for each size, to within a factor of four, one case in whole vectors and one with a tail;
    and a short case of each family.
    """
    by_shape: dict[Any, Case] = {}
    by_family: dict[str, Case] = {}
    usual = [case for case in cases if not case.optional]
    for case in sorted(usual or cases, key=lambda case: case.family != "ordinary"):
        x = largest_of(case.args)
        # A long axis that several arrays share is only more turns of a loop that is seen already.
        length = sum(max(arg.shape, default=0) for arg in case.args)
        if size_of(case.args) <= _OBSERVED_SIZE * len(case.args) and length < _OBSERVED_SIZE:
            scales = tuple(side.bit_length() // 2 for side in x.shape)
            by_shape.setdefault((scales, x.size % 4 == 0), case)
        if 32 < x.size <= 1025:
            by_family.setdefault(case.family, case)
    return list({id(case): case for case in (*by_shape.values(), *by_family.values())}.values())


def _affordable(cases: Sequence[Case]) -> list[Case]:
    ordered = sorted(cases, key=lambda case: size_of(case.args))
    totals = np.cumsum([size_of(case.args) for case in ordered])
    return ordered[: max(1, int((totals <= _OBSERVED_INPUTS).sum()))]


def index_overflow(run: Run, on_cpu: Entrant, largest: int, ranks: set[int]) -> list[str]:
    """Run a few blocks on arrays of `largest` elements, whose pages are never touched.

    `ranks` are the numbers of axes that the candidate takes. Returns why the check could not be
    made, if that is no choice of the candidate's.
    """
    op, caller, what = on_cpu.op, on_cpu.caller, f"{largest:,} elements"

    def made(x: np.ndarray) -> Any:
        if x.flat[0]:  # indices, which point at the last row of a table
            return arrays.from_numpy(x.copy(), caller.container)
        return arrays.untouched(
            x.shape, x.dtype, "torch" if "torch" in caller.container else "numpy"
        )

    declined = []
    for args in (layouts := list(large.huge(op, run.dtype, largest, ranks))):
        try:
            with context.using(sample=True), warnings.catch_warnings(action="ignore"):
                caller.native(args, op.passed(args, made))
        except (*REFUSALS, MemoryError, OSError) as error:
            return [f"{what} could not be tried: {error}"]
        except IndexOverflow as error:
            got, want, kind = "an index that wrapped", "64 bits", Kind.INDEX_OVERFLOW
            run.note([Divergence(kind, args, got=got, want=want, report=str(error))], on_cpu, 0)
            return []
        except KernelFault as error:
            run.note([raised(args, error)], on_cpu, 0)
            return []
        except Exception as error:
            why = "out of range" if isinstance(error, OutOfRange) else type(error).__name__
            declined.append((args, f"{why}: {' '.join(str(error).split()).rstrip('.')}"))
    for args, why in declined[-1:]:
        shape = "×".join(map(str, largest_of(args).shape))
        run.untried.append(f"{what}{f' as {shape}' * (len(declined) < len(layouts))} ({why})")
    return [] if layouts else [f"{op.name} has no array that could have {what}"]


def batch_dependence(run: Run, judge: Entrant, given: Arrays | None) -> None:
    """Say so if a row's bits change with the number of rows. Both answers may be right."""
    op = judge.op
    if op.elementwise or (given is None and op is run.entrant.op and op.batched()):
        return
    if not _has_independent_rows(op, given or op.ordinary(run.dtype, 3, 40)):
        return
    args = given or op.ordinary(run.dtype, _DISTINCT_ROWS, _ROW_LENGTH)
    if args is None:
        return
    args = given or _rows(args, np.arange(_BATCH) % len(args[0]))
    edges = np.linspace(0, len(args[0]), 3).astype(int) if given else _SMALLER_BATCHES

    def bits(some: Arrays) -> np.ndarray:
        result = judge.caller(*some)
        return result[0] if isinstance(result, tuple) else result

    try:
        whole = bits(args)
        for start, stop in pairwise(edges):
            part = bits(_rows(args, slice(start, stop)))
            differs = np.argwhere(~floats.same_bits(part, whole[start:stop]))
            if len(differs) and floats.same_bits(bits(args), whole).all():  # and not by chance
                at = tuple(differs[0])
                run.batch_dependence = (
                    f"a row gives {floats.decimal(whole[start:stop][at])} among {len(whole):,} "
                    f"rows, and {floats.decimal(part[at])} among {stop - start:,}"
                )
            if len(differs):
                return
    except Exception:  # It need not take these sizes, and is not judged on them.
        return


def _has_independent_rows(op: Op, args: Arrays | None) -> bool:
    """Whether the op gives the first row alone what it gives that row among the others."""
    if args is None or args[0].ndim != 2 or len(args[0]) < 2:
        return False
    try:
        alone, together = (op.expect(_rows(args, slice(rows))).want for rows in (1, 2))
    except LabkitError:
        return False
    return together.shape[:1] == (2,) and np.array_equal(alone, together[:1], equal_nan=True)


def _rows(args: Arrays, which: slice | np.ndarray) -> Arrays:
    rows = args[0].shape[:1]
    per_row = [x.shape[:1] == rows and (x.ndim > 1 or len(x) != args[0].shape[1]) for x in args]
    return tuple(x[which] if cut else x for x, cut in zip(args, per_row, strict=True))
