"""Threads that wait for one another get their turn, and those that wait in vain are named."""

import numpy as np
import pytest

import labkit as lk

LANE = np.arange(32)


def run(body, grid=1, block=32, size=None, seed=None):
    """`flags` starts as zeros. Returns `out`, which has an element for each thread."""
    kernel = lk.Kernel(f"""__global__ void k(int* out, volatile int* flags) {{
      const int t = threadIdx.x, b = blockIdx.x; {body}
    }}""")
    out = np.zeros(size or grid * block, np.int32)
    kernel.launch(grid, block, [out, np.zeros(grid + 64, np.int32)], device="cpu", seed=seed)
    return out


def deadlock(body, **options):
    with pytest.raises(lk.KernelFault, match="deadlock") as caught:
        run(body, **options)
    return str(caught.value)


@pytest.mark.parametrize("setter", [1, 63], ids=["a lane of its warp", "a later warp"])
def test_a_thread_that_spins_on_a_flag_lets_its_setter_run(setter):
    body = f"""if (t == 0) {{ while (!flags[0]); out[0] = flags[1]; }}
               else if (t == {setter}) {{ flags[1] = 42; __threadfence(); flags[0] = 1; }}"""
    assert run(body, block=64)[0] == 42


@pytest.mark.parametrize("seed", [None, 1])
def test_every_lane_gets_a_lock_in_turn(seed):
    body = """while (atomicCAS((int*)flags, 0, 1));
              __threadfence(); *(volatile int*)out += 1; __threadfence();
              atomicExch((int*)flags, 0);"""
    assert run(body, grid=3, block=70, seed=seed)[0] == 210


def test_lanes_pass_a_turn_from_the_last_to_the_first():
    body = "while (flags[0] != 63 - t); out[t] = flags[1]++; flags[0] = 64 - t;"
    assert run(body, block=64).tolist() == list(range(63, -1, -1))


def test_a_loop_that_counts_its_tries_still_yields():
    body = """if (b == 0) { int n = 0; while (!flags[0] && ++n < 1 << 30); *out = flags[0]; }
              else flags[0] = 7;"""
    assert run(body, grid=2, block=1)[0] == 7


@pytest.mark.parametrize("seed", [None, 3])
def test_a_block_waits_for_an_earlier_one_as_in_a_look_back_scan(seed):
    body = """__shared__ int before;
              if (t == 0) { while (b && !flags[b - 1]); before = b ? flags[b - 1] : 0;
                            flags[b] = before + b + 1; }
              __syncthreads(); out[b * blockDim.x + t] = before;"""
    got = run(body, grid=300, block=64, seed=seed)
    assert np.array_equal(got, np.repeat(np.cumsum(np.arange(300)), 64))


@pytest.mark.parametrize("seed", range(4))
def test_a_block_that_sets_a_flag_and_ends_at_once_frees_its_waiter(seed):
    body = "if (b == 0) atomicExch((int*)flags, 1); else while (!atomicAdd((int*)flags, 0));"
    assert run(body + "out[b] = 1;", grid=2, block=1, seed=seed).all()


def test_blocks_that_fit_on_a_gpu_together_can_meet_at_a_barrier_of_their_own():
    body = """if (t == 0) { flags[b + 1] = b; atomicAdd((int*)flags, 1); while (flags[0] < 40); }
              __syncthreads(); out[b * 64 + t] = flags[40 - b];"""
    assert np.array_equal(run(body, grid=40, block=64), np.repeat(np.arange(40)[::-1], 64))


def test_a_grid_can_synchronise():
    kernel = lk.Kernel("""#include <cooperative_groups.h>
    __global__ void k(int* box, int* out) {
      auto grid = cooperative_groups::this_grid();
      box[grid.thread_rank()] = grid.thread_rank();
      grid.sync();
      out[grid.thread_rank()] = box[255 - grid.thread_rank()];
    }""")
    got = kernel.launch(4, 64, [np.zeros(256, np.int32), lk.out(256)], device="cpu")
    assert got.tolist() == list(range(255, -1, -1))


def test_lanes_exchange_values_between_shuffles_in_two_arms():
    body = """if (t & 1) out[t] = __shfl_xor_sync(~0u, 100 + t, 1);
              else { flags[t] = 1; out[t] = -__shfl_xor_sync(~0u, 200 + t, 3); }"""
    assert np.array_equal(run(body), np.where(LANE & 1, 200 + (LANE ^ 1), -100 - (LANE ^ 3)))


def test_a_half_warp_shuffle_may_follow_a_meeting_in_two_arms():
    body = """int v;
              if (t < 16) { v = __shfl_sync(~0u, t + 1, 31); flags[t] = v;
                            v += __shfl_xor_sync(0xffff, t, 1); }
              else v = __shfl_sync(~0u, 2 * t, 0);
              out[t] = v;"""
    assert np.array_equal(run(body), np.where(LANE < 16, 62 + (LANE ^ 1), 1))


def test_syncwarp_in_two_arms_orders_both_ways():
    body = """__shared__ int box[32];
              if (t < 16) { box[t] = t; __syncwarp(); out[t] = box[t + 16]; }
              else { flags[t] = 1; box[t] = 3 * t; __syncwarp(); out[t] = -box[t - 16]; }"""
    assert np.array_equal(run(body), np.where(LANE < 16, 3 * (LANE + 16), 16 - LANE))


def test_lanes_vote_together_from_different_turns_of_a_loop():
    body = """for (int i = 0; i < 4; i++) {
                flags[t] = i;
                if (i == t % 4) out[t] = __ballot_sync(~0u, t % 3 == 0);
              }"""
    assert set(run(body).tolist()) == {sum(1 << lane for lane in range(0, 32, 3))}


def test_a_flag_that_nobody_sets_is_a_deadlock_that_says_who_waits_where():
    message = deadlock("if (t == 40)\n while (!flags[0]);\n __syncthreads();", block=64)
    assert "thread (40, 0, 0) of block (0, 0, 0): in a loop that polls, kernel.cu line 3" in message
    assert "thread (0, 0, 0) of block (0, 0, 0) and 62 more: at a barrier, kernel.cu line 4" in (
        message
    )


def test_a_lock_that_is_never_released_is_a_deadlock():
    assert "and 126 more" in deadlock("while (atomicCAS((int*)flags, 0, 1));", grid=2, block=64)


def test_more_blocks_than_a_gpu_holds_cannot_all_meet():
    body = "if (t == 0) { atomicAdd((int*)flags, 1); while (flags[0] < gridDim.x); }"
    assert "polls" in deadlock(body + "__syncthreads(); out[t] = 1;", grid=400, block=1024)


@pytest.mark.parametrize(
    "other",
    ["flags[t] = __shfl_down_sync(~0u, t, 1);", "{ __syncthreads(); flags[t] = 1; }"],
    ids=["another kind of shuffle", "a barrier"],
)
def test_a_shuffle_whose_lanes_wait_elsewhere_is_a_deadlock(other):
    body = f"if (t & 1) out[t] = __shfl_sync(~0u, t, 0); else {other}"
    assert "for lanes of the warp" in deadlock(body)


def test_a_branch_on_a_vote_parts_lanes_that_voted_apart():
    by_mask = """int n = 0;
      if (__any_sync(t < 16 ? 0xffff : 0xffff0000, t == 3)) n = 5;
      while (n < 7) out[t] += ++n;"""
    assert run(by_mask).tolist() == np.where(LANE < 16, 13, 28).tolist()
    by_arm = """int n;
      if (t < 16) n = __popc(__ballot_sync(0xffff, t % 2));
      else n = __reduce_add_sync(0xffff0000, t == 31);
      for (int i = 0; i < n; i++) out[t] += flags[i] + 1;"""
    assert run(by_arm).tolist() == np.where(LANE < 16, 8, 1).tolist()
