// What the kernels of transfers.py and test_copies.py are written with.
#define SHARED(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
using Barrier = unsigned long long;
struct __align__(64) Map { char bytes[128]; };

__device__ void fetch(void* to, const void* from, int bytes = 16) {
  PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;", SHARED(to), "l"(from), "r"(bytes));
}
__device__ void commit() { PTX("cp.async.commit_group;"); }
template <int N> __device__ void wait() { PTX("cp.async.wait_group %0;", "n"(N)); }

__device__ void init(Barrier* barrier, int count) {
  if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", SHARED(barrier), "r"(count));
  PTX("fence.proxy.async;");
  __syncthreads();
}
__device__ void arrive(Barrier* barrier) {
  PTX("mbarrier.arrive.shared.b64 _, [%0];", SHARED(barrier));
}
__device__ void expect(Barrier* barrier, int bytes) {
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", SHARED(barrier), "r"(bytes));
}
__device__ void wait(Barrier* barrier, int parity) {
  PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }",
      SHARED(barrier), "r"(parity));
}
__device__ void fetch(void* to, const void* from, int bytes, Barrier* barrier) {
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
      SHARED(to), "l"(from), "r"(bytes), SHARED(barrier));
}
__device__ void fetch(void* to, const Map* map, int column, int row, Barrier* barrier) {
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];", SHARED(to), "l"(map), "r"(column), "r"(row), SHARED(barrier));
}

// sum += the product of ones by the 16 by 8 halves at b, which has no swizzle.
__device__ void start_product(float (&sum)[4], const void* b) {
  auto descriptor = (__cvta_generic_to_shared(b) & 0x3FFFF) >> 4 | 8 << 16 | 16ull << 32;
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
               " {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0;"
               "wgmma.commit_group.sync.aligned;"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(0x3C003C00), "l"(descriptor) : "memory");
}
__device__ void finish_product(float (&sum)[4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) :: "memory");
}

// The whole warp builds the map of 8 rows of 16 floats, whose boxes hold 128 of them.
template <int COLUMNS, int SWIZZLE> __device__ const Map* describe(const float* tensor) {
  __shared__ __align__(128) int draft[32];
  static __align__(128) __device__ Map map;
  draft[threadIdx.x] = 0;
  __syncwarp();
#define SET(field, type, value, ...) PTX("tensormap.replace.tile." #field ".shared::cta.b1024." \
  #type " [%0], " value ";", "l"(__cvta_generic_to_shared(draft)), __VA_ARGS__)
  if (threadIdx.x == 0) {
    SET(global_address, b64, "%1", "l"(tensor));
    SET(rank, b32, "%1", "n"(1));
    SET(box_dim, b32, "0, %1", "r"(COLUMNS));
    SET(box_dim, b32, "1, %1", "r"(128 / COLUMNS));
    SET(global_dim, b32, "0, %1", "r"(16));
    SET(global_dim, b32, "1, %1", "r"(8));
    SET(global_stride, b64, "0, %1", "l"(64ll));
    SET(element_stride, b32, "0, %1", "r"(1));
    SET(element_stride, b32, "1, %1", "r"(1));
    SET(elemtype, b32, "%1", "n"(7));
    SET(swizzle_mode, b32, "%1", "n"(SWIZZLE));
  }
  __syncwarp();
  PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
      " [%0], [%1], 128; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;",
      "l"(&map), SHARED(draft));
  __syncwarp();
  return &map;
}
__device__ void finish_stores() { PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"); }
