"""Emit run_warp, the function that takes one warp to its next barrier or to its end.

Each basic block has a mask of the lanes that are bound for it, and is skipped when that is empty.
A branch only moves lanes between masks. Lanes that reach a barrier, or yield, sleep while the rest
run on, and a later call wakes them. The registers that they will need live in the warp's frame.
"""

import ctypes
import math
from dataclasses import dataclass

from labkit.ptx.codegen.analysis import Analysis, head_of
from labkit.ptx.codegen.context import Context, Registers
from labkit.ptx.codegen.instructions import lower_instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.scalar import may_be_scalar
from labkit.ptx.codegen.slots import Slots, blend, stored
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.jit import Library
from labkit.ptx.llvm.target import Target
from labkit.ptx.llvm.values import I32, I64, POINTER, Value, integer
from labkit.ptx.passes.flow import Block, Loop, flatten
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import registers_derived_from
from labkit.ptx.runtime import grid, scheduler, watchdog
from labkit.ptx.runtime.addresses import AddressMap
from labkit.ptx.runtime.executable import Executable, load_runtime
from labkit.ptx.runtime.layout import Record, Warp, Worker
from labkit.ptx.syntax.tree import Instruction, Register

_RUN_WARP, _RUN_BLOCK = "run_warp", "run_block"

_SHORT = 4  # so few cheap instructions cost less to run with no lanes than to test and skip
_INLINED = 400  # up to so many instructions, the call of run_warp is a cost worth saving
# A kernel of such a length starts as an unoptimised draft. A longer one's would outgrow the stack.
_DRAFTED = range(64, 10_000)
_PATIENCE = 128  # for each instruction: the runs of a warp that take as long as optimising it
_WATCHED_TURNS = 256, 16  # how often the watchdog sees an innermost loop, and any other
_WATCHED_REGISTERS = 12


@dataclass(frozen=True)
class Lowered:
    unit: Unit
    context: Context


def compile_kernel(
    routine: Routine, addresses: AddressMap, target: Target, whole_rows: bool, runs: float
) -> Executable:
    """`runs` is about how many times a warp will run through it."""
    length = len(routine.body)
    is_draft = length in _DRAFTED and runs < _PATIENCE * length
    lowered = lower(routine, addresses, target, whole_rows, is_draft)
    work = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(
        load_runtime(grid.define_grid).address(grid.ENTRY)
    )
    library, context = Library(lowered.unit, is_draft), lowered.context
    if context.is_plain:
        entries = library.address(_RUN_BLOCK), 0
    else:
        run_block = load_runtime(scheduler.define_scheduler).address(scheduler.ENTRY)
        entries = run_block, library.address(_RUN_WARP)
    warp_bytes = context.warp_bytes + -context.warp_bytes % 64
    patience = _PATIENCE * length if is_draft else math.inf
    return Executable(
        library, work, *entries, context.sites, length, warp_bytes, context.copy_bytes, patience
    )


def lower(
    routine: Routine,
    addresses: AddressMap,
    target: Target,
    whole_rows: bool,
    is_draft: bool = False,
) -> Lowered:
    plan = Analysis(routine, whole_rows, is_draft)
    masked = {
        instruction
        for block in plan.blocks
        if (held := plan.held[block] & plan.liveness.stored(block))
        for instruction in block.instructions
        if held & plan.numbering.bits(instruction.writes())
    }
    vectors = registers_derived_from(
        routine.body, lambda i: i in masked or not may_be_scalar(i, plan.varying)
    )
    while True:
        lowering = _Lowering(plan, addresses, Unit(target), whole_rows, vectors)
        lowered = lowering.lower()
        if not (misfits := lowering.slots.misfits):
            return lowered
        writers = {i for i in routine.body if not misfits.isdisjoint(i.writes())}
        vectors |= registers_derived_from(routine.body, writers.__contains__)


class _Lowering:
    def __init__(
        self,
        plan: Analysis,
        addresses: AddressMap,
        unit: Unit,
        whole_rows: bool,
        vectors: set[Register],
    ) -> None:
        self.plan, self.blocks, self.numbering, self.unit = plan, plan.blocks, plan.numbering, unit
        inline = plan.length <= _INLINED and not plan.is_long if plan.is_plain else None
        self.code = code = unit.function(_RUN_WARP, I32, POINTER, POINTER, I32, inline=inline)
        worker, warp, waking = code.arguments
        self.context = Context(
            code,
            Record(Worker, worker),
            Record(Warp, warp),
            waking,
            addresses,
            whole_rows,
            plan.is_long,
            plan.is_plain,
            sleeps=len(plan.entries) > 1,
            may_miss=any(
                i.does(Effect.COLLECTIVE)
                for block in self.blocks
                if plan.waiting[block]
                for i in block.instructions
            ),
        )
        self.masks = {block: code.variable(I32, 0) for block in self.blocks}
        self.slots = Slots(self.context, vectors, plan.kept, plan.set_once)

    def lower(self) -> Lowered:
        plan, code = self.plan, self.code
        self._wake()
        following = plan.next_nodes()
        # Nodes are written in the order of the flow, so that a slot is set before it is read.
        flow = {block: index for index, block in enumerate(self.blocks)}
        for n, node in sorted(enumerate(plan.nodes), key=lambda item: flow[head_of(item[1])]):
            code.line(f"node{n}:")
            if plan.together and isinstance(node, Block) and node in plan.entries:
                self._emit_block(node, self.context.waking)
            else:
                self._emit([node])
            code.line(f"br label %node{following[n]}")
        code.line(f"node{len(plan.nodes)}:")
        code.leave(0)
        if plan.is_plain:
            block = self.unit.function(_RUN_BLOCK, I32, POINTER)
            grid.define_plain_block(block, _RUN_WARP, self.context.sleeps)
        return Lowered(self.unit, self.context)

    def _wake(self) -> None:
        """Go straight to where the lanes sleep. If that may be several places, set their masks."""
        plan, context, (start, *sleeps) = self.plan, self.context, self.plan.entries
        resume = context.warp["resume"] if sleeps else self.code.constant(I32, 0)
        if plan.together:
            number = {head_of(node): n for n, node in enumerate(plan.nodes)}
            cases = " ".join(f"i32 {i}, label %node{number[b]}" for i, b in enumerate(sleeps, 1))
            return self.code.line(f"switch {resume}, label %node{number[start]} [{cases}]")
        self.masks[start].set(resume.eq(0).select(context.waking, 0))
        for block in sleeps:
            place = context.reserve(block, 4)
            asleep = place.load(I32)
            self.masks[block].set(asleep & context.waking)
            place.store(asleep & ~context.waking)
        return self.code.line("br label %node0")

    def _emit(self, nodes: list[Block | Loop]) -> None:
        for node in nodes:
            if isinstance(node, Loop):
                self._emit_loop(node)
                continue
            mask = self.masks[node].get()
            self.masks[node].set(0)
            if self._is_cheap(node):
                self._emit_block(node, mask)
            else:
                with self.code.when(mask.ne(0)):
                    self._emit_block(node, mask)

    def _emit_loop(self, loop: Loop) -> None:
        code, context, plan = self.code, self.context, self.plan
        own = [node for node in loop.body if isinstance(node, Block)]
        live = plan.liveness.live_in[loop.head]
        controls = plan.controls[loop.head]
        state = [r for r in controls or () if self.numbering.bits([r]) & live]
        is_provable = controls is not None and len(state) <= _WATCHED_REGISTERS
        size = 4 + sum(4 * register.bits for register in state) if is_provable else 0
        buffer, turns = code.buffer(2 * size + 4), code.variable(I64, 0)
        buffer.offset(size).store(code.constant(I32, 0))  # no lanes, so unlike any real state
        with code.loop() as leave_if:
            self._emit(loop.body)
            mask = self.masks[loop.head].get()
            leave_if(mask.eq(0))
            context.worker["steps"] += sum(len(block.instructions) + 1 for block in own)
            turns.set(turns.get() + 1)
            period = _WATCHED_TURNS[len(own) < len(loop.body)]
            with code.when((turns.get() % period).eq(0), rarely=True):
                if is_provable:
                    self._write_state(buffer, mask, state)
                context.sites.append(_place_of(loop))
                site = code.constant(I32, len(context.sites) - 1)
                thread = context.warp["first_thread"] + mask.count_zeros(leading=False)
                arguments = site, thread, turns.get(), buffer, code.constant(I64, size)
                watchdog.leave_on_fault(
                    code.call(I32, watchdog.TURN, context.worker.pointer, *arguments)
                )

    def _write_state(self, buffer: Value, mask: Value, state: list[Register]) -> None:
        buffer.store(mask)
        registers, offset = Registers(self.slots.load), 4
        for register in state:
            value = stored(registers[register].freeze())
            buffer.offset(offset).store(blend(mask, value, value.like(0)))
            offset += 4 * register.bits

    def _is_cheap(self, block: Block) -> bool:
        """With no lanes it must change nothing, so all that it stores must be under the mask."""
        return (
            len(block.instructions) <= _SHORT
            and block not in self.plan.entries
            and not self.plan.liveness.stored(block) & ~self.plan.held[block]
            and all(instruction.does(Effect.CHEAP) for instruction in block.instructions)
        )

    def _emit_block(self, block: Block, mask: Value) -> None:
        plan, registers = self.plan, Registers(self.slots.load)
        if block is self.blocks[0]:
            # A register that is read before it is set holds 0, so that runs repeat.
            for register in self.numbering.registers(plan.liveness.live_in[block]):
                registers[register] = self.code.constant(integer(register.bits).vector(), 0)
        self.context.is_apart = bool(plan.waiting[block])
        for instruction in block.instructions:
            lower_instruction(Operation(instruction, self.context, registers, mask))
        written = self.numbering.bits(registers.written)
        for register in self.numbering.registers(written & plan.liveness.live_out[block]):
            is_held = self.numbering.bits([register]) & plan.held[block]
            self.slots.store(register, registers, only_in=mask if is_held else None)
        self._send_on(block, registers, mask)

    def _send_on(self, block: Block, registers: Registers, mask: Value) -> None:
        if block.sleeps:
            self.context.warp["resume"] = self.plan.entries.index(block.successors[0])
            if not self.plan.together:
                place = self.context.reserve(block.successors[0], 4)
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


def _place_of(loop: Loop) -> Instruction:
    """The jump that stands for a loop in messages: its last way out, if it has any."""
    blocks = dict.fromkeys(flatten(loop.body))
    leaving = [block for block in blocks if any(e.target not in blocks for e in block.exits)]
    return [jump for block in leaving or blocks for jump in block.jumps][-1]
