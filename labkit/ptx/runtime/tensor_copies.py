"""Copies between a box of a tensor and shared memory, 16 bytes at a time."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.isa.tensor_maps import (
    ALIGNMENT,
    ELEMENT_BYTES,
    MAX_BOX_SIDE,
    MAX_RANK,
    SWIZZLES,
    TensorMap,
)
from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I8, I32, I64, POINTER, VOID, Value
from labkit.ptx.runtime.copies import (
    Caller,
    Lines,
    each_caller,
    field_of,
    for_warp,
    function_pointer,
    new_copy,
    piece,
    visitor,
)
from labkit.ptx.runtime.layout import Record

LOAD_BOX, STORE_BOX = "labkit_load_box", "labkit_store_box"

_ROUND = "round_to_tf32"
_FIRST_TF32 = list(ELEMENT_BYTES).index("tf32")
_NAN = 0x7FF7_7FF7  # in every float type
_MAP_ALIGNMENT, _BOX_ALIGNMENT = 64, 128
_LARGEST_ELEMENT_STRIDE = 8


def swizzled(address: Value, span: Value, phase: Value | int = 0) -> Value:
    """Each 128 bytes of shared memory have their 16-byte parts in another order, within `span`."""
    return address ^ (((address >> 7) - phase) << 4 & span - ALIGNMENT)


class _Details(ctypes.Structure):
    _fields_ = (("map", TensorMap), ("corner", ctypes.c_uint32 * MAX_RANK))


class _Box:
    """Axis 0 is the innermost, and is counted in bytes."""

    def __init__(self, copy: Record) -> None:
        self.details, self.code = Record(_Details, copy.address("details")), copy.pointer.code
        self.map = Record(TensorMap, self.details.address("map"))
        sizes = self.code.vector(I64, list(ELEMENT_BYTES.values()))
        self.element_bytes = sizes.lane(self.map["elemtype"].min(len(ELEMENT_BYTES) - 1))
        self.span = ALIGNMENT << self.map["swizzle_mode"].resize(64)
        self.row_bytes = self.field("box_dim", 0) * self.element_bytes
        self.start = self.corner(0) * self.element_bytes

    def field(self, name: str, axis: Value | int) -> Value:
        type_ = I64 if name == "global_stride" else I32
        return self.map.address(name).offset(axis * (type_.bits // 8)).load(type_).resize(64)

    def corner(self, axis: Value | int) -> Value:
        return self.details.address("corner").offset(axis * 4).load(I32).resize(64, signed=True)

    def side(self, axis: Value) -> Value:
        step = self.field("element_stride", axis)
        return (self.field("box_dim", axis) + step - 1) // step

    @contextmanager
    def outer_axes(self) -> Iterator[Value]:
        with self.code.count(self.map["rank"] + 1, 1) as axis:
            yield axis

    def rows(self) -> Value:
        rows = self.code.variable(I64, 1)
        with self.outer_axes() as axis:
            rows.set(rows.get() * self.side(axis))
        return rows.get()

    def check(self, caller: Caller, rank: Value, shared: Value) -> None:
        fields = self.map
        is_bad = (fields["rank"] + 1).ne(rank) | fields["interleave_layout"].ne(0)
        is_bad |= (fields["elemtype"] >= len(ELEMENT_BYTES)) | (
            fields["swizzle_mode"] >= len(SWIZZLES)
        )
        is_bad |= fields["swizzle_mode"].ne(0) & (self.row_bytes > self.span)
        caller.refuse_if(is_bad | (self.row_bytes & ALIGNMENT - 1).ne(0), Misuse.TENSOR_MAP)
        with self.code.count(rank) as axis:
            is_bad = self.field("box_dim", axis) - 1 >= MAX_BOX_SIDE
            is_bad |= self.field("element_stride", axis) - 1 >= _LARGEST_ELEMENT_STRIDE
            caller.refuse_if(is_bad, Misuse.TENSOR_MAP)
        skew = (self.start & ALIGNMENT - 1) | (shared & _BOX_ALIGNMENT - 1)
        caller.refuse_if(skew.ne(0), Misuse.TENSOR_ALIGNMENT)

    @contextmanager
    def parts(self, shared: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Each part's place in shared memory and in the tensor, and its bytes inside the tensor."""
        code, pitch = self.code, self.row_bytes.max(self.span)
        with code.count(self.rows()) as row:
            rest, address = code.variable(I64, row), code.variable(I64, self.map["global_address"])
            length = code.variable(I64, self.field("global_dim", 0) * self.element_bytes)
            with self.outer_axes() as axis:
                side = self.side(axis)
                index = self.corner(axis) + rest.get() % side * self.field("element_stride", axis)
                rest.set(rest.get() // side)
                address.set(address.get() + index * self.field("global_stride", axis - 1))
                length.set((index < self.field("global_dim", axis)).select(length.get(), 0))
            with code.count(self.row_bytes // ALIGNMENT) as part:
                byte = self.start + part * ALIGNMENT
                valid = (byte < length.get()).select((length.get() - byte).min(ALIGNMENT), 0)
                place = swizzled(shared + row * pitch + part * ALIGNMENT, self.span)
                yield place, address.get() + byte, valid.resize(32)


def define_tensor_copies(unit: Unit) -> None:
    _define_round(unit.function(_ROUND, VOID, POINTER, POINTER, I32, I32, inline=False))
    load, _, copy, _ = visitor(unit, "visit_loaded_box")
    with _Box(copy).parts(copy["to"]) as (place, address, valid):
        piece(load, place, address, valid.like(ALIGNMENT), valid)
    load.leave(0)
    _define_start(unit, LOAD_BOX, load)

    store, _, copy, _ = visitor(unit, "visit_stored_box")
    with _Box(copy).parts(copy["source"]) as (place, address, valid), store.when(valid.ne(0)):
        piece(store, address, place, valid, valid)
    store.leave(0)
    _define_start(unit, STORE_BOX, store)


def _define_start(unit: Unit, name: str, visit: Builder) -> None:
    """The tensor's side of the request is the address of its map."""
    loads = name == LOAD_BOX
    kind, shared, tensor = (
        (Lines.SIGNALLING, "to", "source") if loads else (Lines.BULK, "source", "to")
    )
    code, (request, rank, combine) = for_warp(unit, name, POINTER, I32, POINTER)
    with each_caller(code) as (caller, lane), new_copy(caller, kind, visit) as copy:
        size = ctypes.sizeof(TensorMap)
        fields = caller.reach(field_of(request, tensor, lane), size, _MAP_ALIGNMENT, writes=False)
        details = Record(_Details, copy.address("details"))
        details.address("map").store(fields.load(I8.vector(size)))
        for axis in range(MAX_RANK):
            corner = field_of(request, f"corner{axis}", lane)
            details.address("corner").offset(4 * axis).store(corner)
        copy[shared], box = field_of(request, shared, lane), _Box(copy)
        box.check(caller, rank, copy[shared])
        copy["size"] = (box.rows() * box.row_bytes).min(2**31).resize(32)
        copy["alignment"], copy["element"] = ALIGNMENT, box.map["elemtype"]
        if loads:
            copy["barrier"] = field_of(request, "barrier", lane)
            copy["filler"] = box.map["fill_mode"].ne(0).resize(32) * _NAN
            with code.when(copy["element"] >= _FIRST_TF32):
                copy["combine"] = function_pointer(unit.functions[_ROUND])
        else:
            copy["combine"], copy["reduces"] = combine, combine.ne(0).resize(32)


def _define_round(code: Builder) -> None:
    """A map of tf32 elements rounds float32 as it loads, to nearest even."""
    to, source, size, _ = code.arguments
    with code.count(size // 4) as index:
        bits = source.offset(index * 4).load(I32)
        nearest = (bits + 0xFFF + (bits >> 13 & 1)) & -0x2000
        to.offset(index * 4).store(bits.as_float().is_nan().select(bits, nearest))
    code.leave()
