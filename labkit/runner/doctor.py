"""What can run on this machine, found by trying it, and how to get the rest."""

import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version

import numpy as np

import labkit
from labkit import bundled, vendors
from labkit.errors import DeviceUnavailable, LabkitError


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    required: bool
    detail: str  # the version, or the cause and its remedy

    def __str__(self) -> str:
        state = "ok" if self.works else "BROKEN" if self.required else "no"
        return f"{state:<7} {self.name:<11} {self.detail}"


def examine() -> Iterator[Finding]:
    python = f"Python {platform.python_version()} ({sys.executable})"
    yield Finding("labkit", True, True, f"{labkit.__version__} on {python}")
    yield _attempt("NVRTC", _compiler, required=True)
    yield _attempt("CPU", _cpu, required=True)
    yield _attempt("GPU", _gpu)
    for name in vendors.names():
        yield _attempt(name, partial(_library, name))
    yield _attempt("lessons", _lessons, required=True)
    yield _attempt("JupyterLab", _jupyterlab)


def _attempt(name: str, check: Callable[[], str], required: bool = False) -> Finding:
    try:
        return Finding(name, True, required, check())
    except LabkitError as error:
        return Finding(name, False, required, str(error))
    except Exception as error:  # a broken install can fail in any way
        detail = f"{type(error).__name__}: {error}. Reinstall labkit in a fresh environment."
        return Finding(name, False, required, detail)


def _compiler() -> str:
    from labkit.cache import cache_dir
    from labkit.frontends.cuda import nvrtc

    return f"{nvrtc.version()}, caching in {cache_dir()}"


def _run_a_kernel(device: str) -> None:
    # In float16, so that the CUDA headers are needed too.
    got = labkit.elementwise("x + x", "float16")(np.array([1.5], np.float16), device=device)
    if got[0] != 3:
        raise LabkitError(f"a kernel gave 1.5 + 1.5 = {got[0]}. Please report this.")


def _cpu() -> str:
    from llvmlite.binding import get_host_cpu_name

    _run_a_kernel("cpu")
    return f"runs kernels, as {get_host_cpu_name()} code from llvmlite {version('llvmlite')}"


def _gpu() -> str:
    from labkit.devices.choice import gpu_name, why_no_gpu

    if reason := why_no_gpu():
        raise DeviceUnavailable(
            f"{reason}, so kernels run on the CPU. A GPU needs compute capability 7.5 or more, "
            "and a driver for CUDA 13."
        )
    _run_a_kernel("gpu")
    return f"runs kernels, on {gpu_name()}"


def _library(name: str) -> str:
    vendor = vendors.choose(name)
    if reason := vendor.unavailable():
        raise LabkitError(reason)
    return vendor.version() + ("" if vendor is vendors.get(name) else ", on the CPU")


def _lessons() -> str:
    for module in ("ipykernel", "papermill"):
        import_module(module)
    folder = bundled.lab_dir() / "notebooks"
    count = len(list(folder.glob("*.ipynb")))
    return f"{count} in {folder}, with kernels from {bundled.kernels_dir()}"


def _jupyterlab() -> str:
    try:
        return version("jupyterlab")
    except ModuleNotFoundError:
        raise LabkitError("not installed: pip install 'numerics-labkit[lab]'") from None
