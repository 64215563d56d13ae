"""Spell out what a card does, and its PTX does not say."""

from collections.abc import Iterator
from dataclasses import replace

from labkit.ptx.isa.effects import Effect
from labkit.ptx.isa.matrices import product_of
from labkit.ptx.isa.tensor_cores import is_recorded
from labkit.ptx.limits import NAMED_BARRIERS, WARPGROUP
from labkit.ptx.syntax.tree import (
    Immediate,
    Instruction,
    Negated,
    Register,
    Special,
    Symbol,
    Variable,
    label,
)

# Where cooperative groups keep the state of tiles of several warps.
RESERVED = Variable("the shared memory that CUDA reserves", "shared", "b8", 288, 16)
_RESERVED_START = Special("%reserved_smem_offset_1")
_THREAD, _SIDE, _INDEX = (Register(f"%warpgroup {name}", "u32") for name in "abc")


def spell_out(body: list[Instruction], sm: int) -> list[Instruction]:
    body = [_on_card(_naming_reserved_memory(instruction), sm) for instruction in body]
    stores = [i for i in body if i.does(Effect.ASYNCHRONOUS) and i.space == "global"]
    if stores:
        body = list(_finishing_stores(body, stores[0]))
    if any(i.does(Effect.MBARRIER) for i in body):
        body = list(_holding_warpgroups_together(body))
    return body


def _naming_reserved_memory(instruction: Instruction) -> Instruction:
    if _RESERVED_START not in instruction.operands:
        return instruction
    return instruction.substituted(lambda x: Symbol(RESERVED.name) if x == _RESERVED_START else x)


def _on_card(instruction: Instruction, sm: int) -> Instruction:
    """A product names its card, and is .modelled if no recording of that card vouches for it."""
    added: tuple[str, ...] = ()
    if instruction.does(Effect.MATRIX_PRODUCT):
        product = product_of(instruction.opcode, instruction.modifiers)
        added = (f"sm_{sm}", *["modelled"] * (not is_recorded(sm, instruction.opcode, product)))
    elif instruction.does(Effect.ATOMIC) and {"tensor", "add"} <= set(instruction.modifiers):
        added = ("modelled",)  # the map may say that they are floats, whose order matters
    return replace(instruction, modifiers=instruction.modifiers + added) if added else instruction


def _finishing_stores(body: list[Instruction], store: Instruction) -> Iterator[Instruction]:
    """A bulk store reaches global memory even if its thread never waits for it."""
    wait = replace(store.derive("cp.async.bulk.wait_all"), guard=None)
    for instruction in body:
        if instruction.does(Effect.RETURN, Effect.EXIT):
            yield replace(wait, guard=instruction.guard)
        yield instruction
    yield wait


def _holding_warpgroups_together(body: list[Instruction]) -> Iterator[Instruction]:
    """Once one warp has waited for a wgmma, the others of its group have read their operands too.

    Kernels rely on that when a single thread tells an mbarrier that a stage is free.
    """
    for index, i in enumerate(body):
        yield i
        if Effect.COLLECTIVE | Effect.WAIT not in i.effects:
            continue
        at, after = replace(i, guard=None), f"warpgroup#{index}"
        if i.guard:
            opposite = i.guard.predicate if isinstance(i.guard, Negated) else Negated(i.guard)
            yield replace(at.derive("bra", Symbol(after)), guard=opposite)
        yield at.derive("mov.u32", _THREAD, Special("%tid.z"))
        for axis in "yx":
            yield at.derive("mov.u32", _SIDE, Special(f"%ntid.{axis}"))
            yield at.derive("mov.u32", _INDEX, Special(f"%tid.{axis}"))
            yield at.derive("mad.lo.u32", _THREAD, _THREAD, _SIDE, _INDEX)
        yield at.derive("div.u32", _INDEX, _THREAD, Immediate(WARPGROUP))
        yield at.derive("add.u32", _INDEX, _INDEX, Immediate(NAMED_BARRIERS))
        yield at.derive("bar.sync.warpgroup", _INDEX, Immediate(WARPGROUP))
        yield label(after)
