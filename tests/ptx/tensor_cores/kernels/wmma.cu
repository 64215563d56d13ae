// Every shape and layout of wmma for the types T and Sum. Each matrix lies in a square of side 32.
#include <mma.h>
using namespace nvcuda::wmma;
constexpr int SIDE = 32;

template <int M, int N, int K, class LayoutA, class LayoutB>
__device__ void one(const Stored* a, const Stored* b, const Sum* c, Result* d, layout_t layout) {
  fragment<matrix_a, M, N, K, T, LayoutA> x;
  fragment<matrix_b, M, N, K, T, LayoutB> y;
  fragment<accumulator, M, N, K, Sum> z;
  fragment<accumulator, M, N, K, Result> result;
  load_matrix_sync(x, a, SIDE);
  load_matrix_sync(y, b, SIDE);
  load_matrix_sync(z, c, SIDE, layout);
  mma_sync(result, x, y, z);
  store_matrix_sync(d, result, SIDE, layout);
}

template <int M, int N, int K>
__device__ void both(const Stored* a, const Stored* b, const Sum* c, Result*& d) {
  one<M, N, K, row_major, col_major>(a, b, c, d, mem_row_major);
  one<M, N, K, col_major, row_major>(a, b, c, d + SIDE * SIDE, mem_col_major);
  d += 2 * SIDE * SIDE;
}

__global__ void products(const Stored* a, const Stored* b, const Sum* c, Result* d) { SHAPES }
