"""Run PTX on the CPU: parse it, lower it to LLVM vector code, and launch it on all cores."""

from labkit.ptx.limits import MAX_SOURCE_BYTES, check_launch
from labkit.ptx.observers.findings import Finding, Site, Watched
from labkit.ptx.observers.races import Races
from labkit.ptx.observers.tracing import Causes
from labkit.ptx.observers.uninitialised import Uninitialised
from labkit.ptx.program import Program
from labkit.ptx.runtime.threads import stop_all
from labkit.ptx.syntax.parser import parse
from labkit.ptx.syntax.tree import Function, Instruction, Module, Variable

__all__ = [
    "MAX_SOURCE_BYTES",
    "Causes",
    "Finding",
    "Function",
    "Instruction",
    "Module",
    "Program",
    "Races",
    "Site",
    "Uninitialised",
    "Variable",
    "Watched",
    "check_launch",
    "parse",
    "stop_all",
]
