"""`python -m gpu_check`: run the stages, report, and pack what they wrote."""

import argparse
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gpu_check import ROOT, STAGES, WRITERS, archives, bundle, report

_STEPS = [step for stage in STAGES for step in stage if step not in WRITERS]
_SHARE_FOR_TIMINGS = 0.2
_SECONDS_TO_REPORT = 20
_FOLDERS = ("archives", "lessons", "logs", "recordings", "special-functions", "spools")


def why_no_gpu() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"the NVIDIA driver finds no GPU (CUDA error {status})"
    return None if count.value else "the NVIDIA driver finds no GPU"


def _positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m gpu_check",
        description="Verify the whole lab on a GPU, and write recordings to tests/hardware/.",
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=_STEPS, default=_STEPS, metavar="STEP", help="%(choices)s")
    add("--match", default="", metavar="REGEX", help="check only the things with such a name")
    add("--out", type=Path, default=ROOT / "labkit-results" / "gpu-check", metavar="DIR")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: one a core")
    add("--minutes", type=_positive, default=7.5, help="for the whole check; default: 7.5")
    add("--timeout", type=_positive, metavar="S", help="for one test; default: 2/3 of the whole")
    add("--rehearse", action="store_true", help="put the CPU executor in the GPU's place")
    options = parser.parse_args(arguments)
    options.out = options.out.resolve()
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {options.jobs}")
    if options.out.is_relative_to(ROOT / "tests" / "hardware"):
        parser.error("--out must lie outside tests/hardware, which holds only a GPU's recordings")
    try:
        re.compile(options.match)
    except re.error as error:
        parser.error(f"--match is not a regular expression: {error}")
    return options


def run_stage(steps: list[str], options: argparse.Namespace, seconds: float) -> list[report.Result]:
    """Workers keep a crash or a hang from spoiling other tests. Each is replaced when it dies."""
    if seconds <= 0:
        return [report.Result(step, step, "failed", "not started in time") for step in steps]
    log, junit = (options.out / "logs" / f"{steps[0]}.{suffix}" for suffix in ("log", "xml"))
    is_serial = steps[0] in (*WRITERS, *STAGES[-1])
    command = [
        *(sys.executable, "-m", "pytest", "tests" if "tests" in steps else "tests/gpu/check"),
        *("-v", "-m", "gpu", "--continue-on-collection-errors", *["--rehearse"] * options.rehearse),
        *(f"--steps={','.join(steps)}", f"--match={options.match}", f"--out={options.out}"),
        *(f"--numprocesses={1 if is_serial else options.jobs}", "--dist=worksteal"),
        *(f"--timeout={options.timeout or 40 * options.minutes}", "--timeout-method=thread"),
        *("--max-worker-restart=100", f"--junitxml={junit}", "-o", "junit_family=legacy"),
    ]
    variables = os.environ | {
        "LABKIT_DEVICE": "auto",
        "JAX_PLATFORMS": "cpu",  # or JAX, in each process, would claim most of the card's memory
        "OMP_NUM_THREADS": "2",  # there is already a process for each core
    }
    print(f"{', '.join(steps)}: see {log}", file=sys.stderr)
    with log.open("wb") as file:
        process = subprocess.Popen(command, cwd=ROOT, env=variables, stdout=file, stderr=file)
    try:
        status = process.wait(seconds)
        mishap = None if status in (0, 1, 5) else f"pytest exited with {status}"  # 5: none chosen
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        mishap = "stopped before every test had run"
        process.send_signal(signal.SIGINT)  # on which pytest reports what it has
        try:
            process.wait(_SECONDS_TO_REPORT)
        except subprocess.TimeoutExpired:
            process.kill()
    results = report.read(junit) if junit.exists() else []
    if mishap or not junit.exists():
        note = f"{mishap or 'pytest did not start'}. See logs/{log.name}"
        results.append(report.Result(steps[0], ", ".join(steps), "failed", note))
    return results


def main(arguments: Sequence[str] | None = None) -> int:
    """0 if everything passed, 1 if something failed, and 2 if nothing could be checked."""
    options, started = parse(arguments), time.monotonic()
    if not options.rehearse and (reason := why_no_gpu()):
        print(f"gpu-check needs a GPU, and {reason}. Nothing was checked.", file=sys.stderr)
        return 2
    try:
        _prepare(options.out)
    except OSError as error:
        print(f"Cannot use the output folder: {error}. Choose another --out.", file=sys.stderr)
        return 2
    bundle.install()

    chosen = {*options.only, *(step for step, of in WRITERS.items() if of & {*options.only})}
    results: list[report.Result] = []
    for stage in STAGES:
        if not (steps := [step for step in stage if step in chosen]):
            continue
        keeps_time = stage is not STAGES[-1] and chosen & {*STAGES[-1]}
        end = started + 60 * options.minutes * (1 - _SHARE_FOR_TIMINGS * bool(keeps_time))
        results += run_stage(steps, options, 120 if steps[0] in WRITERS else end - time.monotonic())
        # After every stage, so that a machine which is taken away has left what it found.
        text = report.text(results, options.rehearse, time.monotonic() - started, options.out)
        (options.out / "report.txt").write_text(text + "\n", encoding="utf-8")
        archives.pack(options.out)
    print(text)
    outcomes = {result.outcome for result in results}
    return 1 if "failed" in outcomes else 0 if "passed" in outcomes else 2


def _prepare(out: Path) -> None:
    """Clear what an earlier check wrote, and nothing else."""
    marker = out / "report.txt"
    if not marker.exists() and any((out / name).exists() for name in _FOLDERS):
        raise FileExistsError(f"{out} holds folders that are not an earlier check's")
    for name in _FOLDERS:
        shutil.rmtree(out / name, ignore_errors=True)
    (out / "logs").mkdir(parents=True)
    marker.write_text("")


if __name__ == "__main__":
    sys.exit(main())
