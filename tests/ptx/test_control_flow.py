"""Random programs, run a warp at a time, against the same programs run a thread at a time.

They jump anywhere, so their loops have several entries and exits. They stop at barriers in
divergent code, and their indices wrap around inside a warp.
"""

import operator
import random

import numpy as np
import pytest

from labkit.ptx.codegen import analysis, kernel
from tests.ptx.support import run

WORDS, LONGS = [f"%r{i}" for i in range(5)], [f"%d{i}" for i in range(3)]
FUEL = 6  # backward jumps that a thread may take
CONSTANTS = [0, 1, 2, 3, 5, 40, 2**31 - 20, 2**32 - 9]


def signed(word):
    return word - (word >> 31 << 32)


# The kinds of an instruction's operands (a word, a long or a constant), and what it computes.
INSTRUCTIONS = {
    "mov.b32": ("wc", lambda a: a),
    "mov.u32": ("ww", lambda a: a),
    "add.s32": ("wwc", operator.add),
    "add.u32": ("www", operator.add),
    "sub.s32": ("www", operator.sub),
    "mul.lo.s32": ("wwc", operator.mul),
    "xor.b32": ("www", operator.xor),
    "cvt.s64.s32": ("lw", signed),
    "cvt.u64.u32": ("lw", lambda a: a),
    "cvt.u32.u64": ("wl", lambda a: a),
    "mul.wide.s32": ("lwc", lambda a, b: signed(a) * signed(b)),
    "mad.wide.u32": ("lwcl", lambda a, b, c: a * b + c),
    "add.s64": ("lll", operator.add),
    "sub.s64": ("lll", operator.sub),
}
TESTS = {
    "lt.u32": ("wc", operator.lt),
    "ge.s32": ("ww", lambda a, b: signed(a) >= signed(b)),
    "ne.s32": ("ww", operator.ne),
    "le.u64": ("ll", operator.le),
    "gt.u64": ("lc", operator.gt),
}


def random_program(rng, blocks):
    def pick(table):
        name = rng.choice(list(table))
        pools = {"w": WORDS, "l": LONGS, "c": CONSTANTS}
        return name, [rng.choice(pools[kind]) for kind in table[name][0]]

    return [
        {
            "steps": [pick(INSTRUCTIONS) for _ in range(rng.randrange(4))],
            "waits": rng.random() < 0.12,
            "test": pick(TESTS),
            "target": rng.randrange(blocks + 1) if rng.random() < 0.6 else index + 1,
        }
        for index in range(blocks)
    ]


def as_ptx(program):
    lines = ["mov.u32 %r0, %tid.x;", "mov.u32 %r1, %ntid.x;", f"mov.u32 %r9, {FUEL};"]
    lines += ["add.s32 %r2, %r0, -20;", "mov.u32 %r3, 7;", "cvt.u64.u32 %d0, %r2;"]
    for index, block in enumerate(program):
        lines.append(f"L{index}:")
        lines += [f"{name} {', '.join(map(str, operands))};" for name, operands in block["steps"]]
        lines += ["barrier.sync 0;"] * block["waits"]
        test, (a, b) = block["test"]
        lines.append(f"setp.{test} %p0, {a}, {b};")
        if block["target"] <= index:
            lines += ["sub.s32 %r9, %r9, 1;", "setp.gt.and.s32 %p0, %r9, 0, %p0;"]
        lines.append(f"@%p0 bra L{block['target']};")
    lines += [f"L{len(program)}:", "mov.u32 %r10, %tid.x;", "mad.wide.u32 %out, %r10, 64, %out;"]
    for index, register in enumerate(WORDS + LONGS):
        lines.append(
            f"st.global.u{32 if register in WORDS else 64} [%out+{8 * index}], {register};"
        )
    return "\n".join(lines)


def run_one_thread(program, thread, threads):
    state = dict.fromkeys(WORDS + LONGS, 0)
    start = (thread - 20) % 2**32
    state |= {"%r0": thread, "%r1": threads, "%r2": start, "%r3": 7, "%d0": start}
    index, fuel = 0, FUEL
    while index < len(program):
        block = program[index]
        for name, (result, *sources) in block["steps"]:
            value = INSTRUCTIONS[name][1](*(state.get(x, x) for x in sources))
            state[result] = value % 2 ** (32 if result in WORDS else 64)
        test, sources = block["test"]
        jumps = TESTS[test][1](*(state.get(x, x) for x in sources))
        if block["target"] <= index:
            fuel -= 1
            jumps = jumps and fuel > 0
        index = block["target"] if jumps else index + 1
    return list(state.values())


@pytest.mark.parametrize("seed", range(40))
def test_a_warp_computes_what_its_threads_would_alone(seed, monkeypatch):
    monkeypatch.setattr(kernel, "_DRAFTED", range(1000 if seed % 4 == 1 else 0))
    if seed % 4 == 0:  # as a long kernel is lowered
        monkeypatch.setattr(analysis, "_LONG", 0)
        monkeypatch.setattr(analysis, "_PIECE", 2)
    rng = random.Random(seed)
    program, threads = random_program(rng, blocks=rng.randrange(2, 10)), 71
    got = run(as_ptx(program), np.zeros((threads, 8), np.uint64), block=(threads, 1, 1))
    assert got.tolist() == [run_one_thread(program, thread, threads) for thread in range(threads)]
