"""Many instructions in one kernel, since compiling costs far more than running."""

from dataclasses import dataclass

import numpy as np

import labkit as lk

from .case import Case
from .inputs import LENGTH
from .operands import type_of

BATCH_SIZE = 64
MAX_OPERANDS = 4
BLOCK = 128

# A row of the grid runs one case. Every operand travels in the low bits of 64.
_SOURCE = """\
extern "C" __global__ void run_cases(const unsigned long long* in, unsigned long long* out) {{
    unsigned n = gridDim.x * blockDim.x, i = blockIdx.x * blockDim.x + threadIdx.x;
    in += blockIdx.y * {max_operands} * n + i;
    unsigned long long a = in[0], b = in[n], c = in[2 * n], e = in[3 * n], d = 0;
#define RUN(code) asm volatile(code : "=l"(d) : "l"(a), "l"(b), "l"(c), "l"(e)); break
    switch (blockIdx.y) {{
{branches}
    }}
    out[blockIdx.y * n + i] = d;
}}
"""


def _assembly(case):
    lines = []
    for number, (register, name) in enumerate(zip("abce", case.operands, strict=False), 1):
        width = type_of(name).width
        if name == "pred":
            lines.append(f".reg .pred {register}; setp.ne.u64 {register}, %{number}, 0;")
        else:
            lines.append(f".reg .b{width} {register}; cvt.u{width}.u64 {register}, %{number};")
    width = type_of(case.result).width
    if case.result == "pred":
        lines += [".reg .pred d;", case.ptx, "selp.u64 %0, 1, 0, d;"]
    else:
        lines += [f".reg .b{width} d;", case.ptx, f"cvt.u64.u{width} %0, d;"]
    return "{ " + " ".join(lines) + " }"


@dataclass(frozen=True)
class Batch:
    name: str
    sm: int  # a GPU of this architecture or later runs it
    cases: tuple[Case, ...]

    @property
    def source(self):
        branches = [f'    case {i}: RUN("{_assembly(c)}");' for i, c in enumerate(self.cases)]
        return _SOURCE.format(max_operands=MAX_OPERANDS, branches="\n".join(branches))

    def kernel(self):
        return lk.Kernel(self.source, "run_cases", arch="compute_100" if self.sm > 90 else None)

    def inputs(self, seed=0):
        """Bits of shape (cases, MAX_OPERANDS, LENGTH), with zeros for operands not in use."""
        inputs = np.zeros((len(self.cases), MAX_OPERANDS, LENGTH), np.uint64)
        for row, case in zip(inputs, self.cases, strict=True):
            row[: len(case.operands)] = case.inputs(seed)
        return inputs

    def run(self, inputs, device=None):
        """Result bits of shape (cases, length). The length is any multiple of BLOCK."""
        count, _, length = inputs.shape
        got = np.full((count, length), 0xDEADBEEF, np.uint64)
        arguments = (np.ascontiguousarray(inputs), got)
        self.kernel().launch((length // BLOCK, count), BLOCK, arguments, device=device)
        return got

    def faults(self, inputs, got):
        """A line for each case whose results the oracle rejects."""
        return self._report(inputs, got, None)

    def disagreements(self, inputs, got, other):
        """A line for each case on which two runs differ by more than they may. Needs no gmpy2."""
        return self._report(inputs, got, other)

    def _report(self, inputs, got, other):
        lines = []
        for i, case in enumerate(self.cases):
            operands = inputs[i, : len(case.operands)]
            if case.approximate and other is None:
                bad, want = case.wrong(operands, got[i]), None
            else:
                want = case.want(operands) if other is None else other[i]
                bad = case.differ(operands, got[i], want)
            if bad.any():
                first = bad.argmax()
                shown = ", ".join(f"{bits:#x}" for bits in operands[:, first])
                wanted = "a result within bounds" if want is None else f"{want[first]:#x}"
                lines.append(
                    f"{case.name}: {bad.sum()} of {bad.size}, "
                    f"first ({shown}) gives {got[i, first]:#x}, not {wanted}"
                )
        return lines


def make_batches(family, cases):
    cases = list(cases)
    for sm in sorted({case.sm for case in cases}):
        group = [case for case in cases if case.sm == sm]
        for number, start in enumerate(range(0, len(group), BATCH_SIZE)):
            yield Batch(f"{family}-sm{sm}-{number}", sm, tuple(group[start : start + BATCH_SIZE]))
