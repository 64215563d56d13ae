"""Runs the tests marked `gpu` on a machine that may be offline. Needs only the standard library."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# One run of pytest each, in order. Recordings come first, and measurements of time run alone.
STAGES = [
    ["libraries", "kernels", "instructions", "fusions", "special-functions"],
    ["recordings"],
    ["lessons", "tests"],
    ["answers"],
    ["sweep", "timings"],
]
# The steps that write what others have recorded. They run even when the time is up.
WRITERS = {"recordings": {"kernels", "instructions", "fusions"}, "answers": {"lessons"}}


def step_of(test_id: str) -> str:
    """A test in tests/gpu/check is named for its step. Every other one belongs to "tests"."""
    path, _, name = test_id.partition("[")[0].partition("::")
    is_step = name and path.replace(".", "/").startswith("tests/gpu/check/")
    return name.removeprefix("test_").replace("_", "-") if is_step else "tests"
