"""A matrix product's operands, as those who follow values see them.

An element of the result depends on a row of a and a column of b. So each of these lines gets one
place in a pool: first the columns, then the rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.isa.matrices import Fragment, product_of
from labkit.ptx.llvm.values import I32, Value
from labkit.ptx.passes.meanings import Byte, bytes_of
from labkit.ptx.syntax.tree import Group, Immediate, Instruction, Operand

POOL = 256 + 16  # lines, of the widest product


class Element(NamedTuple):
    """One of each lane's elements of a matrix."""

    bytes: list[Byte | None]
    row: tuple[int, ...]  # by lane, in the pool
    column: tuple[int, ...]


class Operands:
    """A factor in shared memory has no registers."""

    def __init__(self, i: Instruction) -> None:
        self.product = product_of(i.opcode, i.modifiers)
        self.is_asynchronous = i.does(Effect.ASYNCHRONOUS)
        d, a, b, c, *rest = i.operands
        self._keeps_c = c if self.is_asynchronous else None
        self.registers = {
            role: _items(operand) if is_held else ()
            for role, operand, is_held in [
                ("a", a, isinstance(a, Group) or not self.is_asynchronous),
                ("b", b, not self.is_asynchronous),
                ("c", d if self.is_asynchronous else c, True),
                ("d", d, True),
            ]
        }
        flags = [x.value for x in rest[2:] if isinstance(x, Immediate)]
        self.transposes = sum(
            flag << side for side, flag in enumerate(flags[::-1])
        )  # b's, then a's

    def layout(self, role: str) -> Fragment:
        return getattr(self.product, role)  # type: ignore[no-any-return]

    def lanes_that_add_c(self, op: Operation) -> Value:
        keeps = self._keeps_c
        return op.predicate(keeps).ballot() if keeps else op.code.constant(I32, -1)

    def elements(self, role: str) -> Iterator[Element]:
        layout = self.layout(role)
        size, rows = layout.register_bits // 8, layout.rows + self.product.shape.n
        for register, row, column in zip(self.registers[role], rows, layout.columns, strict=False):
            lines = {"a": row, "b": column}.get(role)
            is_one_line = lines is not None and (lines == lines[:, :1]).all()
            count = 1 if is_one_line else row.shape[1]
            for n, held in enumerate(np.arange(size).reshape(count, -1).tolist()):
                places = (tuple(table[:, n].tolist()) for table in (row, column))
                yield Element([bytes_of(register, size)[byte] for byte in held], *places)

    def lines(self) -> tuple[tuple[int, ...], ...]:
        """For each register of a and then of b, the line that each lane's holds."""
        rows = self.product.a.rows[: len(self.registers["a"]), :, 0] + self.product.shape.n
        columns = self.product.b.columns[: len(self.registers["b"]), :, 0]
        return tuple(map(tuple, rows.tolist() + columns.tolist()))

    def sums(self) -> list[tuple[Element, Element]]:
        """Each element of d, with the one of c that goes into it."""
        return list(zip(self.elements("d"), self.elements("c"), strict=True))


def _items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)
