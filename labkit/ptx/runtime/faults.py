"""Say in words what stopped a kernel."""

from labkit.errors import KernelFault
from labkit.ptx.passes.recursion import STACK
from labkit.ptx.runtime.addresses import NARROW_SHIFT
from labkit.ptx.runtime.layout import Fault, Worker
from labkit.ptx.runtime.memory import Buffer, Memory
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Instruction

_EXPLANATIONS = {
    Fault.TRAP: "hits a trap. Look at the condition that leads to it.",
    Fault.DEADLOCK: (
        "waits at a barrier that cannot complete: the other threads wait at another barrier, or "
        "fewer are left than it counts on. Make every thread reach the same barrier."
    ),
    Fault.BAD_BARRIER: (
        "waits at a barrier that cannot complete: its number is over 15, or other threads of its "
        "warp wait at another. Make the whole warp use one barrier."
    ),
    Fault.SPLIT_COLLECTIVE: (
        "waits for lanes of its warp that are at another shuffle, vote or __syncwarp. The CPU "
        "executor cannot join two of these. Move it out of the branch, or name only the lanes that "
        "reach it in its mask."
    ),
}


def describe(
    worker: Worker, site: Instruction, memory: Memory, sources: Sources, label: str, abort: str
) -> KernelFault:
    fault = Fault(worker.fault)
    if fault in (Fault.READ, Fault.WRITE):
        explanation = _bad_access(worker, memory)
    else:
        explanation = _EXPLANATIONS.get(fault, f"{abort}.")
    rest, x = divmod(worker.fault_thread, worker.ntid_x)
    z, y = divmod(rest, worker.ntid_y)
    block = (worker.ctaid_x, worker.ctaid_y, worker.ctaid_z)
    lines = dict.fromkeys([sources.quote(site).removesuffix(";"), site.text])
    return KernelFault(
        f"{label}, {sources.place(site)}: thread {(x, y, z)} of block {block} {explanation}"
        + "".join(f"\n  {line}" for line in lines)
    )


def _bad_access(worker: Worker, memory: Memory) -> str:
    address, size = worker.fault_address, worker.fault_size
    action = f"{'writes' if worker.fault == Fault.WRITE else 'reads'} {size} bytes"
    buffer, offset = memory.find(address)
    if buffer is None:
        if address >> NARROW_SHIFT == 0 or (memory.null_parameters and address < 2**40):
            names = " or ".join(memory.null_parameters)
            remedy = f"Pass an array for {names}." if names else "Check the pointer."
            return (
                f"{action} out of bounds, through a null pointer (address {address:#x}). {remedy}"
            )
        return f"{action} out of bounds, at {address:#x}, far from every buffer. Check the pointer."
    if not 0 <= offset <= buffer.size - size:
        return f"{action} out of bounds, at {_position(buffer, offset)}. {_remedy(buffer)}"
    if offset % size:
        return (
            f"{action} at a misaligned address: byte {offset:,} of {buffer.name}. "
            f"An access of {size} bytes must start at a multiple of {size}."
        )
    return f"{action} to {buffer.name}, which is read-only. Pass a writable array, such as a copy."


def _position(buffer: Buffer, offset: int) -> str:
    if buffer.item_size and offset % buffer.item_size == 0:
        index, length = offset // buffer.item_size, buffer.size // buffer.item_size
        return f"element {index} of {buffer.name}, which has {length} elements"
    return f"byte {offset} of {buffer.name}, which has {buffer.size} bytes"


def _remedy(buffer: Buffer) -> str:
    if buffer.name == STACK.name:
        return "Recurse less deeply."
    return "Check the index against the length."
