"""Run a launch's workers on host threads, of which the caller's is one."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from labkit.ptx.runtime.layout import Control

running: dict[int, Control] = {}


def cores() -> int:
    return len(os.sched_getaffinity(0))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(4 * cores(), 32), thread_name_prefix="labkit")


os.register_at_fork(after_in_child=_pool.cache_clear)


def stop_all() -> None:
    """Stop every running launch, as Ctrl-C does. Only the main thread ever receives that."""
    for control in list(running.values()):
        control.stop = 1


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def run_workers(jobs: Sequence[Callable[[], None]], control: Control, calls_back: bool) -> None:
    """Run the jobs at once. If that is interrupted, stop them before their memory is freed."""
    # A Ctrl-C that arrives in a call back from machine code is lost.
    own, others = ([], jobs) if calls_back and is_main_thread() else (jobs[:1], jobs[1:])
    futures = []
    running[id(control)] = control
    try:
        for job in others:
            futures.append(_pool().submit(job))
        for job in own:
            job()
            futures = [future for future in futures if not future.cancel()]  # none is left for it
        # With a timeout, because the signal may be delivered to some other thread.
        while futures and wait(futures, timeout=0.1).not_done:
            pass
        for future in futures:
            future.result()
    except BaseException:
        control.stop = 1
        stop_all()
        wait(futures)
        raise
    finally:
        del running[id(control)]
