"""The SIMD video instructions, on the two halves or the four bytes of a word."""

from collections.abc import Callable

from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.values import Value, join, split
from labkit.ptx.syntax.tree import Group

_WORDS = ("u32", "s32")
_TESTS = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge"}

# On elements widened to 32 bits, where none of these overflows.
_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "vadd": Value.__add__,
    "vsub": Value.__sub__,
    "vavrg": lambda a, b: (a + b + (~(a + b).has_sign()).resize(32)).signed_shift(1),
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": lambda a, b: a.min(b, signed=True),
    "vmax": lambda a, b: a.max(b, signed=True),
}


@instruction(*(f"{stem}{count}" for stem in (*_OPERATIONS, "vset") for count in (2, 4)))
def on_elements(op: Operation) -> None:
    if any(isinstance(operand, Group) for operand in op.instruction.operands):
        raise op.unsupported(f"{op.opcode} with selectors such as .b0")
    stem, count = op.opcode[:-1], int(op.opcode[-1])
    bits = 32 // count
    gives_signed = stem != "vset" and op.choice(_WORDS) == "s32"
    a, b, total = op.inputs(32, 32, 32)
    pairs = zip(_elements(op, a, count), _elements(op, b, count), strict=True)
    if stem == "vset":
        test = _TESTS[op.choice(_TESTS)]
        parts = [x.compare(test, y).resize(32) for x, y in pairs]
    else:
        parts = [_OPERATIONS[stem](x, y) for x, y in pairs]
    if op.flag("add"):
        return op.result(sum(parts, total))
    if op.flag("sat"):
        low = -(2 ** (bits - 1)) if gives_signed else 0
        parts = [part.max(low, signed=True).min(low + 2**bits - 1, signed=True) for part in parts]
    return op.result(join([part.resize(bits) for part in parts]))


def _elements(op: Operation, word: Value, count: int) -> list[Value]:
    """Claims the next type, which says how this operand's elements are extended."""
    _, signed = op.integer_type(_WORDS)
    return [element.resize(32, signed) for element in split(word, count)]
