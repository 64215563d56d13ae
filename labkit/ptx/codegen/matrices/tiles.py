"""A function that multiplies one tile of a by a row of tiles of b, on registers in memory.

It goes a column of the result at a time: a column of a is a vector, and an element of b a scalar.
"""

from dataclasses import astuple, dataclass

import numpy as np

from labkit.ptx.codegen.matrices.dots import Dot, Factor
from labkit.ptx.isa.matrices import TILE_COLUMNS, Fragment, Shape, fragment
from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, LANES, POINTER, VOID, Value, integer
from labkit.ptx.runtime.executable import load_runtime


@dataclass(frozen=True)
class Tiles:
    dot: Dot
    rows: int
    depth: int

    @property
    def name(self) -> str:
        words = (*astuple(self.dot)[:3], *(self.dot.adder or ()), self.dot.option)
        return ".".join(map(str, ("labkit_tiles", *words, self.rows, self.depth)))

    def fragment(self, role: str) -> Fragment:
        type_ = {"a": self.dot.a, "b": self.dot.b, "c": self.dot.accumulator}[role]
        return fragment(role, type_, Shape(self.rows, TILE_COLUMNS, self.depth), "mma")

    def bytes_of(self, role: str) -> int:
        layout = self.fragment(role)
        return layout.registers * LANES * layout.register_bits // 8

    def multiply(self, a: Value, b: Value, c: Value, count: int) -> None:
        """Call it. The result takes the place of c."""
        load_runtime(self)
        a.code.call(VOID, self.name, a, b, c, a.code.constant(I32, count))

    def __call__(self, unit: Unit) -> None:
        code = unit.function(self.name, VOID, POINTER, POINTER, POINTER, I32)
        a, b, c, count = code.arguments
        columns_of_a = self._columns_of_a(self._words(a, "a"))
        with code.count(count) as tile:
            words_of_b = self._words(b.offset(tile * self.bytes_of("b")), "b")
            self._tile(code, columns_of_a, words_of_b, c.offset(tile * self.bytes_of("c")))
        code.leave()

    def _words(self, pointer: Value, role: str) -> Value:
        layout = self.fragment(role)
        return pointer.load(integer(layout.register_bits).vector(layout.registers * LANES))

    def _columns_of_a(self, words: Value) -> list[Factor]:
        layout = self.fragment("a")
        order = np.lexsort((layout.rows[..., 0].ravel(), layout.columns[..., 0].ravel()))
        columns = (words.shuffle(column) for column in order.reshape(-1, self.rows).tolist())
        return [factor for column in columns for factor in self.dot.factors(column, self.dot.a)]

    def _tile(self, code: Builder, a: list[Factor], b: Value, c: Value) -> None:
        elements = [[_spilt(part) for part in factor] for factor in self.dot.factors(b, self.dot.b)]
        starts = [word for word in range(b.type.lanes) if word % LANES < 4]  # those of column 0
        layout = self.fragment("c")
        order = np.lexsort((layout.rows.ravel(), layout.columns.ravel()))
        sums = self._words(c, "c")
        is_packed = layout.type == "f16"
        if is_packed:
            sums = sums.bitcast(integer(16).vector(order.size)).resize(32)
        table, type_ = _spilt(sums.shuffle(order.tolist()))[0], sums.type.vector(self.rows)
        with code.count(code.constant(I32, TILE_COLUMNS)) as column:
            factors = [
                tuple(_broadcast(*part, column * 4, start, self.rows) for part in element)
                for start in starts
                for element in elements
            ]
            place = table.offset(column * (self.rows * type_.bits // 8))
            place.store(self.dot(place.load(type_), list(zip(a, factors, strict=True))))
        sums = table.load(sums.type).shuffle(np.argsort(order).tolist())
        c.store(sums.resize(16) if is_packed else sums)


def _spilt(vector: Value) -> tuple[Value, Value]:
    pointer = vector.code.allocate(str(vector.type))
    pointer.store(vector)
    return pointer, vector


def _broadcast(table: Value, like: Value, index: Value, more: int, lanes: int) -> Value:
    size = like.bits // 8
    return (
        table.offset(index * size)
        .offset(more * size)
        .load(like.type.vector(1))
        .shuffle([0] * lanes)
    )
