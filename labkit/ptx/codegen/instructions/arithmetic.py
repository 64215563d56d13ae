"""Floating-point arithmetic whose every bit the ISA fixes."""

from functools import partial, reduce

from labkit.ptx.codegen.formats import F32, FLOAT_TYPES, ROUNDINGS
from labkit.ptx.codegen.instructions import approximate
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.numbers import HALVES, WIDE, Numbers
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.rounding import rounded, sum_rounded_to_odd
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.values import Value

_TYPES = (*WIDE, *HALVES, "f32x2")


def _mode(op: Operation, numbers: Numbers) -> str:
    return op.option(("rn",) if numbers.is_narrow else ROUNDINGS) or "rn"


def _flushes(numbers: Numbers) -> bool:
    return numbers.ftz and numbers.format == F32


@instruction("add", "sub", "mul", floats=True)
def basic(op: Operation) -> None:
    # Float32 has over twice the precision of a half type, so rounding twice does no harm.
    numbers = Numbers.claim(op, _TYPES)
    numbers.apply(partial(rounded, op.opcode, _mode(op, numbers), ftz=_flushes(numbers)), 2)


@instruction("fma", "mad", "fused", floats=True)
def multiply_add(op: Operation) -> None:
    """`fused` is what the fusion pass makes of a product and a sum."""
    numbers = Numbers.claim(op, _TYPES)
    mode = _mode(op, numbers)
    negates_product, negates_addend = op.flag("negate_product"), op.flag("negate_addend")

    def compute(a: Value, b: Value, c: Value) -> Value:
        a, c = -a if negates_product else a, -c if negates_addend else c
        if numbers.is_narrow:
            return sum_rounded_to_odd(a.resize(64) * b.resize(64), c.resize(64))
        return rounded("fma", mode, a, b, c, ftz=_flushes(numbers))

    numbers.apply(compute, 3)


@instruction("div", "rcp", "sqrt", floats=True)
def divide_or_root(op: Operation) -> None:
    if op.instruction.does(Effect.APPROXIMATE):
        return approximate.lower(op)
    numbers, mode = Numbers.claim(op, WIDE), op.choice(ROUNDINGS)
    if op.opcode == "rcp":
        return numbers.apply(lambda x: rounded("div", mode, x.like(1), x, ftz=_flushes(numbers)), 1)
    compute = partial(rounded, op.opcode, mode, ftz=_flushes(numbers))
    return numbers.apply(compute, 2 if op.opcode == "div" else 1)


@instruction("abs", "neg", floats=True)
def change_sign(op: Operation) -> None:
    # The hardware adds to do these, so a NaN comes out as from any other arithmetic.
    Numbers.claim(op, _TYPES).apply(abs if op.opcode == "abs" else Value.__neg__, 1)


@instruction("copysign")
def copy_sign(op: Operation) -> None:
    format_, _ = FLOAT_TYPES[op.choice(WIDE)]
    sign, magnitude = op.inputs(format_.bits, format_.bits)
    op.result((sign & format_.sign) | (magnitude & (format_.sign - 1)))


def extreme(a: Value, b: Value, is_max: bool, keeps_nan: bool) -> Value:
    """The larger or the smaller, with -0 below +0. One NaN is dropped, unless `keeps_nan`."""
    takes_a = (a > b if is_max else a < b) | (a if keeps_nan else b).is_nan()
    tie = a.as_int() & b.as_int() if is_max else a.as_int() | b.as_int()
    return a.eq(b).select(tie.as_float(), takes_a.select(a, b))


@instruction("min", "max", floats=True)
def minimum_or_maximum(op: Operation) -> None:
    pick = partial(extreme, is_max=op.opcode == "max", keeps_nan=op.flag("NaN"))
    xors_sign, of_magnitudes = op.flag("xorsign"), op.flag("abs")

    def compute(*numbers: Value) -> Value:
        best = reduce(pick, map(abs, numbers) if of_magnitudes else numbers)
        if xors_sign:
            return best.intrinsic(
                "copysign", (numbers[0].as_int() ^ numbers[1].as_int()).as_float()
            )
        return best

    Numbers.claim(op, _TYPES).apply(compute, 3 if len(op.instruction.operands) == 4 else 2)
