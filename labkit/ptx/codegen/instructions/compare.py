"""Comparisons and selections."""

from labkit.ptx.codegen.formats import FLOAT_TYPES
from labkit.ptx.codegen.instructions.table import BITS, INTEGERS, instruction
from labkit.ptx.codegen.numbers import HALVES, WIDE, Numbers
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.values import Value, join
from labkit.ptx.syntax.tree import TYPE_BITS

_ORDERS = ("lt", "le", "gt", "ge")
_FLOAT_TESTS = {
    **{test: f"o{test}" for test in ("eq", "ne", *_ORDERS)},
    **{f"{test}u": f"u{test}" for test in ("eq", "ne", *_ORDERS)},
    "num": "ord",
    "nan": "uno",
}
_UNSIGNED_TESTS = {"eq": "eq", "ne": "ne", "lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_COMPARABLE = (*INTEGERS, *BITS, *WIDE, *HALVES)
_SELECTABLE = (*INTEGERS, *BITS, *WIDE)


def _compare(op: Operation) -> list[Value]:
    """The outcome for each number that the operands hold."""
    type_ = op.choice(_COMPARABLE)
    _, a, b = op.operands(4 if _combines(op) else 3)[:3]
    if type_ in FLOAT_TYPES:
        numbers, test = Numbers(op, type_, op.flag("ftz")), _FLOAT_TESTS[op.choice(_FLOAT_TESTS)]
        return [x.compare(test, y) for x, y in zip(numbers.read(a), numbers.read(b), strict=True)]
    tests = _UNSIGNED_TESTS | {test: ("s" if type_[0] == "s" else "u") + test for test in _ORDERS}
    bits = TYPE_BITS[type_]
    return [op.read(a, bits).compare(tests[op.choice(tests)], op.read(b, bits))]


def _combines(op: Operation) -> bool:
    return not {"and", "or", "xor"}.isdisjoint(op.instruction.modifiers)


def _combined(op: Operation, outcomes: list[Value]) -> list[Value]:
    if logic := op.option(("and", "or", "xor")):
        other = op.predicate(op.instruction.operands[3])
        return [outcome.binary(logic, other) for outcome in outcomes]
    return outcomes


@instruction("setp")
def set_predicate(op: Operation) -> None:
    outcomes = _compare(op)
    outcomes = _combined(op, outcomes if len(outcomes) == 2 else [outcomes[0], ~outcomes[0]])
    for operand, outcome in zip(op.results_pair(), outcomes, strict=True):
        op.write(operand, outcome)


@instruction("set")
def set_register(op: Operation) -> None:
    type_ = op.choice((*INTEGERS, "f32", *HALVES))
    outcomes = _combined(op, _compare(op))
    true = -1
    if type_ in FLOAT_TYPES:
        format_, _ = FLOAT_TYPES[type_]
        true = format_.bias << format_.fraction_bits  # 1.0
    bits = TYPE_BITS[type_] // len(outcomes)
    op.result(join([outcome.select(op.constant(bits, true), 0) for outcome in outcomes]))


@instruction("selp")
def select(op: Operation) -> None:
    bits = TYPE_BITS[op.choice(_SELECTABLE)]
    a, b, condition = op.inputs(bits, bits, 1)
    op.result(condition.select(a, b))


@instruction("slct")
def select_by_sign(op: Operation) -> None:
    bits = TYPE_BITS[op.choice(_SELECTABLE)]
    a, b, chooser = op.inputs(bits, bits, 32)
    if op.choice(("s32", "f32")) == "f32":
        (number,) = Numbers(op, "f32", op.flag("ftz")).read(op.instruction.operands[3])
        op.result((number >= 0).select(a, b))
    else:
        op.result(chooser.has_sign().select(b, a))


@instruction("testp")
def test_class(op: Operation) -> None:
    format_, _ = FLOAT_TYPES[op.choice(WIDE)]
    magnitude = op.inputs(format_.bits)[0] & (format_.sign - 1)
    is_finite, is_infinite = magnitude <= format_.largest, magnitude.eq(format_.largest + 1)
    is_subnormal = magnitude.ne(0) & (magnitude < 1 << format_.fraction_bits)
    classes = {
        "finite": is_finite,
        "infinite": is_infinite,
        "number": is_finite | is_infinite,
        "notanumber": ~(is_finite | is_infinite),
        "normal": is_finite & ~is_subnormal,  # the ISA counts zero as normal
        "subnormal": is_subnormal,
    }
    op.result(classes[op.choice(classes)])
