"""Reads of an asynchronous product's accumulator before its wait.

The product is computed when it is issued, so without this pass such a read would be lucky.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.flow import build_blocks
from labkit.ptx.passes.liveness import Numbering
from labkit.ptx.passes.meanings import commits_products, product_groups_spared
from labkit.ptx.syntax.tree import Group, Immediate, Instruction, Operand, Register

_OLDEST = 8  # commits since a product. No wait spares more groups in practice
_SPOILT = 0x7FFF_7FFF_7FFF_7FFF  # a NaN in every float type, packed or not, and a huge integer

# A thread numbers its groups of products from 1.
_COMMITTED, _LANDED, _WAITED = (Register(f"%groups {name}", "s32") for name in ("c", "l", "w"))
IS_EARLY = Register("%groups early", "pred")  # set before each read that may be

# For a product and its age in commits: the registers that hold its result or a copy, as bits.
_InFlight = dict[tuple[Instruction, int], int]


class EarlyRead(NamedTuple):
    product: Instruction
    registers: list[Register]


def early_reads(body: list[Instruction]) -> dict[Instruction, EarlyRead]:
    """Each instruction that on some path reads a result in flight."""
    if not any(i.does(Effect.ACCUMULATE) for i in body):
        return {}
    blocks, numbering = build_blocks(body), Numbering()
    entering: dict[object, _InFlight] = defaultdict(dict)
    pending, found = blocks[::-1], dict[Instruction, EarlyRead]()
    while pending:
        block = pending.pop()
        state = dict(entering[block])
        for i in block.instructions:
            if state or i.does(Effect.ACCUMULATE):
                state, early = _step(state, i, numbering)
                found |= {i: early} if early else {}
        for following in block.successors:
            known = entering[following]
            if more := {
                k: bits | known.get(k, 0) for k, bits in state.items() if bits & ~known.get(k, 0)
            }:
                known |= more
                pending.append(following)
    return found


def _step(
    state: _InFlight, i: Instruction, numbering: Numbering
) -> tuple[_InFlight, EarlyRead | None]:
    read, written = numbering.bits(i.reads()), numbering.bits(i.writes())
    if i.does(Effect.ACCUMULATE):
        read &= ~written  # products on one accumulator follow one another
    # Compilers copy accumulators between loop turns, and ptxas takes those copies out again.
    copies = i.does(Effect.MOVE)
    after: _InFlight = defaultdict(int)
    spared = None if i.guard else product_groups_spared(i)
    culprit, early = None, 0
    for (product, age), bits in sorted(state.items(), key=lambda item: item[0][1]):
        if bits & read:  # the latest product is the likeliest to be in flight still
            culprit, early = culprit or product, early | bits & read
        bits = bits | written if copies and bits & read else bits & ~written
        if bits and (spared is None or age <= spared):
            after[product, min(age + commits_products(i), _OLDEST)] |= bits
    if i.does(Effect.ACCUMULATE):
        after[i, 0] = written
    return after, EarlyRead(culprit, numbering.registers(early)) if culprit and not copies else None


def withhold_products(body: list[Instruction]) -> list[Instruction]:
    """Give NaN to a read that comes too early. A kernel that can have none stays as it is.

    A path may be one that no thread takes. So each register that may be read early gets a second
    one, with the number of the group that it waits for, and the read tests that.
    """
    early = early_reads(body)
    if not early:
        return body
    tracked = _with_their_origins(body, [r for read in early.values() for r in read.registers])
    groups = {register: Register(f"{register.name} group", "s32") for register in tracked}
    counts = _COMMITTED, _LANDED, *groups.values()
    result = [Instruction("mov", ("s32",), (count, Immediate(0))) for count in counts]
    for i in body:
        result += _reading_late(i, early[i].registers, groups) if i in early else [i]
        result += _counting(i, groups)
    return result


def _with_their_origins(body: list[Instruction], registers: list[Register]) -> list[Register]:
    """These registers, and all that are copied into them."""
    origins: dict[Register, list[Register]] = defaultdict(list)
    for i in body:
        for register in i.writes() if i.does(Effect.MOVE) else ():
            origins[register] += i.reads()
    found = dict[Register, None]()
    while registers:
        if (register := registers.pop()) not in found:
            found[register] = None
            registers += origins[register]
    return list(found)


def _reading_late(
    i: Instruction, registers: list[Register], groups: dict[Register, Register]
) -> Iterator[Instruction]:
    seen: dict[Operand, Operand] = {r: Register(f"{r.name} seen", r.type) for r in registers}
    for register in registers:
        yield i.derive("setp.gt.s32", IS_EARLY, groups[register], _LANDED)
        yield from _spoiling(i, seen[register], register)
    sources = replace(i, operands=i.sources).substituted(lambda x: seen.get(x, x)).operands
    yield replace(i, operands=i.operands[: i.has_result] + sources)


def _spoiling(at: Instruction, seen: Operand, register: Register) -> Iterator[Instruction]:
    """selp takes 16 to 64 bits, so other widths go through registers of its sizes."""
    low, high = (Register(f"{register.name} {half}", "b64") for half in ("low", "high"))
    if register.bits == 8:
        yield at.derive("cvt.u64.u8", low, register)
        yield from _spoiling(at, low, low)
        yield at.derive("cvt.u8.u64", seen, low)
    elif register.bits == 128:
        yield at.derive("mov.b128", Group((low, high)), register)
        yield from (*_spoiling(at, low, low), *_spoiling(at, high, high))
        yield at.derive("mov.b128", seen, Group((low, high)))
    else:
        spoilt = Immediate(_SPOILT % 2**register.bits)
        yield at.derive(f"selp.b{register.bits}", seen, spoilt, register, IS_EARLY)


def _counting(i: Instruction, groups: dict[Register, Register]) -> Iterator[Instruction]:
    if commits_products(i):
        yield i.derive("add.s32", _COMMITTED, _COMMITTED, Immediate(1))
    elif (spared := product_groups_spared(i)) is not None:
        yield i.derive("sub.s32", _WAITED, _COMMITTED, Immediate(spared))
        yield i.derive("max.s32", _LANDED, _LANDED, _WAITED)
    for group in (groups[register] for register in i.writes() if register in groups):
        if i.does(Effect.ACCUMULATE):
            yield i.derive("add.s32", group, _COMMITTED, Immediate(1))
            continue
        copied = [groups[register] for register in i.reads()] if i.does(Effect.MOVE) else []
        yield i.derive("mov.s32", group, copied[0] if copied else Immediate(0))
        yield from (i.derive("max.s32", group, group, other) for other in copied[1:])
