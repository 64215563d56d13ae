"""Peak memory and CPU time of `labkit diff` on 2 GB .npy files. Needs 5 GB of temporary space."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import Row

SIDE = 23_200  # of a float32 matrix: just over 2 GiB


def write(path: Path, row: np.ndarray, fortran: bool = False) -> Path:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": fortran, "shape": (len(row), len(row))}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in row:
            file.write(row)
    return path


def measure(case: str, got: Path, want: Path) -> Iterator[Row]:
    command = [sys.executable, "-m", "labkit", "diff", str(got), str(want)]
    _, _, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    yield Row(f"diff {case}, CPU time", usage.ru_utime + usage.ru_stime)
    peak = usage.ru_maxrss * 1024
    yield Row(f"diff {case}, peak memory", peak, "one file", want.stat().st_size, "B")


def rows() -> Iterator[Row]:
    row = np.random.default_rng(0).uniform(1, 2, SIDE).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        want, got = write(Path(folder, "want.npy"), row), Path(folder, "got.npy")
        yield from measure("identical files", want, want)
        yield from measure("files that differ throughout", write(got, row + 1), want)
        yield from measure("the same, one in Fortran order", write(got, row + 1, True), want)
