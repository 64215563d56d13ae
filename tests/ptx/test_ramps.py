"""Index arithmetic that is done once for a warp gives what each lane would compute alone."""

import operator
import random

import numpy as np
import pytest

from tests.ptx.support import run

THREADS = 96
CONSTANTS = [0, 1, 2, 3, 4, 31, 32, 33, 64, 96, 124, 508, 2**31 - 40, 2**31, 2**32 - 32, 2**32 - 1]


def signed(word):
    return word - (word >> 31 << 32)


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


BINARY = {
    "add.s32": operator.add,
    "sub.s32": operator.sub,
    "mul.lo.s32": operator.mul,
    "and.b32": operator.and_,
    "or.b32": operator.or_,
    "xor.b32": operator.xor,
    "div.u32": lambda a, b: a // b if b else -1,
    "div.s32": lambda a, b: quotient(signed(a), signed(b)) if b else -1,
    "rem.s32": lambda a, b: a - quotient(signed(a), signed(b)) * b if b else -1,
}
SHIFTS = {
    "shl.b32": operator.lshift,
    "shr.u32": operator.rshift,
    "shr.s32": lambda a, n: signed(a) >> n,
}
UNARY = {"neg.s32": operator.neg, "not.b32": operator.invert}


def random_chain(rng, values):
    """Lines that set %r2 in a few steps, and its value in each thread."""
    name = rng.choice(["%tid.x", "%tid.x", "%tid.x", "%laneid", "%ntid.x"])
    lines, value = [f"mov.u32 %r2, {name};"], values[name]
    for _ in range(rng.randrange(1, 5)):
        name, function = rng.choice(
            [*BINARY.items(), *SHIFTS.items(), *SHIFTS.items(), *UNARY.items()]
        )
        other = rng.choice([0, 1, 2, 4, 5, 7, 26, 27] if name in SHIFTS else [*CONSTANTS, "%r1"])
        others = [] if name in UNARY else [values.get(other, [other] * THREADS)]
        lines.append(f"{name} %r2, %r2{f', {other}' * len(others)};")
        value = [function(*operands) % 2**32 for operands in zip(value, *others, strict=True)]
    return lines, value


@pytest.mark.parametrize("seed", range(3))
def test_random_index_arithmetic(seed):
    rng, threads = random.Random(seed), range(THREADS)
    values = {
        "%tid.x": list(threads),
        "%laneid": [t % 32 for t in threads],
        "%ntid.x": [THREADS] * THREADS,
        "%r1": [t & -32 for t in threads],
    }
    lines = ["mov.u32 %r0, %tid.x; and.b32 %r1, %r0, -32; mad.wide.u32 %out, %r0, 8, %out;"]
    want = []
    for row in range(120):
        chain, value = random_chain(rng, values)
        sign, test = rng.choice("su"), rng.choice(["eq", "ne", "lt", "le", "gt", "ge", None, None])
        number = signed if sign == "s" else int
        if test:
            bound, order = rng.choice([*CONSTANTS, rng.choice(value)]), rng.choice([1, -1])
            operands = ", ".join(["%r2", str(bound)][::order])
            chain.append(f"setp.{test}.{sign}32 %p0, {operands}; selp.b64 %d0, 1, 0, %p0;")
            want.append([getattr(operator, test)(*map(number, (v, bound)[::order])) for v in value])
        else:
            chain.append(f"cvt.{sign}64.{sign}32 %d0, %r2;")
            want.append(list(map(number, value)))
        lines += [*chain, f"st.global.b64 [%out+{8 * THREADS * row}], %d0;"]
    got = run("\n".join(lines), np.zeros((len(want), THREADS), np.int64), block=(THREADS, 1, 1))
    assert got.tolist() == want
