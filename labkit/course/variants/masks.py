"""Lesson 6: softmax and logsumexp over masked scores."""

from functools import partial
from typing import Any

from labkit.course.variants._launch import Launch, Run, along_rows, matrices, reduce_rows
from labkit.course.variants._variant import Variant
from labkit.errors import ArgumentError


def in_tiles(rows: Run) -> Run:
    """For a kernel that takes a last argument more than `rows` gives it: the length of a tile."""

    def run(launch: Launch, x: Any, *, tile: int = 512, **params: Any) -> Any:
        if tile < 1:
            raise ArgumentError(f"tile must be at least 1, not {tile!r}.")
        return rows(lambda *args: launch(*args, tile), x, **params)

    return run


def _pair(op: str, faulty: str, repaired: str, kernel: str, run: Run) -> list[Variant]:
    variant = partial(Variant, op, file="masks.cu", run=run, inputs=matrices(1))
    entry = kernel + "<{T}, weight_%s<{W}>>"
    faulty, repaired = f"{op}_{faulty}", f"{op}_{repaired}"
    return [
        variant(faulty, "faulty", twin=repaired, entry=entry % "shifted"),
        variant(repaired, "repaired", twin=faulty, entry=entry % "guarded"),
    ]


_SOFTMAX = in_tiles(along_rows)
_LOGSUMEXP = in_tiles(reduce_rows(parallel=True))

VARIANTS = [
    *_pair("logcumsumexp", "serial", "serial_guarded", "scan_serial", along_rows),
    *_pair("logcumsumexp", "parallel", "parallel_guarded", "scan_parallel", along_rows),
    *_pair("softmax", "online", "online_guarded", "online_softmax", _SOFTMAX),
    *_pair("logsumexp", "online", "online_guarded", "online_logsumexp", _LOGSUMEXP),
]
