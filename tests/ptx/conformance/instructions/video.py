"""The SIMD video instructions, on the two halves or the four bytes of a word."""

import operator

from .case import Case, optional, spell
from .integers import elements
from .operands import clamp

OPERATIONS = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vavrg": lambda x, y: x + y + (x + y >= 0) >> 1,
    "vabsdiff": lambda x, y: abs(x - y),
    "vmin": min,
    "vmax": max,
}


def _case(name):
    opcode, *modifiers = name.split(".")
    width = 32 // int(opcode[-1])
    *result, left, right = [modifier for modifier in modifiers if modifier.endswith("32")]
    operation = OPERATIONS[opcode[:-1]] if result else getattr(operator, modifiers[2])

    def oracle(a, b, c):
        parts = list(map(operation, elements(a, left, width), elements(b, right, width)))
        if "add" in modifiers:
            return c + sum(parts)
        if "sat" in modifiers:
            parts = [clamp(part, f"{result[0][0]}{width}") for part in parts]
        return sum(part % (1 << width) << i * width for i, part in enumerate(parts))

    return Case(name, "u32", ("u32",) * 3, oracle)


def cases():
    names = [
        *spell(["vabsdiff2", "vabsdiff4"], "u32.u32.u32", optional("add")),
        *spell([f"{stem}2" for stem in OPERATIONS], "s32.s32.s32", ["sat", "add"]),
        *spell([f"{stem}4" for stem in OPERATIONS], "u32.s32.u32", optional("sat")),
        *spell(["vset2.s32.s32", "vset4.u32.s32"], ["lt", "ne"], optional("add")),
    ]
    return map(_case, names)
