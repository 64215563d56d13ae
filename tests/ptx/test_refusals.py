"""Bad PTX is refused by line, and never by a crash."""

import random
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from labkit.ptx.codegen.kernel import lower
from labkit.ptx.llvm.target import choose
from labkit.ptx.passes.link import link
from labkit.ptx.runtime.image import Image
from labkit.ptx.syntax.source import Sources
from tests.ptx.support import FIRST_BODY_LINE, module_text, run

VARIED = """
#include <cuda_fp16.h>
__constant__ float table[3] = {1, 2, 3};
__device__ __noinline__ float twice(float x, int n) { return n ? 2 * twice(x, n - 1) + x : x; }
__global__ void k(float* x) {
  __shared__ float tile[32];
  int t = threadIdx.x;
  tile[t] = twice(x[t], t & 1) * table[t % 3] + __half2float(__hadd(x[t], x[1]));
  __syncthreads();
  for (int i = t; i < 40; i += 9) atomicAdd(x, __shfl_sync(__activemask(), tile[i % 32], t));
}"""


@pytest.mark.parametrize(
    "statement, words",
    [
        ("add.s32 %r0, %r1, %r99;", "%r99 is not declared"),
        ("add.s32 %r0, %r1;", "takes 3 operands"),
        ("add.s32 %r0 %r1, %r2;", "expected ','"),
        ("add.s64 %d0, %r1, %r2;", "64 bits wide"),
        ("mov.b32 %p0, %r0;", "its result needs"),
        ("bra nowhere;", "names no label"),
        ("@%r0 ret;", "predicate register"),
        ("ld.global.u32 %r0, [missing];", "missing is not declared"),
        ("ld.param.u64 %d0, [buffer+8];", "outside the kernel's parameters"),
        ("mov.b32 %r0, " + "(" * 5000 + ";", "nested"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_ptx_is_refused_by_line(statement, words):
    with pytest.raises(lk.InvalidPtx, match=f"line {FIRST_BODY_LINE}: .*{words}"):
        run(statement)


@pytest.mark.parametrize(
    "statement, words",
    [
        ("mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0};", r"mma.sp \(sparse"),
        ("tcgen05.fence::before_thread_sync;", "Blackwell"),
        ("tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r4}];", "textures"),
        ("barrier.cluster.arrive;", "clusters"),
        ("frobnicate.b32 %r0, %r1;", "frobnicate"),
        ("add.rn.sideways.f32 %r0, %r1, %r2;", r"\.sideways"),
        ("call.uni elsewhere, ();", "elsewhere"),
    ],
)
def test_what_does_not_run_is_refused_by_name(statement, words):
    with pytest.raises(lk.UnsupportedInstruction, match=f"line {FIRST_BODY_LINE} needs .*{words}"):
        run(statement)


def test_a_refusal_in_cuda_names_the_line_of_cuda():
    kernel = lk.Kernel('__global__ void k() {\n\n  asm volatile("barrier.cluster.arrive;");\n}')
    with pytest.raises(lk.UnsupportedInstruction, match=r'kernel\.cu line 3 .* device="gpu"'):
        kernel.launch(1, 1, [], device="cpu")


def test_ptx_as_people_write_it_is_read():
    body = """/* two
    lines */ { .reg.b32 a, b; mov.b32 a, 0x10U + 2 * (1 << 2); again: add.s32 %r0, %r0, a;
    setp.lt.u32 %p0, %r0, 010 * 6; @%p0 bra again; } { again: mov.f32 %r1, -1.5e0; }
    st.global.v2.b32 [ %out + 8 ], { %r0, %r1 }; // done"""
    text = "\ufeff" + module_text(body).replace("\n", "\r\n")
    out = np.zeros(4, np.uint32)
    ptx.Program(ptx.parse(text), "k").run((1, 1, 1), (1, 1, 1), [out])
    assert out.tolist() == [0, 0, 48, 0xBFC0_0000]


def mutations(seed, count):
    rng = random.Random(seed)
    text = re.sub(r"//.*|\.loc\s.*", "", lk.Kernel(VARIED).ptx)
    tokens = re.findall(r"\s+|\.?[\w%$]+|.", text)
    solid = [index for index, token in enumerate(tokens) if not token.isspace()]
    oddities = ["", "{", "}", "-1", "99999999999999999999", "\0", "é", '"', "/*", "_", "[]", "{}"]
    for _ in range(count):
        changed, index = list(tokens), rng.choice(solid)
        alike = [tokens[i] for i in solid if tokens[i][0] == tokens[index][0]]
        changed[index] = rng.choice(rng.choice([oddities, alike, alike, tokens]))
        yield "".join(changed[:index] if rng.random() < 0.03 else changed)


def lower_all(text):
    """Everything short of machine code, which would take too long. LLVM still checks the result."""

    module = ptx.parse(text)
    with Sources(module).refusing_by_line():
        for entry in module.entries.values():
            routine = link(module, entry)
            addresses = Image(routine, module.origin).addresses
            llvm.parse_assembly(lower(routine, addresses, choose(), True).unit.text()).verify()


def test_mutated_ptx_is_either_lowered_or_refused_by_line():
    refused = 0
    for text in mutations(seed=0, count=200):
        try:
            lower_all(text)
        except lk.LimitExceeded:
            refused += 1
        except (lk.InvalidPtx, lk.UnsupportedInstruction) as refusal:
            assert re.search(r"line \d+", str(refusal))
            refused += 1
    assert 50 < refused < 200
