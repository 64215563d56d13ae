"""Which of a kernel's registers and literals are floating-point numbers, and of what type."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable

from labkit.ptx.codegen.formats import FLOAT_TYPES
from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.meanings import Formula, formula
from labkit.ptx.runtime.image import immediate_bits
from labkit.ptx.syntax.tree import TYPE_BITS, Group, Immediate, Instruction, Operand, Register

UPPER_WORD = "f64hi"  # a type: the upper 32 bits of a double
_MAX_TESTED = 4
_ONE = Immediate(0x3F80_0000, 32)

# Compilers also write these as integers: a half, a bfloat16, a float, and a double's upper word.
_SPECIAL_BITS = {
    16: {0x7C00: math.inf, 0x7F80: math.inf, 0x7E00: math.nan, 0x7FC0: math.nan, 0x7FFF: math.nan},
    32: {
        0x7F80_0000: math.inf,
        0x7FF0_0000: math.inf,
        0x7FC0_0000: math.nan,
        0x7FFF_FFFF: math.nan,
    },
    64: {0x7FF0 << 48: math.inf, 0x7FF8 << 48: math.nan},
}


def number_in(literal: Immediate, bits: int) -> float:
    """A literal as a float, where nothing says that it is one: merely ordinary, unless special."""
    if literal.float_bits and bits >= 32:
        stored = immediate_bits(literal, bits).to_bytes(bits // 8)
        return float(struct.unpack(">f" if bits == 32 else ">d", stored)[0])
    is_negative, magnitude = divmod(literal.value % 2**bits, 2 ** (bits - 1))
    special = _SPECIAL_BITS.get(bits, {}).get(magnitude, float(magnitude != 0))
    return -special if is_negative else special


def operand_types(i: Instruction) -> list[str]:
    """Of arithmetic. A mixed form such as fma.f32.f16 takes its last operand in its own type."""
    types = [i.types[-1]] * len(i.sources)
    if formula(i)[0] in (Formula.SUM, Formula.PRODUCT_AND_SUM):
        types[-1] = i.types[0]
    return types[: 2 if i.does(Effect.COMPARE) else 3]


def result_type(i: Instruction) -> str:
    is_predicate = i.does(Effect.COMPARE) and len(i.types) == 1
    return "pred" if is_predicate else i.types[0].replace("tf32", "f32")


class FloatRegisters:
    def __init__(self, body: list[Instruction]) -> None:
        self._writers: dict[Register, list[Instruction]] = defaultdict(list)
        self.types: dict[Operand, str] = {}
        self.half = "bf16" if any("bf16" in i.modifiers for i in body) else "f16"
        for i in body:
            for register in i.writes():
                self._writers[register].append(i)
                self._learn(register, register.type)
            if i.does(Effect.ARITHMETIC) and i.has_result:
                self._learn(i.operands[0], result_type(i))
                for source, type_ in zip(i.sources, operand_types(i), strict=False):
                    self._learn(source, type_)
        self.upper_words = self._upper_words(body)

    def _learn(self, operand: Operand, type_: str) -> None:
        if (
            isinstance(operand, Register)
            and type_ in FLOAT_TYPES
            and operand.bits == TYPE_BITS[type_]
        ):
            self.types[operand] = type_

    def _upper_words(self, body: list[Instruction]) -> set[Register]:
        """The math library compares a double's upper word as a float, so a large one is NaN."""
        words: set[Register] = set()
        for i in body:
            reads, writes = i.reads(), i.writes()
            if i.does(Effect.MOVE) and i.types == ["b64"] and isinstance(i.operands[0], Group):
                if self.types.get(i.operands[1]) == "f64":
                    words.update(r for r in writes if r == i.operands[0].items[-1])
            elif i.does(Effect.MOVE) or formula(i)[0] == Formula.MAGNITUDE:
                words.update(r for r in writes if r.bits == 32 and not words.isdisjoint(reads))
        return words

    def chosen_type(self, i: Instruction) -> str:
        """Of a move or a selection, which need not say."""
        declared = i.types[0]
        guess = {"b16": self.half, "b32": "f32", "b64": "f64"}.get(declared, declared)
        known = (self.types[x] for x in i.operands[:3] if x in self.types)
        return next((type_ for type_ in known if TYPE_BITS[type_] == TYPE_BITS[declared]), guess)

    def tests_parity(self, i: Instruction) -> bool:
        """powf asks if |y - 2 trunc(y / 2)| is 1, and counts on NaN to say that inf is even."""
        found = [i] * ("eq" in i.modifiers and i.sources[1:] == (_ONE,))
        for opcode in ("setp", "abs", "sub", "add"):
            found = [each for each in found if each.opcode == opcode]
            found = [w for each in found for r in each.reads() for w in self._writers[r]]
        return any(each.opcode == "cvt" and "rzi" in each.modifiers for each in found)

    def tested_by(self, predicates: Iterable[Register]) -> list[Register]:
        """The nearest floats, all of one type, that some predicates are computed from."""
        found, seen = [], list(dict.fromkeys(predicates))
        for register in seen:  # it grows
            if register in self.types and register not in self.upper_words:
                found.append(register)
                continue
            writers = (i for i in self._writers[register] if not i.does(Effect.LOAD, Effect.ATOMIC))
            seen += [
                r for r in dict.fromkeys(r for i in writers for r in i.reads()) if r not in seen
            ]
            if len(seen) > 64:
                break
        return [r for r in found if self.types[r] == self.types[found[0]]][:_MAX_TESTED]
