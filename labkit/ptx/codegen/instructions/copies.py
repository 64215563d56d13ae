"""Asynchronous copies: cp.async, the bulk and tensor copies, and their tensor maps."""

import ctypes
from collections.abc import Callable

from labkit.ptx.codegen import access
from labkit.ptx.codegen.instructions.atomics import updated
from labkit.ptx.codegen.instructions.fragments import claim_whole_warp
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.isa.tensor_maps import ELEMENT_BYTES, MAX_RANK, TensorMap
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I1, I32, I64, POINTER, VOID, Value, integer
from labkit.ptx.runtime import copies, mbarriers, tensor_copies
from labkit.ptx.runtime.copies import BULK_ALIGNMENT, Lines, Request
from labkit.ptx.runtime.executable import load_runtime
from labkit.ptx.syntax.tree import TYPE_BITS, Address, Group, Immediate, Operand, Register

_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")


def use_queue(op: Operation, *runtimes: Callable[[Unit], None]) -> None:
    op.context.copy_bytes = copies.QUEUE_BYTES
    for define in (copies.define_copies, *runtimes):
        load_runtime(define)


def request(op: Operation, **fields: Value) -> Value:
    buffer = op.context.scratch(ctypes.sizeof(Request))
    for name, value in fields.items():
        buffer.offset(getattr(Request, name).offset).store(value.freeze())
    return buffer


def addresses(op: Operation, operand: Operand, space: str | None) -> Value:
    return access.locate(op, operand, space).spread()


def commit(op: Operation, line: Lines, mask: Value) -> None:
    use_queue(op)
    op.call_checked(copies.COMMIT, op.code.constant(I32, line), mask=mask)


def wait(op: Operation, line: Lines, mask: Value) -> None:
    """For all groups but as many of the latest as the operand says."""
    use_queue(op)
    spared = next((x.value for x in op.instruction.operands if isinstance(x, Immediate)), 0)
    op.call_checked(copies.WAIT, *(op.code.constant(I32, x) for x in (line, spared)), mask=mask)


@instruction("cp")
def copy(op: Operation) -> None:
    i, words = op.instruction, op.instruction.modifiers
    op.ignore(words)  # the grammar has checked them, and those not looked at are cache hints
    operands = i.operands[: len(i.operands) - ("L2::cache_hint" in words)]
    line = Lines.BULK if "bulk" in words else Lines.SMALL
    if "commit_group" in words or "wait_all" in words:
        commit(op, line, op.mask)
    if i.does(Effect.WAIT):
        wait(op, line, op.mask)
    elif i.does(Effect.MBARRIER):
        use_queue(op, mbarriers.define_mbarriers)
        asked = request(op, barrier=addresses(op, operands[0], i.space))
        op.call_checked(mbarriers.ARRIVE_LATER, asked, op.code.constant(I32, "noinc" in words))
    elif i.does(Effect.TRANSFER):
        start = _start_box if "tensor" in words else _start_bulk if line else _start_small
        start(op, operands)


def _start(op: Operation, line: Lines, alignment: int, **fields: Value) -> None:
    use_queue(op)
    numbers = (op.code.constant(I32, number) for number in (line, alignment))
    op.call_checked(copies.START, request(op, **fields), *numbers, _combiner(op))


def _start_small(op: Operation, operands: tuple[Operand, ...]) -> None:
    """After the size may come the number of bytes to read, or a predicate to read none."""
    sizes = (16,) if "cg" in op.instruction.modifiers else (4, 8, 16)
    match operands:
        case [to, source, Immediate(size), *more] if size in sizes and len(more) <= 1:
            given = more[0] if more else Immediate(size)
        case _:
            raise op.malformed(f"it takes two addresses, and a size among {sizes}")
    if isinstance(given, Register) and given.type == "pred":
        valid = op.predicate(given).select(0, op.constant(32, size))
    else:
        valid = op.read(given, 32)
    places = {"to": addresses(op, to, "shared"), "source": addresses(op, source, "global")}
    _start(op, Lines.SMALL, size, valid=valid, **places)


def _start_bulk(op: Operation, operands: tuple[Operand, ...]) -> None:
    to, source, size, *barrier = operands
    spaces = [m for m in op.instruction.modifiers if m in access.SPACES]
    fields = {"to": addresses(op, to, spaces[0]), "source": addresses(op, source, spaces[1])}
    if op.instruction.space == "global":
        return _start(op, Lines.BULK, BULK_ALIGNMENT, valid=op.read(size, 32), **fields)
    if not barrier:
        raise op.malformed("it needs the address of an mbarrier")
    fields["barrier"] = addresses(op, barrier[0], "shared")
    return _start(op, Lines.SIGNALLING, BULK_ALIGNMENT, valid=op.read(size, 32), **fields)


def _start_box(op: Operation, operands: tuple[Operand, ...]) -> None:
    loads = op.instruction.space == "shared"
    rank = next(int(m[0]) for m in op.instruction.modifiers if m[0].isdigit())
    match operands if loads else operands[::-1]:
        case [box, Address(Group((map_, Group(corner)))), *barrier] if (
            len(corner),
            len(barrier),
        ) == (rank, loads):
            places = addresses(op, box, "shared"), addresses(op, _as_address(map_), None)
        case _:
            raise op.malformed(f"it needs a tensor map with {rank} coordinates, and a box")
    fields = dict(zip(("to", "source"), places if loads else places[::-1], strict=True))
    fields |= {f"corner{axis}": op.read(index, 32) for axis, index in enumerate(corner)}
    if loads:
        fields["barrier"] = addresses(op, barrier[0], "shared")
    use_queue(op, tensor_copies.define_tensor_copies)
    name = tensor_copies.LOAD_BOX if loads else tensor_copies.STORE_BOX
    op.call_checked(name, request(op, **fields), op.code.constant(I32, rank), _combiner(op))


def _as_address(operand: Operand) -> Address:
    return operand if isinstance(operand, Address) else Address(operand)


def _combiner(op: Operation) -> Value:
    """For cp.reduce: a function of its own type, or else of each type that a map can give."""
    if not op.instruction.does(Effect.ATOMIC):
        return op.code.constant(POINTER, 0)
    operation = next(m for m in op.instruction.modifiers if m in _REDUCTIONS)
    types = op.instruction.types or [name.partition(".")[0].lstrip("t") for name in ELEMENT_BYTES]
    unit, name = op.code.unit, f"combine.{operation}.{'.'.join(types)}"
    if name not in unit.functions:
        code = unit.function(name, VOID, POINTER, POINTER, I32, I32, inline=False)
        to, source, size, element = code.arguments
        for number, type_ in enumerate(types):
            bits = integer(TYPE_BITS[type_])
            as_type = type_ if operation in _REDUCTIONS[:3] else f"b{bits.bits}"
            with code.when(element.eq(number)), code.count(size // (bits.bits // 8)) as index:
                target, given = (x.offset(index * (bits.bits // 8)) for x in (to, source))
                old, new = target.load(bits), given.load(bits)
                target.store(updated(operation, as_type, old, [new], code.constant(I1, 1)))
        code.leave()
    return copies.function_pointer(unit.functions[name])


@instruction("tensormap")
def edit_tensor_map(op: Operation) -> None:
    i = op.instruction
    if i.does(Effect.TRANSFER):
        claim_whole_warp(op)
        words = op.code.lane_ids(I64) * 4
        to, source = (
            access.Place(addresses(op, address, space) + words, None)
            for address, space in zip(i.operands, ("global", "shared"), strict=False)
        )
        return access.store(op, to, access.load(op, source, 32, 1, op.mask), op.mask)
    op.ignore(i.modifiers)
    field = next(getattr(TensorMap, m) for m in i.modifiers if hasattr(TensorMap, m))
    (address, *ordinals, value), bits = i.operands, TYPE_BITS[i.types[0]]
    axis = next((x.value for x in ordinals if isinstance(x, Immediate)), 0)
    if not 0 <= axis < MAX_RANK:
        raise op.malformed(f"a tensor has at most {MAX_RANK} dimensions")
    place = addresses(op, address, i.space) + (field.offset + axis * bits // 8)
    return access.store(op, access.Place(place, None), op.read(value, bits), op.mask)
