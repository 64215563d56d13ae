"""How an observer hangs on the lowering: it puts probes between a kernel's instructions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from labkit.ptx.codegen.access import Place
from labkit.ptx.codegen.context import Registers
from labkit.ptx.codegen.instructions import lower_instruction
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I32, LANES, VOID, Value
from labkit.ptx.passes.fusion import literal_registers
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.meanings import copying
from labkit.ptx.passes.recursion import callee_of
from labkit.ptx.syntax.tree import Address, Group, Instruction, Register

Emit = Callable[[Operation], None]


@dataclass(frozen=True, eq=False)
class Probe(Instruction):
    """It reads registers and sets none. Every lane of its block runs it, whatever guards say."""

    emit: Emit = print


@instruction("probe")
def _lower_probe(op: Operation) -> None:
    assert isinstance(op.instruction, Probe)
    op.instruction.emit(op)


def probe(at: Instruction, emit: Emit, reads: Iterable[Register] | None = None) -> Probe:
    """`emit` may use the registers in `reads`: by default, those that `at` reads."""
    operands = (Group(()), Group(tuple(at.reads() if reads is None else reads)))
    return Probe("probe", (), operands, None, at.text, at.line, at.location, emit=emit)


def touches_memory(instruction: Instruction) -> bool:
    """Whether it loads or stores where a kernel can write."""
    accesses = instruction.does(Effect.LOAD, Effect.STORE, Effect.ATOMIC)
    is_copy = instruction.does(Effect.TRANSFER)
    return accesses and not is_copy and instruction.space not in ("param", "const")


class Plan:
    """What one kind of observer adds to one kernel."""

    def __init__(self, routine: Routine) -> None:
        self.body, self.literals = routine.body, literal_registers(routine.body)
        located = (i for i in self.body if i.location)
        self.heading = next(located, self.body[0] if self.body else Instruction("probe"))
        self.start: list[Instruction] = []
        self.before: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.after: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.instead: dict[Instruction, Instruction] = {}

    @staticmethod
    def define(unit: Unit) -> None:
        """Write the functions that the probes call. They are the same for every kernel."""
        raise NotImplementedError

    def around(
        self,
        i: Instruction,
        emit: Callable[[Operation, Operation], None],
        reads: Iterable[Register] | None = None,
    ) -> None:
        """One probe that sees the registers as they were before an instruction, and as they are."""
        reads, writes = list(i.reads() if reads is None else reads), i.writes()
        saved = {r: Register(f"{r.name} before", r.type) for r in reads if r in writes}
        self.before[i] += [replace(copying(i, new, old), guard=None) for old, new in saved.items()]

        def emit_both(op: Operation) -> None:
            earlier = Registers(lambda register: op.registers.held(saved.get(register, register)))
            emit(Operation(op.instruction, op.context, earlier, op.mask), op)

        self.after[i].append(probe(i, emit_both, [*reads, *saved.values(), *writes]))

    def on_malloc(self, i: Instruction, emit: Callable[[Operation, Value, Value], None]) -> None:
        """If this is a call of malloc, `emit` gets pointers to the lanes' addresses and sizes."""
        if callee_of(i) != "malloc" or not i.writes():
            return
        result, _, size = i.operands

        def allocated(before: Operation, op: Operation) -> None:
            addresses, sizes = op.context.address_buffer, op.context.scratch(16 * LANES)
            addresses.store(op.read(result, 64))
            sizes.store(before.read(size, 64))
            emit(op, addresses, sizes)

        self.around(i, allocated)


def instrument(routine: Routine, plans: list[Plan]) -> Routine:
    """Each plan was made of the kernel alone, so no observer sees another's probes."""
    body = [added for plan in plans for added in plan.start]
    for original in routine.body:
        body += [added for plan in plans for added in plan.before.get(original, ())]
        body.append(next((p.instead[original] for p in plans if original in p.instead), original))
        body += [added for plan in plans for added in plan.after.get(original, ())]
    return replace(routine, body=body)


class Detour(NamedTuple):
    """What takes the place of a handler's loads and stores."""

    load: Callable[[Operation, Place, int, int, Value], Value]
    store: Callable[[Operation, Place, Value, Value], None]


def lanes_running(op: Operation, subject: Instruction) -> Value:
    """The lanes of a probe for which an instruction's guard holds."""
    return op.mask & op.predicate(subject.guard).ballot() if subject.guard else op.mask


def replay(
    op: Operation,
    subject: Instruction,
    given: Mapping[Register, Value] | None = None,
    detour: Detour | None = None,
) -> Registers:
    """Lower an instruction once more, to learn from its handler. No real register changes."""
    values = given or {}
    registers = Registers(lambda r: values[r] if r in values else op.registers.held(r))
    again = Operation(
        replace(subject, guard=None), op.context, registers, lanes_running(op, subject)
    )
    again.detour = detour
    lower_instruction(again)
    return registers


def address_in(subject: Instruction) -> Address:
    return next(operand for operand in subject.operands if isinstance(operand, Address))


def in_memory(op: Operation, place: Place) -> Value:
    """A pointer to the lanes' generic addresses."""
    op.context.address_buffer.store(place.spread())
    return op.context.address_buffer


def call(op: Operation, function: str, *arguments: Value | int) -> None:
    """Call function(worker, the warp's first thread, arguments...). It never faults."""
    values = (x if isinstance(x, Value) else op.code.constant(I32, x) for x in arguments)
    context = op.context
    op.code.call(VOID, function, context.worker.pointer, context.warp["first_thread"], *values)
