"""The host memory behind a launch's addresses."""

import ctypes
import struct
from collections.abc import Sequence

import numpy as np

from labkit.errors import ArgumentError
from labkit.ptx.passes.cooperation import WORKSPACE
from labkit.ptx.runtime.addresses import PARAMETER_SLOT, WINDOW, slot_of, start_of
from labkit.ptx.runtime.buffers import Buffer, address_of, gather, origin_of, owner_of
from labkit.ptx.runtime.image import Image
from labkit.ptx.runtime.layout import Region
from labkit.ptx.syntax.tree import Variable

Argument = np.ndarray | bytes | None

ALIGNMENT = 64
REGION = struct.Struct(f"{ctypes.sizeof(Region) // 8}Q")
UNFOLDED, _FOLDED = 2**64 - 1, 2**20 - 1
_NEAR = 4096  # bytes: a host address this close to an array is taken for an overrun of it
_TABLE_SAMPLE = 256  # the words of an array that are looked at, to see if it is a table of pointers


class Memory:
    """Every buffer of one launch, by the number of its Region."""

    def __init__(self, image: Image, threads: int, dynamic_shared: int) -> None:
        self.image, self.addresses = image, image.addresses
        self.null_parameters: list[str] = []
        self.block_bytes = 0
        self.parameters = np.zeros(self.addresses.parameter_bytes, np.uint8)
        self.buffers: dict[int, Buffer] = {}
        self._add(PARAMETER_SLOT, "the kernel's parameters", self.parameters, writable=False)
        self.parameters_address = self.buffers[PARAMETER_SLOT].host
        for slot, variable in self.addresses.variables.items():
            name = _describe(variable)
            if slot in image.contents:
                if variable is WORKSPACE:
                    image.contents[slot].fill(0)  # a launch that faulted leaves it half counted
                self._add(slot, name, image.contents[slot], writable=variable.space != "const")
                continue
            is_local = variable.space == "local"
            size = variable.size if is_local else variable.size or dynamic_shared
            start = self.addresses.starts[slot]
            self.buffers[slot] = Buffer(
                name, size, start, offset=self.block_bytes, stride=size * is_local
            )
            self.block_bytes += size * (threads if is_local else 1)
            self.block_bytes += -self.block_bytes % ALIGNMENT
        self.last_slot = self.addresses.first_argument_slot  # its Region is empty

    def _add(self, slot: int, name: str, array: np.ndarray, writable: bool) -> None:
        self.buffers[slot] = Buffer(name, array.nbytes, start_of(slot), address_of(array), writable)

    def bind(
        self,
        args: Sequence[Argument],
        names: Sequence[str],
        reachable: Sequence[np.ndarray],
        strided: bool,
    ) -> None:
        params = self.image.routine.params
        if len(args) != len(params):
            raise ArgumentError(f"The kernel takes {len(params)} arguments, not {len(args)}.")
        arrays = [(n, x) for n, x in zip(names, args, strict=True) if isinstance(x, np.ndarray)]
        arrays += [(f"an array of shape {array.shape}", array) for array in reachable]
        pointers = self._place(arrays, strided)
        if arrays and self._pointers_are_data(args):
            pointers = {id(array): address_of(array) for _, array in arrays}
        data, offsets = self.parameters.data, self.addresses.parameter_offsets
        for parameter, argument, name in zip(params, args, names, strict=True):
            if argument is None:
                self.null_parameters.append(name)
                argument = bytes(8)
            elif isinstance(argument, np.ndarray):
                argument = pointers[id(argument)].to_bytes(8, "little")
            if len(argument) != parameter.size:
                raise ArgumentError(f"{name} takes {parameter.size} bytes, not {len(argument)}.")
            offset = offsets[parameter.name]
            data[offset : offset + parameter.size] = argument

    def _place(self, arrays: list[tuple[str, np.ndarray]], strided: bool) -> dict[int, int]:
        """Give each allocation a slot. Returns each array's address in the kernel, by its id."""
        pointers = {}
        for allocation in gather(arrays):
            views = allocation[0].views
            # A lone array would be copied to a GPU, and so would start aligned.
            is_copied = not strided and len(allocation) == 1 and not any(v.offset for v in views)
            lowest = allocation[0].start
            origin = lowest if is_copied else origin_of(owner_of(views[0].array), lowest)
            shift = start_of(self.last_slot) - origin
            for buffer in allocation:
                buffer.start += shift
                self.buffers[self.last_slot] = buffer
                self.last_slot += 1
                for name, array, offset in buffer.views:
                    if array.dtype.hasobject:
                        raise ArgumentError(f"{name} must be an array of numbers.")
                    pointers[id(array)] = buffer.start + offset
        return pointers

    def _pointers_are_data(self, args: Sequence[Argument]) -> bool:
        """Whether the kernel is given host addresses, or stores pointers for a later launch.

        Its array parameters are then host addresses too, so that a place has only one address.
        """
        words: list[int] = []
        for parameter, argument in zip(self.image.routine.params, args, strict=True):
            if isinstance(argument, np.ndarray) and parameter.name in self.image.parameters_stored:
                return True
            words += words_in(argument)
        hosts = [(b.host, b.host + b.size) for b in self.arguments() if b.host] if words else []
        return any(low <= word <= high for word in words if word >> 20 for low, high in hosts)

    def arguments(self) -> list[Buffer]:
        return [self.buffers[n] for n in range(self.addresses.first_argument_slot, self.last_slot)]

    def write_regions(self, table: np.ndarray, block_memory: int) -> None:
        for number, buffer in self.buffers.items():
            host = block_memory + buffer.offset if buffer.host is None else buffer.host
            readable, writable, permits = buffer.size, buffer.size * buffer.writable, 0
            if buffer.permits is not None:
                writable, permits = 0, address_of(buffer.permits)
            spans = (0, 0) if buffer.stride or buffer.is_folded else (readable, writable)
            fold = _FOLDED if buffer.is_folded else UNFOLDED
            fields = (host, buffer.start, readable, writable, buffer.stride, *spans, permits, fold)
            REGION.pack_into(table.data, number * REGION.size, *fields)

    def find(self, address: int) -> tuple[Buffer | None, int]:
        """The buffer that an address is in or seems meant for, and its offset from the start."""
        if address >= WINDOW:
            slot = slot_of(address)
            near = [
                (b, address - b.start) for b in self.buffers.values() if slot_of(b.start) == slot
            ]
        else:
            near = [(b, address - b.host) for b in self.arguments() if b.host]
            near = [(b, offset) for b, offset in near if -_NEAR <= offset < 2 * b.size + _NEAR]
        if not near:
            return None, 0
        return min(near, key=lambda found: max(-found[1], found[1] - found[0].size + 1))

    def view(self, address: int, thread: int, block_memory: np.ndarray) -> memoryview:
        """From an address to the end of its buffer. It is empty if the address is bad."""
        buffer, offset = self.find(address)
        if buffer is None or offset < 0:
            return memoryview(b"")
        whole = block_memory if buffer.array is None else buffer.array
        return whole[buffer.offset + thread * buffer.stride :][offset : buffer.size].data


def words_in(argument: Argument) -> tuple[int, ...]:
    """Those of its 64-bit words, or of its first few, that could be addresses."""
    if isinstance(argument, np.ndarray):
        if argument.itemsize < 8 or argument.dtype.kind not in "iuV":
            return ()
        argument = argument.flat[:_TABLE_SAMPLE].tobytes()[: 8 * _TABLE_SAMPLE]
    return struct.unpack_from(f"{len(argument) // 8}Q", argument) if argument else ()


def _describe(variable: Variable) -> str:
    if " " in variable.name:
        return variable.name  # the executor's own
    if variable.space == "local":
        return "the thread's local arrays"
    if variable.space == "shared" and not variable.size:
        return "dynamic shared memory (the launch's shared=)"
    kind = {"shared": "__shared__", "const": "__constant__", "global": "__device__"}
    return f"{kind[variable.space]} {_last_component(variable.name.partition('@')[0])}"


def _last_component(mangled: str) -> str:
    """`tile`, from _ZZ6reduceE4tile: a mangled name ends with a length and that many letters."""
    if mangled.startswith("_Z"):
        for stem in (mangled, mangled.removesuffix("E"), mangled.rpartition("_")[0]):
            for length in range(1, len(stem)):
                if stem[:-length].endswith(str(length)) and not stem[-length].isdigit():
                    return stem[-length:]
    return mangled
