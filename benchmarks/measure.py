"""What the benchmarks share: a row of the table, and ways to time and weigh some work."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """`ours` and `theirs` come from one run, so that their ratio means something anywhere."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"  # or "B"
    target: str = ""


def best(run: Callable[[], object], repeat: int = 25, number: int = 1) -> float:
    """The least seconds that a call takes, after one to warm up."""
    run()
    return min(timeit.repeat(run, number=number, repeat=repeat)) / number


def in_new_process(program: str, cold: bool = False, **environment: str) -> list[float]:
    """The numbers that Python source prints. A `cold` process finds nothing compiled."""
    with tempfile.TemporaryDirectory() as folder:
        if cold:
            environment |= {"LABKIT_CACHE": folder, "TRITON_CACHE_DIR": folder}
        command = [sys.executable, "-W", "ignore", "-c", program]
        printed = subprocess.check_output(command, env=os.environ | environment)
    return [float(word) for word in printed.split()]
