"""Sound kernels that move 128 words from x to y, by copies, mbarriers and matrix moves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import labkit as lk

KERNELS = Path(__file__).parent / "kernels"

COPY_OUT = "for (int i = t; i < 128; i += 32) y[i] = s[i];"
OWN = "fetch(s + 4 * t, x + 4 * t);"
BULK = "init(&full, 1); if (t == 0) { expect(&full, 512); fetch(s, x, 512, &full); }"
SIGNAL = 'PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", SHARED(&full));'


def kernel(body, x="const float* x", arch="H100"):
    return lk.Kernel(
        f"""{(KERNELS / "copies.cu").read_text()}
        __global__ void k({x}, float* y) {{
          __shared__ __align__(1024) float s[128]; __shared__ Barrier full, empty;
          int t = threadIdx.x; {body} }}""",
        arch=arch,
    )


@dataclass(frozen=True)
class Transfer:
    """`want` gives the start of y from x. The rest stays zero."""

    name: str
    sm: int
    body: str
    want: Callable = lambda x: x
    threads: int = 32
    blocks: int = 1
    last_sm: int = 1000

    def kernel(self):
        return kernel(self.body, arch=f"compute_{self.sm}{'a' * (self.last_sm == self.sm)}")

    def inputs(self):
        return (np.random.default_rng(0).uniform(1, 2, 128).astype(np.float32),)

    def run(self, x, device=None):
        y = np.zeros(128, np.float32)
        self.kernel().launch(self.blocks, self.threads, (x, y), device=device)
        return y


def _matrix_move(opcode, count, is_transposed):
    """A thread's registers are at t, t + 32 and so on. So only .trans changes the order."""
    name = f"{opcode}.sync.aligned.m8n8.x{count}{'.trans' * is_transposed}.shared.b16"
    words = [f"((int*){'y' if opcode == 'ldmatrix' else 'x'})[t + {32 * i}]" for i in range(count)]
    if opcode == "ldmatrix":
        listed = ", ".join(f"%{i}" for i in range(count))
        outputs = ", ".join(f'"=r"({word})' for word in words)
        body = f"""for (int i = t; i < 128; i += 32) s[i] = x[i]; __syncwarp();
          asm volatile("{name} {{{listed}}}, [%{count}];"
                       : {outputs} : SHARED(s + 4 * t) : "memory");"""
    else:
        listed = ", ".join(f"%{i + 1}" for i in range(count))
        inputs = ", ".join(f'"r"({word})' for word in words)
        body = f"""PTX("{name} [%0], {{{listed}}};", SHARED(s + 4 * t), {inputs}); __syncwarp();
          for (int i = t; i < {32 * count}; i += 32) y[i] = s[i];"""
    want = partial(_matrices, count, is_transposed)
    short = f"{opcode}-x{count}{'-trans' * is_transposed}"
    return Transfer(short, 75 if opcode == "ldmatrix" else 90, body, want)


def _matrices(count, is_transposed, x):
    matrices = x.view(np.uint16).reshape(4, 8, 8)[:count]
    return (matrices.swapaxes(1, 2) if is_transposed else matrices).ravel().view(np.float32)


def _box_load(columns, swizzle):
    """The box starts at row 2 and column 4, so it leaves the tensor."""
    body = f"""auto map = describe<{columns}, {swizzle}>(x); init(&full, 1);
      if (t == 0) {{ expect(&full, 512); fetch(s, map, 4, 2, &full); }}
      wait(&full, 0); {COPY_OUT}"""

    def want(x):
        box = np.pad(x.reshape(8, 16), (0, 32))[2 : 2 + 128 // columns, 4 : 4 + columns]
        piece = np.arange(32)  # of 16 bytes
        return box.reshape(32, 4)[piece ^ piece // 8 % 2**swizzle].ravel()

    return Transfer(f"tensor-load-swizzle-{swizzle}", 90, body, want, last_sm=90)


def _bulk_store(instruction, target='"l"(y)'):
    return f"""{BULK} wait(&full, 0);
      if (t == 0) {{ PTX("{instruction}", {target}, SHARED(s)); finish_stores(); }}"""


_ARRIVED = f"commit(); wait<0>(); __syncwarp(); {COPY_OUT}"
_SMALL_PIECES = """for (int i = t; i < 64; i += 32)
    PTX("cp.async.ca.shared.global [%0], [%1], 4;", SHARED(s + i), "l"(x + i));
  PTX("cp.async.ca.shared.global [%0], [%1], 8;", SHARED(s + 64 + 2 * t), "l"(x + 64 + 2 * t));
  PTX("cp.async.wait_all;"); __syncwarp();"""
WITHIN_SHARED = f"""{BULK} init(&empty, 1); wait(&full, 0);
  if (t == 0) {{
    expect(&empty, 256);
    PTX("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.max.u32"
        " [%0], [%1], 256, [%2];", SHARED(s), SHARED(s + 64), SHARED(&empty));
  }}"""
# y is: the count before an arrival; then whether its phase is over, twice; then the next.
_TOKENS = """init(&full, 5); int left, done[3];
  asm volatile("{ .reg .b64 token; .reg .pred p;"
    "mbarrier.arrive.noComplete.shared.b64 token, [%4], 2;"
    "mbarrier.pending_count.b64 %0, token;"
    "mbarrier.expect_tx.shared.b64 [%4], 8; mbarrier.arrive_drop.shared.b64 _, [%4], 3;"
    "mbarrier.test_wait.shared.b64 p, [%4], token; selp.b32 %1, 1, 0, p;"
    "mbarrier.complete_tx.shared.b64 [%4], 8;"
    "mbarrier.test_wait.shared.b64 p, [%4], token; selp.b32 %2, 1, 0, p;"
    "mbarrier.arrive.shared.b64 token, [%4], 2;"
    "mbarrier.test_wait.shared.b64 p, [%4], token; selp.b32 %3, 1, 0, p; }"
    : "=&r"(left), "=&r"(done[0]), "=&r"(done[1]), "=&r"(done[2]) : SHARED(&full) : "memory");
  y[0] = left; for (int i = 0; i < 3; i++) y[i + 1] = done[i];"""

TRANSFERS = [
    *(
        _matrix_move(opcode, count, is_transposed)
        for opcode in ("ldmatrix", "stmatrix")
        for count in (1, 2, 4)
        for is_transposed in (False, True)
    ),
    Transfer(
        "movmatrix",
        75,
        """asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
               : "=r"(((int*)y)[t]) : "r"(((int*)x)[t]));""",
        partial(_matrices, 1, True),
    ),
    Transfer(
        "cp-async-groups", 80, f"{OWN} commit(); commit(); wait<1>(); __syncwarp(); {COPY_OUT}"
    ),
    Transfer("cp-async-small-pieces", 80, _SMALL_PIECES + COPY_OUT),
    Transfer(
        "cp-async-partial-reads",
        80,
        f"fetch(s + 4 * t, x + 4 * t, t % 5 * 4); {_ARRIVED}",
        lambda x: x * (np.arange(128) % 4 < np.arange(128) // 4 % 5),
    ),
    Transfer(
        "cp-async-mbarrier", 90, f"init(&full, 32); {OWN} {SIGNAL} wait(&full, 0); {COPY_OUT}"
    ),
    Transfer("mbarrier-tokens", 90, _TOKENS, lambda _: [5, 0, 1, 1], threads=1),
    Transfer("bulk-load", 90, f"{BULK} wait(&full, 0); {COPY_OUT}"),
    Transfer(
        "bulk-store",
        90,
        _bulk_store("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;"),
    ),
    Transfer(
        "bulk-sum",
        90,
        _bulk_store("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 512;"),
        lambda x: x + x + x,
        blocks=3,
    ),
    Transfer(
        "bulk-max-within-shared",
        90,
        f"{WITHIN_SHARED} wait(&empty, 0); {COPY_OUT}",
        lambda x: np.r_[np.maximum(x[:64], x[64:]), x[64:]],
    ),
    *(_box_load(columns, swizzle) for swizzle, columns in enumerate((16, 8, 16, 32))),
    Transfer(
        "tensor-store",
        90,
        "auto map = describe<16, 0>(y);"
        + _bulk_store(
            "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {4, 2}], [%1];", '"l"(map)'
        ),
        lambda x: np.pad(x.reshape(8, 16), ((2, 0), (4, 0)))[:8, :16].ravel(),
        last_sm=90,
    ),
]


@dataclass(frozen=True)
class Pipelines:
    """cuda::barrier and cuda::pipeline, which take other instructions from sm_90 on."""

    sm: int
    last_sm: int = 1000

    @property
    def name(self):
        return f"sm_{self.sm}-pipelines"

    def kernel(self):
        return lk.Kernel(KERNELS / "library.cu", arch=f"compute_{self.sm}")

    def inputs(self):
        return (np.arange(5 * 128, dtype=np.float32).reshape(5, 128),)

    def run(self, x, device=None, **options):
        y = lk.out((3, *x.shape), np.float32)
        return self.kernel().launch(1, 128, (x, y), device=device, **options)


PIPELINES = [Pipelines(80), Pipelines(90)]
