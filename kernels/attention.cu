// Fused attention on tensor cores: softmax(q k' * scale + mask) v, with no matrix of scores in memory.
// A warp takes 16 queries, and walks through the keys 16 at a time. Each thread has a share of two
// queries, 8 apart, and the three threads beside it have the rest of them.
#include "masks.cu"
#include "tensor_cores.cu"

constexpr int WIDTH = 32;  // columns of the result that one warp keeps in registers

template <class Merge> __device__ float across_row(float value, Merge merge) {
    value = merge(value, __shfl_xor_sync(~0u, value, 1));
    return merge(value, __shfl_xor_sync(~0u, value, 2));
}

// One query, as the keys go by.
template <auto weight> struct Query {
    float top = -infinity<float>(), total = 0, sums[WIDTH / 4] = {};

    // Turns a tile's scores into weights, and weighs all that came before against the new top.
    __device__ void weigh(float (&scores)[4]) {
        float new_top = top;
        for (float score : scores) new_top = fmaxf(new_top, score);
        new_top = across_row(new_top, [](float a, float b) { return fmaxf(a, b); });
        float shrink = weight(top, new_top);
        total *= shrink;
        for (float& sum : sums) sum *= shrink;
        for (float& score : scores) total += score = weight(score, new_top);
        top = new_top;
    }
};

// One head: m queries and n keys of d numbers, and n values of e.
struct Head {
    const __half *q, *k, *v;
    const float* mask;
    size_t m, n, d, e, query;
    size_t group = threadIdx.x / 4, member = threadIdx.x % 4;

    // This thread's scores for eight keys, from `first` on. Keys past the end are masked.
    __device__ Sums scores(size_t first, float scale) const {
        Sums sums;
#pragma unroll 1
        for (size_t start = 2 * member; start < d + 2 * member; start += 16) {
            Tiles tiles;
            for (int i = 0; i < 4; i++) {
                size_t row = query + i % 2 * 8;
                tiles.a[i] = word_at<__half>(q + row * d, 1, start + i / 2 * 8, d, row < m);
            }
            for (int i = 0; i < 2; i++)
                tiles.b[i] = word_at<__half>(k + (first + group) * d, 1, start + 8 * i, d, first + group < n);
            sums = chained(sums, tiles);
        }
        for (int i = 0; i < 4; i++) {
            size_t row = query + i / 2 * 8, key = first + 2 * member + i % 2;
            float bias = row < m && key < n ? mask[row * n + key] : -infinity<float>();
            sums.x[i] = bias == -infinity<float>() ? bias : sums.x[i] * scale + bias;
        }
        return sums;
    }

    // Adds weights @ v to both queries' sums, for 16 keys. The tensor core takes the weights in float16.
    template <class Query>
    __device__ void add_values(Query (&two)[2], float (&weights)[2][4], size_t first, size_t left) const {
        Tiles tiles;
        for (int i = 0; i < 4; i++) tiles.a[i] = word_at<__half>(weights[i % 2], 1, i / 2 * 2, 4, true);
        for (int part = 0; part < WIDTH / 8; part++) {
            size_t column = left + 8 * part + group;
            for (int i = 0; i < 2; i++)
                tiles.b[i] = word_at<__half>(v + column, e, first + 2 * member + 8 * i, n, column < e);
            Sums more = chained(Sums(), tiles);
            for (int i = 0; i < 4; i++) two[i / 2].sums[2 * part + i % 2] += more.x[i];
        }
    }
};

template <auto weight>
__global__ void attention(const __half* q, const __half* k, const __half* v, const float* mask, __half* got,
                          size_t m, size_t n, size_t d, size_t e, float scale) {
    size_t h = blockIdx.y, left = blockIdx.z * WIDTH;
    Head head{q + h * m * d, k + h * n * d, v + h * n * e, mask + h * m * n, m, n, d, e,
              blockIdx.x * 16 + threadIdx.x / 4};
    Query<weight> two[2];
#pragma unroll 1
    for (size_t first = 0; first < n; first += 16) {
        Sums near = head.scores(first, scale), far = head.scores(first + 8, scale);
        float tile[2][4];
        for (int i = 0; i < 2; i++) {
            for (int j = 0; j < 2; j++) tile[i][j] = near.x[2 * i + j], tile[i][j + 2] = far.x[2 * i + j];
            two[i].weigh(tile[i]);
        }
        head.add_values(two, tile, first, left);
    }
    for (int i = 0; i < 2; i++) {
        float total = across_row(two[i].total, [](float a, float b) { return a + b; });
        for (int j = 0; j < WIDTH / 4; j++) {
            size_t row = head.query + 8 * i, column = left + j / 2 * 8 + 2 * head.member + j % 2;
            if (row < m && column < e) got[(h * m + row) * e + column] = total == 0 ? 0 : two[i].sums[j] / total;
        }
    }
}
