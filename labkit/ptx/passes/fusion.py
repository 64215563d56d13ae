"""Fuse mul with add or sub, as ptxas does when it turns PTX into machine code.

The rule was read off disassembled cubins, and the conformance tests hold it against them:

- A product is a mul with no rounding modifier, or an approximate division, which is a * rcp(b).
- It can fuse only if every use of it, seen through mov and neg, is a matching add or sub in the
  same basic block of machine code.
- Products with one use fuse first. Then each remaining sum takes the operand with fewer uses, and
  the left one on a tie. The other product becomes an addend, and fuses no further.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from labkit.ptx.isa.effects import Effect
from labkit.ptx.passes.flow import build_blocks
from labkit.ptx.passes.liveness import Liveness, Numbering
from labkit.ptx.syntax.tree import Immediate, Instruction, Operand, Register

_FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64")
_ONE = {32: 0x3F80_0000, 64: 0x3FF0_0000_0000_0000}


@dataclass(eq=False)
class _Product:
    instruction: Instruction
    uses: int = 0
    eligible: bool = True
    factors: list[Register] = field(default_factory=list)


class _Term(NamedTuple):
    product: _Product
    negated: bool


class _Sum(NamedTuple):
    instruction: Instruction
    terms: dict[int, _Term]  # by side: 0 is the left


def fuse(body: list[Instruction]) -> list[Instruction]:
    blocks = build_blocks(body)
    liveness = Liveness(blocks, Numbering())
    constants = literal_registers(body)
    replacements: dict[Instruction, list[Instruction]] = {}
    for block in blocks:
        tracker = _Tracker(constants)
        live_after = liveness.after_each(block)
        for instruction, live in zip(block.instructions, live_after, strict=True):
            written = liveness.numbering.bits(instruction.writes())
            is_dead = written and not (
                written & live or instruction.does(Effect.ATOMIC, Effect.CALL)
            )
            tracker.see(instruction, counts=not is_dead)
            if _ends_machine_block(instruction) or instruction is block.instructions[-1]:
                tracker.end_block(liveness.numbering.registers(live))
        for total, side in _choose(tracker.sums):
            _rewrite(total, side, replacements)
    return [new for old in body for new in replacements.get(old, [old])]


def literal_registers(body: list[Instruction]) -> dict[Operand, Operand | None]:
    """For each register that is only ever given one literal, that literal."""
    constants: dict[Operand, Operand | None] = {}
    for instruction in body:
        for register in instruction.writes():
            source = instruction.operands[-1] if instruction.operands else None
            is_literal = instruction.does(Effect.MOVE) and isinstance(source, Immediate)
            constants[register] = source if is_literal and register not in constants else None
    return constants


def _ends_machine_block(instruction: Instruction) -> bool:
    """Whether ptxas makes code that branches of it, or moves nothing across it."""
    if instruction.does(Effect.LOAD, Effect.STORE, Effect.ATOMIC):
        return instruction.guard is not None
    return instruction.does(Effect.SUBROUTINE, Effect.CALL, Effect.FENCE)


def _kind(instruction: Instruction) -> tuple[str, ...]:
    """The modifiers that a product and a sum must share."""
    return tuple(sorted(set(instruction.modifiers) - {"sat", "approx", "full"}))


def _is_unrounded(instruction: Instruction) -> bool:
    kind = [modifier for modifier in _kind(instruction) if modifier != "ftz"]
    return len(kind) == 1 and kind[0] in _FLOATS and len(instruction.operands) == 3


def _is_open_product(instruction: Instruction) -> bool:
    is_product = instruction.does(Effect.PRODUCT) and "sat" not in instruction.modifiers
    return is_product and _is_unrounded(instruction)


class _Tracker:
    """Follows products through one block, and notes the sums that use them."""

    def __init__(self, constants: dict[Operand, Operand | None]) -> None:
        self.constants = constants
        self.terms: dict[Operand, _Term] = {}
        self.sums: list[_Sum] = []

    def see(self, instruction: Instruction, counts: bool) -> None:
        result = self._result(instruction) if counts else None
        for register in instruction.writes():
            if (overwritten := self.terms.pop(register, None)) and instruction.guard:
                overwritten.product.eligible = False
        if result:
            self.terms[instruction.operands[0]] = result

    def end_block(self, live: list[Register]) -> None:
        self._spoil(live)
        self.terms.clear()

    def _spoil(self, registers: list[Register]) -> None:
        for register in registers:
            if register in self.terms:
                self.terms[register].product.eligible = False

    def _result(self, instruction: Instruction) -> _Term | None:
        is_plain = not instruction.guard and instruction.writes() == list(instruction.operands[:1])
        if is_plain and (copied := self._copied(instruction)):
            source, negates = copied
            if (term := self.terms.get(source)) is None:
                return None
            if "ftz" not in instruction.modifiers or "ftz" in term.product.instruction.modifiers:
                return _Term(term.product, term.negated != negates)
        if instruction.does(Effect.SUM) and _is_unrounded(instruction):
            self._sum(instruction)
            return None
        self._spoil(instruction.reads())
        return (
            _Term(_Product(instruction), False)
            if is_plain and self._is_product(instruction)
            else None
        )

    def _literal(self, operand: Operand) -> Immediate | None:
        literal = self.constants.get(operand) or operand
        return literal if isinstance(literal, Immediate) else None

    def _copied(self, instruction: Instruction) -> tuple[Operand, bool] | None:
        """The operand that a mov, a neg or a multiplication by one passes on, and if it negates."""
        match instruction.sources:
            case (Register() as source,) if instruction.does(Effect.MOVE):
                return source, False
            case (Register() as source,) if (
                Effect.NEGATE | Effect.ARITHMETIC in instruction.effects
            ):
                return source, True
            case (a, b) if _is_open_product(instruction) and not instruction.does(
                Effect.APPROXIMATE
            ):
                for other, factor in ((a, self._literal(b)), (b, self._literal(a))):
                    if factor and factor.float_bits:
                        negates, magnitude = divmod(factor.value, 2 ** (factor.float_bits - 1))
                        if magnitude == _ONE[factor.float_bits]:
                            return other, bool(negates)
        return None

    def _is_product(self, instruction: Instruction) -> bool:
        # A product of literals is folded, and so rounded.
        return _is_open_product(instruction) and not all(map(self._literal, instruction.sources))

    def _sum(self, instruction: Instruction) -> None:
        terms = {i: self.terms[x] for i, x in enumerate(instruction.sources) if x in self.terms}
        is_doubled = len(terms) == 2 and terms[0].product is terms[1].product
        for product, _ in terms.values():
            product.uses += 1
            if is_doubled or _kind(product.instruction) != _kind(instruction):
                product.eligible = False
        self.sums.append(_Sum(instruction, terms))


def _choose(sums: list[_Sum]) -> list[tuple[_Sum, int]]:
    chosen: dict[Instruction, tuple[_Sum, int]] = {}
    for single_use_only in (True, False):
        for total in sums:
            options = [
                (term.product.uses, side)
                for side, term in total.terms.items()
                if term.product.eligible and (term.product.uses == 1 or not single_use_only)
            ]
            if options and total.instruction not in chosen:
                _, side = min(options)
                chosen[total.instruction] = total, side
                if addend := total.terms.get(1 - side):
                    addend.product.eligible = False
    return list(chosen.values())


def _rewrite(total: _Sum, side: int, replacements: dict[Instruction, list[Instruction]]) -> None:
    instruction = total.instruction
    product, negated = total.terms[side]
    if not product.factors:
        replacements[product.instruction] = _keep_factors(product, len(replacements))
    subtracts = instruction.does(Effect.NEGATE)
    signs = ["negate_product"] * (negated != (subtracts and side == 1))
    signs += ["negate_addend"] * (subtracts and side == 0)
    operands = (instruction.operands[0], *product.factors, instruction.sources[1 - side])
    modifiers = ("rn", *signs, *instruction.modifiers)
    replacements[instruction] = [
        replace(instruction, opcode="fused", modifiers=modifiers, operands=operands)
    ]


def _keep_factors(product: _Product, serial: int) -> list[Instruction]:
    """Copy the factors where the product stands: their registers may change before the sum."""
    instruction = product.instruction
    (result,) = instruction.writes()
    product.factors = [Register(f"%factor{serial}.{i}", result.type) for i in range(2)]
    if instruction.does(Effect.APPROXIMATE):
        copies = [
            instruction.derive(f"{instruction.name}.{part}", factor, *instruction.sources)
            for part, factor in zip(("dividend", "reciprocal"), product.factors, strict=True)
        ]
    else:
        move = f"mov.{'f' if instruction.types[0] in ('f32', 'f64') else 'b'}{result.bits}"
        copies = [
            instruction.derive(move, factor, source)
            for factor, source in zip(product.factors, instruction.sources, strict=True)
        ]
    return [*copies, instruction]
