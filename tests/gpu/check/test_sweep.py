"""Time a sweep of logf over every float32, and hold its result to a V100's."""

import functools

import pytest

import labkit as lk
from tests.gpu import stopwatch

pytestmark = pytest.mark.gpu

TARGET_SECONDS = 1  # on an H100
# logf holds no approximate instruction, so every card gives what a Tesla V100 gave to Vincenzo
# Innocente (github.com/VinInn/ctest, cuda/fullCheckAll.log).
MISROUNDED = 72_516_687
WORST_INPUT = float.fromhex("0x1.476956p-1")


@pytest.mark.parametrize("function", ["logf"])
def test_sweep(visit, figures, function):
    # A rehearsal makes do with a sample. The executor's own tests have the full sweep.
    options = {"device": visit.device, "samples": 2**20 if visit.is_rehearsal else None}
    sweep = functools.partial(lk.sweep, "log", lk.elementwise(f"{function}(x)"), **options)
    result = sweep()  # which also compiles all that the timed one needs
    seconds = stopwatch.seconds(sweep, visit.device)
    figures(
        {
            "ran on": result.ran_on,
            "inputs": f"{result.count:,}",
            "max ulp": f"{result.max_ulp:.3f}",
            "misrounded": f"{result.misrounded:,}",
            "seconds": f"{seconds:.3f}",
        }
    )
    assert result.ok
    if not visit.is_rehearsal:
        figures({f"under {TARGET_SECONDS} s": "yes" if seconds < TARGET_SECONDS else "NO"})
        assert (result.misrounded, float(result.worst_input)) == (MISROUNDED, WORST_INPUT)
