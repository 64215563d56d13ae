"""A race in words: both lines, both threads, the array, and what is likely missing."""

from labkit.ptx.isa.effects import Effect
from labkit.ptx.observers.findings import Finding
from labkit.ptx.observers.observer import Scene
from labkit.ptx.observers.races.layout import NO_REGION, Access, Distance, Race, Role
from labkit.ptx.observers.races.plan import RacePlan
from labkit.ptx.passes.meanings import wait_for


class _Side:
    def __init__(self, bits: int, block: int, plan: RacePlan, scene: Scene) -> None:
        self.access = access = Access(bits)
        number, own = access.site, plan.sites
        self.instruction = (
            own[number] if number < len(own) else scene.executable.sites[number - len(own)]
        )
        self.site, self.thread = scene.site(self.instruction), scene.thread(access.thread, block)
        self.writes = bool(access.role(Role.WRITES))

    @property
    def verb(self) -> str:
        i = self.instruction
        if i.does(Effect.ASYNCHRONOUS):
            work = "copy" if i.does(Effect.TRANSFER) else "product"
            return f"starts a {work} that {'writes' if self.writes else 'reads'}"
        return (
            "atomically updates" if i.does(Effect.ATOMIC) else "writes" if self.writes else "reads"
        )


def describe(race: Race, plan: RacePlan, scene: Scene) -> Finding | None:
    earlier = _Side(race.earlier, race.earlier_block, plan, scene)
    later = _Side(race.later, race.later_block, plan, scene)
    if race.region == NO_REGION:
        place = "an accumulator"
    else:
        buffer = scene.launch.memory.buffers[race.region]
        if buffer.host is None and _are_copies_of_one_element(earlier, later):
            return None
        place = buffer.position(race.offset)
    message = (
        f"At {earlier.site}, {earlier.thread} {earlier.verb} {place}. At {later.site}, "
        f"{later.thread} {later.verb} it, and nothing orders the two. "
        + _remedy(earlier, later, Distance(race.distance), plan)
    )
    # Whichever ran first, it is one race.
    first, second = sorted((earlier.site, later.site), key=lambda site: (site.line, site.path))
    return Finding("race", scene.kernel, second, first, message=message)


def _are_copies_of_one_element(earlier: _Side, later: _Side) -> bool:
    """In Triton, shared memory is the compiler's, and each thread that holds an element stores it.

    A fused multiply-add can round those copies differently, and any of them will do.
    """
    is_one_store = earlier.instruction is later.instruction and earlier.writes and later.writes
    is_plain = not later.instruction.does(Effect.ASYNCHRONOUS)
    return is_one_store and is_plain and later.site.path.endswith(".py")


def _remedy(earlier: _Side, later: _Side, distance: Distance, plan: RacePlan) -> str:
    if earlier.access.role(Role.IN_FLIGHT | Role.DETACHED):
        return f"A wait is likely missing: {wait_for(earlier.instruction)}."
    sides = earlier, later
    if distance == Distance.BLOCKS and all(side.access.role(Role.STRONG) for side in sides):
        return "An atomic of block scope is not atomic between blocks: drop its _block."
    if distance == Distance.BLOCKS and plan.has_signals:
        return (
            "A __threadfence() is likely missing before the flag, ticket or lock is written. With "
            "several writing threads, so is a __syncthreads()."
        )
    if distance == Distance.BLOCKS and (earlier.site != later.site or not _updates(earlier, plan)):
        return (
            "Blocks run in any order, and __syncthreads() does not reach across them. Give each "
            "block its own elements, use atomics, or split the kernel in two."
        )
    if distance == Distance.BLOCKS:
        return (
            "An atomic, such as atomicAdd, is likely missing. Or give each block its own elements."
        )
    barrier = "__syncthreads()" if distance == Distance.WARPS else "__syncwarp()"
    if earlier.writes and later.writes and earlier.site == later.site:
        return f"Let one thread write it, or use an atomic, or part the writes by a {barrier}."
    remedy = f"A {barrier} is likely missing between them"
    if earlier.site == later.site:
        remedy += ", or else an atomic"
    elif plan.has_signals:
        remedy += ", or else a fence before the flag or lock is written"
    if distance == Distance.LANES:
        return f"{remedy}. Since Volta a warp's lanes need not run in lockstep, even with volatile."
    return f"{remedy}."


def _updates(side: _Side, plan: RacePlan) -> bool:
    """Whether its line both reads and writes one address."""
    own = [i for i in plan.roles if i.location == side.instruction.location]
    loaded = {i.sources[0] for i in own if i.does(Effect.LOAD)}
    return any(i.does(Effect.STORE) and i.sources[0] in loaded for i in own)
