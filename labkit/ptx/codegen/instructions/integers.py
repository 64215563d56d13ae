"""Integer arithmetic."""

from labkit.ptx.codegen.instructions.table import INTEGERS, SIGNED, instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.builder import outlined
from labkit.ptx.llvm.values import DOUBLE, I32, Value, join, split
from labkit.ptx.syntax.tree import CARRY

_PAIRS = ("u16x2", "s16x2")
_WORDS = ("u32", "s32")


def _parts(op: Operation, value: Value) -> list[Value]:
    return split(value, 2 if op.instruction.types[0] in _PAIRS else 1)


def _add(op: Operation, a: Value, b: Value, subtracts: bool = False) -> Value:
    """a + b or a - b, with the carry in and out that the instruction asks for.

    The hardware subtracts by adding ~b + 1, so the flag is set when there is no borrow. The ISA
    says the opposite, but NVIDIA's own 128-bit division follows sub.cc with addc and needs this.
    """
    if op.flag("sat"):
        return a.intrinsic("ssub.sat" if subtracts else "sadd.sat", b)
    total = a - b if subtracts else a + b
    carry = a >= b if subtracts else total < a
    if op.instruction.does(Effect.CARRY_IN):
        carried = op.predicate(CARRY)
        if subtracts:
            carry, total = carry & (carried | total.ne(0)), total - (~carried).resize(a.bits)
        else:
            carry, total = carry | (carried & total.eq(-1)), total + carried.resize(a.bits)
    if op.flag("cc"):
        op.write(CARRY, carry)
    return total


@instruction("add", "sub", "addc", "subc")
def add(op: Operation) -> None:
    bits, _ = op.integer_type((*INTEGERS, *_PAIRS))
    a, b = (_parts(op, value) for value in op.inputs(bits, bits))
    subtracts = op.opcode.startswith("sub")
    op.result(join([_add(op, x, y, subtracts) for x, y in zip(a, b, strict=True)]))


@outlined
def _high_product(a: Value, b: Value) -> Value:
    """Of two unsigned 64-bit integers, from 32-bit products, which hosts have as vectors."""
    a0, a1, b0, b1 = a & 0xFFFF_FFFF, a >> 32, b & 0xFFFF_FFFF, b >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFF_FFFF) >> 32)


def _product(a: Value, b: Value, part: str, signed: bool) -> Value:
    if part == "lo":
        return a * b
    if a.bits == 64:
        high = _high_product(a, b)
        return high - (a.signed_shift(63) & b) - (b.signed_shift(63) & a) if signed else high
    wide = a.resize(2 * a.bits, signed) * b.resize(2 * a.bits, signed)
    return wide if part == "wide" else split(wide, 2)[1]


@instruction("mul", "mad", "madc")
def multiply(op: Operation) -> None:
    bits, signed = op.integer_type(INTEGERS)
    part = op.choice(("lo", "hi") if bits == 64 else ("lo", "hi", "wide"))
    addend = [] if op.opcode == "mul" else [2 * bits if part == "wide" else bits]
    a, b, *c = op.inputs(bits, bits, *addend)
    product = _product(a, b, part, signed)
    op.result(_add(op, product, c[0]) if c else product)


@instruction("mul24", "mad24")
def multiply_24_bits(op: Operation) -> None:
    _, signed = op.integer_type(_WORDS)
    a, b, *c = op.inputs(*[32] * (2 if op.opcode == "mul24" else 3))
    a, b = (x.resize(64) << 40 for x in (a, b))
    product = a.signed_shift(40) * b.signed_shift(40) if signed else (a >> 40) * (b >> 40)
    product = (product >> 16 if op.choice(("lo", "hi")) == "hi" else product).resize(32)
    op.result(_add(op, product, c[0]) if c else product)


@instruction("sad")
def add_distance(op: Operation) -> None:
    bits, signed = op.integer_type(INTEGERS)
    a, b, c = op.inputs(bits, bits, bits)
    op.result(a.max(b, signed) - a.min(b, signed) + c)


def _small_quotient(a: Value, b: Value) -> Value:
    """Hosts divide integers one at a time. Below 2^32, a quotient of doubles is near enough."""
    quotient = a.resize(32).convert("uitofp", DOUBLE) / b.resize(32).max(1).convert(
        "uitofp", DOUBLE
    )
    return quotient.convert("fptoui", I32).resize(a.bits)


@outlined
def _large_quotient(a: Value, b: Value) -> Value:
    quotient = a.code.variable(a.type, _small_quotient(a, b))
    with a.code.when(((a | b) >= 2**32).ballot().ne(0)):
        quotient.set(a // b.max(1))
    return quotient.get()


@instruction("div", "rem")
def divide(op: Operation) -> None:
    bits, signed = op.integer_type(INTEGERS)
    a, b = (value.freeze() for value in op.inputs(bits, bits))
    unsigned_quotient = _large_quotient if bits == 64 else _small_quotient
    quotient = unsigned_quotient(abs(a), abs(b)) if signed else unsigned_quotient(a, b)
    if signed:
        quotient = (a ^ b).has_sign().select(-quotient, quotient)
    # A GPU does not trap on division by zero. It gives all ones.
    op.result(b.eq(0).select(-1, quotient if op.opcode == "div" else a - quotient * b))


@instruction("abs", "neg")
def change_sign(op: Operation) -> None:
    (a,) = op.inputs(op.integer_type(SIGNED)[0])
    op.result(abs(a) if op.opcode == "abs" else -a)


@instruction("min", "max")
def minimum_or_maximum(op: Operation) -> None:
    bits, signed = op.integer_type((*INTEGERS, *_PAIRS))
    a, b = (_parts(op, value) for value in op.inputs(bits, bits))
    pick = Value.min if op.opcode == "min" else Value.max
    parts = [pick(x, y, signed) for x, y in zip(a, b, strict=True)]
    op.result(join([part.max(0, signed=True) for part in parts] if op.flag("relu") else parts))


@instruction("dp4a", "dp2a")
def dot_product(op: Operation) -> None:
    (_, a_signed), (_, b_signed) = op.integer_type(_WORDS), op.integer_type(_WORDS)
    a, b, total = op.inputs(32, 32, 32)
    left, right = split(a, 4 if op.opcode == "dp4a" else 2), split(b, 4)
    if op.opcode == "dp2a":
        right = right[:2] if op.choice(("lo", "hi")) == "lo" else right[2:]
    for x, y in zip(left, right, strict=True):
        total += x.resize(32, a_signed) * y.resize(32, b_signed)
    op.result(total)
