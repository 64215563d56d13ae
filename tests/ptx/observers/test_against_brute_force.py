"""Random small programs, judged by the detector and by comparing every pair of their accesses."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from labkit.devices import context

BLOCKS, THREADS = 2, 96
READ, WRITE, ADD, BARRIER, WARP, NAMED, SIGNAL, WAIT = range(1, 9)
PLACES = ("byte 0 of __shared__ s", "byte 4 of __shared__ s", "element 0 of g", "element 1 of g")
INTERPRETER = lk.Kernel("""
__global__ void run(const int2* program, int steps, int* g, int* flags, int* sums) {
  __shared__ int s[2];
  int me = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  for (int step = 0; step < steps; step++) {
    int2 op = program[step * gridDim.x * blockDim.x + me];
    int* place = op.y & 2 ? g + (op.y & 1) : s + (op.y & 1);
    if (op.x == 1) sum += *place;
    if (op.x == 2) *place = 1000 * step + me;
    if (op.x == 3) atomicAdd(place, 1);
    if (op.x == 4) __syncthreads();
    if (op.x == 5) __syncwarp(op.y);
    if (op.x == 6) asm volatile("bar.sync %0, 64;" :: "r"(op.y) : "memory");
    if (op.x == 7) { __threadfence(); atomicExch(flags + op.y, 1); }
    if (op.x == 8) while (!atomicAdd(flags + op.y, 0)) {}
  }
  sums[me] = sum;
}""")


def random_program(random, kinds):
    """Steps, each a dict from a thread to its operation and operand."""
    cast = random.choice([0, 1, 17, 32, 33, 64, 96, 97, 128], random.integers(2, 5), replace=False)
    places, steps = random.choice(4, 2), []
    for _ in range(random.integers(3, 8)):
        one, other = map(int, random.choice(cast, 2, replace=False))
        block, warp = one - one % THREADS, one - one % 32
        steps.append({one: (random.choice([READ, READ, WRITE, ADD]), random.choice(places))})
        for kind in random.choice(kinds, random.integers(0, 3)):
            if kind == "block":
                steps.append({block + t: (BARRIER, 0) for t in range(THREADS)})
            elif kind in ("warp", "lanes"):
                lanes = range(32) if kind == "warp" else {one % 32, other % 32}
                steps.append({warp + t: (WARP, sum(1 << n for n in lanes)) for t in lanes})
            elif kind == "warps":
                idle = int(random.integers(3))
                steps.append(
                    {block + t: (NAMED, 1 + idle) for t in range(THREADS) if t // 32 != idle}
                )
            else:
                steps += [{one: (SIGNAL, len(steps))}, {other: (WAIT, len(steps))}]
    return steps


def brute_force(steps):
    """The places with a race, and the most reads or atomics that any one place has."""
    past, sent, accesses = defaultdict(frozenset), {}, []
    for step in steps:
        (thread, (kind, operand)), *_ = step.items()
        if kind <= ADD:
            memory = thread // THREADS if operand < 2 else None
            accesses.append((kind, (operand, memory), past[thread]))
            past[thread] |= {len(accesses) - 1}
        elif kind == SIGNAL:
            sent[operand] = past[thread]
        elif kind == WAIT:
            past[thread] |= sent[operand]
        else:
            past |= dict.fromkeys(step, frozenset().union(*(past[t] for t in step)))
    racy = {
        PLACES[place[0]]
        for (n, (first, place, _)), (_, (second, there, known)) in itertools.combinations(
            enumerate(accesses), 2
        )
        if place == there and (first != second or first == WRITE) and n not in known
    }
    counts = Counter((kind, place) for kind, place, _ in accesses if kind != WRITE)
    return racy, max(counts.values(), default=0)


def detect(steps, seed):
    program = np.zeros((len(steps), BLOCKS * THREADS, 2), np.uint32)
    for row, step in zip(program, steps, strict=True):
        row[list(step)] = list(step.values())
    arrays = (np.full(2, -1, np.int32), np.zeros(len(steps), np.int32), lk.out(192, "int32"))
    observer = ptx.Races()
    with context.using(observers=[observer]):
        INTERPRETER.launch(
            BLOCKS, THREADS, (program.view(np.int32), len(steps), *arrays), seed=seed
        )
    return {place for race in observer.findings for place in PLACES if place in race.message}


@pytest.mark.parametrize(
    "kinds, is_exact",
    [(["block", "warp"], True), (["block", "warp", "lanes", "warps", "flag", "flag"], False)],
    ids=["whole blocks and warps", "lanes, named barriers and flags too"],
)
def test_the_detector_agrees_with_brute_force_in_any_schedule(kinds, is_exact):
    random, verdicts = np.random.default_rng(0), Counter()
    for number in range(300):
        steps = random_program(random, kinds)
        want, crowd = brute_force(steps)
        got = detect(steps, seed=number % 4 or None)
        assert got <= want, steps
        assert bool(got) == bool(want) or (crowd > 2 and not is_exact), steps
        verdicts[bool(want)] += 1
    assert min(verdicts[True], verdicts[False]) > 60
