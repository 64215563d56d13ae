"""Sweeps: logf over every float32 against a C loop with OpenMP, and the dearer kinds against it."""

import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import labkit as lk
from benchmarks.measure import Row, best, in_new_process

SAMPLES = 2**24

GROWTH = """
import time, labkit as lk
from benchmarks.sweep import peak_bytes
log = lk.elementwise("logf(x)")
lk.sweep("log", log, samples=2**24, device="cpu", progress=False)
start = time.perf_counter()
lk.sweep("log", log, samples={samples}, device="cpu", progress=False)
print(time.perf_counter() - start, peak_bytes())
"""


def peak_bytes() -> int:
    """getrusage would count the parent's memory too."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def c_loop() -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("sweep_loop.c"), Path(folder) / "loop"
        options = ["-O3", "-march=native", "-fopenmp", "-fno-math-errno"]
        subprocess.run(["gcc", *options, source, "-o", program, "-lm"], check=True)
        return timeit.timeit(lambda: subprocess.check_output([program]), number=1)


def rows() -> Iterator[Row]:
    sweep = partial(lk.sweep, device="cpu", progress=False)
    logf = lk.elementwise("logf(x)")
    ours = timeit.timeit(lambda: sweep("log", logf), number=1)
    yield Row("sweep logf, every float32", ours, "C with OpenMP", c_loop(), target="1/3")
    yield Row("sweep logf, peak memory", peak_bytes(), unit="B")

    def an_input(op: object, candidate: object) -> float:
        return best(lambda: sweep(op, candidate, samples=SAMPLES), repeat=1) / SAMPLES

    plain = an_input("log", logf)
    for work, op, candidate in [
        ("cosf", "cos", lk.elementwise("cosf(x)")),
        ("logf against a user's reference", lambda x: np.log(x), logf),
        ("log in float64", "log", lk.elementwise("log(x)", "float64")),
    ]:
        yield Row(f"sweep {work}, a sampled input", an_input(op, candidate), "logf", plain)

    small, large = (in_new_process(GROWTH.format(samples=2**n)) for n in (26, 30))
    for index, (what, unit) in enumerate([("time", "s"), ("memory", "B")]):
        work = f"sweep 16 times the inputs, {what}"
        yield Row(work, large[index], "2^26 inputs", small[index], unit, "16")
