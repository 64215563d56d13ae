"""Kernels that run one matrix instruction on whole matrices, placed by the ISA's formulas."""

import re
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import labkit as lk

DTYPES = {
    **{"f64": np.float64, "f32": np.float32, "tf32": np.float32, "f16": np.float16},
    **{"bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2},
    **{
        "s32": np.int32,
        "s8": np.int8,
        "u8": np.uint8,
        "s4": np.int8,
        "u4": np.uint8,
        "b1": np.uint8,
    },
}
_UNDER_A_BYTE = {"s4": 4, "u4": 4, "b1": 1}

# a and b have k along their rows, and are read in words. `row` and `quad` are the ISA's groupID
# and threadID_in_group.
_KERNEL = """
using Word = unsigned {word}; using Sum = unsigned {word};
constexpr int M = {m}, N = {n}, WORDS = {words}, PAIR = {pair}, A = {a}, B = {b}, C = {c};
extern "C" __global__ void product(const Word* a, const Word* b, Sum* c) {{
  a += blockIdx.x * M * WORDS; b += blockIdx.x * N * WORDS; c += blockIdx.x * M * N / 2 * PAIR;
  int row = threadIdx.x % 32 / 4 + threadIdx.x / 32 * 16, quad = threadIdx.x % 4;
  auto at = [=](int i) {{
    return ((row + i / PAIR % 2 * 8) * N / 2 + i / PAIR / 2 * 4 + quad) * PAIR + i % PAIR;
  }};
  Word x[A], y[B]; Sum z[C];
  for (int i = 0; i < A; i++) x[i] = a[(row + i % 2 * 8) * WORDS + i / 2 * 4 + quad];
  for (int i = 0; i < C; i++) z[i] = c[at(i)];
  {multiply}
  for (int i = 0; i < C; i++) c[at(i)] = z[i];
}}"""
_BY_WARP = """for (int i = 0; i < B; i++) y[i] = b[row * WORDS + i * 4 + quad];
  asm("{name} {z}, {x}, {y}, {z};" : {outputs} : {inputs});"""
_BY_WARPGROUP = """__shared__ __align__(128) Word cores[N * 8];
  for (int i = threadIdx.x; i < N * 8; i += 128)
    cores[i / 64 * 64 + i / 4 % 2 * 32 + i / 8 % 8 * 4 + i % 4] = b[i];
  asm volatile("fence.proxy.async;"); __syncthreads();
  auto descriptor = (__cvta_generic_to_shared(cores) & 0x3FFFF) >> 4 | 8 << 16 | 16ull << 32;
  asm volatile("wgmma.fence.sync.aligned; {name} {z}, {x}, %{last}, 1{literals};"
    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    : {outputs} : {inputs}, "l"(descriptor) : "memory");"""


@dataclass(frozen=True)
class Form:
    """`text` is a shape and the types of d, a and b, such as "m16n8k16.f32.f16.f16"."""

    text: str
    sm: int = 80
    more: str = ""

    @property
    def name(self):
        return f"sm_{self.sm}-{self.text}{self.more}"

    @property
    def shape(self):
        return tuple(map(int, re.findall(r"\d+", self.text)[:3]))

    @property
    def types(self):
        return self.text.split(".")[1:]

    @property
    def dtypes(self):
        return [DTYPES[type_] for type_ in self.types]

    @property
    def is_wgmma(self):
        return self.shape[0] == 64

    def bits(self, type_):
        return _UNDER_A_BYTE.get(type_) or 8 * np.dtype(DTYPES[type_]).itemsize

    @property
    def source(self):
        (m, n, k), (d, a, _) = self.shape, self.types
        words, pair = k * self.bits(a) // max(self.bits(a), 32), 1 if d == "f16" else 2
        counts = {"z": min(m, 16) * n * pair // 64, "x": min(m, 16) * words // 32}
        counts["y"] = 0 if self.is_wgmma else words // 4
        numbers, letter = iter(range(1000)), "l" if d == "f64" else "r"
        lists = {v: ", ".join(f"%{next(numbers)}" for _ in range(c)) for v, c in counts.items()}
        bound = [f'"{letter}"({v}[{i}])' for v, count in counts.items() for i in range(count)]
        shape, types = self.text.split(".", 1)
        if self.is_wgmma:
            name = f"wgmma.mma_async.sync.aligned.{shape}{self.more}.{types}"
        else:
            name = f"mma.sync.aligned.{shape}.row.col.{types}.{d}{self.more}"
        multiply = (_BY_WARPGROUP if self.is_wgmma else _BY_WARP).format(
            name=name,
            outputs=", ".join(f'"+{item[1:]}' for item in bound[: counts["z"]]),
            inputs=", ".join(bound[counts["z"] :]),
            last=len(bound),
            literals="" if d == "s32" else ", 1, 1, 0" if self.bits(a) == 16 else ", 1, 1",
            **{variable: f"{{{text}}}" for variable, text in lists.items()},
        )
        sizes = {"a": counts["x"], "b": words // 4, "c": counts["z"], "words": words, "pair": pair}
        word = "long long" if d == "f64" else "int"
        return _KERNEL.format(word=word, m=m, n=n, multiply=multiply, **sizes)

    def kernel(self):
        return lk.Kernel(self.source, arch=f"compute_{self.sm}{'a' * self.is_wgmma}")

    def run(self, a, b, c, device=None):
        """a @ b.T + c, for stacks of matrices."""
        d, *factors = self.types
        a, b = (self._words(x, type_) for x, type_ in zip((a, b), factors, strict=True))
        sums = np.array(c, DTYPES[d], order="C")
        threads = 128 if self.is_wgmma else 32
        self.kernel().launch(len(a), threads, (a, b, sums.view(a.dtype)), device=device)
        return sums

    def dots(self, a, b, c):
        """The dot products of rows, which go down the diagonals of as many tiles as they need."""
        (m, n, k), count, diagonal = self.shape, len(c), np.arange(8)
        tiles = -(-count // 8)
        stacks = np.zeros((tiles, m, k)), np.zeros((tiles, n, k))
        for stack, rows in zip(stacks, (a, b), strict=True):
            stack[:, :8, : len(rows[0])] = np.resize(rows, (tiles, 8, len(rows[0])))
        sums = np.zeros((tiles, m, n))
        sums[:, diagonal, diagonal] = np.resize(c, (tiles, 8))
        return self.run(*stacks, sums, "cpu")[:, diagonal, diagonal].ravel()[:count]

    def _words(self, matrix, type_):
        matrix, bits = np.ascontiguousarray(matrix, DTYPES[type_]), self.bits(type_)
        if bits < 8:
            low_bits = matrix.view(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
            matrix = np.packbits(low_bits.reshape(len(matrix), -1), -1, "little")
        return matrix.view(np.uint64 if bits == 64 else np.uint32)

    def inputs(self, count, spread, special=False):
        """Floats whose exponents are up to `spread` from 0, or integers of the whole range."""
        rng, (m, n, k) = np.random.default_rng(zlib.crc32(self.text.encode())), self.shape

        def made(type_, shape):
            if type_[0] in "su" or type_ == "b1":
                low = -(2 ** (self.bits(type_) - 1)) * (type_[0] == "s")
                return rng.integers(low, low + 2 ** self.bits(type_), shape).astype(DTYPES[type_])
            info = ml_dtypes.finfo(DTYPES[type_])
            exponents = rng.integers(
                max(-spread, info.minexp - 2), min(spread, info.maxexp - 2) + 1, shape
            )
            numbers = np.ldexp(rng.uniform(-2, 2, shape), exponents)
            if special:
                numbers.flat[rng.choice(numbers.size, 4)] = np.inf, -np.inf, np.nan, -0.0
            return numbers.astype(DTYPES[type_])

        d, a, b = self.types
        return made(a, (count, m, k)), made(b, (count, n, k)), made(d, (count, m, n))


def _forms(sm, shapes, *types, more=""):
    return [Form(f"{shape}.{some}", sm, more) for shape in shapes.split() for some in types]


FORMS = [
    *_forms(75, "m16n8k8", "f32.f16.f16", "f16.f16.f16"),
    *_forms(80, "m16n8k16", "f32.f16.f16", "f16.f16.f16"),
    *_forms(80, "m16n8k8 m16n8k16", "f32.bf16.bf16"),
    *_forms(80, "m16n8k4 m16n8k8", "f32.tf32.tf32"),
    *_forms(89, "m16n8k32", "f32.e4m3.e4m3", "f32.e5m2.e5m2", "f16.e4m3.e4m3", "f32.e4m3.e5m2"),
    *_forms(89, "m16n8k16", "f32.e5m2.e4m3"),
    *_forms(80, "m8n8k4", "f64.f64.f64"),
    *_forms(80, "m8n8k4", "f64.f64.f64", more=".rm"),
    *_forms(90, "m16n8k4 m16n8k8 m16n8k16", "f64.f64.f64"),
    *_forms(75, "m8n8k16", "s32.s8.u8"),
    *_forms(80, "m16n8k16 m16n8k32", "s32.s8.s8"),
    *_forms(80, "m16n8k32", "s32.u8.u8", more=".satfinite"),
    *_forms(80, "m8n8k32 m16n8k64", "s32.s4.u4"),
    *_forms(80, "m16n8k256", "s32.b1.b1", more=".and.popc"),
    *_forms(90, "m64n24k16", "f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16"),
    *_forms(90, "m64n8k8", "f32.tf32.tf32"),
    *_forms(90, "m64n16k32", "f32.e4m3.e4m3", "f16.e5m2.e4m3", "s32.s8.u8"),
]
# The same instructions, where a later card adds up in another way.
LATER = [
    *_forms(90, "m16n8k16", "f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16"),
    *_forms(90, "m16n8k8", "f32.tf32.tf32"),
    *_forms(90, "m16n8k32", "f32.e4m3.e4m3", "f16.e5m2.e5m2"),
    *_forms(120, "m16n8k16", "f32.f16.f16"),
    *_forms(120, "m16n8k32", "f32.e4m3.e4m3"),
]
