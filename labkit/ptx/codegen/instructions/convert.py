"""cvt, between any two of the integer and floating-point types."""

import math

from labkit.ptx.codegen.formats import (
    BF16,
    F32,
    F64,
    FLOAT_TYPES,
    ROUNDINGS,
    TF32,
    Format,
    narrow,
    shift_rounding,
)
from labkit.ptx.codegen.instructions.table import INTEGERS, instruction
from labkit.ptx.codegen.numbers import Numbers, relu, saturate
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.codegen.rounding import TO_INTEGER, flush_as_rounded, whole
from labkit.ptx.llvm.builder import outlined_without
from labkit.ptx.llvm.values import DOUBLE, FLOAT, Type, Value, integer, join, split
from labkit.ptx.syntax.tree import TYPE_BITS

_INTEGERS = ("u8", "s8", *INTEGERS)


@instruction("cvt")
def convert(op: Operation) -> None:
    if op.flag("pack"):
        return _pack(op)
    if op.instruction.types == ["bf16x2", "ue8m0x2"]:
        return _from_scales(op)
    if op.flag("ue8m0x2"):
        return _to_scales(op)
    target = op.choice((*_INTEGERS, *FLOAT_TYPES, "tf32"))
    source = op.choice((*_INTEGERS, *FLOAT_TYPES))
    if target == "tf32":
        return _to_tf32(op, source)
    if source in FLOAT_TYPES:
        return (_float_to_float if target in FLOAT_TYPES else _float_to_int)(op, target, source)
    return (_int_to_float if target in FLOAT_TYPES else _int_to_int)(op, target, source)


def _range(bits: int, signed: bool) -> tuple[int, int]:
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)


def _clamp(value: Value, signed: bool, low: int, high: int) -> Value:
    lowest, highest = _range(value.bits, signed)
    return value.max(max(low, lowest), signed).min(min(high, highest), signed)


def _int_to_int(op: Operation, target: str, source: str) -> None:
    (value,) = op.inputs(TYPE_BITS[source])
    bits, signed = TYPE_BITS[target], target[0] == "s"
    if op.flag("sat"):
        value = _clamp(value, source[0] == "s", *_range(bits, signed))
    op.result(value.resize(bits, source[0] == "s"), signed)


def _pack(op: Operation) -> None:
    type_ = op.choice(("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"))
    bits = int(type_[1:])
    op.ignore(("sat", "s32", "b32"))
    high, low, *rest = op.inputs(*[32] * (2 if bits == 16 else 3))
    limits = _range(bits, type_[0] == "s")
    packed = join([_clamp(value, True, *limits).resize(bits) for value in (low, high)]).resize(32)
    op.result(packed | rest[0] << 2 * bits if rest else packed)


def _single(op: Operation, type_: str) -> str:
    if FLOAT_TYPES[type_][1] != 1:
        raise op.unsupported()
    return type_


def _cast(value: Value, operation: str, element: Type) -> Value:
    """Between floats and integers. Before AVX-512, 64-bit integers go a lane at a time."""
    if (element if value.type.is_float else value.type).bits < 64:
        return value.convert(operation, element)
    name = f"{operation}.{element}"
    return outlined_without("avx512dq", name, lambda x: x.convert(operation, element), value)


def _float_to_int(op: Operation, target: str, source: str) -> None:
    numbers = Numbers(op, _single(op, source), op.flag("ftz") and source == "f32")
    (number,) = numbers.read(op.operands(2)[1])
    integral = whole(number, op.choice(TO_INTEGER))
    op.flag("sat")  # it always clamps
    bits, signed = TYPE_BITS[target], target[0] == "s"
    low, high = _range(bits, signed)
    fits = (integral >= low) & (integral < high + 1)
    operation = "fptosi" if signed or bits < 32 else "fptoui"
    value = _cast(fits.select(integral, 0), operation, integer(max(bits, 32))).resize(bits)
    value = (integral < low).select(low, (integral >= high + 1).select(high, value))
    if 64 in (bits, number.bits):
        value = number.is_nan().select(1 << bits - 1, value)
    op.result(value, signed)


def _int_to_float(op: Operation, target: str, source: str) -> None:
    (value,) = op.inputs(TYPE_BITS[source])
    numbers = Numbers(op, _single(op, target), op.flag("ftz"))
    mode, signed = op.choice(ROUNDINGS), source[0] == "s"
    if mode == "rn" and not numbers.is_narrow:
        element = FLOAT if numbers.format == F32 else DOUBLE
        number = _cast(value, "sitofp" if signed else "uitofp", element)
    else:
        number = _rounded_to_precision(value.resize(64, signed), signed, numbers.format, mode)
    numbers.write([saturate(number) if op.flag("sat") else number], mode)


def _rounded_to_precision(value: Value, signed: bool, format_: Format, mode: str) -> Value:
    """A 64-bit integer as a double that has no more digits than `format_`."""
    negative = value.has_sign() & signed
    magnitude = negative.select(-value, value)
    excess = (63 - format_.fraction_bits - magnitude.count_zeros(leading=True)).max(0, signed=True)
    digits = _cast(shift_rounding(magnitude, excess, mode, negative), "sitofp", DOUBLE)
    number = digits * ((excess + F64.bias) << F64.fraction_bits).as_float()
    return negative.select(-number, number)


def _float_to_float(op: Operation, target: str, source: str) -> None:
    if target == source and not op.unclaimed:
        return op.result(op.inputs(TYPE_BITS[source])[0])
    if (target, source) == ("f32", "bf16") and not op.unclaimed:
        return op.result(op.inputs(16)[0].resize(32) << 16)  # a shift, which keeps a NaN's bits
    ftz = op.flag("ftz")
    reader = Numbers(op, source, ftz and source == "f32")
    writer = reader if target == source else Numbers(op, target, ftz and target == "f32")
    _, *sources = op.operands(1 + max(writer.count // reader.count, 1))
    numbers = [number for operand in reversed(sources) for number in reader.read(operand)]
    if len(numbers) != writer.count:
        raise op.unsupported()
    if to_integer := op.option(TO_INTEGER):
        numbers = [whole(number, to_integer) for number in numbers]
    if op.flag("sat"):
        numbers = [saturate(number) for number in numbers]
    if op.flag("relu"):
        numbers = [relu(number) for number in numbers]
    mode, finite = op.option(ROUNDINGS) or "rn", op.flag("satfinite")
    if not (finite or writer.format.has_infinity):
        raise op.malformed("it needs .satfinite")
    if writer.format == F64 and reader.format != F64:
        return op.result(_to_double(op.inputs(reader.format.bits)[0], numbers[0]))
    if writer.ftz and reader.format == F64:
        single, doubled = (narrow(numbers[0] * k, F32, mode).as_float() for k in (1, 2))
        numbers = [flush_as_rounded(single, doubled)]
    elif writer.format == F32 and mode == "rn":
        numbers = [number.resize(32) for number in numbers]
    return writer.write(numbers, mode, finite)


def _to_double(bits: Value, number: Value) -> Value:
    """A NaN keeps its sign, and a float32 NaN its payload too."""
    if bits.bits == 32:
        # The host keeps both, but LLVM may drop a round trip that would quieten a signalling NaN.
        return (
            number.is_nan().select(bits | 1 << 22, number.as_int()).as_float().resize(64).as_int()
        )
    nan = (bits.resize(64, signed=True) & F64.sign) | (F64.nan ^ F64.sign)
    return number.is_nan().select(nan, number.resize(64).as_int())


def _to_scales(op: Operation) -> None:
    """A ue8m0 scale is a bare float32 exponent, from 2^-127 to 2^127, and 0xff is NaN."""
    reader = Numbers(op, op.choice(("f32", "bf16x2")), ftz=False)
    rounds_up, finite = op.choice(("rz", "rp")) == "rp", op.flag("satfinite")
    _, *sources = op.operands(1 + 2 // reader.count)
    scales = []
    for number in (number for source in reversed(sources) for number in reader.read(source)):
        magnitude = abs(number).as_int()
        if rounds_up:
            magnitude = (abs(number) > 2.0**-127).select(magnitude + (2**F32.fraction_bits - 1), 0)
        exponent = (magnitude >> F32.fraction_bits).min(0xFE if finite else 0xFF)
        scales.append(number.is_nan().select(0xFF, exponent).resize(8))
    op.result(join(scales))


def _from_scales(op: Operation) -> None:
    op.ignore(("rn", "bf16x2", "ue8m0x2"))
    halves = []
    for scale in split(op.inputs(16)[0], 2):
        # 2^-127 is subnormal in bfloat16: the top bit of the fraction.
        power = (scale.resize(16) << BF16.fraction_bits).max(1 << BF16.fraction_bits - 1)
        halves.append(scale.eq(0xFF).select(BF16.nan, power))
    op.result(join(halves))


def _to_tf32(op: Operation, source: str) -> None:
    if source != "f32":
        raise op.unsupported()
    number = op.inputs(32)[0].as_float()
    mode, finite = op.choice(("rna", "rn", "rz")), op.flag("satfinite")
    if mode == "rna":
        return op.result(_to_tf32_by_integers(number, finite))
    bits = narrow(relu(number) if op.flag("relu") else number, TF32, mode, finite)
    return op.result(bits << (F32.bits - TF32.bits))


def _to_tf32_by_integers(number: Value, finite: bool) -> Value:
    """As ptxas does it. A NaN is only masked, so one with a small payload becomes infinity."""
    unit, bits = 1 << F32.bits - TF32.bits, number.as_int()
    bits = (abs(number) < math.inf).select(bits + unit // 2, bits) & -unit
    return (abs(bits.as_float()) < math.inf).select(bits, bits - unit) if finite else bits
