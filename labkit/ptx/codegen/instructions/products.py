"""Matrix products: mma, wmma and wgmma."""

import ctypes
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from labkit.ptx.codegen.context import Registers
from labkit.ptx.codegen.formats import F16, ROUNDINGS, narrow, settle_nan, widen
from labkit.ptx.codegen.instructions.copies import commit, use_queue, wait
from labkit.ptx.codegen.instructions.fragments import (
    claim_whole_warp,
    move_fragment,
    parts_of,
    refuse_if,
    registers_of,
)
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.matrices.dots import Dot
from labkit.ptx.codegen.matrices.tiles import Tiles
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.rounding import fma
from labkit.ptx.isa.effects import Effect
from labkit.ptx.isa.matrices import (
    TILE_COLUMNS,
    TILE_ROWS,
    Fragment,
    Product,
    is_transposed,
    product_of,
)
from labkit.ptx.isa.misuses import Misuse
from labkit.ptx.isa.tensor_cores import NARROW_FLOATS, adder_of
from labkit.ptx.limits import WARPGROUP
from labkit.ptx.llvm.values import I64, LANES, Value, concatenate, integer, join, split
from labkit.ptx.runtime.addresses import WINDOW
from labkit.ptx.runtime.copies import Lines
from labkit.ptx.runtime.descriptors import (
    ADDRESS_MASK,
    GATHER,
    Described,
    address_field,
    define_descriptors,
)
from labkit.ptx.runtime.layout import Record
from labkit.ptx.syntax.tree import Group, Immediate, Operand, Register

_Items = Sequence[Operand]

# For each basic block, the buffers that already hold some registers' values. A fragment is used
# many times over, and each store of it would lengthen the code.
_STAGED: WeakKeyDictionary[Registers, dict[tuple[object, ...], Value]] = WeakKeyDictionary()


def _contents(op: Operation, items: _Items, is_accumulator: bool) -> tuple[object, ...]:
    return is_accumulator, *(op.registers.held(x) if isinstance(x, Register) else x for x in items)


def _in_memory(op: Operation, values: list[Value]) -> Value:
    size = LANES * values[0].bits // 8
    buffer = op.code.buffer(size * len(values))
    for index, value in enumerate(values):
        buffer.offset(index * size).store(value)
    return buffer


def _staged(op: Operation, items: _Items, bits: int, is_accumulator: bool = False) -> Value:
    staged, key = _STAGED.setdefault(op.registers, {}), _contents(op, items, is_accumulator)
    if key not in staged:
        staged[key] = _in_memory(op, [op.read(item, bits) for item in items])
    return staged.pop(key) if is_accumulator else staged[key]  # the product overwrites it


def _read_back(buffer: Value, count: int, bits: int) -> list[Value]:
    type_ = integer(bits).vector()
    return [buffer.offset(index * LANES * bits // 8).load(type_) for index in range(count)]


def _unstage(op: Operation, buffer: Value, items: _Items, bits: int) -> None:
    for item, value in zip(items, _read_back(buffer, len(items), bits), strict=True):
        op.write(item, value)
    if op.guard is None:
        _STAGED[op.registers][_contents(op, items, True)] = buffer


def _tiles(op: Operation, product: Product, is_negated: bool = False) -> Tiles:
    (m, n, k), modifiers = product.shape, op.instruction.modifiers
    sm = next(int(modifier[3:]) for modifier in modifiers if modifier.startswith("sm_"))
    adder = adder_of(sm, op.opcode, product) if product.a.type in NARROW_FLOATS else None
    option = next((x for x in modifiers if x in (*ROUNDINGS, "satfinite", "and", "xor")), None)
    accumulator = product.d.type if product.d.type == product.c.type else "f32"
    dot = Dot(
        product.a.type, product.b.type, accumulator, adder, "negated" if is_negated else option
    )
    return Tiles(dot, min(n if is_transposed(product.shape) else m, TILE_ROWS), k)


@instruction("mma", "wmma")
def multiply(op: Operation) -> None:
    if not op.instruction.does(Effect.MATRIX_PRODUCT):
        return move_fragment(op)
    claim_whole_warp(op)
    product = product_of(op.opcode, op.instruction.modifiers)
    pairs = zip(op.operands(4), product[1:], strict=True)
    d, a, b, c = (registers_of(op, operand, layout.registers) for operand, layout in pairs)
    if product.is_by_quad_pairs:
        return _by_quad_pairs(op, product, d, a, b, c)
    tiles, (m, n, _), bits = _tiles(op, product), product.shape, product.d.register_bits
    if is_transposed(product.shape):
        m, n, a, b = n, m, b, a
    count, is_mixed = n // TILE_COLUMNS, product.c.type != product.d.type
    tall, wide = _staged(op, a, bits), _staged(op, b, bits)
    if is_mixed:
        sums = _in_memory(op, _numbers(op, c, product.c))
    else:
        sums = _staged(op, c, bits, is_accumulator=True)
    for row in range(m // tiles.rows):
        part = sums.offset(row * count * tiles.bytes_of("c"))
        tiles.multiply(tall.offset(row * tiles.bytes_of("a")), wide, part, count)
    if is_mixed:
        singles = _read_back(sums, m * n // LANES, bits)
        return _write_numbers(op, d, product.d, [single.as_float() for single in singles])
    return _unstage(op, sums, d, bits)


def _numbers(op: Operation, items: _Items, layout: Fragment) -> list[Value]:
    words = [op.read(item, 32) for item in items]
    if layout.type == "f16":
        return [widen(half, F16) for word in words for half in split(word, 2)]
    return [word.as_float() for word in words]


def _write_numbers(op: Operation, items: _Items, layout: Fragment, numbers: list[Value]) -> None:
    for index, item in enumerate(items):
        if layout.type == "f16":
            op.write(item, join([narrow(x, F16) for x in numbers[2 * index :][:2]]))
        else:
            op.write(item, settle_nan(numbers[index]))


def _by_quad_pairs(op: Operation, product: Product, d: _Items, *sources: _Items) -> None:
    """From sm_80 on, ptxas makes FMAs of this form, and adds c last."""

    def flat(layout: Fragment) -> np.ndarray:
        return np.stack(layout[1:], -1).swapaxes(1, 2).reshape(-1, 2)

    def picked(items: _Items, layout: Fragment, wanted: np.ndarray) -> Value:
        index = {tuple(place): i for i, place in enumerate(flat(layout).tolist())}
        numbers = concatenate(_numbers(op, items, layout))
        return numbers.shuffle([index[tuple(place)] for place in wanted.tolist()])

    (a, b, c), places = sources, flat(product.d)
    start = picked(c, product.c, places)
    total = start.like(0)
    for k in range(product.shape.k):
        left = picked(a, product.a, places * (1, 0) + (0, k))
        total = fma(left, picked(b, product.b, places * (0, 1) + (k, 0)), total)
    _write_numbers(op, d, product.d, parts_of(total + start, len(places) // LANES))


@instruction("wgmma")
def multiply_in_warpgroup(op: Operation) -> None:
    """Each warp makes its own 16 rows."""
    claim_whole_warp(op)
    leader = op.mask & 1
    if "commit_group" in op.instruction.modifiers:
        commit(op, Lines.PRODUCTS, leader)
    elif op.instruction.does(Effect.WAIT):
        wait(op, Lines.PRODUCTS, leader)
    elif op.instruction.does(Effect.MATRIX_PRODUCT):
        _start_product(op, product_of(op.opcode, op.instruction.modifiers))


def _start_product(op: Operation, product: Product) -> None:
    result, a, b, keeps_d, *rest = op.instruction.operands
    literals = [operand.value for operand in rest if isinstance(operand, Immediate)]
    scales, transposes = literals[:2], [0, 0, *literals[2:]]
    if not {*scales} <= {1, -1} or not {*transposes} <= {0, 1}:
        raise op.malformed("a scale is 1 or -1, and a transposition is 0 or 1")
    if literals[2:] and len(literals[2:]) != 1 + (not isinstance(a, Group)):
        raise op.malformed("it takes a transposition for each operand in shared memory")
    code, tiles = op.code, _tiles(op, product, is_negated=len({*scales}) == 2)
    d, count = registers_of(op, result, product.d.registers), product.shape.n // TILE_COLUMNS
    is_short = (op.context.warp["first_thread"] | WARPGROUP - 1) >= op.context.worker["threads"]
    refuse_if(op, is_short & op.mask.ne(0), Misuse.PART_OF_A_WARPGROUP)
    sums = _staged(op, d, 32, is_accumulator=True)
    with code.when(op.predicate(keeps_d).ballot().eq(0), rarely=True):
        code.fill(sums, 0, code.constant(I64, count * tiles.bytes_of("c")))
    wide = op.context.scratch(count * tiles.bytes_of("b") + tiles.bytes_of("a"))
    _gather(op, b, code.constant(I64, 0), count, transposes[-1], wide, (2, 1))
    if isinstance(a, Group):
        tall = _staged(op, registers_of(op, a, product.a.registers), 32)
    else:
        tall = wide.offset(count * tiles.bytes_of("b"))
        first = (op.context.warp["first_thread"] % WARPGROUP // TILE_ROWS).resize(64)
        _gather(op, a, first, 2, transposes[-2], tall, (1, 2))
    tiles.multiply(tall, wide, sums, count)
    _unstage(op, sums, d, 32)


def _gather(
    op: Operation,
    operand: Operand,
    first: Value,
    count: int,
    is_transposed: int,
    registers: Value,
    steps: tuple[int, int],
) -> None:
    """Copy an operand from shared memory, laid out as if it were in registers."""
    use_queue(op, define_descriptors)
    descriptor, layout = op.read(operand, 64).freeze().lane(0), op.context.addresses
    starts = [layout.starts[slot] for slot, v in layout.variables.items() if v.space == "shared"]
    window = op.code.constant(I64, WINDOW)
    for start in sorted(starts, key=lambda start: start & ADDRESS_MASK):
        window = (address_field(descriptor) >= start & ADDRESS_MASK).select(
            start & ~ADDRESS_MASK, window
        )
    described = Record(Described, op.context.scratch(ctypes.sizeof(Described)))
    described["descriptor"], described["window"] = descriptor, window
    described["first"], described["count"], described["is_transposed"] = first, count, is_transposed
    group_step, half_step = (op.code.constant(I64, step) for step in steps)
    op.call_checked(GATHER, described.pointer, registers, group_step, half_step, mask=op.mask & 1)
