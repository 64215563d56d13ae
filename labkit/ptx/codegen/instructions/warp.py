"""Instructions in which the lanes of a warp work together."""

from collections.abc import Callable
from functools import partial

from labkit.ptx.codegen.formats import F32, settle_nan
from labkit.ptx.codegen.instructions.arithmetic import extreme
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.lanes import permute
from labkit.ptx.llvm.values import Value
from labkit.ptx.runtime.layout import Fault, fail


def meet(op: Operation, members: Value) -> Value:
    """The lanes that each lane works with.

    Named lanes can be absent here only if they have finished, or will reach no other collective.
    If they turn up at a barrier instead, each side waits for the other.
    """
    code, context, warp = op.code, op.context, op.context.warp
    if context.is_apart and context.sleeps:
        absent = members.freeze().lane(op.first_lane()) & context.lanes_alive() & ~op.mask
        with code.when(absent.ne(0), rarely=True):
            warp["missed"] |= absent
            warp["missed_site"], warp["missed_by"] = op.site, op.mask
            check_missed(op)
    return members & op.mask


def check_missed(op: Operation) -> None:
    warp = op.context.warp
    with op.code.when((warp["missed"] & warp["sleeping"]).ne(0), rarely=True):
        fail(op.context.worker, Fault.MISSED, thread=warp["first_thread"])


@instruction("shfl")
def shuffle(op: Operation) -> None:
    op.choice(("sync",))
    op.choice(("b32",))
    value, operand, bounds, members = op.inputs(32, 32, 32, 32)
    meet(op, members)
    lane, operand, segment = op.code.lane_ids(), operand & 31, (bounds >> 8) & 31
    first = lane & segment
    limit = first | (bounds & 31 & ~segment)
    mode = op.choice(("up", "down", "bfly", "idx"))
    source = {
        "up": lane - operand,
        "down": lane + operand,
        "bfly": lane ^ operand,
        "idx": first | (operand & ~segment),
    }[mode]
    in_range = source.compare("sge" if mode == "up" else "sle", limit)
    # What a lane that is not running gives is undefined. Here it is 0, so that runs repeat.
    offered = op.mask.as_lanes().select(value, 0)
    result, predicate = op.results_pair()
    op.write(result, permute(offered, in_range.select(source, lane)))
    op.write(predicate, in_range)


@instruction("vote")
def vote(op: Operation) -> None:
    op.choice(("sync",))
    mode = op.choice(("all", "any", "uni", "ballot"))
    op.choice(("b32",) if mode == "ballot" else ("pred",))
    opinion, members = op.inputs(1, 32)
    members = meet(op, members)
    ayes = members & opinion.ballot()
    unanimous, none = ayes.eq(members), ayes.eq(0)
    op.result({"all": unanimous, "any": ~none, "uni": unanimous | none, "ballot": ayes}[mode])


@instruction("activemask")
def active_mask(op: Operation) -> None:
    op.choice(("b32",))
    op.inputs()
    op.result(op.mask.splat())


@instruction("elect")
def elect(op: Operation) -> None:
    op.choice(("sync",))
    leader = meet(op, *op.inputs(32)).count_zeros(leading=False)
    result, predicate = op.results_pair()
    op.write(result, leader)
    op.write(predicate, leader.eq(op.code.lane_ids()))


def _fold(
    op: Operation, members: Value, start: Value, step: Callable[[Value, Value], Value]
) -> Value:
    """In each lane, `step(so far, other lane)` over the lanes that it works with."""
    total = op.code.variable(start.type, start)
    with op.code.each_lane(op.mask) as lane:
        is_member = ((members >> lane) & 1).ne(0)
        total.set(is_member.select(step(total.get(), lane), total.get()))
    return total.get()


@instruction("match")
def match(op: Operation) -> None:
    op.choice(("sync",))
    value, members = op.inputs(op.integer_type(("b32", "b64"))[0], 32)
    present = meet(op, members)

    def add_if_equal(equals: Value, lane: Value) -> Value:
        return value.eq(value.lane(lane)).select(equals | 1 << lane, equals)

    equals = _fold(op, present, members.like(0), add_if_equal)
    if op.choice(("any", "all")) == "any":
        op.result(equals)
    else:
        result, predicate = op.results_pair()
        op.write(result, equals.eq(present).select(present, 0))
        op.write(predicate, equals.eq(present))


@instruction("redux")
def reduce(op: Operation) -> None:
    op.choice(("sync",))
    type_ = op.choice(("u32", "s32", "b32", "f32"))
    name = op.choice(
        ("min", "max") if type_ == "f32" else ("add", "min", "max", "and", "or", "xor")
    )
    value, members = op.inputs(32, 32)
    if type_ == "f32" and op.flag("abs"):
        value &= F32.sign - 1
    pick = partial(extreme, is_max=name == "max", keeps_nan=type_ == "f32" and op.flag("NaN"))

    def step(total: Value, lane: Value) -> Value:
        other = value.lane(lane).splat()
        if type_ == "f32":
            return settle_nan(pick(total.as_float(), other.as_float()))
        if name in ("min", "max"):
            return (total.min if name == "min" else total.max)(other, type_ == "s32")
        return total.binary(name, other)

    # A lane's own value can be taken twice, except in these two.
    op.result(
        _fold(op, meet(op, members), value.like(0) if name in ("add", "xor") else value, step)
    )
