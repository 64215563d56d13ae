"""Find where a CUDA kernel disagrees with the right answer, and why."""

import sys
from importlib import import_module
from typing import Any

from labkit.errors import (
    ArgumentError,
    CompileError,
    DeviceUnavailable,
    InvalidPtx,
    KernelFault,
    LabkitError,
    LimitExceeded,
    UnsupportedInstruction,
)

__version__ = "0.2.0"

# Each name loads its module on first use, so that `import labkit` pays for neither pandas nor LLVM.
_HOMES = {
    "Kernel": "labkit.frontends.cuda",
    "elementwise": "labkit.frontends.cuda",
    "out": "labkit.frontends.cuda",
    "emulate": "labkit.frontends.emulation",
    "register": "labkit.ops",
    "variants": "labkit.course.variants",
    "compare": "labkit.study.compare",
    "diff": "labkit.study.diff",
    "survey": "labkit.study.survey",
    "sweep": "labkit.study.sweep",
    "trace": "labkit.study.trace",
}

__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceUnavailable",
    "InvalidPtx",
    "KernelFault",
    "LabkitError",
    "LimitExceeded",
    "UnsupportedInstruction",
]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "cuda":
        return import_module("labkit.cuda")
    if name not in _HOMES:
        raise AttributeError(f"module 'labkit' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Add the %%cuda cell magic. `import labkit` does it too, inside IPython."""

    def cuda(line: str, cell: str) -> None:
        """%%cuda [[variable=]kernel ...] [flags]: make each kernel in the cell a `Kernel`."""
        from labkit.frontends.cuda.magic import define_kernels

        define_kernels(line, cell, shell.user_ns)

    shell.register_magic_function(cuda, "cell")


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
