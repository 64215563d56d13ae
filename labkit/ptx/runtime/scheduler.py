"""The machine code that runs a block whose warps yield, or use named or counting barriers.

All its state is in the Worker, so that a block which waits for another can be parked and go on.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, I64, LANES, POINTER, Value
from labkit.ptx.runtime.grid import count_round, each_in_turn, warp_at
from labkit.ptx.runtime.layout import BARRIERS, Fault, Record, Worker, fail
from labkit.ptx.runtime.watchdog import leave_on_fault

ENTRY = "labkit_run_block"
_IDLE_ROUNDS = 64  # enough for a turn of a polling loop that has barriers in it
_YIELDING_ROUNDS = 1024  # a loop that counts its tries is never idle, and must still give way


def define_scheduler(unit: Unit) -> None:
    _Block(unit.function(ENTRY, I32, POINTER)).define()


class _Block:
    def __init__(self, code: Builder) -> None:
        self.code = code
        self.worker = Record(Worker, code.arguments[0])

    def define(self) -> None:
        code, worker = self.code, self.worker
        with code.when(worker["is_parked"].eq(0)):
            self._start_warps()
        worker["is_parked"] = 0
        idle_rounds, yielding_rounds = code.variable(I32, 0), code.variable(I32, 0)
        with code.loop() as leave_if:
            worker["progress"] = 0
            ran, yielded = code.variable(I32, 0), code.variable(I32, 0)
            with each_in_turn(worker) as warp, code.when(warp["waking"].ne(0)):
                self._run(warp)
                ran.set(1)
                yielded.set(yielded.get() | warp["yielded"])
            leave_if(worker["unfinished"].eq(0))
            # Threads that have finished no longer hold a barrier up.
            with code.when(self._arrived(worker["whole"]).load(I32).eq(worker["unfinished"])):
                self._release(worker["whole"])
                worker["whole"] = BARRIERS
            worker["has_moved"] |= worker["progress"]
            idle_rounds.set(worker["progress"].eq(0).select(idle_rounds.get() + 1, 0))
            yielding_rounds.set(yielding_rounds.get() + yielded.get().min(1))
            is_stuck = idle_rounds.get() > _IDLE_ROUNDS
            gives_way = is_stuck | (yielding_rounds.get() > _YIELDING_ROUNDS)
            with code.when(gives_way & worker["may_park"].ne(0), rarely=True):
                worker["is_parked"] = 1
                code.leave(1)
            with code.when(is_stuck | ran.get().eq(0), rarely=True):
                fail(worker, Fault.DEADLOCK)
            count_round(worker)
        code.leave(0)

    def _arrived(self, barrier: Value) -> Value:
        return self.worker.address("arrivals").offset(barrier * 4)

    def _start_warps(self) -> None:
        code, worker = self.code, self.worker
        code.fill(worker.address("arrivals"), 0, code.constant(I64, 4 * (BARRIERS + 1)))
        worker["unfinished"], worker["whole"] = worker["warp_count"], BARRIERS
        with code.count(worker["warp_count"]) as index:
            warp = warp_at(worker, index)
            warp["waking"] = warp["lanes"]
            for field in ("resume", "sleeping", "idle", "votes", "missed", "spins"):
                warp[field] = 0

    def _run(self, warp: Record) -> None:
        code, worker, lanes = self.code, self.worker, warp["waking"]
        worker["progress"] |= lanes & ~warp["idle"]
        warp["yielded"] = 0
        leave_on_fault(code.call(I32, worker["run_warp"], worker.pointer, warp.pointer, lanes))
        warp["waking"] = warp["yielded"]
        is_still, sleeping = warp["yielded"].eq(0), warp["sleeping"]
        with code.when(is_still & sleeping.eq(0)):
            worker["unfinished"] -= 1
            worker["progress"] = 1
        with code.when(is_still & sleeping.ne(0)):
            self._arrive(warp)

    def _arrive(self, warp: Record) -> None:
        code, barrier, expected = self.code, warp["barrier"], warp["expected"]
        arrived = self._arrived(barrier).load(I32) + 1
        self._arrived(barrier).store(arrived)
        with code.when(warp["passes"].ne(0)):
            self._wake(warp)
        with code.when(expected.eq(0)):
            self.worker["whole"] = barrier
        with code.when(expected.ne(0) & (arrived * LANES >= expected)):
            self._release(barrier)

    def _wake(self, warp: Record) -> None:
        warp["waking"] = warp["sleeping"]
        warp["sleeping"] = warp["votes"] = 0

    @contextmanager
    def _each_warp_at(self, barrier: Value) -> Iterator[Record]:
        with self.code.count(self.worker["warp_count"]) as index:
            warp = warp_at(self.worker, index)
            has_arrived = warp["sleeping"].ne(0) & warp["waking"].eq(0)
            with self.code.when(has_arrived & warp["barrier"].eq(barrier)):
                yield warp

    def _release(self, barrier: Value) -> None:
        votes, voters = self.code.variable(I32, 0), self.code.variable(I32, 0)
        with self._each_warp_at(barrier) as warp:
            votes.set(votes.get() + warp["votes"])
            voters.set(voters.get() + warp["sleeping"].intrinsic("ctpop"))
        with self._each_warp_at(barrier) as warp:
            warp["tally"], warp["voters"] = votes.get(), voters.get()
            self._wake(warp)
        self._arrived(barrier).store(self.code.constant(I32, 0))
