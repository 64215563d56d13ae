"""The machine code that takes blocks from the grid, and the plain way to run a block's warps.

A kernel is one function, run_warp(worker, warp, lanes), which starts or wakes those lanes. It
returns 1 after a fault, and otherwise 0 when each of them has finished or sleeps.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, I64, LANES, POINTER, VOID, Value
from labkit.ptx.runtime.layout import Control, Fault, Record, Warp, Worker, fail
from labkit.ptx.runtime.watchdog import define_watchdog, is_overdue, leave_on_fault, spend

ENTRY = "labkit_work"
_SHUFFLE = "labkit_shuffle_warps"
_POISON = 0xFF  # NaN in every float format, so that a read of unset memory shows
_DEFAULT_FLOAT_ENVIRONMENT = -1  # FE_DFL_ENV
_ROUNDS_IN_A_TURN = 4  # a loop with barriers in it takes several rounds to go round once


def define_grid(unit: Unit) -> None:
    define_watchdog(unit)
    _define_shuffle(unit.function(_SHUFFLE, VOID, POINTER))
    _define_take_blocks(unit.function("take_blocks", I32, POINTER, inline=False))
    code = unit.function(ENTRY, VOID, POINTER)
    worker = Record(Worker, code.arguments[0])
    worker["python_thread"] = code.call(POINTER, "PyEval_SaveThread")
    # Another library may have left this thread flushing subnormals.
    saved = code.buffer(64)
    code.call(I32, "fegetenv", saved)
    code.call(I32, "fesetenv", code.constant(POINTER, _DEFAULT_FLOAT_ENVIRONMENT))
    code.call(I32, "take_blocks", worker.pointer)
    code.call(I32, "fesetenv", saved)
    code.call(VOID, "PyEval_RestoreThread", worker["python_thread"])
    code.leave()


def warp_at(worker: Record, index: Value) -> Record:
    return Record(Warp, worker["warps"].offset(index.resize(64) * worker["warp_bytes"]))


def _order(worker: Record, turn: Value) -> Value:
    return worker.address("order").offset(turn * 8)


def _order_warps(worker: Record) -> None:
    with worker.pointer.code.count(worker["warp_count"]) as index:
        _order(worker, index).store(warp_at(worker, index).pointer)


def _define_shuffle(code: Builder) -> None:
    """Fisher and Yates's shuffle on a xorshift generator."""
    worker = Record(Worker, code.arguments[0])
    with code.count(worker["warp_count"]) as index:
        state = worker["random"]
        state ^= state << 13
        state ^= state >> 7
        worker["random"] = state = state ^ (state << 17)
        a, b = _order(worker, index), _order(worker, (state >> 32).resize(32) % (index + 1))
        held = a.load(POINTER)
        a.store(b.load(POINTER))
        b.store(held)
    code.leave()


def _define_take_blocks(code: Builder) -> None:
    worker = Record(Worker, code.arguments[0])
    counter = Record(Control, worker["control"]).address("next_block")
    blocks, chunk = worker["blocks"], worker["chunk"]

    def run_block() -> None:
        with code.when(code.call(I32, worker["run_block"], worker.pointer).ne(0), rarely=True):
            with code.when(worker["fault"].ne(0)):
                # Earlier blocks still finish, so the first fault is the same on every run.
                code.emit(I64, f"atomicrmw umax {counter}, {blocks} monotonic")
            code.leave(1)

    with code.when(worker["is_parked"].ne(0)):
        run_block()
    _order_warps(worker)
    with code.count(worker["warp_count"]) as index:
        warp, missing = (
            warp_at(worker, index),
            LANES - (worker["threads"] - index * LANES).min(LANES),
        )
        warp["first_thread"], warp["lanes"] = index * LANES, code.constant(I32, -1) >> missing
    with code.loop() as leave_if:
        first = code.emit(I64, f"atomicrmw add {counter}, {chunk} monotonic")
        leave_if(first >= blocks)
        with code.count((first + chunk).min(blocks), first) as turn:
            _enter_block(worker, turn)
            run_block()
    code.leave(0)


def _enter_block(worker: Record, turn: Value) -> None:
    code = turn.code
    worker["block"] = turn
    with code.when(worker["block_order"].ne(0), rarely=True):
        worker["block"] = worker["block_order"].offset(turn * 8).load(I64)
        _order_warps(worker)
    rest = worker["block"]
    worker["ctaid_x"], worker["ctaid_y"], worker["ctaid_z"] = rest.resize(32), 0, 0
    with code.when((worker["nctaid_y"] | worker["nctaid_z"]) > 1):
        for axis in "xyz":
            side = worker[f"nctaid_{axis}"].resize(64)
            worker[f"ctaid_{axis}"] = (rest % side).resize(32)
            rest //= side
    worker["clock"] = worker["rounds"] = worker["outgrew_s32"] = worker["outgrew_u32"] = 0
    worker["steps_before_block"] = worker["steps"]
    spend(worker, worker["block_steps"])
    with code.when(worker["copies"].ne(0)):
        worker["copies"].store(code.constant(I32, 0))
    # sinf has local memory that few inputs touch, and to fill it would take as long as the sine.
    with code.when(worker["needs_poison"].ne(0)):
        code.fill(worker["block_memory"], _POISON, worker["block_bytes"])
        worker["needs_poison"] = worker["has_shared"]


@contextmanager
def each_in_turn(worker: Record) -> Iterator[Record]:
    """One round of the block's warps. A seed shuffles them."""
    code = worker.pointer.code
    with code.when(worker["random"].ne(0), rarely=True):
        code.call(VOID, _SHUFFLE, worker.pointer)
    with code.count(worker["warp_count"]) as turn:
        yield Record(Warp, _order(worker, turn).load(POINTER))


def count_round(worker: Record) -> None:
    """A loop in which warps sleep is watched here."""
    worker["rounds"] = rounds = worker["rounds"] + 1
    spend(worker, worker["warp_count"].resize(64) * 32)
    with rounds.code.when(is_overdue(worker, rounds // _ROUNDS_IN_A_TURN), rarely=True):
        fail(worker, Fault.OVERDUE_ROUNDS, address=rounds)


def define_plain_block(code: Builder, run_warp: str, has_barriers: bool) -> None:
    """For a kernel whose warps wait only for the whole block, so each round ends at a barrier."""
    worker = Record(Worker, code.arguments[0])
    if not has_barriers:
        with each_in_turn(worker) as warp:
            leave_on_fault(code.call(I32, run_warp, worker.pointer, warp.pointer, warp["lanes"]))
        return code.leave(0)
    with code.count(worker["warp_count"]) as index:
        warp = warp_at(worker, index)
        warp["sleeping"], warp["resume"], warp["missed"] = warp["lanes"], 0, 0
    with code.loop() as leave_if:
        left = code.variable(I32, 0)
        with each_in_turn(worker) as warp, code.when((lanes := warp["sleeping"]).ne(0)):
            warp["sleeping"] = 0
            leave_on_fault(code.call(I32, run_warp, worker.pointer, warp.pointer, lanes))
            left.set(left.get() | warp["sleeping"])
        leave_if(left.get().eq(0))
        count_round(worker)
    return code.leave(0)
