"""Asynchronous work lands at its wait and no sooner, and all that it touches is checked."""

import numpy as np
import pytest

import labkit as lk
from labkit import ptx
from labkit.ptx.isa import tensor_maps

from .transfers import BULK, COPY_OUT, OWN, PIPELINES, SIGNAL, TRANSFERS, WITHIN_SHARED, kernel

pytestmark = pytest.mark.xdist_group("tensor cores")

X = np.arange(1, 129, dtype=np.float32)
HALVES = np.arange(512).astype(np.float16) % 7


def run(body, x=X, threads=32, blocks=1, **options):
    y = np.zeros(128, np.float32)
    kernel(body).launch(blocks, threads, (x.view(np.float32), y), device="cpu", **options)
    return y


def traced(body, **options):
    with lk.trace() as trace:
        y = run(body, **options)
    return y, set(trace.events["event"])


@pytest.mark.parametrize("transfer", TRANSFERS, ids=lambda transfer: transfer.name)
def test_words_arrive_where_the_isa_says(transfer):
    (x,) = transfer.inputs()
    want = np.float32(transfer.want(x))
    assert transfer.run(x, "cpu").tobytes() == want.tobytes().ljust(512, b"\0")


@pytest.mark.parametrize(
    "start, wait, too_little",
    [
        pytest.param(
            OWN, "commit(); wait<0>(); __syncwarp();", "commit(); __syncwarp();", id="no wait"
        ),
        pytest.param(
            OWN,
            'PTX("cp.async.wait_all;"); __syncwarp();',
            "wait<0>(); __syncwarp();",
            id="no commit",
        ),
        pytest.param(
            OWN + "commit();",
            "commit(); wait<1>(); __syncwarp();",
            "wait<1>(); __syncwarp();",
            id="a group too few",
        ),
        pytest.param(BULK, "wait(&full, 0);", "__syncthreads();", id="bulk"),
        pytest.param(BULK, "wait(&full, 0);", "wait(&full, 1);", id="the wrong parity"),
        pytest.param(
            "init(&full, 32);" + OWN,
            SIGNAL + "wait(&full, 0);",
            "arrive(&full); wait(&full, 0);",
            id="a plain arrival",
        ),
    ],
)
def test_a_copy_lands_only_at_its_wait(start, wait, too_little):
    y, events = traced(start + wait + COPY_OUT)
    assert np.array_equal(y, X) and not events
    assert np.isnan(run(start + too_little + COPY_OUT)).all()
    assert "race" in traced(start + too_little + COPY_OUT)[1]


@pytest.mark.parametrize("wait", ["wait(&empty, 0);", "__syncthreads();"])
def test_a_reduction_within_shared_memory_is_ordered_by_its_mbarrier(wait):
    events = traced(WITHIN_SHARED + wait + COPY_OUT)[1]
    assert events == (set() if "empty" in wait else {"race"})


def test_groups_belong_to_threads():
    y = run(OWN + "if (t % 2) commit(); wait<0>(); __syncwarp();" + COPY_OUT).reshape(32, 4)
    assert np.array_equal(y[1::2], X.reshape(32, 4)[1::2]) and np.isnan(y[::2]).all()


def test_what_is_not_read_is_filled_with_zeros_and_may_be_out_of_bounds():
    body = "fetch(s + 4 * t, x + 4 * t, max(0, min(16, 40 - 16 * t))); commit(); wait<0>();"
    y = run(body + "__syncwarp();" + COPY_OUT, X[:10])
    assert np.array_equal(y, np.where(X <= 10, X, 0))


@pytest.mark.parametrize(
    "name, blocks", [("async.bulk", 1), ("reduce.async.bulk", 3)], ids=["store", "sum"]
)
def test_a_bulk_store_lands_even_if_nothing_waits(name, blocks):
    store = f"cp.{name}.global.shared::cta.bulk_group{'.add.f32' * (blocks > 1)} [%0], [%1], 512;"
    body = f'{BULK} wait(&full, 0); if (t == 0) PTX("{store}", "l"(y), SHARED(s));'
    assert np.array_equal(run(body, blocks=blocks), blocks * X)


@pytest.mark.parametrize(
    "body, words",
    [
        ("fetch(s + 4 * t, x + 4 * t + 4);", r"thread \(31, 0, 0\).* reads 16 bytes out of bounds"),
        ("fetch(s + 4 * t + 4, x);", "writes 16 bytes out of bounds, at byte 512 of __shared__ s"),
        ("fetch(s, x + 1);", "misaligned"),
        ("fetch(s, x, 17);", "a size that it cannot have"),
        ("init(&full, 1); fetch(s, x + 4, 512, &full);", "reads 512 bytes out of bounds"),
        ("init(&full, 1); fetch(s, x, 24, &full);", "a size that it cannot have"),
        ("arrive(&full);", "mbarrier that is not initialised"),
        ("init(&full, 0);", "count of an mbarrier"),
        ("init(&full, 33); arrive(&full); wait(&full, 0);", "deadlock"),
        (BULK.replace("&full, 512", "&full, 528") + "wait(&full, 0);", "deadlock"),
        ("init(&full, 1); fetch(s, (const Map*)x, 0, 0, &full);", "tensor map that is unset"),
        ("for (int i = 0; i < 5000; i++) fetch(s, x);", "in flight"),
        ("float sum[4] = {}; start_product(sum, s);", "fewer than its 128 threads"),
        ("float sum[4] = {}; if (t < 16) start_product(sum, s);", "without the rest of its warp"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_misuse_faults(body, words):
    with pytest.raises(lk.KernelFault, match=words):
        run(body)


def test_a_descriptor_is_held_to_its_array():
    with pytest.raises(lk.KernelFault, match=r"out of bounds.* of __shared__ s"):
        run("float sum[4] = {}; start_product(sum, s + 96);", threads=128)


PRODUCER_AND_CONSUMERS = """
  init(&full, 1); init(&empty, 1);
  float sum[4] = {};
  for (int i = 0; i < 4; i++) {
    if (t == 128) { wait(&empty, ~i & 1); expect(&full, 256); fetch(s, x + 64 * i, 256, &full); }
    if (t < 128) {
      wait(&full, i & 1); start_product(sum, s);
      RELEASE
    }
  }
  if (t < 128) y[t] = sum[0];"""


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_one_thread_frees_a_stage_for_its_warpgroup(seed):
    release = "finish_product(sum); if (t == 0) arrive(&empty);"
    body = PRODUCER_AND_CONSUMERS.replace("RELEASE", release)
    y, events = traced(body, x=HALVES, threads=160, seed=seed)
    columns = HALVES.reshape(8, 8, 8).sum(axis=(0, 2))
    assert np.array_equal(y, np.tile(columns[::2], 32)) and not events


FILLED = f"{BULK} wait(&full, 0); float sum[4] = {{}}; start_product(sum, s);"


def test_writing_the_operand_of_a_product_in_flight_races():
    rest = "__syncthreads(); s[t] = 0; finish_product(sum); y[t] = sum[0];"
    assert "race" in traced(FILLED + rest, x=HALVES, threads=128)[1]


WAIT_FOR_OLDER = 'PTX("wgmma.wait_group.sync.aligned 1;");'
COPIED = 'float copy; asm volatile("mov.b32 %0, %1;" : "=f"(copy) : "f"(sum[0]));'
# x starts with 0, and the compiler cannot know.
IS_SO, IS_NOT = "*(volatile short*)x == 0", "*(volatile short*)x != 0"
ONCE_MORE = f"if ({IS_SO}) {{ start_product(sum, s); {WAIT_FOR_OLDER} }}"
GUARDED_WAIT = """PTX("{ .reg .pred p; setp.ne.s32 p, %%0, 0;"
  "@p wgmma.wait_group.sync.aligned 0; }", "r"(int(%s)));"""
STORE = 'PTX("st.f32 [%0], %1;", "l"(y + t), "f"(sum[0]));'


@pytest.mark.parametrize(
    "sound, early",
    [
        pytest.param(f"finish_product(sum); {STORE}", f"{STORE} finish_product(sum);", id="plain"),
        pytest.param(
            f"float other[4] = {{}}; start_product(other, s); {WAIT_FOR_OLDER} {STORE}",
            WAIT_FOR_OLDER + STORE,
            id="a group that is spared",
        ),
        pytest.param(
            f"{COPIED} finish_product(sum); sum[0] = copy; {STORE}",
            f"{COPIED} sum[0] = copy; {STORE}",
            id="a copy",
        ),
        pytest.param(
            f"if ({IS_SO}) finish_product(sum); {STORE}",
            f"if ({IS_NOT}) finish_product(sum); {STORE}",
            id="a wait on one path",
        ),
        pytest.param(
            f"{ONCE_MORE} finish_product(sum); sum[0] /= 2; {STORE}",
            ONCE_MORE + STORE,
            id="the latest of several products",
        ),
        pytest.param(GUARDED_WAIT % IS_SO + STORE, GUARDED_WAIT % IS_NOT + STORE, id="a guard"),
        pytest.param(
            'finish_product(sum); asm volatile("abs.f32 %0, %0;" : "+f"(sum[0]));' + STORE,
            'asm volatile("abs.f32 %0, %0;" : "+f"(sum[0])); finish_product(sum);' + STORE,
            id="changed in place",
        ),
    ],
)
def test_a_product_lands_only_at_its_wait(sound, early):
    want = np.tile(HALVES[:128].reshape(2, 8, 8).sum(axis=(0, 2))[::2], 32)
    y, events = traced(FILLED + sound, x=HALVES, threads=128)
    assert np.array_equal(y, want) and not events
    assert np.isnan(run(FILLED + early, x=HALVES, threads=128)).all()
    y, events = traced(FILLED + early, x=HALVES, threads=128)
    assert np.isnan(y).all() and events == {"race"}


@pytest.mark.parametrize(
    "moves",
    [
        ".reg .b128 q; .reg .b64 a; mov.b64 a, {%1, %1}; mov.b128 q, {a, a}; st.b128 [%0], q;",
        ".reg .b8 a, b, c, d; mov.b32 {a, b, c, d}, %1;"
        + "".join(f"st.v4.b8 [%0 + {4 * i}], {{a, b, c, d}};" for i in range(4)),
    ],
    ids=["128 bits", "8 bits"],
)
def test_a_copy_of_a_product_in_flight_is_withheld_at_any_width(moves):
    store = f'if (t < 32) PTX("{{ {moves} }}", "l"(y + 4 * t), "f"(sum[0]));'
    y, events = traced(FILLED + store, x=HALVES, threads=128)
    assert np.isnan(y).all() and events == {"race"}


def test_an_early_read_leaves_the_product_whole():
    body = f"{FILLED} {STORE} finish_product(sum); y[t] = isnan(y[t]) ? sum[0] : -1;"
    sound = f"{FILLED} finish_product(sum); {STORE}"
    assert np.array_equal(run(body, HALVES, 128), run(sound, HALVES, 128))


def box_at(tensor, box, corner, **options):
    """Shared memory after one tensor copy."""
    body = f"""init(&full, 1);
      if (t == 0) {{ expect(&full, 512); fetch(s, &x, {corner[1]}, {corner[0]}, &full); }}
      wait(&full, 0); {COPY_OUT}"""
    module = ptx.parse(kernel(body, "const __grid_constant__ Map x").ptx)
    element, y = options.pop("element", "f32"), np.zeros(box, np.float32)
    map_ = tensor_maps.encode(tensor.ctypes.data, element, (9, 10), tensor.strides, box, **options)
    program = ptx.Program(module, *module.entries)
    program.run((1, 1, 1), (32, 1, 1), [map_, y], reachable=[tensor])
    return y


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_box_is_filled_where_it_leaves_its_tensor(fill):
    tensor = X[:108].reshape(9, 12)
    want = np.pad(tensor[:, :10], ((0, 4), (4, 2)), constant_values=fill)[5:]
    got = box_at(tensor, (8, 16), (5, -4), fills_with_nan=fill != 0)
    assert np.array_equal(got, want, equal_nan=True)


def test_a_map_of_tf32_rounds_to_nearest_even():
    tensor = np.resize(np.float32([1, 1, 1, 1]) + np.float32([1, 3, 1.5, 0.5]) / 2**11, (9, 12))
    got = box_at(tensor, (8, 16), (0, 0), element="tf32")
    assert (got[0, :4] - 1).tolist() == [0, 2**-9, 2**-10, 0]


def test_a_map_larger_than_its_array_faults():
    with pytest.raises(lk.KernelFault, match="reads 16 bytes out of bounds"):
        box_at(X[:96].reshape(8, 12).copy(), (8, 16), (4, 0))


@pytest.mark.parametrize("pipelines", PIPELINES, ids=lambda pipelines: pipelines.name)
def test_cuda_barrier_and_cuda_pipeline(device, needs_sm, pipelines):
    needs_sm(pipelines.sm)
    (x,) = pipelines.inputs()
    with lk.trace() as trace:
        y = pipelines.run(x, seed=pipelines.sm)
    assert np.array_equal(y, [x[:, ::-1]] * 3)
    assert not len(trace.events)
