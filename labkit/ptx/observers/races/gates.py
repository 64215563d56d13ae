"""Loads whose value a thread may yet decline, as with `v = x[min(i, n - 1)]; if (i < n) use(v);`.

Such a read is checked where its value is taken up, for only then does it make a difference. Nothing
synchronises on the way there, so what is ordered before and after it stays the same.
"""

from collections import Counter
from typing import NamedTuple

from labkit.ptx.isa.effects import Effect
from labkit.ptx.syntax.tree import Instruction, Operand, Register

_FURTHEST = 400  # instructions from a load to its gate
_SYNCHRONISES = (
    *(Effect.BARRIER, Effect.COLLECTIVE, Effect.FENCE, Effect.ATOMIC, Effect.ORDERED),
    *(Effect.MBARRIER, Effect.WAIT, Effect.CALL),
)


class Gate(NamedTuple):
    """The one instruction through which a value goes on."""

    at: Instruction
    side: int | None  # which source of a selection the value is


def gates_in(body: list[Instruction]) -> dict[Instruction, Gate]:
    reads = Counter(register for i in body for register in i.reads())
    writes = Counter(register for i in body for register in i.writes())
    used_once = {register for register, count in reads.items() if count == writes[register] == 1}
    jumps = Counter(i.operands[0] for i in body if i.does(Effect.JUMP))
    loads = ((n, i) for n, i in enumerate(body) if i.does(Effect.LOAD) and i.space != "param")
    found = {i: _gate(i, body[n + 1 : n + _FURTHEST], used_once, jumps) for n, i in loads}
    return {load: gate for load, gate in found.items() if gate}


def _gate(
    load: Instruction, rest: list[Instruction], used_once: set[Register], jumps: Counter[Operand]
) -> Gate | None:
    values, address, passed = load.writes(), set(load.reads()), Counter[Operand]()
    has_branched = False
    for i in rest:
        if len(values) != 1 or values[0] not in used_once or i.does(*_SYNCHRONISES):
            break
        if i.does(Effect.LABEL) and passed[i.operands[0]] < jumps[i.operands[0]]:
            break  # threads come here that did not just make the load
        if values[0] in i.reads():
            if i.does(Effect.SELECT) and values[0] in i.sources[:2]:
                return Gate(i, i.sources.index(values[0]))
            if has_branched:
                return Gate(i, None)
            values = i.writes()
        if not address.isdisjoint(i.writes()):
            break
        passed.update(i.operands[:1] if i.does(Effect.JUMP) else ())
        has_branched |= i.does(Effect.JUMP, Effect.RETURN, Effect.EXIT)
    return None
