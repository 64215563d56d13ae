"""Time some work: with CUDA events on a GPU, and with the host's clock in a rehearsal."""

import statistics
import time
from collections.abc import Callable

_ROUNDS, _CALLS = 5, 10
_LONG_SECONDS = 0.01  # one call of this length is measured well enough


def seconds(work: Callable[[], object], device: str) -> float:
    if device == "cpu":
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 1000


def seconds_a_call(call: Callable[[], object], device: str) -> float:
    """The median over rounds of calls made back to back, after one call to warm up."""

    def one_round() -> None:
        for _ in range(_CALLS):
            call()

    seconds(call, device)
    single = seconds(call, device)
    if single > _LONG_SECONDS:
        return single
    return statistics.median(seconds(one_round, device) for _ in range(_ROUNDS)) / _CALLS
