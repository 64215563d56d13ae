// A matrix product on tensor cores, for the lessons to plug their own step into.
#pragma once
#include "common.cuh"

// One thread's share of a 16-row tile of a, and of an 8-column tile of b. Each is 32 bytes deep:
// 8 TF32 numbers, 16 halves or 32 float8s.
struct Tiles { unsigned a[4], b[2]; };

// One thread's share of the 16 x 8 results.
struct Sums {
    float x[4] = {};
    __device__ Sums operator+(Sums other) const {
        for (int i = 0; i < 4; i++) other.x[i] += x[i];
        return other;
    }
};

// sums += a @ b by one instruction, which the 32 threads of a warp run together.
#define MMA(shape_and_types, sums, tiles)                                                        \
    asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(sums.x[0]), "+f"(sums.x[1]), "+f"(sums.x[2]), "+f"(sums.x[3])                     \
        : "r"(tiles.a[0]), "r"(tiles.a[1]), "r"(tiles.a[2]), "r"(tiles.a[3]), "r"(tiles.b[0]),   \
          "r"(tiles.b[1]))

// Four bytes of operands, from place j on in a line of k elements that are `step` apart.
template <class Operand, class In>
__device__ unsigned word_at(const In* line, size_t step, size_t j, size_t k, bool inside) {
    Operand operands[4 / sizeof(Operand)];
    for (Operand& operand : operands) operand = Operand(inside && j < k ? line[j * step] : In(0.0f)), j++;
    unsigned word;
    memcpy(&word, operands, 4);
    return word;
}

// got = a @ b, for row-major a (m x k) and b (k x n). A warp takes 16 rows, and a block 8 columns.
template <class In, class Operand, class Out, auto step>
__global__ void tiled(const In* a, const In* b, Out* got, size_t m, size_t k, size_t n) {
    constexpr size_t per_word = 4 / sizeof(Operand);
    size_t group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    size_t row = thread_index() / 32 * 16 + group, left = blockIdx.y * 8;
    Sums sums;
#pragma unroll 1
    for (size_t start = 0; start < k; start += 8 * per_word) {
        Tiles tiles;
        for (int part = 0; part < 2; part++) {
            size_t j = start + (4 * part + member) * per_word;
            tiles.a[2 * part] = word_at<Operand>(a + row * k, 1, j, k, row < m);
            tiles.a[2 * part + 1] = word_at<Operand>(a + (row + 8) * k, 1, j, k, row + 8 < m);
            tiles.b[part] = word_at<Operand>(b + left + group, n, j, k, left + group < n);
        }
        sums = step(sums, tiles);
    }
    for (int i = 0; i < 4; i++) {
        size_t r = row + 8 * (i / 2), column = left + 2 * member + i % 2;
        if (r < m && column < n) got[r * n + column] = Out(sums.x[i]);
    }
}
