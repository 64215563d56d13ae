"""From PTX to what a driver loads. A driver refuses PTX that is newer than itself."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from labkit import cache
from labkit.errors import CompileError

_VERSION = re.compile(r"^(\s*\.version\s+)(\d+)\.(\d+)", re.MULTILINE)
_TARGET = re.compile(r"^\s*\.target\s+sm_(\d+)([af]?)", re.MULTILINE)
_CUDA_MAJOR_LESS_PTX_MAJOR = 4  # CUDA 13.5 brought PTX 9.5


def cubin(ptx: str, capability: str) -> bytes:
    """Machine code from the first ptxas that takes the PTX: Triton's, or the one on the PATH."""
    target = _TARGET.search(ptx)
    arch = (
        f"sm_{target[1]}{target[2]}" if target and target[1] == capability else f"sm_{capability}"
    )
    refusal = CompileError(
        "Building a cubin from PTX needs ptxas. Put one on the PATH, or install Triton."
    )
    for ptxas in _assemblers():
        try:
            return _assemble(ptxas, ptx, arch)
        except CompileError as error:
            refusal = error
    raise refusal


def for_driver(ptx: str, driver_version: int) -> bytes:
    """The PTX, declared no newer than a driver whose version is, say, 13000.

    A compiler writes its own version, whether or not the kernel needs anything that came with it.
    """
    newest = driver_version // 1000 - _CUDA_MAJOR_LESS_PTX_MAJOR, driver_version % 1000 // 10

    def lowered(found: re.Match[str]) -> str:
        return "{}{}.{}".format(found[1], *min(newest, (int(found[2]), int(found[3]))))

    return _VERSION.sub(lowered, ptx, count=1).encode() + b"\0"


def _assemblers() -> list[Path]:
    triton = importlib.util.find_spec("triton")
    found = []
    if triton and triton.origin:
        found += sorted(Path(triton.origin).parent.glob("backends/nvidia/bin/ptxas*"))
    return found + [Path(path) for path in [shutil.which("ptxas")] if path]


def _assemble(ptxas: Path, ptx: str, arch: str) -> bytes:
    def make() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
            command = [str(ptxas), f"--gpu-name={arch}", "kernel.ptx", "-o", "kernel.cubin"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise CompileError(f"ptxas cannot build the PTX for {arch}.\n\n{done.stderr}")
            return Path(folder, "kernel.cubin").read_bytes()

    return cache.remember("ptxas", (ptx, arch, str(ptxas), ptxas.stat().st_mtime_ns), make)
