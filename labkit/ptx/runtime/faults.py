"""Say in words what stopped a kernel."""

from labkit.errors import KernelFault
from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.passes.recursion import STACK
from labkit.ptx.runtime.addresses import NARROW_SHIFT, WINDOW
from labkit.ptx.runtime.buffers import Buffer
from labkit.ptx.runtime.layout import Fault, Worker
from labkit.ptx.runtime.memory import Memory
from labkit.ptx.syntax.source import Sources
from labkit.ptx.syntax.tree import Instruction

_CHECK_INDEX = "Check the index against the length."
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
    elif fault == Fault.MISUSE:
        explanation = Misuse(worker.fault_size).text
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
        return f"{action} out of bounds, {_nowhere(address, memory)}"
    if not 0 <= offset <= buffer.size - size:
        remedy = "Recurse less deeply." if buffer.name == STACK.name else _CHECK_INDEX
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
