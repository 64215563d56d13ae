"""Facts about a whole kernel that decide how it is launched and labelled."""

from collections import defaultdict

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import registers_derived_from
from labkit.ptx.passes.recursion import callee_of
from labkit.ptx.passes.waiting import SPIN
from labkit.ptx.syntax.tree import Address, Group, Instruction, Operand, Symbol, registers_in

_COMMUTING = {"add", "and", "or", "xor", "min", "max", "inc", "dec"}


def blocks_communicate(body: list[Instruction]) -> bool:
    """Whether blocks could tell in what order they run."""
    polls_plainly = not any(i.does(Effect.POLL) for i in body)
    return any(
        callee_of(i) != "__assertfail"
        if i.does(Effect.CALL)
        else (
            i.does(Effect.ATOMIC, Effect.ORDERED)
            and i.space != "shared"
            and not i.does(Effect.MBARRIER, Effect.FENCE)
        )
        or (i.opcode == SPIN and polls_plainly)
        for i in body
    )


def order_matters(body: list[Instruction]) -> bool:
    """Whether a result may depend on the order of atomics, which a GPU leaves to chance."""
    atomics = [i for i in body if i.does(Effect.ATOMIC)]
    used = {register for i in body for register in i.reads()} if atomics else set()
    updates: dict[Operand, set[str]] = defaultdict(set)
    for atomic in atomics:
        kinds = _COMMUTING.intersection(atomic.modifiers)
        rounds = "add" in kinds and any(type_.startswith(("f", "bf")) for type_ in atomic.types)
        if not kinds or rounds or not used.isdisjoint(atomic.writes()):
            return True
        for address in atomic.sources[:1]:
            updates[address] |= kinds
    return any(len(kinds) > 1 for kinds in updates.values())


def parameters_stored(routine: Routine) -> set[str]:
    """The parameters from which a value may come that is put in memory as a whole 64-bit word."""
    stored = {
        register
        for i in routine.body
        if i.does(Effect.STORE, Effect.ATOMIC) and i.space in ("global", None)
        for register in registers_in(Group(i.sources[1:]))
        if register.bits == 64 and "f64" not in i.modifiers
    }
    if not stored:
        return set()
    # What is loaded through a pointer is not that pointer.
    body = [i for i in routine.body if i.space == "param" or not i.does(Effect.LOAD, Effect.ATOMIC)]

    def flows(name: str) -> set[Operand]:
        return {*registers_derived_from(body, lambda i: i.sources == (Address(Symbol(name)),))}

    return {p.name for p in routine.params if p.size == 8 and flows(p.name) & stored}
