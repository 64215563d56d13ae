"""The operations on an mbarrier. A loop that waits for one yields, as any that polls does."""

from labkit.ptx.codegen.instructions.copies import addresses, request, use_queue
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.values import I32, I64
from labkit.ptx.runtime import mbarriers
from labkit.ptx.runtime.copies import Request


@instruction("mbarrier")
def mbarrier(op: Operation) -> None:
    i, words = op.instruction, op.instruction.modifiers
    op.ignore(words)  # the grammar has checked them
    if not i.does(Effect.MBARRIER):
        return op.result((op.inputs(64)[0] & mbarriers.COUNT_LIMIT - 1).resize(32))
    use_queue(op, mbarriers.define_mbarriers)
    address, *more = i.sources
    barrier, is_token = (
        addresses(op, address, i.space),
        i.does(Effect.WAIT) and "parity" not in words,
    )
    number = op.read(more[0], 64 if is_token else 32) if more else op.constant(32, 1)
    if i.does(Effect.RESET):
        asked = request(op, barrier=barrier, value=number.resize(64))
        return op.call_checked(mbarriers.INIT, asked, op.code.constant(I32, "inval" in words))
    if i.does(Effect.WAIT):
        parity = number >> mbarriers.PHASE_BIT if is_token else number.resize(64) & 1
        asked = request(op, barrier=barrier, value=parity)
        op.call_checked(mbarriers.TEST, asked)
    else:
        count, awaited = number.resize(64), number.like(0)
        if "expect_tx" in words or "complete_tx" in words:
            count = count.like(i.has_result)
            awaited = -number if "complete_tx" in words else number
        asked = request(op, barrier=barrier, value=count, awaited=awaited)
        op.call_checked(mbarriers.ARRIVE, asked, op.code.constant(I32, "arrive_drop" in words))
    if i.has_result:
        answer = asked.offset(Request.value.offset).load(I64.vector())
        op.result(answer.ne(0) if i.does(Effect.WAIT) else answer)
    return None
