"""Expressions in which ptxas fuses a multiply with an add, or declines to, and what it computes."""

import re
import zlib
from dataclasses import dataclass

import numpy as np

import labkit as lk

from .instructions.operands import FORMATS
from .instructions.rounding import mpfr_context

LENGTH = 256
INPUTS, OUTPUTS = "abcde", "rst"

# The C++ type, and the asm constraint of the register that holds it.
_TYPES = {
    "f32": ("float", "f"),
    "f64": ("double", "d"),
    "f16": ("unsigned short", "h"),
    "bf16": ("unsigned short", "h"),
}

# `once` is 1, which the compiler cannot know.
_KERNEL = """\
extern "C" __global__ void {name}(const {type}* in, {type}* out, int once) {{
    in += 5 * threadIdx.x;
    out += 3 * threadIdx.x;
    {type} a = in[0], b = in[1], c = in[2], d = in[3], e = in[4];
    {type} &r = out[0], &s = out[1], &t = out[2];
    {body}
}}
"""


def evaluate(formulas, scalar, inputs):
    """Formulas in a to e on each row of the inputs, with every operation rounded by MPFR."""
    import gmpy2

    compiled = compile(f"[{', '.join(formulas)}]", "<formulas>", "eval")
    with mpfr_context(scalar, "rn"):
        rows = [dict(zip(INPUTS, map(gmpy2.mpfr, row), strict=True)) for row in inputs.tolist()]
        results = [eval(compiled, {"fma": gmpy2.fma}, row) for row in rows]
    return np.array(results, np.float64).astype(inputs.dtype)


@dataclass(frozen=True)
class Fusion:
    name: str
    body: str  # CUDA C++ that sets r, and perhaps s and t, from a to e
    formulas: tuple[str, ...]  # what the machine code computes for each of those
    scalar: str = "f32"
    flags: tuple[str, ...] = ()
    sm: int = 75

    @property
    def entry(self):
        return re.sub(r"\W+", "_", f"{self.name} {self.scalar}")

    @property
    def source(self):
        return _KERNEL.format(name=self.entry, type=_TYPES[self.scalar][0], body=self.body)

    def kernel(self):
        return lk.Kernel(self.source, self.entry, flags=list(self.flags))

    def inputs(self, seed=0):
        """Values of like size with full mantissas, so that a rounding more or less shows."""
        rng = np.random.default_rng([seed, zlib.crc32(self.scalar.encode())])
        values = rng.uniform(0.5, 2, (LENGTH, 5)) * rng.choice([-1, 1], (LENGTH, 5))
        return values.astype(FORMATS[self.scalar].dtype)

    def run(self, inputs, device=None):
        got = np.zeros((len(inputs), len(OUTPUTS)), inputs.dtype)
        arrays = [x.view(np.uint16) if x.itemsize == 2 else x for x in (inputs, got)]
        self.kernel().launch(1, len(inputs), (*arrays, 1), device=device)
        return got[:, : len(self.formulas)]

    def want(self, inputs):
        return evaluate(self.formulas, self.scalar, inputs)


def _cuda(name, body, *formulas, **options):
    return Fusion(name, body, formulas, **options)


def _ptx(name, code, *formulas, scalar="f32", sm=75):
    """NVRTC fuses the easy cases itself; these reach ptxas as written. `#` stands for the type."""
    cxx, constraint = _TYPES[scalar]
    registers = ["x", "y", "z"][: len(formulas)]
    numbers = {name: i for i, name in enumerate([*OUTPUTS[: len(formulas)], *INPUTS])}
    code = re.sub(r"(?<![.\w])[a-erst]\b", lambda match: f"%{numbers[match[0]]}", code)
    code = f".reg .b{FORMATS[scalar].width} p, q, u; {code.replace('#', scalar)}"
    written = ", ".join(f'"=&{constraint}"({register})' for register in registers)
    read = ", ".join(f'"{constraint}"({register})' for register in INPUTS)
    stores = " ".join(f"{o} = {register};" for o, register in zip(OUTPUTS, registers, strict=False))
    body = f'{cxx} {", ".join(registers)}; asm("{{ {code} }}" : {written} : {read}); {stores}'
    return Fusion(name, body, formulas, scalar, sm=sm)


_P, _Q = "mul.# p, a, b;", "mul.# q, c, d;"
_PRODUCT = 'float p; asm volatile("mul.f32 %0, %1, %2;" : "=f"(p) : "f"(a), "f"(b));'
_LEFT, _RIGHT = "fma(a, b, -(c*d))", "fma(-c, d, a*b)"

FUSIONS = [
    _cuda("product plus addend", "r = a*b + c;", "fma(a, b, c)"),
    _cuda("product minus addend", "r = a*b - c;", "fma(a, b, -c)"),
    _cuda("addend minus product", "r = c - a*b;", "fma(-a, b, c)"),
    _cuda("difference of squares", "r = a*a - b*b;", "fma(a, a, -(b*b))"),
    _cuda("determinant", "r = a*b - c*d;", _LEFT),
    _cuda("determinant", "r = a*b - c*d;", _LEFT, scalar="f64"),
    _cuda("determinant under ftz", "r = a*b - c*d;", _LEFT, flags=("--ftz=true",)),
    _cuda("determinant without fmad", "r = a*b - c*d;", "a*b - c*d", flags=("--fmad=false",)),
    _cuda("chain of products", "r = a*b - c*d - e*a;", f"fma(-e, a, {_LEFT})"),
    _cuda("literal cancellation", "r = a*b - a*b;", "a*b - a*b"),
    _cuda("stored product", "float p = a*b; r = p - c; s = p;", "a*b - c", "a*b"),
    _cuda("left product stored", "float p = a*b; r = p - c*d; s = p;", _RIGHT, "a*b"),
    _cuda("two uses", "float p = a*b; r = p - c; s = d - p;", "fma(a, b, -c)", "fma(-a, b, d)"),
    _cuda("absolute product", "r = fabsf(a*b) - c;", "abs(a*b) - c"),
    _cuda("rounded multiply", "r = __fmul_rn(a, b) - c;", "a*b - c"),
    _cuda("rounded subtraction", "r = __fsub_rn(a*b, c);", "a*b - c"),
    _cuda("constant factor", "r = 3.1f*a - c*d;", "fma(a, 3.0999999046325684, -(c*d))"),
    _cuda("interpolation", "r = (1 - c)*a - c*b;", "fma(1 - c, a, -(c*b))"),
    _cuda("use under a condition", f"{_PRODUCT} r = p - c; if (once) s = p - d;", "a*b-c", "a*b-d"),
    _cuda(
        "use in a loop",
        f'{_PRODUCT} int i = 0; _Pragma("unroll 1") do c -= p; while (++i < once); r = c;',
        "c - a*b",
    ),
    _cuda("across a barrier", f"{_PRODUCT} __syncthreads(); r = p - c;", "fma(a, b, -c)"),
    _ptx("equal products kept apart", f"{_P} mul.# q, a, b; sub.# r, p, q;", "fma(a, b, -(a*b))"),
    _ptx("left operand not first", f"{_P} {_Q} add.# r, q, p;", "fma(c, d, a*b)"),
    _ptx("product on both sides", f"{_P} add.# r, p, p; add.# s, p, c;", "a*b + a*b", "a*b + c"),
    _ptx("single use wins", f"{_P} {_Q} sub.# r, p, q; add.# s, p, e;", _RIGHT, "a*b + e"),
    _ptx("butterfly", f"{_P} {_Q} sub.# r, p, q; add.# s, q, p;", _LEFT, "fma(a, b, c*d)"),
    _ptx(
        "fewer uses win",
        f"{_P} {_Q} sub.# r, p, q; add.# s, p, q; add.# t, p, e;",
        _RIGHT,
        "fma(c, d, a*b)",
        "a*b + e",
    ),
    _ptx(
        "fused before it is an addend",
        f"{_P} {_Q} add.# r, q, e; sub.# s, p, q; add.# t, p, e;",
        "fma(c, d, e)",
        _LEFT,
        "fma(a, b, e)",
    ),
    _ptx("through neg and mov", f"{_P} neg.# q, p; mov.# u, q; add.# r, u, c;", "fma(-a, b, c)"),
    _ptx("dead use", f"{_P} max.# q, p, d; add.# r, p, c;", "fma(a, b, c)"),
    _ptx("addend of an fma", f"{_P} fma.rn.# r, c, d, p; add.# s, p, e;", "fma(c,d,a*b)", "a*b+e"),
    _ptx(
        "factor overwritten", "mov.# q, a; mul.# p, q, b; mov.# q, c; add.# r, p, q;", "fma(a,b,c)"
    ),
    _ptx("register reused", f"{_P} add.# r, p, c; mul.# p, d, e; mov.# s, p;", "fma(a,b,c)", "d*e"),
    _ptx("times one", f"mul.# p, a, 0f3F800000; {_Q} add.# r, p, q;", "fma(c, d, a)"),
    _ptx("times two", f"mul.# p, a, 0f40000000; {_Q} add.# r, p, q;", "2*a + c*d"),
    _ptx("only the multiply flushes", "mul.ftz.# p, a, b; add.# r, p, c;", "a*b + c"),
    _ptx("only the add flushes", f"{_P} add.ftz.# r, p, c;", "a*b + c"),
    _ptx("saturated add", f"{_P} add.sat.# r, p, c;", "min(max(0, fma(a, b, c)), 1)"),
    _ptx("saturated multiply", "mul.sat.# p, a, b; add.# r, p, c;", "min(max(0, a*b), 1) + c"),
    _ptx("determinant", f"{_P} {_Q} sub.# r, p, q;", _LEFT, scalar="f16"),
    _ptx("determinant", f"{_P} {_Q} sub.# r, p, q;", _LEFT, scalar="bf16", sm=90),
    _ptx("rounded multiply", "mul.rn.# p, a, b; add.# r, p, c;", "a*b + c", scalar="f16"),
]

# An approximate division is a product too. Its reciprocal is the hardware's own on a GPU, so only
# the machine code's shape and the CPU executor's bits can be held to these formulas.
_FAST = ("--use_fast_math",)
QUOTIENTS = [
    _cuda("quotient plus addend", "r = a/b + c;", "fma(a, 1/b, c)", flags=_FAST),
    _cuda("quotient minus product", "r = a/b - c*d;", "fma(a, 1/b, -(c*d))", flags=_FAST),
    _cuda(
        "stored quotient", "float q = a/b; r = q - c; s = q;", "a*(1/b)-c", "a*(1/b)", flags=_FAST
    ),
]
