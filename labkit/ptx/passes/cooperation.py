"""Give grid.sync() the counter that the driver provides for a cooperative launch."""

from dataclasses import replace

from labkit.ptx.passes.link import Routine
from labkit.ptx.syntax.tree import SINK, Group, Instruction, Register, Special, Symbol, Variable

WORKSPACE = Variable("the grid's barrier", "global", "b8", 8, 8)
_HALVES = Special("%envreg2"), Special("%envreg1")  # of its address, the low one first
_ADDRESS = Register("%grid's barrier", "b64")


def with_workspace(routine: Routine) -> Routine:
    body: list[Instruction] = []
    for i in routine.body:
        if len(i.sources) == 1 and i.sources[0] in _HALVES:
            parts = tuple(i.operands[0] if half in i.sources else SINK for half in _HALVES)
            body.append(i.derive("mov.b64", _ADDRESS, Symbol(WORKSPACE.name)))
            body.append(i.derive("mov.b64", Group(parts), _ADDRESS))
        else:
            body.append(i)
    if len(body) == len(routine.body):
        return routine
    return replace(routine, body=body, variables=routine.variables | {WORKSPACE.name: WORKSPACE})
