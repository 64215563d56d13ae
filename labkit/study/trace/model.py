"""Follow torch's ops, forward and backward, and the kernels that are launched between them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from labkit import arrays
from labkit.display.trace import Coverage
from labkit.ptx.observers.tracing import Traced
from labkit.study.trace import ledger
from labkit.study.trace.calls import Call, is_readable, traits_of
from labkit.study.trace.chain import Cause, Chain, report
from labkit.study.trace.ledger import NO_CAUSES, Causes, Held, Ledger
from labkit.study.trace.magnitudes import Magnitudes
from labkit.study.trace.places import Place, Places
from labkit.study.trace.rules import MASK, Operand, Step

_KEPT_SIZE = 2**16  # of a finite operand that an op overwrites, and that an event would show
_Keys = torch._C.DispatchKey


class Follower(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, chain: Chain, magnitudes: Magnitudes, coverage: Coverage) -> None:
        super().__init__()
        self._chain, self._magnitudes, self._coverage = chain, magnitudes, coverage
        self._ledger = Ledger()
        self._places = Places(self._magnitudes.called, self._returned)
        self._launches = 0

    @contextmanager
    def following(self) -> Iterator[None]:
        try:
            with self._places.following_modules(), self:
                yield
        finally:
            self._ledger = Ledger()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch._ops.HigherOrderOperator):
            self._coverage.unread[op.name()] = None
            return op(*args, **kwargs)
        if torch.is_inference_mode_enabled() and _is_composite(op):
            with self:  # Elsewhere autograd has already taken it apart.
                return op._op_dk(_Keys.CompositeImplicitAutograd, *args, **kwargs)
        call, place = Call(op, traits_of(op), args, kwargs), self._places.here()
        if call.traits.is_view:
            return op(*args, **kwargs)
        read, written = call.read(), call.written()
        if not all(map(is_readable, (*read, *written))):
            self._coverage.unread[call.traits.name] = None
            return op(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            operands = {id(x): self._operand(x, written) for x in read}
        launches = self._launches
        result = op(*args, **kwargs)
        self._coverage.ops += 1
        self._coverage.backward_ops += place.backward
        if launches == self._launches:  # or else it is a wrapper, whose kernels speak for it
            with torch._C.DisableTorchFunction():
                for part, its_result in call.by_tensor(result):
                    own = [operands[id(x)] for x in (read if part is call else part.read())]
                    self._examine(part, own, its_result, place)
        return result

    def _operand(self, x: Tensor, written: list[Tensor]) -> Operand:
        held = self._ledger.of(x)
        if not any(x is y for y in written):
            return Operand(x, held, x)
        return Operand(x, held, x.clone() if held or x.numel() <= _KEPT_SIZE else None)

    def _examine(self, call: Call, operands: list[Operand], result: Any, place: Place) -> None:
        outputs = [y for y in call.outputs(result) if is_readable(y)]
        if call.traits.is_blank:
            for y in filter(ledger.has_numbers, outputs):
                self._ledger.put_blank(y)
            return
        ranges = [ledger.extremes(y) if ledger.has_numbers(y) else (0.0, 0.0) for y in outputs]
        is_finite = [math.isfinite(low) and math.isfinite(high) for low, high in ranges]
        if isinstance(result, tuple) and not place.backward and any(is_finite[:1]):
            # The rest is saved for backward, and may hold -inf or garbage by design.
            for y, is_plain in zip(outputs[1:], is_finite[1:], strict=True):
                self._settle(y, None if is_plain else Held())
            outputs, ranges, is_finite = outputs[:1], ranges[:1], is_finite[:1]
        owed: list[Held | None] = [None] * len(outputs)
        if not all(is_finite) or any(x.held for x in operands):
            owed = Step(self._chain, call, operands, place).owed(outputs)
        for y, held, (low, high) in zip(outputs, owed, ranges, strict=True):
            self._settle(y, held, is_reset="zero" in call.traits.name)
            if y.is_floating_point() and y.numel():
                self._measure((place, call.traits.name, y.dtype), low, high, held)

    def _settle(self, y: Tensor, new: Held | None, is_reset: bool = False) -> None:
        """Record what `y` now holds, beside what the rest of its storage does."""
        old = self._ledger.known(y)
        if old and not ledger.fills_storage(y):
            new = _merged(old, new, y)
        elif old is None and not ledger.fills_storage(y):
            new = new or self._ledger.of(y)
        if old and not is_reset:  # To zero a gradient does not show that its NaN was harmless.
            old.use()
        is_faint = new and new.ops_since_finite
        self._ledger.put(y, new.await_use() if new and not is_faint else new)

    def _measure(self, key: tuple[Any, ...], low: float, high: float, held: Held | None) -> None:
        limit = torch.finfo(key[-1]).max
        sizes = [abs(end) for end in (low, high) if -MASK * limit < end < math.inf]
        causes = held.nans | held.infs if held and not math.isfinite(high - low) else NO_CAUSES
        special = math.nan if math.isnan(high) else math.inf
        self._magnitudes.add(key, limit, max(sizes, default=0.0), special, causes)

    def _returned(self, output: Any) -> None:
        """A NaN that a model returns matters, even if the loss never looks at it."""
        for y in tree_leaves(output):
            if isinstance(y, Tensor) and is_readable(y) and (held := self._ledger.known(y)):
                with _disable_current_modes(), torch._C.DisableTorchFunction():
                    if ledger.has_numbers(y) and math.isnan(ledger.extremes(y.detach())[0]):
                        report(held.nans)

    def launched(self, launch: Traced) -> None:
        """Join a kernel's events to those of the tensors that it was given."""
        self._launches += 1
        place = self._places.here()
        arguments = [(x, self._ledger.behind(x)) for x in launch.read]
        nans = NO_CAUSES.union(*(held.nans for _, held in arguments if held))
        infs = NO_CAUSES.union(*(held.infs for _, held in arguments if held))
        for finding in launch.findings:
            if place.backward:
                note = f"It is in the backward of {place.site()}. {finding.message}"
                finding = replace(finding, message=note.strip())
            self._chain.add(finding, {"nan_lost": nans, "nan_born": infs}.get(finding.event, ()))
        inputs, is_passed_on = [], False
        for array, before in arguments:
            own = list(map(self._chain.cause, launch.findings_in(array)))
            is_special = arrays.is_float(array.dtype) and not np.isfinite(array).all()
            if is_special and before and before.garbage is False and not own:
                inputs.append((array, before))
                continue
            if before:
                before.use()
            self._ledger.rewritten(array, _left_in(array, own, nans, infs) if is_special else None)
            is_passed_on |= is_special
        # Whether a kernel was right to make a NaN or +inf finite is not known. A mask's -inf it is.
        for array, before in inputs:
            if is_passed_on or (array < math.inf).all():
                before.use()


def _is_composite(op: Any) -> bool:
    has = op.has_kernel_for_dispatch_key
    return has(_Keys.CompositeImplicitAutograd) and not (has(_Keys.CPU) or has(_Keys.CUDA))


def _merged(old: Held, new: Held | None, y: Tensor) -> Held | None:
    """`y` is part of a storage."""
    new = new or Held()
    if old.garbage is not False:
        new.itemsize, length = y.element_size(), ledger.length_of_storage(y)
        unwritten = old.garbage_of(ledger.whole(y))
        assert unwritten is not None
        garbage = unwritten.contiguous() if old.garbage is True else unwritten
        ledger.laid_like(garbage.view(length), y).fill_(False)
        new.garbage = garbage if garbage.any() else False
    elif not (old.swayed or new.infs or new.swayed) and ledger.is_all_finite(y):
        return None
    causes = {name: getattr(old, name) | getattr(new, name) for name in ("nans", "infs", "swayed")}
    return replace(new, is_new=old.is_new, **causes)


def _left_in(array: np.ndarray, own: list[Cause], nans: Causes, infs: Causes) -> Held:
    """What an array owes to the events of a kernel's inputs, and to the kernel's own."""
    held = Held(
        nans=nans if np.isnan(array).any() else NO_CAUSES,
        infs=infs if np.isinf(array).any() else NO_CAUSES,
    ).await_use()
    overflows = NO_CAUSES
    for cause in own:
        if cause.finding.event == "inf_born" and "finite again" not in cause.finding.message:
            overflows |= {cause}
        elif cause.finding.event == "nan_born":
            held.nans |= {cause}
            cause.parents |= overflows
        cause.left_to_torch = False
    held.infs |= overflows
    return held
