"""Barriers, traps and calls out of the module. Branches are lowered with their blocks."""

from labkit.ptx.codegen.instructions import overflow, waiting  # noqa: F401  (their handlers)
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.instructions.warp import check_missed, meet
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.limits import NAMED_BARRIERS
from labkit.ptx.llvm.values import I32, LANES, Value
from labkit.ptx.runtime.host_calls import SIGNATURES
from labkit.ptx.runtime.layout import BARRIERS, Fault
from labkit.ptx.syntax.tree import Group, Symbol


@instruction("bra", "ret", "exit")
def jump(op: Operation) -> None:
    op.flag("uni")


@instruction("trap", "brkpt")
def trap(op: Operation) -> None:
    op.fail_in(op.mask, Fault.TRAP)


@instruction("bar", "barrier")
def barrier(op: Operation) -> None:
    """Tell the scheduler what the lanes wait for. `bar.vote` is the first half of bar.red."""
    op.ignore(("cta", "aligned"))
    if op.flag("warp"):
        op.choice(("sync",))
        meet(op, op.read(op.operands(1)[0], 32))  # the lanes already run in step
        return
    warp, kind = op.context.warp, op.choice(("sync", "arrive", "vote"))
    operands, limit = (
        list(op.instruction.operands),
        BARRIERS if op.flag("warpgroup") else NAMED_BARRIERS,
    )
    if kind == "vote" and operands:
        warp["votes"] += (op.predicate(operands.pop()).ballot() & op.mask).intrinsic("ctpop")
    if len(operands) not in (1, 2):
        raise op.malformed("it takes a barrier's number and, if it likes, a count of threads")
    if not op.context.is_plain:
        number, *count = (op.read(x, 32).freeze().lane(op.first_lane()) for x in operands)
        is_bad = (number >= limit) | (warp["sleeping"].ne(0) & warp["barrier"].ne(number))
        op.fail_in(is_bad.select(op.mask, 0), Fault.BAD_BARRIER)
        warp["barrier"], warp["passes"] = number, kind == "arrive"
        warp["expected"] = count[0] if count else 0
    warp["sleeping"] |= op.mask
    warp["barrier_site"] = op.site
    if op.context.may_miss:
        check_missed(op)


@instruction("tally")
def tally(op: Operation) -> None:
    """The second half of bar.red, once every warp has voted."""
    votes, voters = op.context.warp["tally"], op.context.warp["voters"]
    outcomes = {"popc": votes, "and": votes.eq(voters), "or": votes.ne(0)}
    op.choice(("u32", "pred"))
    op.inputs()
    op.result(outcomes[op.choice(outcomes)].splat())


@instruction("call")
def call_host(op: Operation) -> None:
    """Every other call has been inlined."""
    op.flag("uni")
    results, target, arguments = op.operands(3)
    assert (
        isinstance(results, Group) and isinstance(target, Symbol) and isinstance(arguments, Group)
    )
    if target.name not in SIGNATURES:
        raise op.unsupported(f"{target.name}, a function from outside this module")
    takes, gives = SIGNATURES[target.name]
    if len(arguments.items) != takes or len(results.items) > gives:
        raise op.malformed(f"its arguments do not match the parameters of {target.name}")

    def word(index: int) -> Value:
        return op.context.data_buffer.offset(index * 4 * LANES)

    for index, item in enumerate(arguments.items):
        word(index).store(op.read(item, 32))
    op.call_checked(op.context.worker["host_call"], word(0))
    for index, item in enumerate(results.items):
        op.write(item, word(index).load(I32.vector()))
