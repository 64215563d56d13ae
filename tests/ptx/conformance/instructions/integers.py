"""Integer arithmetic, on Python's unbounded integers; a result wraps when it is stored."""

import itertools
import operator

from .case import Case
from .operands import clamp, type_of

TYPES = [f"{sign}{width}" for sign in "us" for width in (16, 32, 64)]


def signed(value, width):
    return (value + (1 << width - 1)) % (1 << width) - (1 << width - 1)


def _quotient(a, b):
    """Division by zero gives all ones, in quotient and remainder: so says the machine code."""
    if b == 0:
        return -1
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a, b):
    return a - _quotient(a, b) * b if b else -1


def _arithmetic(name):
    width = type_of(name).width
    wide = f"{name[0]}{2 * width}"
    binary = {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> width,
        "div": _quotient,
        "rem": _remainder,
        "min": min,
        "max": max,
    }
    ternary = {
        "mad.lo": lambda a, b, c: a * b + c,
        "mad.hi": lambda a, b, c: (a * b >> width) + c,
        "sad": lambda a, b, c: abs(a - b) + c,
    }
    unary = {"abs": abs, "neg": operator.neg} if name[0] == "s" else {}
    for arity, oracles in enumerate([unary, binary, ternary], 1):
        for stem, oracle in oracles.items():
            yield Case(f"{stem}.{name}", name, (name,) * arity, oracle)
    if width < 64:
        yield Case(f"mul.wide.{name}", wide, (name, name), operator.mul)
        yield Case(f"mad.wide.{name}", wide, (name, name, wide), ternary["mad.lo"])


def _product24(name, half):
    def cut(value):
        return signed(value, 24) if name == "s32" else value % (1 << 24)

    return lambda a, b, c=0: (cut(a) * cut(b) >> (16 if half == "hi" else 0)) + c


def _saturating():
    oracles = {
        "add.sat.s32": operator.add,
        "sub.sat.s32": operator.sub,
        "mad.hi.sat.s32": lambda a, b, c: (a * b >> 32) + c,
        "mad24.hi.sat.s32": _product24("s32", "hi"),
    }
    for name, exact in oracles.items():
        operands = ("s32",) * (3 if name.startswith("mad") else 2)
        yield Case(name, "s32", operands, lambda *v, exact=exact: clamp(exact(*v), "s32"))


def _carry_chain(stem, name):
    """One link, given a carry in: a case for its result, and one for its carry out."""
    width, opcode = type_of(name).width, stem[:3]
    size, takes_carry = 1 << width, stem[3:4] == "c"

    def exact(flag, a, b, c=0):
        carry = flag if takes_carry else 0
        if opcode == "sub":
            return a % size - b % size - carry
        if opcode == "add":
            return a % size + b % size + carry
        return (a * b >> (width if "hi" in stem else 0)) % size + c % size + carry

    sources = "b, c, e" if opcode == "mad" else "b, c"
    set_flag = f"sub.cc.{name} t, 0, t;" if opcode == "sub" else f"add.cc.{name} t, t, -1;"
    read_flag = f"{'subc' if opcode == 'sub' else 'addc'}.{name} d, 0, 0;"
    instruction = f"{stem}.cc.{name}"
    code = f".reg .b{width} t; cvt.u{width}.u32 t, a; {set_flag} {instruction} d, {sources};"
    operands = ("flag",) + (name,) * len(sources.split())
    yield Case(instruction, name, operands, exact, code)
    label = f"{instruction} carry out"
    yield Case(label, name, operands, lambda *v: exact(*v) >> width, f"{code} {read_flag}")


def elements(value, name, width):
    fields = [value >> shift & (1 << width) - 1 for shift in range(0, 32, width)]
    return [signed(field, width) for field in fields] if name == "s32" else fields


def _dot_products(left, right):
    def dot(width, start):
        def oracle(a, b, c):
            return c + sum(
                map(operator.mul, elements(a, left, width), elements(b, right, 8)[start:])
            )

        return oracle

    for stem, oracle in {"dp4a": dot(8, 0), "dp2a.lo": dot(16, 0), "dp2a.hi": dot(16, 2)}.items():
        yield Case(f"{stem}.{left}.{right}", "u32", ("u32",) * 3, oracle)


def cases():
    for name in TYPES:
        yield from _arithmetic(name)
    for name, half in itertools.product(["u32", "s32"], ["lo", "hi"]):
        yield Case(f"mul24.{half}.{name}", name, (name,) * 2, _product24(name, half))
        yield Case(f"mad24.{half}.{name}", name, (name,) * 3, _product24(name, half))
    yield from _saturating()
    links = ["add", "addc", "sub", "subc", "mad.lo", "mad.hi", "madc.lo", "madc.hi"]
    for stem, name in itertools.product(links, ["u32", "s32", "u64"]):
        yield from _carry_chain(stem, name)
    for left, right in itertools.product(["u32", "s32"], repeat=2):
        yield from _dot_products(left, right)
    # From the machine code, not the ISA: the flag that sub.cc leaves means "no borrow".
    mixed = "sub.cc.u32 d, a, b; addc.u32 d, 0, 0;"
    yield Case("addc.u32 after sub.cc", "u32", ("u32", "u32"), operator.ge, mixed)
    for pair in ["u16x2", "s16x2"]:
        for stem, oracle in {"add": operator.add, "min": min, "max": max}.items():
            yield Case(f"{stem}.{pair}", pair, (pair, pair), oracle, sm=90)
    for name in ["s32", "s16x2"]:
        yield Case(f"min.relu.{name}", name, (name, name), lambda a, b: max(min(a, b), 0), sm=90)
        yield Case(f"max.relu.{name}", name, (name, name), lambda a, b: max(a, b, 0), sm=90)
