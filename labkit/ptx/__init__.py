"""Run PTX on the CPU: parse it, lower it to LLVM vector code, and launch it on all cores."""

from labkit.ptx.limits import MAX_SOURCE_BYTES, check_launch
from labkit.ptx.observers import tracing
from labkit.ptx.program import Program
from labkit.ptx.runtime.threads import stop_all
from labkit.ptx.syntax.parser import parse
from labkit.ptx.syntax.tree import Function, Instruction, Module, Variable

__all__ = [
    "MAX_SOURCE_BYTES",
    "Function",
    "Instruction",
    "Module",
    "Program",
    "Variable",
    "check_launch",
    "parse",
    "stop_all",
    "tracing",
]
