"""The host memory behind a launch's addresses."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labkit.errors import ArgumentError, InvalidPtx
from labkit.ptx.codegen.operation import immediate_bits
from labkit.ptx.runtime.addresses import PARAMETER_SLOT, AddressMap, slot_of, start_of
from labkit.ptx.runtime.layout import Region
from labkit.ptx.syntax.tree import TYPE_BITS, Immediate, Symbol, Variable

Argument = np.ndarray | bytes | None

_ALIGNMENT = 64
_REGION_WORDS = ctypes.sizeof(Region) // 8


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def aligned_zeros(size: int) -> np.ndarray:
    padded = np.zeros(size + _ALIGNMENT, np.uint8)
    return padded[-address_of(padded) % _ALIGNMENT :][:size]


def initial_contents(addresses: AddressMap, origin: str) -> dict[int, np.ndarray]:
    """The __device__ and __constant__ variables, by slot. They last from launch to launch."""
    contents = {}
    for slot, variable in addresses.variables.items():
        if variable.space in ("global", "const"):
            contents[slot] = np.zeros(variable.size, np.uint8)
            data = _initialiser(variable, addresses, origin)
            contents[slot][: len(data)] = np.frombuffer(data, np.uint8)
    return contents


def _initialiser(variable: Variable, addresses: AddressMap, origin: str) -> bytes:
    bits, data = TYPE_BITS[variable.type], bytearray()
    for item in variable.initial:
        if isinstance(item, Symbol) and item.name in addresses.symbols:
            item = Immediate(addresses.symbols[item.name] + item.offset >> item.shift)
        elif isinstance(item, Symbol):
            item = Immediate(0)  # a function from outside, as in a table of virtual functions
        if not isinstance(item, Immediate):
            raise InvalidPtx(
                f"{origin} line {variable.line}: {variable.name} needs constant values."
            )
        data += immediate_bits(item, bits).to_bytes(bits // 8, "little")
    return bytes(data)


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int
    array: np.ndarray | None = None  # None: a part of each worker's block memory, from `offset`
    writable: bool = True
    offset: int = 0
    stride: int = 0
    item_size: int = 0


class Memory:
    """Every buffer of one launch, by slot."""

    def __init__(
        self,
        addresses: AddressMap,
        contents: dict[int, np.ndarray],
        threads: int,
        dynamic_shared: int,
    ) -> None:
        self.addresses = addresses
        self.buffers: dict[int, Buffer] = {}
        self.null_parameters: list[str] = []
        self.block_bytes = 0
        self.parameters = np.zeros(addresses.parameter_bytes, np.uint8)
        self._add_array(PARAMETER_SLOT, "the kernel's parameters", self.parameters, False)
        for slot, variable in addresses.variables.items():
            name = _describe(variable)
            if slot in contents:
                self._add_array(slot, name, contents[slot], variable.space != "const")
                continue
            is_local = variable.space == "local"
            size = variable.size if is_local else variable.size or dynamic_shared
            self.buffers[slot] = Buffer(name, size, offset=self.block_bytes, stride=size * is_local)
            self.block_bytes += size * (threads if is_local else 1)
            self.block_bytes += -self.block_bytes % _ALIGNMENT

    def _add_array(
        self, slot: int, name: str, array: np.ndarray, writable: bool, item_size: int = 0
    ) -> None:
        self.buffers[slot] = Buffer(name, array.nbytes, array, writable, item_size=item_size)

    def bind(self, params: list[Variable], args: Sequence[Argument], names: Sequence[str]) -> None:
        if len(args) != len(params):
            raise ArgumentError(f"The kernel takes {len(params)} arguments, not {len(args)}.")
        slots: dict[tuple[int, int, bool], int] = {}
        for parameter, argument, name in zip(params, args, names, strict=True):
            if argument is None:
                self.null_parameters.append(name)
                argument = bytes(8)
            elif isinstance(argument, np.ndarray):
                if not argument.flags.forc or argument.dtype.hasobject:
                    raise ArgumentError(f"{name} must be a contiguous array of numbers.")
                # An array that is passed twice has one address.
                identity = (address_of(argument), argument.nbytes, argument.flags.writeable)
                slot = slots.setdefault(identity, self.addresses.first_argument_slot + len(slots))
                if slot not in self.buffers:
                    self._add_array(
                        slot, name, argument, argument.flags.writeable, argument.itemsize
                    )
                argument = start_of(slot).to_bytes(8, "little")
            if len(argument) != parameter.size:
                raise ArgumentError(f"{name} takes {parameter.size} bytes, not {len(argument)}.")
            offset = self.addresses.parameter_offsets[parameter.name]
            self.parameters.data[offset : offset + parameter.size] = argument

    def region_table(self, block_memory: np.ndarray) -> np.ndarray:
        """A Region for each slot, and an empty one at the end."""
        slots = max(*self.buffers, self.addresses.first_argument_slot) + 2
        table = np.zeros((slots, _REGION_WORDS), np.uint64)
        for slot, buffer in self.buffers.items():
            region = Region.from_buffer(table.data, slot * ctypes.sizeof(Region))
            region.host = (
                address_of(block_memory if buffer.array is None else buffer.array) + buffer.offset
            )
            region.start, region.stride = start_of(slot), buffer.stride
            region.readable, region.writable = buffer.size, buffer.size * buffer.writable
            if not buffer.stride:
                region.read_span, region.write_span = region.readable, region.writable
        return table

    def find(self, address: int) -> tuple[Buffer | None, int]:
        """The buffer whose slot holds an address, and the address's offset from its start."""
        slot = slot_of(address)
        return self.buffers.get(slot), address - start_of(slot)

    def view(self, address: int, thread: int, block_memory: np.ndarray) -> memoryview:
        """From an address to the end of its buffer. It is empty if the address is bad."""
        buffer, offset = self.find(address)
        if buffer is None or offset < 0:
            return memoryview(b"")
        whole = (
            block_memory
            if buffer.array is None
            else buffer.array.reshape(-1, order="A").view(np.uint8)
        )
        return whole[buffer.offset + thread * buffer.stride :][offset : buffer.size].data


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
