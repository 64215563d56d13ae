import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from tests.ptx.observers.support import observe

TICKET = """if (t == 0) y[1 + b] = x[b];
    FENCE
    __shared__ bool last; if (t == 0) last = atomicInc((unsigned*)c, 99) == gridDim.x - 1;
    __syncthreads();
    if (last) { if (t < gridDim.x) atomicAdd(y, y[1 + t]); if (t == 0) c[0] = 0; }"""
LOCK = """while (atomicCAS(c, 0, 1)) {}
    y[0] += x[t];
    FENCE
    atomicExch(c, 0);"""
FLAG = """volatile int* ready = c;
    if (b > 0 && t == 0) while (!ready[b - 1]) {}
    __syncthreads();
    y[64 * b + t] = b ? y[64 * b - 1 - t] + 1 : 1;
    FENCE
    if (t == 0) ready[b] = 1;"""
SHARED_FLAG = """__shared__ volatile int ready; if (t == 0) ready = 0; __syncthreads();
    if (t == 33) { s[0] = x[0];
    FENCE
    ready = 1; }
    if (t == 0) { while (!ready) {} y[0] = ((volatile float*)s)[0]; }"""
LOCKSTEP = """volatile float* v = s; v[t] = x[t]; __syncthreads();
    if (t < 32) for (int d = 16; d; d /= 2) { float u = v[t] + v[t + d]; SYNC v[t] = u; SYNC }
    y[t] = 0;"""
NAMED = """if (warp == 0) { s[t] = x[t]; asm volatile("bar.arrive 1, 64;" ::: "memory"); }
    if (warp == 1) asm volatile("bar.sync 1, 64;" ::: "memory");
    if (READERS) y[t] = s[lane];"""
CLAMPED = """float v = __ldcs(y + 64 * b + min(t, 40));
    if (USERS) y[64 * b + t] = v + 1;"""
SELECTED = """s[t] = x[t];
    float v = ((volatile float*)s)[t ^ 32]; y[64 * b + t] = USERS ? v : 0;"""

# The body, its two lines, and what the report says.
RACY = {
    "read after write": ("s[t] = x[t];\ny[t] = s[t ^ 32];", (1, 2), "A __syncthreads() is"),
    "write after read": (
        "s[t] = 1; __syncthreads();\ny[t] = s[t ^ 32];\ns[t] = 2; __syncthreads(); "
        "y[t] += s[t ^ 1];",
        (2, 3),
        "A __syncthreads() is",
    ),
    "a rewrite that happens to change nothing": (
        "s[t] = c[0]; __syncthreads();\ny[t] = s[t ^ 32];\ns[t] = c[1]; __syncthreads(); "
        "y[t] += s[t ^ 1];",
        (2, 3),
        "A __syncthreads() is",
    ),
    "different values": ("y[64 * b] = x[t];", (1, 1), "Let one thread write it"),
    "lanes": ("s[t] = x[t];\ny[t] = s[t ^ 1];", (1, 2), "A __syncwarp() is"),
    "lockstep": (LOCKSTEP.replace("SYNC", ""), (2, 2), "even with volatile"),
    "a shuffle is no barrier": (
        "s[t] = x[t]; float v = __shfl_xor_sync(~0u, x[t], 1);\ny[t] = v + s[t ^ 1];",
        (1, 2),
        "A __syncwarp() is",
    ),
    "half a warp": (
        "s[t] = x[t]; __syncwarp(0xffff << (t & 16));\ny[t] = s[t ^ 16];",
        (1, 2),
        "A __syncwarp() is",
    ),
    "__syncwarp between warps": (
        "s[t] = x[t]; __syncwarp();\ny[t] = s[t ^ 32];",
        (1, 2),
        "A __syncthreads() is",
    ),
    "one value, read by others": (
        "s[warp] = x[warp];\ny[t] = s[warp ^ 1];",
        (1, 2),
        "A __syncthreads() is",
    ),
    "one value over an old read": (
        "s[0] = 1; __syncthreads();\nif (t == 0) y[b] = s[c[0]];\ns[0] = 2; "
        "__syncthreads(); c[64 + t] = s[c[0]];",
        (2, 3),
        "A __syncthreads() is",
    ),
    "a missing atomic": ("if (t == 0) y[0] += x[b];", (1, 1), "such as atomicAdd"),
    "volatile is not atomic": ("if (t == 0) *(volatile float*)y += x[b];", (1, 1), "atomicAdd"),
    "zeroed by one block": ("if (b + t == 0) *y = 0;\natomicAdd(y, x[t]);", (1, 2), "any order"),
    "read by the last thread, after atomics": (
        "if (t == 0) s[0] = 0; __syncthreads();\natomicAdd(s, x[t]);\nif (t == 63) y[b] = s[0];",
        (2, 3),
        "A __syncthreads() is",
    ),
    "a shift in place": (
        "float v = y[64 * b + t + 1]; __syncthreads();\ny[64 * b + t] = v + 1;",
        (1, 2),
        "Blocks run in any order",
    ),
    "a block's atomic": ("atomicAdd_block(c, 1);", (1, 1), "drop its _block"),
    "a ticket with no fence": (TICKET.replace("FENCE", ""), (1, 5), "A __threadfence() is"),
    "a ticket with a block's fence": (
        TICKET.replace("FENCE", "__threadfence_block();"),
        (1, 5),
        "A __threadfence() is",
    ),
    "a ticket that is ignored": (
        "if (t == 0) { y[1 + b] = x[b]; __threadfence(); "
        "atomicAdd(c, 1);\nif (b == 2) y[0] = y[1]; }",
        (1, 2),
        "any order",
    ),
    "a lock with no fence": (LOCK.replace("FENCE", ""), (2, 2), "A __threadfence() is"),
    "a flag with no fence": (FLAG.replace("FENCE", "__syncthreads();"), (4, 4), "__threadfence()"),
    "a flag with no barrier": (FLAG.replace("FENCE", "__threadfence();"), (4, 4), "__syncthreads"),
    "a shared flag with no fence": (SHARED_FLAG.replace("FENCE", ""), (2, 5), "or else a fence"),
    "outside a named barrier": (NAMED.replace("READERS", "warp"), (1, 3), "A __syncthreads() is"),
    "a clamped read that is used": (CLAMPED.replace("USERS", "t <= 41"), (1, 2), "__syncwarp()"),
    "a read that is selected": (SELECTED.replace("USERS", "t == c[0]"), (1, 2), "__syncthreads()"),
    "a byte of a word": ("s[t] = x[t];\ny[t] = ((char*)s)[4 * (t ^ 32) + 3];", (1, 2), "byte 131"),
    "the end of a vector": (
        "if (t == 0) ((float4*)y)[b] = ((float4*)x)[0];\nif (t == 32) y[4 * b + 3] = 0;",
        (1, 2),
        "element 3 of y",
    ),
}
SOUND = {
    "a barrier": "s[t] = x[t]; __syncthreads(); y[64 * b + t] = s[t ^ 32];",
    "a counting barrier": "s[t] = x[t]; int n = __syncthreads_count(t); y[64 * b + t] = s[n - t];",
    "threads that left": """s[t] = x[t]; if (t >= 40) return;
    __syncthreads(); y[64 * b + t] = s[63 - t];""",
    "__syncwarp": LOCKSTEP.replace("SYNC", "__syncwarp();"),
    "a chain of half warps": """s[t] = x[t]; __syncwarp(0xffff << (t & 16));
    __syncwarp(0x55555555 << (t & 1)); y[64 * b + t] = s[t ^ 17];""",
    "a shuffle between a read and a write": """s[t] = x[t]; __syncthreads();
    float v = __shfl_xor_sync(~0u, s[t ^ 1], 2); s[t] = v; __syncthreads();
    y[64 * b + t] = s[63 - t];""",
    "one value": "y[0] = x[0]; s[0] = x[1]; __syncthreads(); y[1 + t] = s[c[0]];",
    "one value, read back": "s[0] = x[0]; y[t] = s[c[0]];",
    "neighbouring bytes": "((char*)y)[64 * b + t] = t; ((short*)c)[64 * b + t] += t;",
    "atomics": "atomicAdd(y, x[t]); y[1 + atomicAdd(c, 1)] = t;",
    "a ticket": TICKET.replace("FENCE", "__threadfence();"),
    "a fence before the barrier": """y[64 + 64 * b + t] = x[t]; __threadfence(); __syncthreads();
    if (t == 0 && atomicAdd(c, 1) == gridDim.x - 1) y[0] = y[64 + 63] + y[128 + 40];""",
    "a lock": LOCK.replace("FENCE", "__threadfence();"),
    "a lock that a plain store opens": LOCK.replace("FENCE", "__threadfence();").replace(
        "atomicExch(c, 0)", "*c = 0"
    ),
    "a flag": FLAG.replace("FENCE", "__syncthreads(); __threadfence();"),
    "a queue for a lock": """volatile int* serving = c + 1; int mine = lane ? 0 : atomicAdd(c, 1);
    if (!lane) { while (*serving != mine) {}
    y[0] += 1; __threadfence(); *serving = *serving + 1; }""",
    "a shared flag": SHARED_FLAG.replace("FENCE", "__threadfence_block();"),
    "an early exit": "volatile int* found = c; if (!*found && x[t] == 40) *found = 1 + b;",
    "a loop of atomicCAS": """int old = *c, guess; do { guess = old;
    old = atomicCAS(c, guess, __float_as_int(x[t] + __int_as_float(guess)));
    } while (old != guess);""",
    "a look before atomicMax": "if (t + b > *c) atomicMax(c, t + b);",
    "a clamped read that is not used": CLAMPED.replace("USERS", "t <= 40"),
    "a read that is selected away": SELECTED.replace("USERS", "t < c[0]"),
    "a named barrier": NAMED.replace("READERS", "warp == 1"),
    "the heap, used again": """if (t) return; float* p = (float*)malloc(3 << 20);
    *(volatile float*)p = b; free(p);""",
}


@pytest.mark.parametrize("body, lines, said", RACY.values(), ids=RACY)
def test_a_race_is_reported_with_both_lines_and_what_is_missing(body, lines, said):
    block = 96 if "bar.arrive" in body else 64
    found = observe(ptx.Races(), body, grid=3, block=block)
    reports = {(race.other.line, race.site.line): race.message for race in found}
    assert said in reports.get(lines, ""), reports


@pytest.mark.parametrize("body", SOUND.values(), ids=SOUND)
def test_a_sound_idiom_raises_no_alarm(body):
    for seed in (None, 1, 2):
        assert observe(ptx.Races(), body, grid=3, seed=seed) == []


def test_a_report_names_both_threads_and_the_array():
    (race,) = observe(ptx.Races(), "if (t == 5) y[7] = 1;\nif (b == 1 && t == 40) c[0] = y[7];", 2)
    assert race.message.startswith(
        "At kernel.cu line 1, thread (5, 0, 0) of block (0, 0, 0) writes element 7 of y. "
        "At kernel.cu line 2, thread (40, 0, 0) of block (1, 0, 0) reads it"
    )


def test_two_parameters_race_if_they_are_one_array():
    x, body = np.arange(1024, dtype=np.float32), "y[t] = x[t ^ 32];"
    assert observe(ptx.Races(), body, x=x, y=x.copy()) == []
    assert len(observe(ptx.Races(), body, x=x, y=x)) == 1


def test_a_limit_is_stated():
    observer, size = ptx.Races(), 2**23 + 1
    observe(observer, f"y[{size - 1}] = 1;", y=lk.out(size))
    assert observer.launches[0].unchecked == "races were not sought from element 8388608 of y on"


def test_cub_and_cooperative_groups_raise_no_alarm():
    headers = """#include <cub/block/block_scan.cuh>
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;"""
    body = """using Scan = cub::BlockScan<float, 128>; __shared__ Scan::TempStorage storage;
    float v = x[t]; Scan(storage).InclusiveSum(v, v);
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    s[t] = v; tile.sync(); y[t] = cg::reduce(tile, s[t ^ 15], cg::plus<float>());"""
    assert observe(ptx.Races(), body, block=128, before=headers) == []
