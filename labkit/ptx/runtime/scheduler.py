"""The machine code that takes blocks from the grid, and runs their warps from barrier to barrier.

A kernel is one function, run_warp(worker, warp). It returns 1 after a fault, and otherwise 0 when
each of its lanes has finished or sleeps at a barrier.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, I64, LANES, POINTER, VOID, Value
from labkit.ptx.runtime.layout import (
    BARRIERS,
    Control,
    Fault,
    Record,
    State,
    Warp,
    Worker,
    fail,
    stop_if_asked,
)

ENTRY = "labkit_work"
_POISON = 0xFF  # NaN in every float format, so that a read of unset memory shows
_DEFAULT_FLOAT_ENVIRONMENT = -1  # FE_DFL_ENV


def define_scheduler(unit: Unit) -> None:
    _Block(unit.function("run_block", I32, POINTER, inline=False)).define()
    _define_take_blocks(unit.function("take_blocks", I32, POINTER, inline=False))
    code = unit.function(ENTRY, VOID, POINTER)
    # Another library may have left this thread flushing subnormals.
    saved = code.buffer(64)
    code.call(I32, "fegetenv", saved)
    code.call(I32, "fesetenv", code.constant(POINTER, _DEFAULT_FLOAT_ENVIRONMENT))
    code.call(I32, "take_blocks", *code.arguments)
    code.call(I32, "fesetenv", saved)
    code.leave()


def _define_take_blocks(code: Builder) -> None:
    worker = Record(Worker, code.arguments[0])
    counter = Record(Control, worker["control"]).address("next_block")
    blocks, chunk = worker["blocks"], worker["chunk"]
    with code.loop() as leave_if:
        first = code.emit(I64, f"atomicrmw add {counter}, {chunk} monotonic")
        leave_if(first >= blocks)
        with code.count((first + chunk).min(blocks), first) as turn:
            _enter_block(worker, turn)
            with code.when(code.call(I32, "run_block", worker.pointer).ne(0), rarely=True):
                # Earlier blocks still finish, so the first fault is the same on every run.
                code.emit(I64, f"atomicrmw umax {counter}, {blocks} monotonic")
                code.leave(1)
    code.leave(0)


def _enter_block(worker: Record, turn: Value) -> None:
    code = turn.code
    worker["block"] = turn
    with code.when(worker["block_order"].ne(0)):
        worker["block"] = worker["block_order"].offset(turn * 8).load(I64)
    rest = worker["block"]
    for axis in "xyz":
        side = worker[f"nctaid_{axis}"].resize(64)
        worker[f"ctaid_{axis}"] = (rest % side).resize(32)
        rest //= side
    worker["clock"] = 0
    with code.when(worker["copies"].ne(0)):
        worker["copies"].store(code.constant(I32, 0))
    code.fill(worker["block_memory"], _POISON, worker["block_bytes"])


class _Block:
    """Emits run_block(worker)."""

    def __init__(self, code: Builder) -> None:
        self.code = code
        self.worker = Record(Worker, code.arguments[0])
        self.count = (self.worker["threads"] + (LANES - 1)) // LANES
        self.unfinished = code.variable(I32, self.count)
        self.order = code.buffer(4 * LANES)
        self.arrivals = code.buffer(4 * (BARRIERS + 1))
        # The latest barrier that waits for the whole block. BARRIERS stands for none.
        self.whole = code.variable(I32, BARRIERS)

    def define(self) -> None:
        code = self.code
        self._start_warps()
        with code.loop() as leave_if:
            stop_if_asked(self.worker)
            self._shuffle_order()
            any_ran = code.variable(I32, 0)
            with code.count(self.count) as turn:
                warp = self._warp(self.order.offset(turn * 4).load(I32))
                with code.when(warp["state"].eq(State.RUNNABLE)):
                    any_ran.set(1)
                    self._run(warp)
            leave_if(self.unfinished.get().eq(0))
            # Threads that have finished no longer hold a barrier up.
            everyone_waits = self._arrived(self.whole.get()).load(I32).eq(self.unfinished.get())
            with code.when(everyone_waits):
                self._release(self.whole.get())
                self.whole.set(BARRIERS)
            with code.when(any_ran.get().eq(0), rarely=True):
                self._report_deadlock()
        code.leave(0)

    def _warp(self, index: Value) -> Record:
        return Record(
            Warp, self.worker["warps"].offset(index.resize(64) * self.worker["warp_bytes"])
        )

    def _arrived(self, barrier: Value) -> Value:
        return self.arrivals.offset(barrier * 4)

    def _start_warps(self) -> None:
        code = self.code
        code.fill(self.arrivals, 0, code.constant(I64, 4 * (BARRIERS + 1)))
        with code.count(self.count) as index:
            self.order.offset(index * 4).store(index)
            warp = self._warp(index)
            missing = LANES - (self.worker["threads"] - index * LANES).min(LANES)
            warp["lanes"] = warp["starting"] = code.constant(I32, -1) >> missing
            warp["first_thread"] = index * LANES
            warp["state"] = State.RUNNABLE

    def _shuffle_order(self) -> None:
        """Fisher and Yates's shuffle on a xorshift generator, whose state is 0 without a seed."""
        code, worker = self.code, self.worker
        with code.when(worker["random"].ne(0), rarely=True), code.count(self.count) as index:
            state = worker["random"]
            state ^= state << 13
            state ^= state >> 7
            worker["random"] = state = state ^ (state << 17)
            other = (state >> 32).resize(32) % (index + 1)
            a, b = self.order.offset(index * 4), self.order.offset(other * 4)
            held = a.load(I32)
            a.store(b.load(I32))
            b.store(held)

    def _run(self, warp: Record) -> None:
        code = self.code
        warp["sleeping"] = warp["votes"] = warp["absent"] = 0
        faulted = code.call(I32, self.worker["run_warp"], self.worker.pointer, warp.pointer)
        with code.when(faulted.ne(0), rarely=True):
            code.leave(1)
        warp["starting"] = 0
        with code.when(warp["sleeping"].eq(0)):
            warp["state"] = State.FINISHED
            self.unfinished.set(self.unfinished.get() - 1)
        with code.when(warp["sleeping"].ne(0)):
            self._arrive(warp)

    def _arrive(self, warp: Record) -> None:
        code, barrier, expected = self.code, warp["barrier"], warp["expected"]
        arrived = self._arrived(barrier).load(I32) + 1
        self._arrived(barrier).store(arrived)
        with code.when(warp["passes"].eq(0)):
            warp["state"] = State.WAITING
        with code.when(expected.eq(0)):
            self.whole.set(barrier)
        with code.when(expected.ne(0) & (arrived * LANES >= expected)):
            self._release(barrier)

    @contextmanager
    def _each_waiting_warp(self, barrier: Value | None = None) -> Iterator[Record]:
        with self.code.count(self.count) as index:
            warp = self._warp(index)
            waits = warp["state"].eq(State.WAITING)
            with self.code.when(waits if barrier is None else waits & warp["barrier"].eq(barrier)):
                yield warp

    def _release(self, barrier: Value) -> None:
        votes, voters = self.code.variable(I32, 0), self.code.variable(I32, 0)
        with self._each_waiting_warp(barrier) as warp:
            votes.set(votes.get() + warp["votes"])
            voters.set(voters.get() + warp["sleeping"].intrinsic("ctpop"))
        with self._each_waiting_warp(barrier) as warp:
            warp["tally"], warp["voters"] = votes.get(), voters.get()
            warp["state"] = State.RUNNABLE
        self._arrived(barrier).store(self.code.constant(I32, 0))

    def _report_deadlock(self) -> None:
        with self._each_waiting_warp() as warp:
            thread = warp["first_thread"] + warp["sleeping"].count_zeros(leading=False)
            fail(self.worker, Fault.DEADLOCK, site=warp["barrier_site"], thread=thread)
