"""Say in words what stopped a kernel."""

import re
from collections import defaultdict

from labkit.errors import EndlessKernel, ExecutorLimit, IndexOverflow, KernelFault
from labkit.ptx.isa.effects import Effect
from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.passes.alloca import ARENA
from labkit.ptx.passes.recursion import STACK
from labkit.ptx.runtime.addresses import NARROW_SHIFT, WINDOW
from labkit.ptx.runtime.buffers import Buffer
from labkit.ptx.runtime.host_calls import lanes_of
from labkit.ptx.runtime.layout import Fault, Worker
from labkit.ptx.runtime.memory import Memory
from labkit.ptx.runtime.resident import Resident
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Instruction

_CHECK_INDEX = "Check the index against the length."
_CHECK_LOOP = "Check its condition, also for infinite and NaN values."
_EXPLANATIONS = {
    Fault.TRAP: "hits a trap. Look at the condition that leads to it.",
    Fault.BAD_BARRIER: (
        "waits at a barrier that cannot complete: its number is over 15, or other threads of its "
        "warp wait at another. Make the whole warp use one barrier."
    ),
    Fault.REPEATS: f"is in a loop that never ends: its controlling values repeat. {_CHECK_LOOP}",
}
_REMEDIES = {STACK.name: "Recurse less deeply.", ARENA.name: "Allocate less."}
_WAITS_SHOWN = 8
_FAR = 2**24  # bytes


def describe(stopped: list[Resident], sources: Sources, label: str) -> BaseException:
    """The error for the residents that faulted, or else are parked for good."""
    if any(resident.worker.fault == Fault.STOPPED for resident in stopped):
        return KeyboardInterrupt()
    stopped = sorted(stopped, key=lambda r: (not r.worker.fault, r.worker.block))
    resident, worker = stopped[0], stopped[0].worker
    fault, thread, site = Fault(worker.fault), worker.fault_thread, worker.fault_site
    if fault in (Fault.NONE, Fault.DEADLOCK, Fault.MISSED):
        return _deadlock(stopped[:1] if fault else stopped, sources, label)
    if fault in (Fault.OVERDUE, Fault.OVERDUE_ROUNDS) and not worker.max_turns:
        return ExecutorLimit(f"{label} has so few blocks that even one takes too long on the CPU.")
    if fault == Fault.OVERDUE_ROUNDS:
        site, (thread, *_) = next(iter(_waits(resident).items()))
    if fault in (Fault.READ, Fault.WRITE):
        explanation = _bad_access(worker, resident.memory)
    elif fault == Fault.OVERFLOW:
        return _overflow(resident, sources, label)
    elif fault == Fault.MISUSE:
        explanation = Misuse(worker.fault_size).text
    elif fault in (Fault.OVERDUE, Fault.OVERDUE_ROUNDS):
        unit = "turns" if fault == Fault.OVERDUE else "waits"
        explanation = (
            f"is in a loop that has not ended after {worker.fault_address:,} {unit}, far more "
            f"than the size of its arguments explains. {_CHECK_LOOP}"
        )
    else:
        explanation = _EXPLANATIONS.get(fault, f"{resident.abort}.")
    text = f"{name_thread(worker, thread)} {explanation}"
    error = _error_for(resident)
    return error(at_site(label, resident.executable.sites[site], sources, text))


def _error_for(resident: Resident) -> type[KernelFault]:
    worker = resident.worker
    if worker.fault in (Fault.READ, Fault.WRITE):
        # An index that wrapped, and then went through memory or a shuffle, shows only here.
        buffer, offset = resident.memory.find(worker.fault_address)
        return IndexOverflow if buffer and buffer.is_folded and offset < -_FAR else KernelFault
    is_endless = worker.fault in (Fault.REPEATS, Fault.OVERDUE, Fault.OVERDUE_ROUNDS)
    return EndlessKernel if is_endless else KernelFault


def at_site(label: str, site: Instruction, sources: Sources, text: str) -> str:
    lines = dict.fromkeys([sources.quote(site).removesuffix(";"), site.text])
    return f"{label}, {sources.place(site)}: {text}" + "".join(f"\n  {line}" for line in lines)


def name_thread(worker: Worker, thread: int) -> str:
    rest, x = divmod(thread, worker.ntid_x)
    z, y = divmod(rest, worker.ntid_y)
    return f"thread {(x, y, z)} of block {(worker.ctaid_x, worker.ctaid_y, worker.ctaid_z)}"


def _waits(resident: Resident) -> dict[int, list[int]]:
    """The threads that wait at each site."""
    worker, threads = resident.worker, defaultdict(list)
    for warp in resident.warps:
        sites = dict.fromkeys(lanes_of(warp.sleeping or warp.waking), warp.barrier_site)
        sites |= {lane: warp.places[lane] for lane in lanes_of(warp.yielded)}
        if worker.fault == Fault.MISSED:
            if warp.first_thread != worker.fault_thread:
                continue  # the other warps are cut short, and do not wait yet
            sites = dict.fromkeys(lanes_of(warp.sleeping & warp.missed), warp.barrier_site)
            sites |= dict.fromkeys(lanes_of(warp.missed_by), warp.missed_site)
        for lane, site in sorted(sites.items()):
            threads[site].append(warp.first_thread + lane)
    return threads


def _deadlock(residents: list[Resident], sources: Sources, label: str) -> KernelFault:
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    remedies = {}
    for resident in residents:
        for number, threads in _waits(resident).items():
            site = resident.executable.sites[number]
            what, remedy = _kind_of_wait(site)
            remedies[what] = remedy
            waiting = groups[sources.place(site), what, sources.quote(site)]
            waiting += [name_thread(resident.worker, threads[0])] * len(threads)
    lines = [
        f"\n  {threads[0]}{f' and {len(threads) - 1:,} more' * (len(threads) > 1)}: {what}, "
        f"{place}: {quote}"
        for (place, what, quote), threads in list(groups.items())[:_WAITS_SHOWN]
    ]
    return KernelFault(
        f"{label}, {next(iter(groups))[0]}: deadlock. These threads wait for something that cannot "
        f"complete. {' '.join(remedies.values())}{''.join(lines)}"
    )


def _kind_of_wait(site: Instruction) -> tuple[str, str]:
    if site.does(Effect.BARRIER):
        return "at a barrier", "Every thread that a barrier counts on must reach that barrier."
    if site.does(Effect.COLLECTIVE) or "lanes" in site.modifiers:
        return "for lanes of the warp", (
            "Every lane in the mask of a shuffle, vote or __syncwarp must reach one of the same "
            "kind and mask, or finish."
        )
    return "in a loop that polls", "Another running thread must change what a loop polls."


def _overflow(resident: Resident, sources: Sources, label: str) -> IndexOverflow:
    worker = resident.worker
    index, lowest = (worker.fault_address + 2**63) % 2**64 - 2**63, -(2**31) * worker.fault_size
    text = (
        f"{name_thread(worker, worker.fault_thread)} computes an index in 32 bits, so {index:,} "
        f"wraps to {(index - lowest) % 2**32 + lowest:,}. Widen an operand to 64 bits before the "
        "arithmetic."
    )
    # A compiler moves a product to the line of the sum that uses it. Its factors stay behind.
    sites, outgrew = resident.executable.sites, (worker.outgrew_u32, worker.outgrew_s32)
    use, first_to_outgrow = sites[worker.fault_site], outgrew[worker.fault_size]
    site = sites[first_to_outgrow - 1] if first_to_outgrow else use
    factors, body = set(site.reads()[1:]), resident.memory.image.routine.body
    origins = [i for i in body if i.location and i.space != "param" and factors & {*i.writes()}]
    products = [i for i in (site, *origins) if re.search(r"\*|<<", sources.quote(i))]
    first, *others = {sources.place(i): i for i in (*products, site, use)}.values()
    more = "".join(f"\n  with {sources.place(i)}: {sources.quote(i)}" for i in others)
    return IndexOverflow(at_site(label, first, sources, text) + more)


def _bad_access(worker: Worker, memory: Memory) -> str:
    address, size = worker.fault_address, worker.fault_size
    action = f"{'writes' if worker.fault == Fault.WRITE else 'reads'} {size} bytes"
    buffer, offset = memory.find(address)
    if buffer is None:
        return f"{action} out of bounds, {_nowhere(address, memory)}"
    if not 0 <= offset <= buffer.size - size:
        remedy = _REMEDIES.get(buffer.name, _CHECK_INDEX)
        if address < WINDOW:
            remedy += " A pointer to another array works only if that is among the arguments."
        place = f"{buffer.position(offset)}, {_size(buffer, offset)}"
        return f"{action} out of bounds, at {place}. {remedy}"
    view = buffer.view_at(offset) if buffer.views else None
    name, first = (view.name, view.offset) if view else (buffer.name, 0)
    if address % size:
        return (
            f"{action} at a misaligned address: byte {offset - first:,} of {name}"
            + (
                f", which itself starts {skew} bytes past a multiple"
                if (skew := (address - offset + first) % size)
                else ""
            )
            + f". An access of {size} bytes must start at a multiple of {size}."
        )
    if view and view.array.flags.writeable:
        return (
            f"{action} between the elements of a view, at {buffer.position(offset)}, "
            f"{_size(buffer, offset)}. Multiply each index by its stride."
        )
    return f"{action} to {name}, which is read-only. Pass a writable array, such as a copy."


def _nowhere(address: int, memory: Memory) -> str:
    names = " or ".join(memory.null_parameters)
    if address % WINDOW >> NARROW_SHIFT == 0 == address >> 49 or (names and address < 2**40):
        remedy = f"Pass an array for {names}." if names else "Check the pointer."
        return f"through a null pointer (address {address % WINDOW:#x}). {remedy}"
    remedy = " If it is an array's address, pass that array among the arguments too."
    return f"at {address:#x}, far from every buffer. Check the pointer." + remedy * (
        address < WINDOW
    )


def _size(buffer: Buffer, offset: int) -> str:
    if not buffer.views:
        return f"which has {buffer.size} bytes"
    _, array, first = buffer.view_at(offset)
    if not array.flags.forc:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return f"which has shape {array.shape} and strides {strides} in elements"
    is_element = array.itemsize and (offset - first) % array.itemsize == 0
    return f"which has {array.size} elements" if is_element else f"which has {array.nbytes} bytes"
