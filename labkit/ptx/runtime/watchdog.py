"""The machine code that stops a kernel: on Ctrl-C, and where asked, when a loop does not end."""

from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I32, I64, POINTER, VOID, Value
from labkit.ptx.runtime.layout import Control, Fault, Record, Worker, fail

LISTEN, TURN = "labkit_listen", "labkit_turn"
_STEPS_BETWEEN_LISTENING = 2**20  # some milliseconds


def define_watchdog(unit: Unit) -> None:
    _define_listen(Record(Worker, unit.function(LISTEN, I32, POINTER).arguments[0]))
    _define_turn(*unit.function(TURN, I32, POINTER, I32, I32, I64, POINTER, I64).arguments)


def spend(worker: Record, steps: Value | int) -> None:
    """Count warp instructions, and now and then leave the present function if asked to stop."""
    code = worker.pointer.code
    worker["steps"] = spent = worker["steps"] + steps
    with code.when(spent >= worker["next_listen"], rarely=True):
        leave_on_fault(code.call(I32, LISTEN, worker.pointer))


def leave_on_fault(result: Value) -> None:
    with result.code.when(result.ne(0), rarely=True):
        result.code.leave(1)


def is_overdue(worker: Record, turns: Value) -> Value:
    """Whether a loop has gone round more often than the data explains, and for long."""
    spent = worker["steps"] - worker["steps_before_block"]
    return worker["max_steps"].ne(0) & (turns > worker["max_turns"]) & (spent > worker["max_steps"])


def _define_listen(worker: Record) -> None:
    code = worker.pointer.code
    worker["next_listen"] = worker["steps"] + _STEPS_BETWEEN_LISTENING
    stop = Record(Control, worker["control"]).address("stop").load(I32, volatile=True)
    with code.when(stop.ne(0)):
        fail(worker, Fault.STOPPED)
    with code.when(worker["hears_signals"].ne(0)):
        # As a C extension would. ctypes raises what a handler raised, once the launch returns.
        code.call(VOID, "PyEval_RestoreThread", worker["python_thread"])
        raised = code.call(I32, "PyErr_CheckSignals")
        code.call(POINTER, "PyEval_SaveThread")
        with code.when(raised.ne(0)):
            fail(worker, Fault.STOPPED)
    code.leave(0)


def _define_turn(
    pointer: Value, site: Value, thread: Value, turns: Value, state: Value, size: Value
) -> None:
    """`state` holds `size` bytes that decide the loop's course, and then an earlier copy of them.

    The copy is renewed at each power of two, which finds a cycle of any length (Brent, 1980).
    """
    code, worker = pointer.code, Record(Worker, pointer)
    spend(worker, 0)
    with code.when(worker["max_steps"].ne(0) & size.ne(0)):
        earlier = state.offset(size)
        with code.when(code.call(I32, "memcmp", state, earlier, size).eq(0)):
            fail(worker, Fault.REPEATS, site=site, thread=thread)
        with code.when((turns & (turns - 1)).eq(0)):
            code.call(POINTER, "memcpy", earlier, state, size)
    with code.when(is_overdue(worker, turns)):
        fail(worker, Fault.OVERDUE, site=site, thread=thread, address=turns)
    code.leave(0)
