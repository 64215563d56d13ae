// Ordinary C++ in which threads diverge. The same text builds for the host, which gives the answers.
#ifndef __CUDACC__
#define __device__
#define __constant__ const
#define __noinline__
#endif

using u32 = unsigned;
using u64 = unsigned long long;

__constant__ short primes[8] = {2, 3, 5, -7, 11, 13, 17, 19};
__device__ double weights[4] = {0.5, -1.25, 3, 1e3};
__device__ const char* words[3] = {"ulp", "subnormal", "tie"};

__device__ u32 collatz(u32 x) {
    u32 steps = 0;
    for (u64 n = x % 1000 + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

__device__ u32 nested_exits(u32 x) {
    u32 total = 0;
    for (u32 i = 0; i < x % 9; ++i) {
        if ((x >> i & 3) == 0) continue;
        for (u32 j = i; j < x % 13; ++j) {
            total = total * 31 + j;
            if (total % 7 == 0) break;
            if (total % 29 == 0) return ~total;
        }
    }
    return total;
}

// A loop with two entries.
__device__ u32 irreducible(u32 x) {
    u32 left = x % 11;
    if (x & 64) goto middle;
top:
    x = x * 5 + 1;
middle:
    x ^= x >> 3;
    if (left-- > 0) goto top;
    return x;
}

__device__ u32 state_machine(u32 x) {
    for (u32 state = x % 8, steps = 0; steps < 20; ++steps) {
        switch (state) {
            case 0: x += 7; [[fallthrough]];
            case 1: x *= 3; state = 4; break;
            case 2: x ^= 0x55; state = x % 8; break;
            case 3: x >>= 1; state = 6; break;
            case 4: x -= steps; state = x % 7; break;
            case 5: return x;
            case 6: x = ~x; state = 2; break;
            default: state = 0;
        }
    }
    return x;
}

__device__ u32 local_sort(u32 x) {
    signed char items[12];
    u32 count = x % 12 + 1, hash = 0;
    for (u32 i = 0; i < count; ++i) {
        x = x * 1664525 + 1013904223;
        u32 j = i;
        for (; j > 0 && items[j - 1] > (signed char)(x >> 24); --j) items[j] = items[j - 1];
        items[j] = x >> 24;
    }
    for (u32 i = 0; i < count; ++i) hash = hash * 131 + items[i];
    return hash;
}

__device__ u32 tables(u32 x) {
    u32 hash = primes[x % 8] * int(weights[x / 8 % 4] * 4);
    for (const char* letter = words[x % 3]; *letter; ++letter) hash = hash * 33 + *letter;
    return hash;
}

struct Record {
    char tag;
    double value;
    short parts[3];
};

__device__ __noinline__ Record advance(Record record, u32* calls) {
    ++*calls;
    record.parts[record.tag % 3] -= 100;
    return {char(record.tag / 2), record.value * 2, {record.parts[2], record.parts[0], -1}};
}

__device__ u32 structs_by_value(u32 x) {
    u32 calls = 0;
    Record record = {char(x % 100), double(x % 50), {short(x), 5, 6}};
    while (record.tag) record = advance(record, &calls);
    return calls + u32(record.value) * 7 + record.parts[0] * 3 + record.parts[1];
}

__device__ u32 run_program(u32 which, u32 x) {
    switch (which) {
        case 0: return collatz(x);
        case 1: return nested_exits(x);
        case 2: return irreducible(x);
        case 3: return state_machine(x);
        case 4: return local_sort(x);
        case 5: return tables(x);
        default: return structs_by_value(x);
    }
}

#ifdef __CUDACC__
extern "C" __global__ void programs(const u32* in, u32* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = run_program(i % 7, in[i]);
}
#else
extern "C" void programs(const u32* in, u32* out, int n) {
    for (int i = 0; i < n; ++i) out[i] = run_program(i % 7, in[i]);
}
#endif
