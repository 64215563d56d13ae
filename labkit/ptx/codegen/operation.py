"""One instruction, as its handler sees it: modifiers to claim, and operands to read and write.

A modifier that no handler claims is refused. Ignoring one would erase the bug under study.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from labkit.ptx.codegen.context import Context, Held, Registers
from labkit.ptx.codegen.ramps import Ramp
from labkit.ptx.codegen.special import read_special
from labkit.ptx.llvm.values import I1, I32, Value, integer, join, split
from labkit.ptx.runtime.image import immediate_bits
from labkit.ptx.runtime.layout import Fault, fail
from labkit.ptx.syntax.source import Malformed, Unsupported
from labkit.ptx.syntax.tree import (
    SINK,
    TYPE_BITS,
    Group,
    Immediate,
    Instruction,
    Negated,
    Operand,
    Register,
    Special,
    Symbol,
)


class Operation:
    detour: Any = None  # an observer's, which then takes the place of access.load and access.store

    def __init__(
        self, instruction: Instruction, context: Context, registers: Registers, block_mask: Value
    ) -> None:
        self.instruction, self.opcode = instruction, instruction.opcode
        self.context, self.code, self.registers = context, context.code, registers
        self.unclaimed = list(instruction.modifiers)
        self.guard = self.predicate(instruction.guard) if instruction.guard else None
        # The lanes that run it, as the bits of an i32.
        self.mask = block_mask if self.guard is None else block_mask & self.guard.ballot()

    @cached_property
    def site(self) -> int:
        self.context.sites.append(self.instruction)
        return len(self.context.sites) - 1

    def flag(self, modifier: str) -> bool:
        return self.option((modifier,)) is not None

    def option(self, modifiers: Collection[str]) -> str | None:
        found = next((modifier for modifier in self.unclaimed if modifier in modifiers), None)
        if found:
            self.unclaimed.remove(found)
        return found

    def choice(self, modifiers: Collection[str]) -> str:
        """Claim the first of these that is there. One must be."""
        if found := self.option(modifiers):
            return found
        if self.unclaimed:
            raise self.unsupported()
        raise self.malformed(f"it needs one of .{', .'.join(modifiers)}")

    def ignore(self, modifiers: Collection[str]) -> None:
        """Claim those that cannot change a result here, such as cache hints."""
        self.unclaimed = [modifier for modifier in self.unclaimed if modifier not in modifiers]

    def integer_type(self, types: Collection[str]) -> tuple[int, bool]:
        """Claim a type, and give its width and whether it is signed."""
        type_ = self.choice(types)
        return TYPE_BITS[type_], type_.startswith("s")

    def operands(self, count: int) -> tuple[Operand, ...]:
        if len(self.instruction.operands) != count:
            raise self.malformed(f"it takes {count} operands")
        return self.instruction.operands

    def malformed(self, reason: str) -> Malformed:
        return Malformed(self.instruction, reason)

    def unsupported(self, need: str | None = None) -> Unsupported:
        return Unsupported(self.instruction, need or self.instruction.name)

    def constant(self, bits: int, number: int) -> Value:
        return self.code.constant(integer(bits).vector(), number)

    def predicate(self, operand: Operand) -> Value:
        match operand:
            case Register(_, "pred"):
                return self.registers[operand]
            case Negated(predicate):
                return ~self.registers[predicate]
            case Immediate(value, None):
                return self.code.constant(I1.vector(), value != 0)
        raise self.malformed("an operand must be a predicate")

    def read(self, operand: Operand, bits: int) -> Value:
        """An operand's bits. A wider register is cut to size."""
        if bits == 1:
            return self.predicate(operand)
        match operand:
            case Register() if operand.bits >= bits:
                return self.registers[operand].resize(bits)
            case Immediate():
                return self.constant(bits, immediate_bits(operand, bits))
            case Symbol(name, offset) if name in self.context.addresses.symbols:
                return self.constant(bits, self.context.addresses.symbols[name] + offset)
            case Symbol(name):
                raise self.malformed(f"{name} is not declared")
            case Special(name) if operand != SINK:
                if (value := read_special(self.context, name)) is None:
                    raise self.unsupported(name)
                return value.resize(bits)
            case Group(items) if len(items) in (1, 2, 4) and bits >= 8 * len(items):
                return join([self.read(item, bits // len(items)) for item in items])
        raise self.malformed(f"an operand must be {bits} bits wide")

    def inputs(self, *widths: int) -> list[Value]:
        """Every operand after the result."""
        _, *sources = self.operands(len(widths) + 1)
        return [self.read(source, bits) for source, bits in zip(sources, widths, strict=True)]

    def result(self, value: Held, signed: bool = False) -> None:
        self.write(self.instruction.operands[0], value, signed)

    def write(self, operand: Operand, value: Held, signed: bool = False) -> None:
        """Set a register in the lanes that run. A wider register is filled by extension."""
        if not isinstance(value, Value):
            bits = (value.base if isinstance(value, Ramp) else value.number).bits
            fits = isinstance(operand, Register) and operand.bits == bits
            if isinstance(operand, Register) and fits and self.guard is None:
                self.registers[operand] = value
                return
            value = value.bits
        match operand:
            case Register() if operand.bits == value.bits or 1 < value.bits < operand.bits:
                value = value.resize(operand.bits, signed)
                if self.guard is not None:
                    value = self.guard.select(value, self.registers[operand])
                self.registers[operand] = value
            case Group(items) if len(items) in (1, 2, 4) and value.bits >= 8 * len(items):
                for item, part in zip(items, split(value, len(items)), strict=True):
                    self.write(item, part, signed)
            case _ if operand != SINK:
                wanted = "a predicate" if value.bits == 1 else f"a register of {value.bits} bits"
                raise self.malformed(f"its result needs {wanted}")

    def results_pair(self) -> tuple[Operand, Operand]:
        """The two results of `d|p`. The second may be left out."""
        match self.instruction.operands[0]:
            case Group((first, second)):
                return first, second
        return self.instruction.operands[0], SINK

    def first_lane(self, mask: Value | None = None) -> Value:
        lanes = self.mask if mask is None else mask
        return lanes.count_zeros(leading=False) & 31

    def fail_in(self, lanes: Value, fault: Fault) -> None:
        """Stop the launch if any lane of a mask is set."""
        with self.code.when(lanes.ne(0), rarely=True):
            thread = self.context.warp["first_thread"] + self.first_lane(lanes)
            fail(self.context.worker, fault, site=self.site, thread=thread)

    def call_checked(
        self, function: str | Value, *pointers: Value, mask: Value | None = None
    ) -> None:
        """Call into the runtime for the lanes that run, and stop if it faults."""
        context, site = self.context, self.code.constant(I32, self.site)
        lanes = self.mask if mask is None else mask
        arguments = (context.worker.pointer, site, context.warp["first_thread"], lanes, *pointers)
        with self.code.when(self.code.call(I32, function, *arguments).ne(0), rarely=True):
            self.code.leave(1)
