"""A kernel's machine code, and the functions that all kernels share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from labkit.ptx.llvm import target
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.jit import Library
from labkit.ptx.syntax.tree import Instruction

_loaded: list[Library] = []


@cache
def load_runtime(define: Callable[[Unit], None]) -> Library:
    """Compile functions that kernels share, and let kernels call them by name."""
    unit = Unit(target.choose())
    define(unit)
    library = Library(unit)
    _loaded.append(library)  # racing threads may each load one, and either may be called
    for name, function in unit.functions.items():
        if function.inline is None:
            llvm.add_symbol(name, library.address(name))
    return library


@dataclass
class Executable:
    library: Library
    work: Callable[[object], None]
    run_block: int
    run_warp: int  # 0 if run_block has it built in
    sites: list[Instruction]  # what faults refer to, by index
    length: int  # in instructions
    warp_bytes: int
    copy_bytes: int  # for a block's queue of asynchronous copies
    # How many more times a warp may run through it before optimising it pays. Launches lower it.
    patience: float
