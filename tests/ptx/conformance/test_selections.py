"""A choice between a merge of two words' bits and one of those words, which LLVM 22 miscompiles.

It does so when a word comes from memory, as a register does that has outlasted a barrier.
"""

from itertools import product

import numpy as np
import pytest

import labkit as lk

CHOICES = list(product(("xy", "yx"), ("or.b", "xor.b", "add.u"), "xy", (True, False)))


@pytest.mark.parametrize("bits, letter", [(32, "r"), (64, "l")])
def test_a_merge_of_bits_under_a_condition(device, optimise, bits, letter):
    optimise(True)
    low, dtype = 2 ** (bits - 1) - 1, f"u{bits // 8}"
    inputs = np.random.default_rng(0).integers(0, 2**bits, (len(CHOICES), 3, 32), dtype)
    lines, want = [], []
    for row, ((a, b), join, kept, is_first) in enumerate(CHOICES):
        sides = f"m, {kept}" if is_first else f"{kept}, m"
        lines.append(
            f"""asm volatile("{{ .reg .b{bits} x, y, m, n; .reg .pred p;"
              "mov.b{bits} x, %1; mov.b{bits} y, %2; bar.sync 0;"
              "and.b{bits} m, {a}, {low}; and.b{bits} n, {b}, {low + 1:#x};"
              "{join}{bits} m, m, n; setp.lt.s{bits} p, %3, 0; selp.b{bits} %0, {sides}, p; }}"
              : "={letter}"(out[{row}][t])
              : {", ".join(f'"{letter}"(in[{row}][{i}][t])' for i in range(3))});"""
        )
        words = dict(zip("xyz", inputs[row], strict=True))
        merged = words[a] & low | words[b] & low + 1
        want.append(np.where((words["z"] > low) == is_first, merged, words[kept]))
    source = f"""using T = unsigned {"int" if bits == 32 else "long long"};
      __global__ void k(const T (*in)[3][32], T (*out)[32]) {{
        int t = threadIdx.x; {" ".join(lines)} }}"""
    got = lk.Kernel(source).launch(1, 32, (inputs, lk.out((len(CHOICES), 32), dtype)))
    assert [c for c, x, y in zip(CHOICES, got, want, strict=True) if (x != y).any()] == []
