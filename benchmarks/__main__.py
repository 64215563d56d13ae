"""Print one table of every benchmark, or of those named: python -m benchmarks [NAME...]

A benchmark is a module of this folder with a function `rows`. Each runs in a process of its own.
"""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from llvmlite.binding import get_host_cpu_name
from matplotlib.ticker import EngFormatter

from benchmarks.measure import Row

LINE = "{:<58} {:>10}  {:<24} {:>10} {:>8}  {}"


def names() -> Iterator[str]:
    for path in sorted(Path(__file__).parent.glob("*.py")):
        if "\ndef rows(" in path.read_text():
            yield path.stem


def measured(name: str) -> list[Row]:
    return list(import_module(f"benchmarks.{name}").rows())


def line(row: Row) -> str:
    def shown(value: float) -> str:
        return EngFormatter(row.unit)(float(f"{value:.3g}"))

    theirs, ratio = "", ""
    if row.theirs is not None:
        times = row.ours / row.theirs
        theirs, ratio = shown(row.theirs), f"{times:.2f}" if times > 0.1 else f"1/{1 / times:,.0f}"
    return LINE.format(row.work, shown(row.ours), row.peer, theirs, ratio, row.target).rstrip()


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(names()):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {', '.join(names())}.")
    print(f"{len(os.sched_getaffinity(0))} cores, {get_host_cpu_name()}")
    print(LINE.format("work", "labkit", "peer", "its", "ratio", "target"))
    for name in chosen or names():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = process.submit(import_module("benchmarks.__main__").measured, name).result()
        print(*map(line, rows), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
