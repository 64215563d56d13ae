// Matrix product of float16. Contract: the error of a float32 sum, rounded once to the output.
#include "tiles.cuh"

// The usual kernel: the running sums go through the tensor core at every step.
__device__ inline Sums chained(Sums sums, Tiles tiles) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", sums, tiles);
    return sums;
}

// Each step starts from zero. An ordinary addition, which rounds to nearest, keeps the total.
__device__ inline Sums added_outside(Sums sums, Tiles tiles) { return sums + chained(Sums(), tiles); }

// Wrong on purpose: the sums are float16 between steps. They only travel as floats.
__device__ inline Sums half_sums(Sums sums, Tiles t) {
    __half2 pairs[] = {__floats2half2_rn(sums.x[0], sums.x[1]), __floats2half2_rn(sums.x[2], sums.x[3])};
    unsigned* words = reinterpret_cast<unsigned*>(pairs);
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
        : "+r"(words[0]), "+r"(words[1])
        : "r"(t.a[0]), "r"(t.a[1]), "r"(t.a[2]), "r"(t.a[3]), "r"(t.b[0]), "r"(t.b[1]));
    return {{pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y}};
}
