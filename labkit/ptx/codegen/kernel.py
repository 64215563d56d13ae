"""Emit run_warp, the function that takes one warp to its next barrier or to its end.

Each basic block has a mask of the lanes that are bound for it, and is skipped when that is empty.
A branch only moves lanes between masks. Lanes that reach a barrier sleep in the warp's frame, with
the registers that they will need, while the others run on. The next call wakes them.
"""

import ctypes
from dataclasses import dataclass

from labkit.ptx.codegen.context import Context, Held, Registers
from labkit.ptx.codegen.instructions import lower_instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.scalar import may_be_scalar
from labkit.ptx.codegen.slots import Slots, blend, stored, stored_type, unstored
from labkit.ptx.codegen.special import varies_by_lane
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.jit import Library
from labkit.ptx.llvm.target import Target
from labkit.ptx.llvm.values import I32, POINTER, Value, integer
from labkit.ptx.passes.branches import is_barrier
from labkit.ptx.passes.flow import Block, Loop, build_blocks, schedule
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import (
    Liveness,
    Numbering,
    held_by_waiting_lanes,
    registers_derived_from,
)
from labkit.ptx.runtime import scheduler
from labkit.ptx.runtime.addresses import AddressMap
from labkit.ptx.runtime.executable import Executable, load_runtime
from labkit.ptx.runtime.layout import Record, Warp, Worker, stop_if_asked
from labkit.ptx.runtime.transfers import TRANSFERS
from labkit.ptx.syntax.tree import Group, Instruction, Register, Special, leaves

ENTRY = "run_warp"

# A short block of these costs less to run with no lanes than to test and skip.
_CHEAP = {"mov", "add", "sub", "mul", "fma", "neg", "abs", "and", "or", "xor", "setp", "selp"}
_SHORT = 4


@dataclass(frozen=True)
class Lowered:
    unit: Unit
    context: Context


def compile_kernel(
    routine: Routine, addresses: AddressMap, target: Target, whole_rows: bool
) -> Executable:
    lowered = lower(routine, addresses, target, whole_rows)
    for name in lowered.unit.declarations.keys() & TRANSFERS.keys():
        load_runtime(TRANSFERS[name])
    runtime = load_runtime(scheduler.define_scheduler)
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(runtime.address(scheduler.ENTRY))
    library, context = Library(lowered.unit), lowered.context
    warp_bytes = context.warp_bytes + -context.warp_bytes % 64
    return Executable(
        library, library.address(ENTRY), work, context.sites, warp_bytes, context.copy_bytes
    )


def lower(routine: Routine, addresses: AddressMap, target: Target, whole_rows: bool) -> Lowered:
    plan = _Plan(routine)
    vectors = registers_derived_from(routine.body, lambda i: not may_be_scalar(i))
    while True:
        lowering = _Lowering(plan, addresses, Unit(target), whole_rows, vectors)
        lowered = lowering.lower()
        if not (misfits := lowering.slots.misfits):
            return lowered
        writers = {i for i in routine.body if not misfits.isdisjoint(i.writes())}
        vectors |= registers_derived_from(routine.body, writers.__contains__)


def _starts_to_vary(instruction: Instruction) -> bool:
    specials = (x.name for x in leaves(Group(instruction.sources)) if isinstance(x, Special))
    is_private = instruction.opcode in ("atom", "call") or "local" in instruction.modifiers
    return is_private or any(map(varies_by_lane, specials))


class _Plan:
    """The analyses, which hold however often the kernel is lowered."""

    def __init__(self, routine: Routine) -> None:
        self.varying = registers_derived_from(routine.body, _starts_to_vary)
        self.blocks = build_blocks(routine.body, sleeps=is_barrier)
        self.nodes = schedule(self.blocks)
        self.numbering = Numbering()
        self.overall = Liveness(self.blocks, self.numbering)
        self.awake = Liveness(self.blocks, self.numbering, past_barriers=False)
        self.held = held_by_waiting_lanes(self.nodes, self.awake)


class _Lowering:
    def __init__(
        self,
        plan: _Plan,
        addresses: AddressMap,
        unit: Unit,
        whole_rows: bool,
        vectors: set[Register],
    ) -> None:
        self.plan, self.blocks, self.numbering, self.unit = plan, plan.blocks, plan.numbering, unit
        self.code = code = unit.function(ENTRY, I32, POINTER, POINTER)
        worker, warp = Record(Worker, code.arguments[0]), Record(Warp, code.arguments[1])
        self.context = Context(code, worker, warp, addresses, whole_rows, plan.varying)
        self.masks = {block: code.variable(I32, 0) for block in self.blocks}
        self.slots = Slots(code, vectors)
        self.kept = 0  # the registers that outlast some barrier
        wakers = [block.successors[0] for block in self.blocks if block.sleeps]
        for block in wakers:
            self.kept |= self.plan.overall.live_in[block]
        self.sleepers = {block: self.context.reserve(block, 4) for block in wakers}

    def _in_frame(self, register: Register) -> Value:
        type_ = stored_type(register)
        return self.context.reserve(register, type_.bits * max(type_.lanes, 1) // 8)

    def lower(self) -> Lowered:
        self.masks[self.blocks[0]].set(self.context.warp["starting"])
        for block, place in self.sleepers.items():
            self.masks[block].set(place.load(I32))
            place.store(self.code.constant(I32, 0))
        self._emit(self.plan.nodes)
        self.code.leave(0)
        return Lowered(self.unit, self.context)

    def _emit(self, nodes: list[Block | Loop]) -> None:
        for node in nodes:
            if isinstance(node, Loop):
                with self.code.loop() as leave_if:
                    self._emit(node.body)
                    leave_if(self.masks[node.head].get().eq(0))
                    stop_if_asked(self.context.worker)
                continue
            mask = self.masks[node].get()
            self.masks[node].set(0)
            if self._is_cheap(node):
                self._emit_block(node, mask)
            else:
                with self.code.when(mask.ne(0)):
                    self._emit_block(node, mask)

    def _is_cheap(self, block: Block) -> bool:
        is_entry = block is self.blocks[0] or block in self.sleepers
        is_short = len(block.instructions) <= _SHORT
        are_cheap = (i.opcode in _CHEAP and "f64" not in i.modifiers for i in block.instructions)
        return is_short and not is_entry and all(are_cheap)

    def _emit_block(self, block: Block, mask: Value) -> None:
        def load(register: Register) -> Held:
            if block in self.sleepers:
                return unstored(self._in_frame(register).load(stored_type(register)))
            return self.slots.load(register)

        registers = Registers(load)
        if block is self.blocks[0]:
            # A register that is read before it is set holds 0, so that runs repeat.
            for register in self.numbering.registers(self.plan.overall.live_in[block]):
                registers[register] = self.code.constant(integer(register.bits).vector(), 0)
        for instruction in block.instructions:
            lower_instruction(Operation(instruction, self.context, registers, mask))
        self._save(block, registers, mask)
        self._send_on(block, registers, mask)

    def _save(self, block: Block, registers: Registers, mask: Value) -> None:
        written = self.numbering.bits(registers.written)
        for register in self.numbering.registers(
            written & self.kept & self.plan.overall.live_out[block]
        ):
            place, value = self._in_frame(register), stored(registers[register])
            place.store(blend(mask, value, place.load(value.type)))
        fresh = -1 if block in self.sleepers else written
        for register in self.numbering.registers(fresh & self.plan.awake.live_out[block]):
            is_held = self.numbering.bits([register]) & self.plan.held[block]
            self.slots.store(register, registers, only_in=mask if is_held else None)

    def _send_on(self, block: Block, registers: Registers, mask: Value) -> None:
        if block.sleeps:
            place = self.sleepers[block.successors[0]]
            place.store(place.load(I32) | mask)
            return
        for jump, target in block.exits:
            taken = mask
            if jump:
                op = Operation(jump, self.context, registers, mask)
                lower_instruction(op)
                taken = op.mask
            if target:
                self.masks[target].set(self.masks[target].get() | taken)
            mask ^= taken
