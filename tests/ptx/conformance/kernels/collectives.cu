// CUB and cooperative groups, in one block of 96 threads. Each result is a row of the output.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

namespace cg = cooperative_groups;
constexpr int THREADS = 96;

struct Larger {
    template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};

template <class T, cub::BlockReduceAlgorithm algorithm> __device__ T block_sum(T x, int count) {
    using Reduce = cub::BlockReduce<T, THREADS, algorithm>;
    __shared__ typename Reduce::TempStorage storage;
    return Reduce(storage).Sum(x, count);
}

template <class T> __device__ T block_scan(T x) {
    using Scan = cub::BlockScan<T, THREADS>;
    __shared__ typename Scan::TempStorage storage;
    Scan(storage).InclusiveSum(x, x);
    return x;
}

template <class T, int width> __device__ T warp_maximum(T x) {
    using Reduce = cub::WarpReduce<T, width>;
    __shared__ typename Reduce::TempStorage storage[THREADS / width];
    return Reduce(storage[threadIdx.x / width]).Reduce(x, Larger());
}

template <class T> __device__ T warp_scan(T x) {
    using Scan = cub::WarpScan<T>;
    __shared__ typename Scan::TempStorage storage[THREADS / 32];
    Scan(storage[threadIdx.x / 32]).ExclusiveSum(x, x);
    return x;
}

__device__ float block_sort(float x) {
    using Sort = cub::BlockRadixSort<float, THREADS, 1>;
    __shared__ typename Sort::TempStorage storage;
    float keys[1] = {x};
    Sort(storage).Sort(keys);
    return keys[0];
}

__global__ void collectives(const int* in, double* out) {
    int x = in[threadIdx.x];
    auto put = [&](double value) {
        out[threadIdx.x] = value;
        out += THREADS;
    };
    put(block_sum<float, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(x, THREADS));
    put(block_sum<int, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(x, 70));
    put(block_sum<double, cub::BLOCK_REDUCE_RAKING>(x, 70));
    put(block_scan<long long>(x));
    put(warp_maximum<float, 32>(x));
    put(warp_maximum<int, 8>(x));
    put(warp_scan<float>(x));
    put(block_sort(x));

    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    put(cg::reduce(tile, float(x), cg::plus<float>()));
    put(cg::inclusive_scan(tile, x));
    put(cg::reduce(cg::binary_partition(tile, x > 0), x, cg::plus<int>()));
}
