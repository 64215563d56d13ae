"""The wheels that a rented GPU machine lacks. `python -m gpu_check.bundle` gathers them."""

import argparse
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from importlib import metadata

from gpu_check import ROOT

FOLDER = ROOT / "gpu-bundle"
_REQUIREMENTS = FOLDER / "requirements.txt"
# What comes with CuPy and PyTorch on a machine for numerical work. They alone pass 150 MB.
_PRESENT = {"cuda-bindings", "cuda-toolkit", "cupy-cuda13x", "llvmlite", "mpmath"}
_PRESENT |= {"matplotlib", "numpy", "pandas", "scipy"}
# The headers are of the oldest CUDA 13, which any NVRTC 13 can read.
_HEADERS = ["nvidia-cuda-cccl==13.0.*", "nvidia-cuda-crt==13.0.*"]
_TEST_TOOLS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 35))]


def _name(requirement_or_wheel: str) -> str:
    return re.split(r"-\d|[^\w-]", requirement_or_wheel)[0].replace("_", "-").lower()


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lacking = [each for each in project["dependencies"] if _name(each) not in _PRESENT]
    return [*lacking, *_HEADERS, *_TEST_TOOLS]


def _conditional_needs(python: str) -> Iterator[str]:
    """What the wheels so far need on that Python alone. pip reads such markers for its own."""
    from packaging.requirements import Requirement

    target = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    for wheel in FOLDER.glob("*.whl"):
        (distribution,) = metadata.distributions(path=[str(wheel)])
        for need in map(Requirement, distribution.requires or ()):
            if need.marker and need.marker.evaluate(target):
                yield f"{need.name}{need.specifier}"


def gather(python: str) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += [f"--python-version={python}", *(f"--platform={name}" for name in _PLATFORMS)]
    wanted: set[str] = set()
    while more := {*requirements(), *_conditional_needs(python)} - wanted:
        wanted |= more
        subprocess.run([*command, f"--dest={FOLDER}", *sorted(wanted)], check=True)
    for wheel in FOLDER.glob("*.whl"):
        if _name(wheel.name) in _PRESENT:
            wheel.unlink()
    _REQUIREMENTS.write_text("\n".join(requirements()) + "\n")
    sizes = [wheel.stat().st_size for wheel in FOLDER.glob("*.whl")]
    print(f"{len(sizes)} wheels for Python {python}, {sum(sizes) / 1e6:.1f} MB, are in {FOLDER}")


def install() -> None:
    """Add what this interpreter lacks, if there is a bundle. The check goes on either way."""
    if not _REQUIREMENTS.exists():
        return
    # Into the environment itself, since NVIDIA's headers are looked for beside its libraries.
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile"]
    command += [f"--find-links={FOLDER}"]
    if subprocess.run([*command, f"--requirement={_REQUIREMENTS}"]).returncode:
        for requirement in _REQUIREMENTS.read_text().splitlines():  # recordings need only a few
            subprocess.run([*command, requirement])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gpu_check.bundle", description=__doc__)
    parser.add_argument("--python", default="3.12", help="of the GPU machine; default: 3.12")
    gather(parser.parse_args().python)
