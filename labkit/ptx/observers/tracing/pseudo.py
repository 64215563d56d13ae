"""Lower the two instructions that tracing adds: `blame` and `shadow`."""

import ctypes
import math
import struct

from labkit.ptx.codegen import access
from labkit.ptx.codegen.formats import FLOAT_TYPES
from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.numbers import Numbers
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.values import DOUBLE, I32, LANES, Value
from labkit.ptx.observers.tracing.causes import OPERANDS, Rule
from labkit.ptx.observers.tracing.rules import BLAME, SHADOW_MOVES, Step, shadow_name
from labkit.ptx.runtime.layout import Record
from labkit.ptx.syntax.tree import SINK, TYPE_BITS, Group, Immediate, Operand

UPPER_WORD = "f64hi"  # a type: the upper 32 bits of a double
_ORDINARY = 1.0  # stands for whatever is not a float


def double_literal(number: float) -> Immediate:
    return Immediate(int.from_bytes(struct.pack(">d", number)), 64)


def _as_double(op: Operation, operand: Operand, type_: str) -> Value:
    if isinstance(operand, Immediate):
        return op.read(operand, 64).as_float()
    if type_ == UPPER_WORD and operand != SINK:
        return (op.read(operand, 32).resize(64) << 32).as_float()
    if type_ not in FLOAT_TYPES or operand == SINK:
        return op.code.constant(DOUBLE.vector(), _ORDINARY)
    first, *others = (number.resize(64) for number in Numbers(op, type_, ftz=False).read(operand))
    for other in others:  # of a packed pair, the one that is most out of the ordinary
        is_odder = ~(abs(other) < math.inf) | ((abs(other) < abs(first)) & (abs(first) < math.inf))
        first = (is_odder & ~first.is_nan()).select(other, first)
    return first


@instruction("blame")
def blame(op: Operation) -> None:
    """blame.rule.result_type.operand_type cause, result, unflushed, {operands}, {their causes}"""
    rule_name, result_type, operand_type = op.instruction.modifiers
    op.ignore(op.instruction.modifiers)
    rule = Rule[rule_name.upper()]
    _, result, unflushed, operands, causes = op.operands(5)
    assert isinstance(operands, Group) and isinstance(causes, Group)
    context, code = op.context, op.code
    step = Record(Step, context.scratch(ctypes.sizeof(Step)))
    step["rule"] = rule
    step["literals"] = sum(isinstance(x, Immediate) << i for i, x in enumerate(operands.items))
    step["flushed"] = step["chose_first"] = 0
    if unflushed != SINK:
        bits = TYPE_BITS[result_type]
        step["flushed"] = op.read(result, bits).ne(op.read(unflushed, bits)).ballot()
    values = list(operands.items)
    if rule == Rule.SELECTION:
        step["chose_first"] = op.predicate(values.pop()).ballot()
    format_ = FLOAT_TYPES[result_type][0] if result_type in FLOAT_TYPES else None
    tiny = format_.smallest_normal * 2**format_.fraction_bits if format_ else 0
    step.address("tiny").store(code.constant(DOUBLE, tiny))
    step.address("result").store(_as_double(op, result, result_type))
    for i in range(OPERANDS):
        value = _as_double(op, values[i] if i < len(values) else SINK, operand_type)
        cause = op.read(causes.items[i], 32) if i < len(causes.items) else op.constant(32, 0)
        step.address("operands").offset(8 * LANES * i).store(value)
        step.address("causes").offset(4 * LANES * i).store(cause)
    op.call_checked(BLAME, step.pointer)
    op.result(step.address("causes").load(I32.vector()))


@instruction("shadow")
def shadow(op: Operation) -> None:
    """shadow.load.space.type cause, [address], and shadow.store or .merge the other way round."""
    move, size = op.choice(SHADOW_MOVES), TYPE_BITS[op.choice(TYPE_BITS)] // 8
    cause, address = op.operands(2)[:: 1 if move == "load" else -1]
    place = access.locate(op, address, op.option(access.SPACES))
    if move != "load":
        op.context.data_buffer.store(op.read(cause, 32))
    access.by_lane(op, shadow_name(move, size), place, op.mask)
    if move == "load":
        op.result(op.context.data_buffer.load(I32.vector()))
