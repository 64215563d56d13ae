"""One call of one implementation, and all that was wrong with it."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from labkit import arrays, errors, floats, ptx
from labkit.devices import context
from labkit.errors import Unsupported
from labkit.floats import Expected, Kind, Verdict
from labkit.ops import Op
from labkit.study.calling import Caller
from labkit.study.compare import regions
from labkit.study.findings import Finding, Witness
from labkit.vendors import recorded

Arrays = tuple[np.ndarray, ...]

# What only an observer sees, and what it should have seen.
OBSERVED = {Kind.RACE: "an order", Kind.UNINITIALISED: "a written value"}
# These say what cannot run here, and nothing of whether it is right.
REFUSALS = (
    *(Unsupported, errors.DeviceUnavailable),
    *(errors.UnsupportedInstruction, errors.InvalidPtx, errors.ExecutorLimit),
)
_LONGEST_MESSAGE = 300
_MOST_MADE = 2**20
_MOST_WEIGHED = 2**17  # of the wrong elements of one result, in choosing its witness


@dataclass(frozen=True)
class Divergence:
    """The elements of one output of a trial that are wrong in one way, or else a whole call."""

    kind: Kind
    args: Arrays
    output: str = ""
    convention: str = ""
    verdict: Verdict | None = None
    positions: np.ndarray = field(default_factory=lambda: np.zeros(1, np.intp))  # flat
    got: str = ""  # in words, where there is no verdict
    want: str = ""
    report: str = ""
    causes: tuple[str, ...] = ()  # what tells this failure from another of its kind
    by_element: bool = False  # each element of the result has its own operands
    max_ulp: float | None = None  # the user's, in place of the budget

    @property
    def key(self) -> tuple[Kind, str, str]:
        return self.kind, self.convention, self.output

    @cached_property
    def operands(self) -> list[np.ndarray]:
        """The elements of each argument that give the wrong elements of an elementwise result."""
        return [x.flat[self.positions] for x in np.broadcast_arrays(*self.args)]

    @cached_property
    def ulps(self) -> np.ndarray:
        return self.verdict.ulp.flat[self.positions] if self.verdict else np.full(1, np.nan)

    @cached_property
    def budgets(self) -> np.ndarray:
        """The error in ULPs that each wrong element was allowed."""
        if self.verdict is None or self.verdict.expected is None:
            return np.zeros(1)
        budget = self.verdict.expected.budget if self.max_ulp is None else self.max_ulp
        return np.broadcast_to(budget, self.verdict.kind.shape).flat[self.positions]

    def witness(self, pick: int) -> Witness:
        """The `pick`th of the wrong elements."""
        if (verdict := self.verdict) is None or verdict.expected is None:
            return Witness(self.args, self.got, self.want, report=self.report)
        at = tuple(map(int, np.unravel_index(self.positions[pick], verdict.kind.shape)))
        unit = float(np.broadcast_to(verdict.expected.unit, verdict.kind.shape)[at])
        ulp, tolerance = float(self.ulps[pick]), float(self.budgets[pick]) * unit
        return Witness(self.args, verdict.got[at], verdict.want[at], ulp, at, tolerance)

    def plainest(self, among: Any = True) -> tuple[Finding, tuple[float, ...]]:
        """The finding, shown by its plainest gross error, and its rank: the lowest is the best."""
        grades = np.where(among, self.grades(), -1)
        gross = np.flatnonzero(grades == grades.max())
        gross = gross[:: 1 + gross.size // _MOST_WEIGHED]
        oddness = np.zeros(1)
        if self.by_element:
            oddness = regions.oddness([x[gross] for x in self.operands])
        pick = int(gross[oddness.argmin()])
        size = size_of(self.args)
        # An element can be cut out of a long array, but a long row may have to stay long.
        length = 0 if self.by_element else size
        rank = (self.args[0].ndim, length, -grades[pick], oddness.min(), size)
        finding = Finding(self.kind, self.witness(pick), self.positions.size, *self.key[1:])
        return finding, rank

    @np.errstate(all="ignore")
    def grades(self) -> np.ndarray:
        """They keep a gross error from being shown by an input that is barely over budget.

        Each grade is four times the error of the last, until half of the digits are wrong.
        """
        dtype = self.verdict.want.dtype if self.verdict else None
        if self.kind is not Kind.INACCURATE or not floats.is_float(dtype):
            return np.zeros(self.positions.size)
        return np.clip(np.log2(self.ulps), 0, floats.format_of(dtype).precision / 2) // 2


@dataclass(frozen=True)
class Trial:
    args: Arrays
    divergences: list[Divergence]
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # of outputs that could be judged
    error: BaseException | None = None
    changed: tuple[int, ...] = ()  # the places of the arguments that the call overwrote

    @property
    def refusal(self) -> Divergence | None:
        """What was wrong with the call as a whole."""
        return next((one for one in self.divergences if one.verdict is None), None)


@dataclass(eq=False)
class Entrant:
    """An implementation, held to an op."""

    caller: Caller
    op: Op
    max_ulp: float | None
    returns: type = np.ndarray  # what the function last gave back
    borrows: bool = False  # it gets NumPy's arrays themselves, having never written to one

    @property
    def ran_on(self) -> str:
        return self.caller.ran_on

    def attempt(self, args: Arrays, wanted: Mapping[str, Expected], record: bool = False) -> Trial:
        """Call the function on copies of `args`, and judge it. Only `Unsupported` gets out."""
        try:
            with warnings.catch_warnings(action="ignore"):
                copies = self.op.passed(args) if self.borrows else self.caller.copies(args)
                result = self.caller.native(args, copies)
            self.returns = type(result)
            outputs = _split(result, list(wanted))
            if misfit := self._misfit(args, outputs, result, len(wanted)):
                return Trial(args, [misfit])
            got = [
                _as_array(x, one.want.dtype)
                for x, one in zip(outputs, wanted.values(), strict=True)
            ]
        except Unsupported:
            raise
        except REFUSALS as error:
            raise Unsupported(str(error)) from error
        except (Exception, SystemExit) as error:
            return Trial(args, [raised(args, error)], error=error)
        if record and (vendor := self.caller.vendor) and vendor.on_gpu and "" in wanted:
            question = vendor.name, self.op.name, args, self.op.settings
            recorded.save(*question, got[0], self.caller.version, wanted[""].want)
        read_only = range(len(args) - self.op.blends)
        changed = tuple(n for n in read_only if _differs(args[n], copies[n]))
        del copies
        return self._judged(args, got, wanted, changed)

    def observe(self, args: Arrays, with_gaps: bool = True) -> tuple[list[Divergence], list[str]]:
        """The races and uninitialised values of one call, and what a limit left unchecked."""
        unset = ptx.Uninitialised()
        observers = ptx.Races(), unset
        outputs: Any = None
        with context.using(observers=observers), warnings.catch_warnings(action="ignore"):
            try:
                outputs = self.caller.native(args, self.caller.copies(args))
            except REFUSALS as error:
                raise Unsupported(str(error)) from error
            except (Exception, SystemExit):
                pass  # `attempt` has reported it, and what led up to it may be its cause.
        reports = [finding for one in observers for finding in one.findings]
        # A buffer for scratch may stay partly unwritten. One that is returned may not.
        returned = [
            arrays.view(x) for x in _leaves(outputs) if with_gaps and not arrays.is_on_gpu(x)
        ]
        reports += filter(None, (unset.never_written(x) for x in returned if x is not None))
        by_kind = ([one for one in reports if one.event == kind.label] for kind in OBSERVED)
        found = [_observed(args, seen) for seen in by_kind if seen]
        return found, [seen.unchecked for one in observers for seen in one.launches]

    def _misfit(self, args: Arrays, outputs: list[Any], result: Any, n: int) -> Divergence | None:
        if len(outputs) != n:
            got = f"{len(outputs)} outputs" if len(outputs) > 1 else type(result).__name__
            return _whole(Kind.WRONG_CONTAINER, args, got, f"{n} outputs")
        wanted = self.caller.container if self.op.native else "an array"
        for output in outputs:
            container = arrays.container_of(output)
            numbers = isinstance(output, float | int | list) or hasattr(output, "__array__")
            if container == "numpy" and output.dtype == object:
                return _whole(Kind.WRONG_CONTAINER, args, "numpy array of objects", wanted)
            if container != wanted if self.op.native else not (container or numbers):
                got = container or type(output).__name__
                return _whole(Kind.WRONG_CONTAINER, args, got, wanted)
        return None

    def _judged(
        self,
        args: Arrays,
        got: Sequence[np.ndarray],
        wanted: Mapping[str, Expected],
        changed: tuple[int, ...] = (),
    ) -> Trial:
        divergences, verdicts = [], {}
        wanted = self.op.in_view_of(args, wanted, got)
        for x, (name, expected) in zip(got, wanted.items(), strict=True):
            verdict, want = expected.judge(x, self.max_ulp), expected.want
            if verdict.whole is Kind.WRONG_DTYPE:
                divergences.append(_whole(verdict.whole, args, x.dtype.name, want.dtype.name, name))
            elif verdict.whole:
                divergences.append(_whole(verdict.whole, args, x.shape, want.shape, name))
            else:
                verdicts[name] = verdict
                divergences += self._elements(args, name, verdict)
        return Trial(args, divergences, verdicts, changed=changed)

    def _elements(self, args: Arrays, output: str, verdict: Verdict) -> Iterator[Divergence]:
        """The elements that diverge, by kind and by the convention that explains them."""
        if not np.count_nonzero(verdict.kind):
            return
        positions = np.flatnonzero(verdict.kind)
        kinds, conventions = verdict.kind.flat[positions], np.array([""])
        if vendor := self.caller.vendor:
            conventions = self.op.convention(vendor.name, args, verdict).flat[positions]
        for convention in sorted(set(conventions)):
            for kind in np.unique(kinds):
                if (chosen := (kinds == kind) & (conventions == convention)).any():
                    found = Kind(kind), args, output, str(convention), verdict, positions[chosen]
                    yield Divergence(*found, by_element=self.op.elementwise, max_ulp=self.max_ulp)


@dataclass(eq=False)
class Recording(Entrant):
    """What a GPU library answered on another machine, for the inputs that were recorded."""

    card: str = ""

    @property
    def ran_on(self) -> str:
        return f"recorded ({self.card})"

    def attempt(self, args: Arrays, wanted: Mapping[str, Expected], record: bool = False) -> Trial:
        answer = "" in wanted and self.caller.function(args, self.op.settings, wanted[""].want)
        if not answer:
            raise Unsupported("no answer was recorded")
        self.card, self.caller.version = answer.card, answer.version
        return self._judged(args, [answer.output], wanted)


def size_of(args: Arrays) -> int:
    return sum(x.size for x in args)


def largest_of(args: Arrays) -> np.ndarray:
    return max(args, key=lambda x: (x.size, x.ndim))


def is_huge(args: Arrays) -> bool:
    """Whether they only stand for the arrays of `largest=`, and must never be made."""
    return any(x.size > 1 and not any(x.strides) for x in args) and size_of(args) > _MOST_MADE


def raised(args: Arrays, error: BaseException) -> Divergence:
    message = " ".join(f"{type(error).__name__}: {error}".split())
    return _whole(Kind.RAISED, args, message[:_LONGEST_MESSAGE], "a result")


def cause_of(failure: str) -> str:
    """A failure's words without the numbers that vary from one input to the next."""
    if type_name := re.match(r"(KernelFault|EndlessKernel|ArgumentError|LimitExceeded):", failure):
        return type_name[1]  # labkit may reword its own messages
    number = r"[-+]?\b(0x[0-9a-f]+|\d[\d.]*(e[-+]?\d+)?|nan|inf)\b"
    return re.sub(rf"{number}([,\s]*{number})*[.,]?", "#", failure)[:100]


def _whole(kind: Kind, args: Arrays, got: Any, want: Any, output: str = "") -> Divergence:
    causes = (cause_of(str(got)),)
    return Divergence(kind, args, output, got=str(got), want=str(want), causes=causes)


def _observed(args: Arrays, seen: Sequence[ptx.Finding]) -> Divergence:
    kind = Kind[seen[0].event.upper()]
    sites = [list(filter(None, (one.site, one.other))) for one in seen]
    causes = (" and ".join(sorted(site.source.strip() for site in pair)) for pair in sites)
    got = " and ".join(dict.fromkeys(map(str, sites[0])))
    report = " ".join(one.message for one in seen[:2])
    return Divergence(kind, args, got=got, want=OBSERVED[kind], report=report, causes=tuple(causes))


def _split(result: Any, names: list[str]) -> list[Any]:
    if len(names) == 1:  # PyTorch's sort and max give (values, indices).
        return [getattr(result, "values", result) if isinstance(result, tuple) else result]
    if isinstance(result, Mapping):
        return [result[name] for name in names if name in result]
    return _leaves(result)


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, Mapping):
        return list(result.values())
    return list(result) if isinstance(result, tuple | list) else [result]


def _as_array(result: Any, dtype: np.dtype) -> np.ndarray:
    """A Python float, or a list of them, has no dtype of its own, so it takes the one wanted."""
    got = arrays.to_numpy(result)
    first = result[0] if isinstance(result, list) and result else result
    if type(first) in (float, int) and floats.is_float(dtype):
        return floats.round_to(got, dtype)
    return got


def _differs(x: np.ndarray, copy: Any) -> bool:
    if copy is x or not arrays.container_of(copy):
        return False
    after, bits = arrays.to_numpy(copy), f"u{x.itemsize}"
    if (after.dtype, after.shape) != (x.dtype, x.shape):
        return True
    return bool(np.count_nonzero(x.view(bits) != after.view(bits)))
