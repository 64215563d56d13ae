// libcu++'s asynchronous copies. Each kernel writes each tile of 128 numbers backwards.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
constexpr int TILE = 128, TILES = 5;
constexpr cuda::aligned_size_t<16> BYTES(TILE * sizeof(float));

__device__ void with_barrier(const float* x, float* y) {
  __shared__ __align__(16) float tile[TILE];
  __shared__ Barrier barrier;
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, TILE);
  block.sync();
  for (int i = 0; i < TILES; i++) {
    cuda::memcpy_async(block, tile, x + i * TILE, BYTES, barrier);
    barrier.arrive_and_wait();
    y[i * TILE + threadIdx.x] = tile[TILE - 1 - threadIdx.x];
    barrier.wait(barrier.arrive());
  }
}

__device__ void with_pipeline(const float* x, float* y) {
  __shared__ __align__(16) float tiles[2][TILE];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int i = 0, fetched = 0; i < TILES; i++) {
    for (; fetched < TILES && fetched < i + 2; fetched++) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], x + fetched * TILE, BYTES, pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    y[i * TILE + threadIdx.x] = tiles[i % 2][TILE - 1 - threadIdx.x];
    pipeline.consumer_release();
  }
}

// Odd threads produce and even ones consume, so the lanes of one warp wait for one another.
__device__ void with_roles(const float* x, float* y) {
  __shared__ float tiles[2][TILE];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  int own = threadIdx.x & ~1;
  auto role = threadIdx.x % 2 ? cuda::pipeline_role::producer : cuda::pipeline_role::consumer;
  auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state, role);
  for (int i = 0; i < TILES; i++) {
    if (threadIdx.x % 2) {
      pipeline.producer_acquire();
      cuda::memcpy_async(&tiles[i % 2][own], x + i * TILE + own, 2 * sizeof(float), pipeline);
      pipeline.producer_commit();
    } else {
      pipeline.consumer_wait();
      for (int j = own; j < own + 2; j++) y[i * TILE + j] = tiles[i % 2][TILE - 1 - j];
      pipeline.consumer_release();
    }
  }
}

__global__ void reverse(const float* x, float* y) {
  with_barrier(x, y);
  with_pipeline(x, y + TILES * TILE);
  with_roles(x, y + 2 * TILES * TILE);
}
