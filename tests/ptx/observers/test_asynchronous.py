"""Copies and products that land at a wait, and what passes through tensor cores."""

import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from labkit.devices import context
from tests.ptx.observers.support import observe
from tests.ptx.tensor_cores.forms import DTYPES, Form

TOOLS = r"""
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define AT(p) "r"((unsigned)__cvta_generic_to_shared(p))
__shared__ __align__(128) float tile[256]; __shared__ long long bar;
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4;", AT(to), "l"(from));
#define COMMIT PTX("cp.async.commit_group;");
#define WAIT(n) PTX("cp.async.wait_group " #n ";");
#define INIT(n) if (t == 0) PTX("mbarrier.init.shared.b64 [%0], " #n ";", AT(&bar));
#define BULK(from) if (t == 0) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%2], 256;" \
  "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];", \
  AT(tile), "l"(from), AT(&bar));
#define PHASE(n) PTX("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], " #n ";" \
  "@!p bra L; }", AT(&bar));
#define STORE if (t == 0) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" \
  "cp.async.bulk.commit_group;", "l"(y), AT(tile));
#define STORED if (t == 0) PTX("cp.async.bulk.wait_group.read 0;");
#define D "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define WGMMA(adds) asm volatile("wgmma.fence.sync.aligned;" \
  "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, %5, " \
  #adds ", 1, 1; wgmma.commit_group.sync.aligned;" : D : "r"(c[0]), \
  "l"((__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | 8 << 16 | 16ull << 32) : "memory");
#define DONE(n) asm volatile("wgmma.wait_group.sync.aligned " #n ";" : D :: "memory");
#define SYNC __syncthreads();
"""

# Each is sound as it stands. Then, without what is between the brackets, what the report says.
KERNELS = {
    "cp.async": ("COPY(tile + t, x + t) COMMIT «WAIT(0)» y[t] = tile[t];", "cp.async.wait_group"),
    "a barrier is no wait": (
        "COPY(tile + t, x + t) COMMIT «WAIT(0)» SYNC y[t] = tile[t ^ 32];",
        "cp.async.wait_group",
    ),
    "a wait is no barrier": (
        "COPY(tile + t, x + t) COMMIT WAIT(0) «SYNC» y[t] = tile[t ^ 32];",
        "A __syncthreads()",
    ),
    "no commit": ("COPY(tile + t, x + t) «COMMIT» WAIT(0) y[t] = tile[t];", "after a commit"),
    "a group that is spared": (
        """COPY(tile + t, x + t) COMMIT COPY(tile + t + 128, x + t) COMMIT WAIT(1) y[t] = tile[t];
        «WAIT(0)» y[t] += tile[t + 128];""",
        "byte 512 of __shared__ tile",
    ),
    "a stage that is still read": (
        """tile[t] = 1; SYNC y[t] = tile[t ^ 32]; «SYNC» COPY(tile + t, x + t) COMMIT WAIT(0)
        y[t] += tile[t];""",
        "starts a copy that writes",
    ),
    "a bulk copy": ("INIT(1) SYNC BULK(x) «PHASE(0)» SYNC y[t] = tile[t % 64];", "mbarrier"),
    "only one thread waits": (
        "INIT(1) SYNC BULK(x) if (t == 0) PHASE(0) «SYNC» y[t] = tile[t % 64];",
        "mbarrier",
    ),
    "a second phase": (
        """INIT(1) SYNC BULK(x) PHASE(0) y[t] = tile[t % 64]; SYNC BULK(x + 64)
        «PHASE(1)» y[t] += tile[t % 64];""",
        "mbarrier",
    ),
    "an mbarrier that is not ready": ("INIT(1) «SYNC» BULK(x) PHASE(0)", "__shared__ bar"),
    "a bulk store's source": (
        "tile[t] = x[t]; SYNC STORE «STORED» SYNC tile[t] = 0; SYNC c[t] = tile[t ^ 1];",
        "cp.async.bulk.wait_group",
    ),
    "wgmma's result": (
        "float d[4] = {}; tile[t] = x[t]; SYNC WGMMA(1) «DONE(0)» y[t] = d[3];",
        "an accumulator",
    ),
    "wgmma's latest group": (
        "float d[4] = {}; tile[t] = x[t]; SYNC WGMMA(1) WGMMA(1) DONE(1) «DONE(0)» y[t] = d[3];",
        "wgmma.wait_group",
    ),
    "wgmma's operand": (
        """float d[4]; tile[t] = x[t]; SYNC WGMMA(0) «DONE(0)» SYNC tile[t] = 0; DONE(0) SYNC
        y[t] = d[0] + tile[t ^ 1];""",
        "starts a product that reads",
    ),
}


def run(observer, body, **options):
    return observe(observer, body, block=128, before=TOOLS, arch="compute_90a", **options)


@pytest.mark.parametrize("body, said", KERNELS.values(), ids=KERNELS)
def test_a_missing_wait_is_a_race(body, said):
    assert run(ptx.Races(), body.replace("«", "").replace("»", "")) == []
    start, rest = body.split("«")
    found = run(ptx.Races(), start + rest.partition("»")[2])
    assert said in " ".join(race.message for race in found)


def test_causes_and_unset_values_pass_through_copies():
    body = """y[256 + t] = sqrtf(-x[t]); COPY(tile + t, y + 256 + t) COMMIT WAIT(0)
    y[256 + t] = 0; SYNC STORE"""
    assert [found.event for found in run(ptx.Causes(), body)] == ["nan_born"]
    (found,) = run(ptx.Uninitialised(), "if (t != 9) tile[t] = 1; SYNC STORE")
    assert "It reaches element 9 of y" in found.message


@pytest.mark.parametrize("column, count", [(2, 1), (4, 0)])
def test_an_unset_column_of_a_factor_spoils_only_that_column(column, count):
    body = f"""float d[4]; if (t != 9) tile[t] = 1; SYNC WGMMA(0) DONE(0)
    if (t % 4 == {column // 2}) y[t] = d[0];"""
    assert len(run(ptx.Uninitialised(), body)) == count


def traced(form, a, b, c):
    observer = ptx.Causes()
    with context.using(observers=[observer]):
        form.run(a, b, c)
    return observer.findings


FORMS = [
    Form("m16n8k16.f16.f16.f16"),
    Form("m16n8k8.f32.bf16.bf16"),
    Form("m8n8k4.f64.f64.f64"),
    Form("m64n24k16.f16.f16.f16", 90),
    Form("m64n16k32.f16.e5m2.e4m3", 90),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_an_accumulator_that_overflows_is_named(form):
    (m, n, k), type_ = form.shape, DTYPES[form.types[0]]
    a, b, c = np.ones((1, m, k)), np.ones((1, n, k)), np.zeros((1, m, n))
    assert traced(form, a, b, c) == []
    a[0, m - 3, 1] = 2.0 ** (np.finfo(type_).maxexp - 1)
    assert traced(form, a, b, c) == []
    b[0, n - 2, 1] = 4
    (found,) = traced(form, a, b, c)
    assert (found.event, found.operands) == ("inf_born", (a.max(), 4, 0))
    assert found.message.startswith("The accumulator of a matrix product overflows.")
    a[0, m - 3, 1] = np.nan
    assert traced(form, a, b, c) == []


WMMA = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(const float* x, float* y, int row) {
  __shared__ __align__(32) half a[256]; __shared__ __align__(32) float d[256];
  for (int i = threadIdx.x; i < 256; i += 32) a[i] = sqrtf(x[i]);
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, half, col_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  load_matrix_sync(left, a, 16); fill_fragment(right, 1); fill_fragment(sum, 0);
  mma_sync(sum, left, right, sum);
  store_matrix_sync(d, sum, 16, mem_row_major);
  if (threadIdx.x < 16) y[threadIdx.x] = d[16 * row + threadIdx.x];
}"""
LDMATRIX = """__shared__ __align__(16) unsigned short h[64]; unsigned v;
    h[t] = __float_as_uint(sqrtf(x[t])) >> 16; __syncthreads();
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
      : "=r"(v) : "r"((unsigned)__cvta_generic_to_shared(h + t % 8 * 8)));
    if (t == c[0] + LANE) y[0] = __uint_as_float(v << 16);"""


def test_a_nan_is_followed_to_its_own_row_of_a_wmma():
    kernel, x = lk.Kernel(WMMA), np.ones(256, np.float32)
    x[16 * 3 + 11] = -1
    for row, want in [(11, ["nan_born"]), (3, [])]:
        with lk.trace() as trace:
            kernel.launch(1, 32, (x, lk.out(16), row))
        assert trace.events.event.tolist() == want


@pytest.mark.parametrize("lane, want", [(4 * 5 + 1, ["nan_born"]), (4 * 2 + 2, [])])
def test_a_nan_is_followed_to_its_own_lane_of_an_ldmatrix(lane, want):
    x = np.ones(64, np.float32)
    x[8 * 2 + 5] = -1
    found = observe(ptx.Causes(), LDMATRIX.replace("LANE", str(lane)), x=x)
    assert [one.event for one in found] == want
