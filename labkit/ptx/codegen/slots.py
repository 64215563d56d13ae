"""Where registers wait between blocks.

That is a stack slot, which LLVM turns into its own registers, or if they outlast a sleep the frame.
"""

from collections.abc import Callable
from functools import partial

from labkit.ptx.codegen.context import Context, Registers
from labkit.ptx.codegen.ramps import Ramp
from labkit.ptx.llvm.values import I32, Type, Value, Variable, integer
from labkit.ptx.syntax.tree import Register


def stored_type(register: Register) -> Type:
    """Between blocks a predicate is one i32: LLVM handles vectors of i1 poorly there."""
    return I32 if register.type == "pred" else integer(register.bits).vector()


def stored(value: Value) -> Value:
    return value.ballot() if value.bits == 1 else value


def unstored(value: Value) -> Value:
    return value if value.type.lanes else value.as_lanes()


def blend(mask: Value, new: Value, old: Value) -> Value:
    return mask.as_lanes().select(new, old) if new.type.lanes else (new & mask) | (old & ~mask)


class _InFrame:
    """Like a Variable, but it outlasts the call."""

    def __init__(self, context: Context, type_: Type) -> None:
        self.context, self.type = context, type_

    @property
    def pointer(self) -> Value:
        return self.context.reserve(self, self.type.bits * max(self.type.lanes, 1) // 8)

    def get(self) -> Value:
        return self.pointer.load(self.type)

    def set(self, value: Value) -> None:
        self.pointer.store(value)


_Cell = Variable | _InFrame


class _RampSlot:
    def __init__(self, model: Ramp, cell: Callable[[Type], _Cell], is_set_once: bool) -> None:
        self.step, self.jump, self.clear = model.step, model.jump, model.clear * is_set_once
        self.base, self.last = cell(model.base.type), cell(I32)

    def get(self) -> Ramp:
        last = self.last.get() if self.jump else None
        return Ramp(self.base.get(), self.step, self.jump, last, self.clear)

    def set(self, ramp: Ramp) -> None:
        self.base.set(ramp.base)
        if self.jump:
            self.last.set(ramp.last_even_lane)


class Slots:
    """A register whose first value is a ramp gets a scalar slot, unless it is among `vectors`.

    If a later value does not fit there, the register joins `misfits`, and lowering starts again.
    """

    def __init__(
        self, context: Context, vectors: set[Register], kept: set[Register], set_once: set[Register]
    ) -> None:
        self._set_once = set_once
        self._context, self._vectors, self._kept = context, vectors, kept
        self._slots: dict[Register, _Cell | _RampSlot] = {}
        self.misfits: set[Register] = set()

    def _cell(self, register: Register, type_: Type) -> _Cell:
        context = self._context
        return _InFrame(context, type_) if register in self._kept else context.code.variable(type_)

    def _slot(self, register: Register) -> _Cell | _RampSlot:
        if register not in self._slots:
            self._slots[register] = self._cell(register, stored_type(register))
        return self._slots[register]

    def load(self, register: Register) -> Value | Ramp:
        value = self._slot(register).get()
        return value if isinstance(value, Ramp) else unstored(value)

    def store(self, register: Register, registers: Registers, only_in: Value | None) -> None:
        """`only_in` is a mask, when the other lanes must keep what they have."""
        held = registers.held(register)
        ramp = held if isinstance(held, Ramp) and only_in is None else None
        if ramp and register not in self._slots and register not in self._vectors:
            self._slots[register] = _RampSlot(
                ramp, partial(self._cell, register), register in self._set_once
            )
        slot = self._slot(register)
        if not isinstance(slot, _RampSlot):
            value = stored(registers[register])
            slot.set(value if only_in is None else blend(only_in, value, slot.get()))
        elif ramp and ramp.step == slot.step and ramp.jump in (0, slot.jump):
            slot.set(ramp if ramp.jump else Ramp(ramp.base, ramp.step))
        else:
            self.misfits.add(register)
