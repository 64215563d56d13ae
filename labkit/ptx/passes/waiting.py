"""Let lanes wait for other threads: in a loop that polls, and at a shuffle that misses some lanes.

Waiting lanes yield. The scheduler finds a deadlock by knowing which of them are idle, which is to
say that they would only do again what they did last.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.branches import dispatch, names_its_lanes
from labkit.ptx.passes.divergence import YIELD, Divergence, yields
from labkit.ptx.passes.flow import (
    Block,
    Exit,
    Loop,
    build_blocks,
    flatten,
    in_line,
    loops,
    schedule,
)
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import Liveness, Numbering
from labkit.ptx.passes.loops import polling
from labkit.ptx.syntax.tree import (
    SINK,
    Group,
    Immediate,
    Instruction,
    Negated,
    Operand,
    Register,
    Symbol,
    label,
    leaves,
)

SPIN = "_spin"  # _, registers: the lanes are idle if these are as they were a turn ago
STALLED = "_stalled"  # p: whether the lanes of that spin should yield
PROCEED = "_proceed"  # the lanes are not idle
ABSENT = "_absent"  # p, members: whether a lane misses a member. With .again, it is then idle
WAITS = "_waits"  # the lanes wait at this line; with .lanes, for others of their warp

_STALLED, _ABSENT = Register("%stalled", "pred"), Register("%absent", "pred")
_SITE = Register("%meeting site", "b32")


def allow_waiting(routine: Routine) -> Routine:
    if any(i.does(Effect.LOAD, Effect.POLL) for i in routine.body):
        routine = replace(routine, body=_yield_in_loops(routine.body))
    if any(i.does(Effect.COLLECTIVE) for i in routine.body):
        divergence = Divergence(routine, lambda name: name.startswith(("%tid", "%lane")))
        routine = replace(routine, body=_gather(routine.body, _short_of_lanes(divergence)))
    return routine


def _yield_in_loops(body: list[Instruction]) -> list[Instruction]:
    blocks = build_blocks(body)
    found = [(loop, poll) for loop in loops(schedule(blocks)) if (poll := polling(loop))]
    if not found:
        return body
    liveness = Liveness(blocks, Numbering())
    for loop, (look, registers) in found:
        seen = {
            r
            for b in flatten(loop.body)
            for i in b.instructions
            if i.does(Effect.POLL, Effect.LOAD)
            for r in i.writes()
        }
        seen.update(liveness.numbering.registers(liveness.live_in[loop.head]))
        blocks += _add_spin(loop, replace(look, guard=None), [r for r in registers if r in seen])
    return in_line(blocks)


def _add_spin(loop: Loop, at: Instruction, state: list[Register]) -> list[Block]:
    """Send each jump back through a test that may yield. Returns the new blocks."""
    nap = Block([at.derive(WAITS), at.derive(YIELD)], [Exit(None, loop.head)])
    test = Block(
        [at.derive(SPIN, SINK, *state), at.derive(f"{STALLED}.pred", _STALLED)],
        [Exit(replace(at.derive("bra"), guard=_STALLED), nap), Exit(None, loop.head)],
    )
    added, members = [test, nap], dict.fromkeys(flatten(loop.body))
    for block in members:
        for index, (jump, target) in enumerate(block.exits):
            if target is loop.head:
                block.exits[index] = Exit(jump, test)
            elif target and target not in members:
                added.append(Block([at.derive(PROCEED)], [Exit(None, target)]))
                block.exits[index] = Exit(jump, added[-1])
    return added


def _before_a_barrier(starts: Iterable[Block]) -> set[Block]:
    """The blocks that lanes can reach before a barrier brings them all together again."""
    reached, pending = set(), list(starts)
    while pending:
        if (block := pending.pop()) not in reached:
            reached.add(block)
            pending += block.successors if yields(block) or not block.sleeps else []
    return reached


def _short_of_lanes(divergence: Divergence) -> set[Instruction]:
    """The collectives that may have to wait for lanes. Lanes that only finish are not awaited."""
    blocks, waiting = divergence.blocks, divergence.waiting
    sites = {block for block in blocks if any(map(names_its_lanes, block.instructions))}
    napping = {block.successors[0] for block in blocks if yields(block)}
    starts = [block for block in blocks if waiting[block] & napping]
    for block in sites:
        others = _before_a_barrier(waiting[block])
        if others & sites:
            starts += [block, *others]
    short: set[Instruction] = set()
    for block in _before_a_barrier(starts):
        for instruction in block.instructions:
            if instruction.does(Effect.COLLECTIVE) and not instruction.guard:
                short.add(instruction)
                if not names_its_lanes(instruction):
                    break  # it waits for the whole warp, which then stays together
    return short


def _gather(body: list[Instruction], short: set[Instruction]) -> list[Instruction]:
    """Lanes that miss a member go to one copy of the instruction, which all its sites share."""
    if not short:
        return body
    code: list[Instruction] = []
    alike: dict[tuple[str, int], dict[str, Instruction]] = defaultdict(dict)
    for index, i in enumerate(body):
        name = f"meeting#{index}"
        if i not in short:
            code.append(i)
        elif names_its_lanes(i):
            alike[i.name, len(i.operands)][name] = i
            code += [i.derive(ABSENT, _ABSENT, i.operands[-1]), _jump(i, name, _ABSENT)]
            code += [i, label(f"{name}:after")]
        else:
            code += [i.derive(ABSENT, _ABSENT, Immediate(-1)), _jump(i, name, Negated(_ABSENT))]
            code += [
                i.derive(f"{WAITS}.lanes"),
                *_until_all_are_here(i, name, Immediate(-1)),
                label(name),
                i,
            ]
    code.append(Instruction("exit"))
    for sites in alike.values():
        code += _shared_copy(sites)
    return code


def _jump(at: Instruction, name: str, guard: Register | Negated | None = None) -> Instruction:
    return replace(at.derive("bra", Symbol(name)), guard=guard)


def _until_all_are_here(at: Instruction, name: str, members: Operand) -> list[Instruction]:
    return [
        label(f"{name}:wait"),
        at.derive(YIELD),
        at.derive(f"{ABSENT}.again", _ABSENT, members),
        _jump(at, f"{name}:wait", _ABSENT),
    ]


def _shared_copy(sites: dict[str, Instruction]) -> Iterator[Instruction]:
    first, model = next(iter(sites.items()))
    is_vote = model.does(Effect.TALLY) and not {"pred", "ballot"}.isdisjoint(model.modifiers)
    types = ["pred" if is_vote else "b64" if "b64" in model.types else "b32", "b32", "b32", "b32"]
    sources = [Register(f"%{first} source {n}", t) for n, t in enumerate(types)]
    sources = sources[: len(model.sources)]
    result = Register(f"%{first} result", "pred" if "pred" in model.types else "b32")
    results = (result, Register(f"%{first} flag", "pred"))

    def results_of(site: Instruction) -> list[Operand]:
        return list(leaves(site.operands[0])) if site.has_result else []

    for number, (name, site) in enumerate(sites.items()):
        yield label(name)
        for register, source in zip(sources, site.sources, strict=False):
            yield site.derive(f"mov.{register.type}", register, source)
        yield site.derive("mov.b32", _SITE, Immediate(number))
        yield from (
            site.derive(f"{WAITS}.lanes"),
            _jump(site, f"{first}:wait"),
            label(f"{name}:back"),
        )
        for target, register in zip(results_of(site), results, strict=False):
            yield site.derive(f"mov.{register.type}", target, register)
        yield _jump(site, f"{name}:after")
    yield from _until_all_are_here(model, first, sources[-1] if sources else SINK)
    count = max(len(results_of(site)) for site in sites.values())
    outputs: list[Operand] = [Group(results)] if count > 1 else [result] * count
    yield model.derive(model.name, *outputs, *sources)
    ways_back: dict[Operand, Operand] = {
        Immediate(number): Symbol(f"{name}:back") for number, name in enumerate(sites)
    }
    yield from dispatch(model, "u32", _SITE, ways_back)
