"""When a torch op is an event, and what its result owes to earlier ones.

This runs only for an op that meets or makes a NaN, an infinity or garbage. From an overflow on,
the ops are repeated in float64, to tell `1 / (1 + inf)`, which is as good as right, from
`x * rsqrt(inf)`, which is not.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labkit import arrays
from labkit.ptx import Finding
from labkit.study.trace import ledger
from labkit.study.trace.calls import Call
from labkit.study.trace.chain import GIVEN, Cause, Chain, report
from labkit.study.trace.ledger import NO_CAUSES, Held
from labkit.study.trace.places import Place

_FAINT_OPS = 8  # for which a difference that is too small to matter is followed, in case it grows
_OPERANDS = 4
MASK = 0.99  # of a dtype's lowest number: anything below is taken for a mask


@dataclass
class Operand:
    tensor: Tensor
    held: Held | None
    value: Tensor | None  # as it was before the op. None if it was finite, and is overwritten

    @cached_property
    def garbage(self) -> Tensor | None:
        mask = self.held.garbage_of(self.tensor) if self.held else None
        return mask.clone() if mask is not None and mask.any() else None

    @cached_property
    def nan(self) -> Tensor | None:
        """Where it is NaN. None if nowhere."""
        return self._where(torch.isnan) if math.isnan(self.extremes[0]) else None

    @cached_property
    def inf(self) -> Tensor | None:
        return None if all(map(math.isfinite, self.extremes)) else self._where(torch.isinf)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        is_known = self.value is not None and ledger.has_numbers(self.value)
        return ledger.extremes(self.value) if is_known else (0.0, 0.0)

    @cached_property
    def truth(self) -> Tensor | None:
        """None if it is no different."""
        truth = self.held.truth_of(self.tensor) if self.held else None
        if truth is None or self.value is None:
            return None
        return truth if ((truth != self.value.double()) & ~truth.isnan()).any() else None

    def _where(self, test: Callable[[Tensor], Tensor]) -> Tensor | None:
        mask = test(ledger.computable(self.value))
        if self.garbage is not None:
            mask &= ~self.garbage
        return mask if mask.any() else None


class Step:
    """One call that has run."""

    def __init__(self, chain: Chain, call: Call, operands: list[Operand], place: Place) -> None:
        self._chain, self._call, self._operands, self._place = chain, call, operands, place
        self._traits = call.traits
        self._nans = self._infs = self._swayed = NO_CAUSES
        for operand in operands:
            self._take(operand)

    def _take(self, operand: Operand) -> None:
        if operand.nan is not None and (operand.held is None or operand.held.is_new):
            given = self._event(GIVEN, f"{self._traits.name} was given a NaN")
            operand.held = operand.held or Held()
            operand.held.nans, operand.held.is_new = frozenset([given]), False
        if held := operand.held:
            nans = held.nans if operand.nan is not None else NO_CAUSES
            owes = held.infs and (operand.inf is not None or operand.truth is not None)
            self._nans, self._swayed = self._nans | nans, self._swayed | held.swayed
            self._infs |= held.infs if owes else NO_CAUSES
            if nans or owes or held.swayed:
                held.use()
                for cause in nans | held.infs:
                    cause.left_to_torch = True

    def owed(self, outputs: list[Tensor]) -> list[Held | None]:
        results = [Operand(y, None, y) for y in outputs]
        if not outputs:  # `item()`: the user has the value now
            report(self._nans | self._infs | self._swayed)
            return []
        self._find_loss(results)
        return [self._owed(number, result) for number, result in enumerate(results)]

    def _owed(self, number: int, result: Operand) -> Held | None:
        y, held = result.tensor, Held(itemsize=result.tensor.element_size())
        if result.nan is not None:
            held.nans = self._nans
            if (born := self._unexplained(result.nan, with_infs=False)) is not None:
                overflows = [cause for cause in self._infs if not cause.is_of_a_mask]
                held.nans |= {self._event("nan_born", "", overflows or self._infs, born)}
        overflow = None
        if result.inf is not None:
            held.infs = self._infs
            born = self._unexplained(result.inf, with_infs=True)
            if born is None and not self._infs and self._is_beside_a_mask(result):
                born = result.inf
            if born is not None:
                overflow = self._overflow(number, y, born)
                note = _too_large(overflow, born, y.dtype)
                cause = self._event("inf_born", note, (), born)
                if not (cause.holders or cause.has_effects) or cause.is_of_a_mask:
                    cause.is_of_a_mask = self._is_of_a_mask(y, born)
                held.infs |= {cause}
        truth = overflow if overflow is not None else self._follow(number, result, held)
        if truth is not None and ledger.fills_storage(y):
            held.truth = truth.new_empty(y.numel())
            ledger.laid_like(held.truth, y).copy_(truth)
        if not ledger.has_numbers(y):
            held.swayed = self._swayed | (self._nans if y.dtype is torch.bool else NO_CAUSES)
            held.is_test = self._is_deliberate()
        elif any(x.garbage is not None for x in self._operands) and ledger.fills_storage(y):
            ordinary = ledger.computable(ledger.whole(y)).abs() < torch.finfo(y.dtype).max ** 0.5
            held.garbage = False if ordinary.all() or held.nans or held.infs else ~ordinary
        is_special = result.nan is not None or result.inf is not None
        return held if is_special or held.infs or held.swayed or held.garbage is not False else None

    def _is_of_a_mask(self, y: Tensor, born: Tensor) -> bool:
        """Whether each new infinity is a score plus the lowest number, or that cast down."""
        if not y.is_floating_point() or (y[born].double() > 0).any():
            return False
        if self._call.has_number(lambda number: number <= MASK * torch.finfo(y.dtype).min):
            return True
        values = [x.value for x in self._operands if x.value is not None]
        floating = (x for x in values if x.is_floating_point() and self._lines_up(x, y))
        lowest = [x.to(y.device).double() <= MASK * torch.finfo(x.dtype).min for x in floating]
        return bool(lowest) and not (born & ~reduce(torch.logical_or, lowest)).any()

    def _is_beside_a_mask(self, result: Operand) -> bool:
        """A mask's -inf explains no +inf, as in the product that `baddbmm` adds to it."""
        if self._traits.is_pointwise or result.extremes[1] != math.inf or self._call.has_number():
            return False
        return all(x.extremes[1] < math.inf and x.garbage is None for x in self._operands)

    def _unexplained(self, mask: Tensor, with_infs: bool) -> Tensor | None:
        """The elements of `mask` whose operands were not special already, if there are any."""
        call = self._call
        if call.has_number(math.isnan) or (with_infs and call.has_number(math.isinf)):
            return None
        for x in self._operands:
            for special in (x.nan, x.garbage, x.inf if with_infs else None):
                if special is not None:
                    if not self._lines_up(special, mask):
                        return None
                    mask = mask & ~special.to(mask.device)
        return mask if mask.any() else None

    def _lines_up(self, operand: Tensor, result: Tensor) -> bool:
        sides = zip(reversed(operand.shape), reversed(result.shape), strict=False)
        fits = operand.ndim <= result.ndim and all(own in (1, its) for own, its in sides)
        return self._traits.is_pointwise and fits

    def _find_loss(self, results: list[Operand]) -> None:
        y, nan = results[0].tensor, results[0].nan
        causes = self._nans | self._swayed
        is_made_here = any(cause.finding.event != GIVEN for cause in causes)
        if y.dtype is torch.bool or not causes or not y.numel():
            return
        chosen = bool(self._swayed) and ledger.has_numbers(y)
        if not (chosen or (self._nans and self._traits.can_lose_nan)):
            return
        if not is_made_here and self._is_deliberate():  # It stands for missing data.
            return
        masks = [x.nan for x in self._operands if x.nan is not None and self._lines_up(x.nan, y)]
        lost = reduce(torch.logical_or, masks).expand(y.shape) if masks else None
        if lost is not None and nan is not None:
            lost = lost & ~nan
        if lost.any() if lost is not None else all(one.nan is None for one in results):
            report([self._event("nan_lost", "", causes, lost)])

    def _is_deliberate(self) -> bool:
        tests = (x.held.is_test for x in self._operands if x.held and x.held.swayed)
        with_itself = len(self._operands) > len({id(x.tensor) for x in self._operands})
        return self._traits.is_meant_for_nan or with_itself or any(tests)

    @cached_property
    def _true_outputs(self) -> list[Tensor] | None:
        return self._in_float64(lambda x: x.value if x.truth is None else x.truth)

    @cached_property
    def _wide_outputs(self) -> list[Tensor] | None:
        return self._in_float64(lambda x: x.value)

    def _in_float64(self, value_of: Callable[[Operand], Tensor | None]) -> list[Tensor] | None:
        values = {id(x.tensor): value_of(x) for x in self._operands}
        return self._call.in_float64(lambda tensor: values.get(id(tensor), tensor))

    def _overflow(self, number: int, y: Tensor, born: Tensor) -> Tensor | None:
        if y.is_complex():
            return None
        if self._true_outputs and y.dtype is not torch.float64:
            return torch.where(ledger.computable(y).isinf(), self._true_outputs[number], y.double())
        limit = torch.finfo(y.dtype).max  # All that is known is that it was past this.
        return torch.where(born, y.double().clamp(-limit, limit), y.double())

    def _follow(self, number: int, result: Operand, held: Held) -> Tensor | None:
        """The truth of a result that an overflow has touched, unless that is now settled."""
        sources = [x.held for x in self._operands if x.held and x.truth is not None]
        y = result.tensor
        if not sources or result.nan is not None or y.is_complex():
            return None
        if not (self._true_outputs and self._wide_outputs):
            if result.inf is not None:
                return self._overflow(number, y, result.inf)
            if any(x.truth is not None and x.extremes[1] == math.inf for x in self._operands):
                report(self._infs)  # It may well have done harm, and nothing shows that it has not.
            return None
        # Both are in float64, so they differ only through the overflow.
        true, wide = self._true_outputs[number].double(), self._wide_outputs[number].double()
        differs, got = (true != wide) & ~true.isnan(), y.double()
        if not differs.any():
            return None
        unit = torch.finfo(y.dtype).eps if y.is_floating_point() else 0
        astray = differs & got.isfinite() & ((true - wide).abs() > unit * wide.abs().clamp(min=1))
        if astray.any():
            self._went_astray(got[astray][0].item(), true[astray][0].item())
            return None
        if result.inf is None:
            held.ops_since_finite = 1 + min(source.ops_since_finite for source in sources)
            if held.ops_since_finite > _FAINT_OPS:
                return None
        held.infs = self._infs
        return torch.where(differs, true, got)

    def _went_astray(self, got: float, true: float) -> None:
        note = (
            f"The infinity turns finite again: at {self._place.site()}, {self._traits.name} "
            f"gives {got:.4g} for {true:.4g}."
        )
        report(self._infs)
        for cause in self._infs:
            if "finite again" not in (before := cause.finding.message):
                cause.finding = replace(cause.finding, message=f"{before} {note}".strip())

    def _event(
        self, event: str, message: str, parents: Iterable[Cause] = (), at: Tensor | None = None
    ) -> Cause:
        name, place = self._traits.name, self._place
        if place.backward and event != GIVEN:
            message = f"It is in the backward of {place.site()}. {message}".strip()
        finding = Finding(
            event, place.where, place.site(name), None, name, message, self._shown(at)
        )
        return self._chain.add(finding, parents)

    def _shown(self, at: Tensor | None) -> tuple[np.floating, ...]:
        """Each operand at the first element of `at`, if it has one there, or else at its oddest."""
        shown: list[Any] = []
        for operand in self._operands[:_OPERANDS]:
            x = operand.value
            if x is None or not (x.is_floating_point() and x.numel()):
                continue
            if at is not None and self._lines_up(x, at):
                value = x.expand(at.shape)[torch.unravel_index(_first(at), at.shape)]
            else:
                value = x.flatten()[ledger.computable(x).abs().argmax()]
            shown.append(arrays.to_numpy(value)[()])
        numbers = self._call.numbers() if self._traits.is_pointwise else []
        return (*shown, *map(np.float64, numbers))[:_OPERANDS]


def _first(mask: Tensor) -> Tensor:
    return mask.byte().argmax().cpu()


def _too_large(truth: Tensor | None, born: Tensor, dtype: torch.dtype) -> str:
    limit = torch.finfo(dtype).max
    largest = truth[born].abs().max().item() if truth is not None else limit
    if not limit < largest < math.inf:
        return ""
    name = str(dtype).removeprefix("torch.")
    return f"The result would reach {largest:.3g}, and {name} ends at {limit:.5g}."
