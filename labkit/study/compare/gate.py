"""Decide whether findings pass, with or without a file of known divergences."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from labkit.display.values import ulp_text
from labkit.errors import ArgumentError
from labkit.floats import Kind
from labkit.study.compare import known
from labkit.study.compare.known import Entry, Scope
from labkit.study.compare.ledger import ERROR_GROWTH, Sighting, Span
from labkit.study.compare.plan import Outcome, Plan
from labkit.study.compare.run import Run
from labkit.study.compare.trials import cause_of

_CALLER = 3
_BORDERLINE = 1.05  # some results lie so near their budget that processors disagree on them
_NEARBY = 2  # on other inputs, a magnitude this close to a recorded one counts as recorded
_FEW = 10

Seen = dict[tuple[str, str], list[Sighting]]  # by kind and output


def check(
    outcomes: Sequence[Outcome],
    failures: list[str],
    path: str | os.PathLike[str] | None,
    update: bool,
) -> None:
    """Raise AssertionError for `failures`, and for each divergence that `path` does not excuse."""
    __tracebackhide__ = True
    if (update or path is not None) and not isinstance(path, str | os.PathLike):
        raise ArgumentError(f'known is {path!r}. Pass the path of a file, such as "known.json".')
    runs = [(outcome.plan, run) for outcome in outcomes for run in outcome.candidates]
    news: list[str] = []
    if path is not None and update:
        entries = [entry for plan, run in runs for entry in _entries(plan, run)]
        known.update(Path(path).expanduser(), {_scope(run) for _, run in runs}, entries)
    else:
        entries = [] if path is None else known.read(Path(path).expanduser())
        gone: list[str] = []
        doubts: list[str] = []
        for plan, run in runs:
            own = [entry for entry in entries if entry.scope == _scope(run)]
            news += _report(plan, run, own, gone, doubts)
        if news and path is not None:
            news = [f"These are not in {path}:", *news, "To accept them, pass update=True."]
        if gone:
            advice = "Pass update=True to drop them, so that they cannot come back unseen."
            lines = [f"These divergences in {path} have gone:", *gone, advice]
            warnings.warn("\n".join(lines), stacklevel=_CALLER)
        if doubts:
            heading = f"Nothing is worse than {path} records, but cases that it lacks show more:"
            warnings.warn("\n".join([heading, *doubts]), stacklevel=_CALLER)
    if news or failures:
        raise AssertionError("\n".join([*news, *failures]))


def _scope(run: Run) -> Scope:
    params = sorted(run.entrant.op.params.items())
    return Scope(run.op, ", ".join(f"{key}={value}" for key, value in params), run.dtype, run.impl)


def _seen(run: Run) -> Seen:
    groups = defaultdict(list)
    for sighting in run.sightings:
        groups[sighting.finding.kind.label, sighting.finding.output].append(sighting)
    return groups


def _example(run: Run, key: tuple[str, str]) -> str:
    return next(run.line(one) for one in run.findings if (one.kind.label, one.output) == key)


def _entries(plan: Plan, run: Run) -> Iterator[Entry]:
    for (kind, output), sightings in _seen(run).items():
        worst = np.fmax.reduce([one.max_ulp for one in sightings])
        measured = kind == Kind.INACCURATE.label and worst < 1e300
        spans = zip(*(one.spans for one in sightings), strict=False)
        yield Entry(
            **_scope(run)._asdict(),
            kind=kind,
            output=output,
            example=_example(run, (kind, output)),
            inputs=sorted({name for one in sightings for name in one.classes}),
            causes=sorted({cause for one in sightings for cause in one.causes}),
            magnitudes=[_hull(own) for own in spans],
            max_ulp=float(f"{worst:.3g}") if measured else None,
            count=sum(one.finding.count for one in sightings),
            results=run.results,
            cases=run.checksums[-1],
            where=known.packed({one.case for one in sightings}),
            seed=plan.seed if plan.inputs is None else None,
        )


def _hull(spans: Sequence[Span]) -> list[float]:
    ends = [end for span in spans for end in span or ()]
    return [float(f"{end:.4g}") for end in (min(ends), max(ends))] if ends else []


def _report(
    plan: Plan, run: Run, entries: list[Entry], gone: list[str], doubts: list[str]
) -> list[str]:
    """The lines that report what `entries` do not excuse.

    A fault's extent can be held against its record only on the same cases, so those are drawn
    again if the seed is another.
    """
    listed = {(entry.kind, entry.output): entry for entry in entries}
    seed = next((entry.seed for entry in entries if entry.seed is not None), plan.seed)
    again = run
    if plan.inputs is None and seed != plan.seed:
        name, dtypes = run.impl, [np.dtype(run.dtype)]
        alone = replace(plan, candidates={name: plan.candidates[name]}, libraries={}, dtypes=dtypes)
        again = next(iter(replace(alone, seed=seed).run().candidates), run)
    here, there = _seen(run), _seen(again)
    lines = []
    for key, sightings in there.items():
        if key not in listed:
            lines.append(_example(again, key))
        elif growth := _growth(listed[key], sightings, again, plan.inputs is None, doubts):
            lines.append(growth)
    faulty_classes = {name for entry in entries for name in entry.inputs}
    for key in sorted(here.keys() - there.keys() - listed.keys()):
        # Other random numbers may show a recorded fault as another kind, such as a rare overflow.
        by_luck = all(not one.causes and one.classes.keys() <= faulty_classes for one in here[key])
        if by_luck:
            doubts.append(f"  {run.impl}: {_example(run, key)}")
        else:
            lines.append(_example(run, key))
    for kind, _ in sorted(listed.keys() - here.keys() - there.keys()):
        gone.append(f"  {run.impl}: {kind} in {run.dtype} {run.op}")
    if not lines:
        return []
    shown = run if here else again
    setting = ", ".join(filter(None, [run.op, _scope(run).params, run.dtype, run.entrant.ran_on]))
    heading = f"{run.impl} diverges on {shown.count:,} of {shown.results:,} results ({setting})."
    return [heading, *(f"  {line}" for line in [*lines, *run.hints()])]


def _growth(
    then: Entry, sightings: list[Sighting], run: Run, own_cases: bool, doubts: list[str]
) -> str | None:
    """How a known divergence has grown, if it has. labkit's cases and a user's grow at the end."""
    recorded = run.checksums.index(then.cases) + 1 if then.cases in run.checksums else 0
    if recorded == len(run.checksums) and not then.is_format_1:
        old, new = sightings, []  # with the matrices and layouts that follow the listed cases
    else:
        old = [one for one in sightings if one.case < recorded]
        new = [one for one in sightings if one.case >= recorded]
    growth = _unlike(then, old, run, 1.001) or _spread(then, old, run)
    elsewhere = _unlike(then, new, run, _NEARBY) or _more_often(then, new, run)
    if elsewhere and recorded and own_cases and then.seed is not None:
        doubts.append(f"  {run.impl}: {elsewhere}")  # labkit has changed, and not the candidate
        return growth
    return growth or elsewhere


def _unlike(then: Entry, sightings: list[Sighting], run: Run, nearby: float) -> str | None:
    """What holds on any cases: the classes and sizes of input, the cause and the error."""
    for one in sightings:
        for name, example in one.classes.items():
            if then.inputs and name not in then.inputs:
                return f"{run.line(example)} (known only for {'; '.join(then.inputs)})"
        if then.causes and not set(one.causes) <= set(then.causes):
            return f"{run.line(one.finding)} (known only as {'; '.join(then.causes)})"
    # Format 1 names one exception, in its example, and says nothing of any others.
    named = then.is_format_1 and re.search(r": got (\w+: .*), want a result$", then.example)
    if named and sightings and not any(cause_of(named[1]) in one.causes for one in sightings):
        return f"{run.line(sightings[0].finding)} (known only as {named[1]})"
    worst = max(sightings, key=lambda one: one.max_ulp, default=None)
    if worst and then.max_ulp and worst.max_ulp > ERROR_GROWTH * then.max_ulp:
        change = f"from {ulp_text(then.max_ulp)} to {ulp_text(worst.max_ulp)} ULP"
        return f"{run.line(worst.finding)} (the worst error rose {change})"
    for one in sightings:
        for core, span in zip(one.cores or (), then.magnitudes, strict=False):
            if core and span and not (span[0] / nearby <= core[0] and core[1] <= span[1] * nearby):
                change = f"{span[0]:g} to {span[1]:g}, not {core[0]:.4g} to {core[1]:.4g}"
                return f"{run.line(one.finding)} (known only for magnitudes of {change})"
    return None


def _spread(then: Entry, sightings: list[Sighting], run: Run) -> str | None:
    """What holds on the very cases that were recorded: how often it shows, and in which."""
    count, inaccurate = sum(one.finding.count for one in sightings), then.kind == "inaccurate"
    # Format 1 counted the errors of rows against wider budgets.
    comparable = not (inaccurate and then.is_format_1 and not run.entrant.op.elementwise)
    if then.count and comparable and count > then.count * (_BORDERLINE if inaccurate else 1):
        change = f"from {then.count:,} to {count:,}"
        return f"{_example(run, (then.kind, then.output))} (the count rose {change})"
    cases = known.unpacked(then.where)
    moved = (one for one in sightings if one.cores is not None and one.case not in cases)
    if cases and (first := next(moved, None)):
        return f"{run.line(first.finding)} (this case passed when it was recorded)"
    return None


def _more_often(then: Entry, sightings: list[Sighting], run: Run) -> str | None:
    count = sum(one.finding.count for one in sightings)
    if not (then.count and then.results):
        return None
    if count <= 2 * then.count * max(1, run.results / then.results) + _FEW:
        return None
    change = f"from {then.count:,} of {then.results:,} to {count:,} of {run.results:,}"
    return f"{_example(run, (then.kind, then.output))} (the count rose {change})"
