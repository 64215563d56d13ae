"""Moving the fragments of matrices: ldmatrix, stmatrix, movmatrix, wmma.load and wmma.store."""

import zlib
from weakref import WeakKeyDictionary

import numpy as np

from labkit.ptx.codegen import access
from labkit.ptx.codegen.context import Registers
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.grammar import types_among
from labkit.ptx.isa.matrices import ELEMENT_BITS, TRANSPOSED, fragment, shape_among
from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.llvm.builder import outlined
from labkit.ptx.llvm.values import I16, LANES, Value, concatenate, integer
from labkit.ptx.runtime.layout import Fault, fail
from labkit.ptx.syntax.tree import Group, Operand

_WIDEST_ACCESS = 128  # bits
_CHECKED: WeakKeyDictionary[Registers, Value] = WeakKeyDictionary()  # each block's latest mask


def claim_whole_warp(op: Operation) -> None:
    """Claim the modifiers, which the grammar has checked. The whole warp runs it, or no lane."""
    op.ignore(op.instruction.modifiers)
    if _CHECKED.get(op.registers) is not op.mask:
        _CHECKED[op.registers] = op.mask
        refuse_if(op, op.mask + 1 > 1, Misuse.PART_OF_A_WARP)


def refuse_if(op: Operation, condition: Value, misuse: Misuse) -> None:
    with op.code.when(condition, rarely=True):
        thread = op.context.warp["first_thread"] + op.first_lane()
        fail(op.context.worker, Fault.MISUSE, site=op.site, thread=thread, size=misuse)


def registers_of(op: Operation, operand: Operand, count: int) -> tuple[Operand, ...]:
    items = operand.items if isinstance(operand, Group) else (operand,)
    if len(items) != count:
        raise op.malformed(f"a fragment of it needs {count} registers in braces, not {len(items)}")
    return items


def parts_of(data: Value, count: int) -> list[Value]:
    return [data.shuffle(list(range(i * LANES, (i + 1) * LANES))) for i in range(count)]


def _transposed(register: Value) -> Value:
    return _rearranged(register.bitcast(I16.vector(64)), TRANSPOSED).bitcast(register.type)


def _rearranged(data: Value, order: list[int]) -> Value:
    """A long shuffle compiles slowly, so each is compiled once."""
    if len(order) == 64 and data.code.unit.target.has("avx512bw"):
        return data.shuffle(order)

    def shuffle(vector: Value) -> Value:
        return vector.shuffle(order)

    shuffle.__name__ = f"rearrange.{zlib.crc32(str(order).encode())}"
    return outlined(shuffle)(data)


@instruction("ldmatrix", "stmatrix")
def move_matrices(op: Operation) -> None:
    """Lane 8m + r has the address of row r of matrix m."""
    count, transposes = int(op.choice(("x1", "x2", "x4"))[1]), op.flag("trans")
    registers, address = op.operands(2)[:: 1 if op.instruction.has_result else -1]
    items = registers_of(op, registers, count)
    place = access.locate(op, address, op.option(access.SPACES))
    claim_whole_warp(op)
    rows = op.mask & (2 ** (8 * count) - 1)
    if op.instruction.has_result:
        for item, matrix in zip(
            items, parts_of(access.load(op, place, 32, 4, rows), count), strict=True
        ):
            op.write(item, _transposed(matrix) if transposes else matrix)
    else:
        matrices = [_transposed(op.read(x, 32)) if transposes else op.read(x, 32) for x in items]
        access.store(op, place, concatenate(matrices * (4 // count)), rows)


@instruction("movmatrix")
def transpose(op: Operation) -> None:
    claim_whole_warp(op)
    op.result(_transposed(*op.inputs(32)))


def move_fragment(op: Operation) -> None:
    """wmma.load and wmma.store. Each lane reaches up to 16 bytes of the matrix at a time."""
    modifiers, loads = op.instruction.modifiers, op.instruction.has_result
    layout = fragment(modifiers[1], types_among(modifiers)[0], shape_among(modifiers), op.opcode)
    registers, address = op.instruction.operands[:2][:: 1 if loads else -1]
    items, bits = registers_of(op, registers, layout.registers), ELEMENT_BITS[layout.type]
    lines, along = (layout if "row" in modifiers else layout.transposed())[1:]
    length = int(along.max()) + 1
    stride = [op.read(x, 32) for x in op.instruction.operands[2:]] or [op.constant(32, length)]
    start = access.locate(op, address, op.option(access.SPACES))
    claim_whole_warp(op)

    width = min(length * bits, _WIDEST_ACCESS)
    in_line, total = length * bits // width, (int(lines.max()) + 1) * length * bits // width
    places = []
    for first in range(0, total, LANES):
        index = op.code.lane_ids() + first
        elements = (index // in_line).resize(64) * stride[0].resize(64)
        addresses = (
            start.spread() + (elements * bits >> 3) + (index % in_line * (width // 8)).resize(64)
        )
        mask = op.mask & 2 ** min(total - first, LANES) - 1
        places.append((access.Place(addresses.freeze(), None), mask))

    # Where each element of the registers is in what the lanes move. Small ones go by the byte.
    unit = max(bits, 8)
    order = (lines * length + along).ravel()[:: unit // bits] * bits // unit
    if loads:
        data = concatenate([access.load(op, p, unit, width // unit, mask) for p, mask in places])
        words = _rearranged(data, order.tolist()).bitcast(
            integer(layout.register_bits).vector(LANES * len(items))
        )
        for item, value in zip(items, parts_of(words, len(items)), strict=True):
            op.write(item, value)
        return
    words = concatenate([op.read(item, layout.register_bits) for item in items])
    wanted = np.resize(np.argsort(order), len(places) * LANES * width // unit)
    data = _rearranged(words.bitcast(integer(unit).vector(order.size)), wanted.tolist())
    for (place, mask), part in zip(
        places, np.split(np.arange(wanted.size), len(places)), strict=True
    ):
        access.store(op, place, data.shuffle(part.tolist()), mask)
