"""The pseudo-instructions with which lanes wait. passes/waiting.py says what each means."""

from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.slots import blend, stored
from labkit.ptx.llvm.builder import outlined
from labkit.ptx.llvm.values import I32, Value
from labkit.ptx.passes.divergence import YIELD
from labkit.ptx.passes.waiting import ABSENT, PROCEED, SPIN, STALLED, WAITS

_BUSY_TURNS = 256  # after so many, even lanes that are not idle yield


def _set_idle(op: Operation, idle: Value) -> None:
    """Of the lanes that run, these are idle and the rest are not."""
    worker, warp = op.context.worker, op.context.warp
    worker["progress"] |= op.mask & ~idle
    warp["idle"] = (warp["idle"] & ~op.mask) | idle


@instruction(YIELD)
def yield_(op: Operation) -> None:
    op.context.warp["yielded"] |= op.mask


@instruction(WAITS)
def note_place(op: Operation) -> None:
    op.flag("lanes")
    places = op.context.warp.address("places")
    places.store(blend(op.mask, op.constant(32, op.site), places.load(I32.vector())))


@instruction(PROCEED)
def proceed(op: Operation) -> None:
    _set_idle(op, op.mask.like(0))


@instruction(SPIN)
def spin(op: Operation) -> None:
    changed = op.mask.like(0)
    for register in op.instruction.reads():
        now = stored(op.registers[register].freeze())
        place = op.context.reserve(
            (op.instruction, register), now.bits * max(now.type.lanes, 1) // 8
        )
        before = place.load(now.type)
        changed |= now.ne(before).ballot() if now.type.lanes else now ^ before
        place.store(blend(op.mask, now, before))
    _set_idle(op, (changed & op.mask).eq(0).select(op.mask, 0))
    op.context.warp["spins"] += 1


@instruction(STALLED)
def stalled(op: Operation) -> None:
    op.choice(("pred",))
    warp = op.context.warp
    should_yield = (warp["idle"] & op.mask).ne(0) | (warp["spins"] % _BUSY_TURNS).eq(0)
    op.result(should_yield.resize(32, signed=True).as_lanes())


@instruction(ABSENT)
def absent(op: Operation) -> None:
    code, (members,) = op.code, op.inputs(32)
    alive, short = op.context.lanes_alive(), code.variable(I32, 0)
    again = op.flag("again")  # lanes from different places may then have different masks
    with code.when(op.mask.ne(alive) | again, rarely=not again):
        short.set(_missing_a_member(members, op.mask, alive))
    if again:
        _set_idle(op, short.get())
    op.result(short.get().as_lanes())


@outlined
def _missing_a_member(members: Value, here: Value, alive: Value) -> Value:
    """The lanes that name one which has not finished, and is not here with the same mask."""
    code, members = members.code, members.freeze()
    short, left = code.variable(I32, 0), code.variable(I32, here)
    with code.loop() as leave_if:
        leave_if(left.get().eq(0))
        named = members.lane(left.get().count_zeros(leading=False))
        group = members.eq(named).ballot() & here
        short.set(short.get() | (named & alive & ~group).ne(0).select(group, 0))
        left.set(left.get() & ~group)
    return short.get()
