"""Logic, shifts and bit fields."""

import operator

from .case import Case
from .integers import signed

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

# For each of prmt's modes, which source byte fills result byte i under selector s.
PERMUTATIONS = {
    "f4e": lambda s, i: s + i,
    "b4e": lambda s, i: (s - i) % 8,
    "rc8": lambda s, i: s,
    "ecl": max,
    "ecr": min,
    "rc16": lambda s, i: s % 2 * 2 + i % 2,
}


def _ones(count):
    return (1 << count) - 1


def _logic_and_shifts(width):
    bits = f"b{width}"
    for stem, oracle in LOGIC.items():
        yield Case(f"{stem}.{bits}", bits, (bits, bits), oracle)
    yield Case(f"not.{bits}", bits, (bits,), operator.invert)
    yield Case(f"cnot.{bits}", bits, (bits,), operator.not_)
    yield Case(f"shl.{bits}", bits, (bits, "shift"), lambda a, n: a << min(n, width))
    for name in [bits, f"u{width}", f"s{width}"]:
        yield Case(f"shr.{name}", name, (name, "shift"), operator.rshift)


def _fields(width):
    bits, unsigned = f"b{width}", f"u{width}"

    def leading_bit(a):
        return (~a if a < 0 else a).bit_length() - 1

    def shift_to_top(a):
        return width - 1 - leading_bit(a) if leading_bit(a) >= 0 else -1

    def extract(a, start, length):
        return a >> start & _ones(length)

    def extract_signed(a, start, length):
        return signed(a >> start, length) if length else 0

    def insert(a, b, start, length):
        mask = _ones(length) << start
        return b & ~mask | a << start & mask

    yield Case(f"popc.{bits}", "u32", (bits,), int.bit_count)
    yield Case(f"clz.{bits}", "u32", (bits,), lambda a: width - a.bit_length())
    yield Case(f"brev.{bits}", bits, (bits,), lambda a: int(f"{a:0{width}b}"[::-1], 2))
    yield Case(f"bfi.{bits}", bits, (bits, bits, "count", "count"), insert)
    for name, oracle in {unsigned: extract, f"s{width}": extract_signed}.items():
        yield Case(f"bfe.{name}", name, (name, "count", "count"), oracle)
        yield Case(f"bfind.{name}", "u32", (name,), leading_bit)
        yield Case(f"bfind.shiftamt.{name}", "u32", (name,), shift_to_top)


def _clamped_or_wrapped(mode):
    def count(n):
        return min(n, 32) if mode == "clamp" else n % 32

    def funnel_left(a, b, n):
        return (b << 32 | a) << count(n) >> 32

    def funnel_right(a, b, n):
        return (b << 32 | a) >> count(n)

    def sign_extend(a, n):
        return signed(a, count(n)) if count(n) else 0

    yield Case(f"shf.l.{mode}.b32", "b32", ("b32", "b32", "shift"), funnel_left)
    yield Case(f"shf.r.{mode}.b32", "b32", ("b32", "b32", "shift"), funnel_right)
    yield Case(f"szext.{mode}.s32", "s32", ("s32", "shift"), sign_extend)
    yield Case(f"szext.{mode}.u32", "u32", ("u32", "shift"), lambda a, n: a & _ones(count(n)))
    yield Case(f"bmsk.{mode}.b32", "b32", ("shift",) * 2, lambda a, n: _ones(count(n)) << count(a))


def _find_nth_set(mask, base, offset):
    if offset == 0:
        return base if mask >> base & 1 else -1
    positions = range(base, 32) if offset > 0 else range(base, -1, -1)
    found = [position for position in positions if mask >> position & 1]
    return found[abs(offset) - 1] if abs(offset) <= len(found) else -1


def _permute(mode):
    def oracle(a, b, selector):
        source = (b << 32 | a).to_bytes(8, "little")
        if mode:
            chosen = [source[PERMUTATIONS[mode](selector % 4, i)] for i in range(4)]
        else:
            nibbles = [selector >> 4 * i & 15 for i in range(4)]
            chosen = [source[n] if n < 8 else 255 * (source[n - 8] >> 7) for n in nibbles]
        return int.from_bytes(bytes(chosen), "little")

    return Case(f"prmt.b32.{mode}".rstrip("."), "b32", ("b32",) * 3, oracle)


def _lop3(table):
    def oracle(a, b, c):
        rows = [row for row in range(8) if table >> row & 1]
        return sum((a if r & 4 else ~a) & (b if r & 2 else ~b) & (c if r & 1 else ~c) for r in rows)

    code = f"lop3.b32 d, a, b, c, {table:#x};"
    return Case(f"lop3.b32 {table:#04x}", "b32", ("b32",) * 3, oracle, code)


def cases():
    for width in [16, 32, 64]:
        yield from _logic_and_shifts(width)
    for width in [32, 64]:
        yield from _fields(width)
    for mode in ["clamp", "wrap"]:
        yield from _clamped_or_wrapped(mode)
    for stem, oracle in LOGIC.items():
        yield Case(f"{stem}.pred", "pred", ("pred", "pred"), oracle)
    yield Case("not.pred", "pred", ("pred",), operator.not_)
    yield Case("fns.b32", "b32", ("b32", "position", "offset"), _find_nth_set)
    yield from map(_permute, ["", *PERMUTATIONS])
    yield from map(_lop3, [0x00, 0x1A, 0x80, 0x96, 0xCA, 0xE8, 0xEA, 0xFF])
