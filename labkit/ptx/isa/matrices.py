"""The shapes of matrix instructions, and which element of a matrix each lane's registers hold.

A register of a factor holds 8 lines of it, each of four lanes: rows of a, or columns of b.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from labkit.ptx.isa.grammar import types_among

ELEMENT_BITS = {
    **{"f64": 64, "f32": 32, "tf32": 32, "s32": 32, "f16": 16, "bf16": 16},
    **{"e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1},
}
TILE_ROWS, TILE_COLUMNS = 16, 8  # of the result. Every instruction is made of such tiles, or halves
TRANSPOSED = [8 * (index % 8) + index // 8 for index in range(64)]  # of an 8 by 8 matrix

_LANE = np.arange(32)[:, None]
_WMMA_HALF_REGISTERS = 8  # of a float16 factor, whatever its shape: the spare ones are copies


class Shape(NamedTuple):
    m: int
    n: int
    k: int


class Fragment(NamedTuple):
    """`rows` and `columns` are indexed by register, lane, and element from the lowest bits up."""

    type: str
    rows: np.ndarray
    columns: np.ndarray

    @property
    def registers(self) -> int:
        return len(self.rows)

    @property
    def register_bits(self) -> int:
        return register_bits(self.type)

    def transposed(self) -> "Fragment":
        return Fragment(self.type, self.columns, self.rows)


class Product(NamedTuple):
    """One warp's part of d = a b + c: for wgmma, 16 of the 64 rows."""

    shape: Shape
    d: Fragment
    a: Fragment
    b: Fragment
    c: Fragment

    @property
    def is_by_quad_pairs(self) -> bool:
        """Volta's form: four products of eight lanes each, here the diagonal blocks of one."""
        return self.shape.k == 4 and self.a.type == "f16"


def register_bits(type_: str) -> int:
    return max(ELEMENT_BITS[type_], 32)


def elements_in_register(type_: str) -> int:
    return register_bits(type_) // ELEMENT_BITS[type_]


def shape_among(modifiers: tuple[str, ...]) -> Shape:
    found = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", m) for m in modifiers)))
    return Shape(*map(int, found.groups()))


def is_transposed(shape: Shape) -> bool:
    """ptxas computes wmma's m8n32 as the transpose of an m32n8."""
    return shape[:2] == (8, 32)


@cache
def product_of(opcode: str, modifiers: tuple[str, ...]) -> Product:
    """For mma, wmma.mma and wgmma.mma_async."""
    shape, types = shape_among(modifiers), list(types_among(modifiers))
    if len(types) == 2:  # wmma leaves float16 factors unnamed
        types = [types[0], "f16", "f16", types[1]]
    elif opcode == "wgmma":
        shape, types = shape._replace(m=TILE_ROWS), [*types, types[0]]
    if shape.k == 4 and types[1] == "f16":
        return _by_quad_pairs(types, [m == "row" for m in modifiers if m in ("row", "col")])
    roles = zip("dabc", types, strict=True)
    return Product(shape, *(fragment(role, type_, shape, opcode) for role, type_ in roles))


@cache
def fragment(role: str, type_: str, shape: Shape, opcode: str) -> Fragment:
    """The ISA leaves wmma's layouts open. These are those of sm_80 and later: tiles of mma."""
    m, n, k = shape
    if is_transposed(shape):
        other = {"a": "b", "b": "a"}.get(role, role)
        return fragment(other, type_, Shape(n, m, k), opcode).transposed()
    each, height = elements_in_register(type_), min(m, TILE_ROWS)
    if role == "b":
        corners = [(column, row) for column in range(0, n, 8) for row in range(0, k, 4 * each)]
    else:
        starts = range(0, k, 4 * each) if role == "a" else range(0, n, TILE_COLUMNS)
        corners = [
            (top + row, column)
            for top in range(0, m, height)
            for column in starts
            for row in range(0, height, 8)
        ]
    if role in "cd":  # a lane has two neighbours, in one register or in two
        return _blocks(type_, [(r, c + i) for r, c in corners for i in range(0, 2, each)], 2)
    if (opcode, type_) == ("wmma", "f16"):
        corners *= _WMMA_HALF_REGISTERS // len(corners)
    blocks = _blocks(type_, corners, each)
    return blocks.transposed() if role == "b" else blocks


def _blocks(type_: str, corners: list[tuple[int, int]], lane_step: int) -> Fragment:
    top, left = np.array(corners).T[..., None, None]
    columns = left + _LANE % 4 * lane_step + np.arange(elements_in_register(type_))
    return Fragment(type_, *np.broadcast_arrays(top + _LANE // 4, columns))


def _by_quad_pairs(types: list[str], is_row_major: list[bool]) -> Product:
    block, within = _LANE // 4 % 4 * 8, _LANE % 4
    line = block + _LANE // 16 * 4

    def made(type_: str, rows: np.ndarray, columns: np.ndarray) -> Fragment:
        both = np.broadcast_arrays(rows, columns)
        shape = 32, -1, elements_in_register(type_)
        return Fragment(type_, *(x.reshape(shape).swapaxes(0, 1) for x in both))

    def factor(is_along_k: bool) -> Fragment:
        i = np.arange(4)
        return made("f16", line + within, i) if is_along_k else made("f16", line + i, within)

    def accumulator(type_: str) -> Fragment:
        i = np.arange(8)
        if type_ == "f16":
            return made(type_, line + within, block + i)
        return made(type_, line + (_LANE & 1) + (i & 2), block + (i & 5) + (_LANE & 2))

    a, b = factor(is_row_major[0]), factor(not is_row_major[1]).transposed()
    return Product(Shape(32, 32, 4), accumulator(types[0]), a, b, accumulator(types[3]))
