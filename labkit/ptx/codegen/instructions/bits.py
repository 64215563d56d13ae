"""Logic, shifts and bit fields."""

from labkit.ptx.codegen.instructions.table import BITS, INTEGERS, instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.values import I32, Value, join
from labkit.ptx.syntax.tree import Immediate

_LONG_BITS = ("b32", "b64")
_LONG_INTEGERS = ("u32", "s32", "u64", "s64")

# For each of prmt's modes, the byte that result byte i takes when the selector is s.
_PERMUTATIONS = {
    "f4e": lambda s, i: s + i,
    "b4e": lambda s, i: (s - i) & 7,
    "rc8": lambda s, i: s,
    "ecl": lambda s, i: s.max(i),
    "ecr": lambda s, i: s.min(i),
    "rc16": lambda s, i: (s & 1) * 2 + i % 2,
}


def _shift_left(value: Value, count: Value) -> Value:
    """Any count will do. LLVM leaves a shift past the width undefined."""
    limited = count.min(value.bits - 1).resize(value.bits)
    return (count < value.bits).select(value << limited, 0)


def _shift_right(value: Value, count: Value, signed: bool) -> Value:
    limited = count.min(value.bits - 1).resize(value.bits)
    if signed:
        return value.signed_shift(limited)
    return (count < value.bits).select(value >> limited, 0)


def _low_ones(model: Value, count: Value) -> Value:
    return ~_shift_left(model.like(-1), count)


def _limited(op: Operation, *counts: Value) -> list[Value]:
    clamps = op.choice(("clamp", "wrap")) == "clamp"
    return [count.min(32) if clamps else count & 31 for count in counts]


@instruction("and", "or", "xor")
def logic(op: Operation) -> None:
    bits, _ = op.integer_type(("pred", *BITS))
    a, b = op.inputs(bits, bits)
    op.result(a.binary(op.opcode, b))


@instruction("not", "cnot")
def negate(op: Operation) -> None:
    (a,) = op.inputs(op.integer_type(("pred", *BITS))[0])
    op.result(~a if op.opcode == "not" else a.eq(0).resize(a.bits))


@instruction("lop3")
def look_up_logic(op: Operation) -> None:
    op.choice(("b32",))
    combine = op.option(("and", "or"))
    a, b, c, _, *other = op.inputs(32, 32, 32, 32, *([1] if combine else []))
    table = op.instruction.operands[4]
    if not isinstance(table, Immediate):
        raise op.malformed("its truth table must be a literal")
    value = a.like(0)
    for row in range(8):
        if table.value >> row & 1:
            value |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    result, predicate = op.results_pair()
    op.write(result, value)
    if combine:
        op.write(predicate, value.ne(0).binary(combine, other[0]))


@instruction("shl", "shr")
def shift(op: Operation) -> None:
    bits, signed = op.integer_type((*BITS, *INTEGERS))
    a, count = op.inputs(bits, 32)
    op.result(_shift_left(a, count) if op.opcode == "shl" else _shift_right(a, count, signed))


@instruction("shf")
def funnel_shift(op: Operation) -> None:
    op.choice(("b32",))
    low, high, count = op.inputs(32, 32, 32)
    (count,) = _limited(op, count)
    if op.choice(("l", "r")) == "l":
        op.result(count.eq(32).select(low, high.intrinsic("fshl", low, count)))
    else:
        op.result(count.eq(32).select(high, high.intrinsic("fshr", low, count)))


@instruction("popc", "clz")
def count_bits(op: Operation) -> None:
    (a,) = op.inputs(op.integer_type(_LONG_BITS)[0])
    count = a.intrinsic("ctpop") if op.opcode == "popc" else a.count_zeros(leading=True)
    op.result(count.resize(32))


@instruction("brev")
def reverse_bits(op: Operation) -> None:
    op.result(op.inputs(op.integer_type(_LONG_BITS)[0])[0].intrinsic("bitreverse"))


@instruction("bfind")
def find_top_bit(op: Operation) -> None:
    bits, signed = op.integer_type(_LONG_INTEGERS)
    (a,) = op.inputs(bits)
    a = a.has_sign().select(~a, a) if signed else a
    zeros = a.count_zeros(leading=True).resize(32)
    op.result(a.eq(0).select(-1, zeros if op.flag("shiftamt") else bits - 1 - zeros))


@instruction("fns")
def find_nth_set_bit(op: Operation) -> None:
    op.choice(("b32",))
    mask, base, offset = op.inputs(32, 32, 32)
    found, seen = op.code.variable(mask.type, -1), op.code.variable(mask.type, 0)
    with op.code.count(op.code.constant(I32, 32)) as step:
        position = offset.has_sign().select(base - step, base + step)
        is_set = (_shift_right(mask, position, signed=False) & 1).ne(0)
        is_set &= offset.ne(0) | step.eq(0)
        seen.set(seen.get() + is_set.resize(32))
        found.set((is_set & seen.get().eq(abs(offset).max(1))).select(position, found.get()))
    op.result(found.get())


def _field_counts(bits: int, *counts: Value) -> list[Value]:
    """The ISA takes their low bytes. For 64 bits, ptxas shifts by the whole of each."""
    return [count & 0xFF if bits == 32 else count for count in counts]


@instruction("bfe")
def extract_field(op: Operation) -> None:
    bits, signed = op.integer_type(_LONG_INTEGERS)
    a, position, length = op.inputs(bits, 32, 32)
    position, length = _field_counts(bits, position, length)
    field, ones = _shift_right(a, position, signed), _low_ones(a, length)
    is_negative = (_shift_right(field, length - 1, signed) & 1).ne(0) & length.ne(0) & signed
    op.result(is_negative.select(field | ~ones, field & ones))


@instruction("bfi")
def insert_field(op: Operation) -> None:
    bits, _ = op.integer_type(_LONG_BITS)
    field, base, position, length = op.inputs(bits, bits, 32, 32)
    position, length = _field_counts(bits, position, length)
    place = _shift_left(_low_ones(base, length), position)
    op.result((base & ~place) | (_shift_left(field, position) & place))


@instruction("bmsk")
def make_mask(op: Operation) -> None:
    op.choice(("b32",))
    position, length = _limited(op, *op.inputs(32, 32))
    op.result(_shift_left(_low_ones(length, length), position))


@instruction("szext")
def extend(op: Operation) -> None:
    _, signed = op.integer_type(("u32", "s32"))
    a, length = op.inputs(32, 32)
    dropped = 32 - _limited(op, length)[0]
    op.result(_shift_right(_shift_left(a, dropped), dropped, signed))


@instruction("prmt")
def permute_bytes(op: Operation) -> None:
    op.choice(("b32",))
    a, b, selector = op.inputs(32, 32, 32)
    mode = op.option(_PERMUTATIONS)
    picked = []
    for index in range(4):
        choice = _PERMUTATIONS[mode](selector & 3, index) if mode else selector >> 4 * index
        byte = ((choice & 4).eq(0).select(a, b) >> ((choice & 3) << 3)).resize(8)
        picked.append((choice & 8).eq(0).select(byte, byte.signed_shift(7)))
    op.result(join(picked))
