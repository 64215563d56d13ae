// Hold results in float32 or a narrower type against a reference in double.
//
// `screen` counts the results that are plainly fine, and flags the rest. `classify` settles those
// that double can decide, which leaves the near ties to the host. The rules are those of
// labkit.floats.judging, and the tests hold the two together. In both kernels a block is one warp,
// each thread takes `rounds` results (at most 255), and the block writes one row of totals.
//
// scorer.py defines T, PRECISION, MIN_EXPONENT, MAX_EXPONENT, ARITY, CONSECUTIVE, MAX_ROUNDS,
// REFERENCE, the kinds and the bins' columns. With IS_GIVEN, the host works out the reference.

typedef unsigned long long Key;  // orders results by error, then by lower position

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int NEAR_AN_EDGE = 8;  // of a bucket, in float steps: 2^-22 ULP below the edge at 1/2
constexpr int HIGH_WORD_OF_HALF = 0x3fe00000;

__device__ constexpr double power_of_two(int exponent) {
  return __builtin_bit_cast(double, (long long)(exponent + 1023) << 52);
}

constexpr double SMALLEST_NORMAL = power_of_two(MIN_EXPONENT);
constexpr double OUT_OF_RANGE = power_of_two(MAX_EXPONENT + 1);
constexpr double LAST_STEP = power_of_two(MAX_EXPONENT + 1 - PRECISION);
constexpr double LARGEST = OUT_OF_RANGE - LAST_STEP;
constexpr double NEAR_A_TIE = power_of_two(PRECISION - 47);  // in ULPs; 64 or more of double's

__device__ double reference(double x, double y, double z) { return REFERENCE; }

// 1 / ULP at this value.
__device__ double steps_per_unit(double exact) {
  const int exponent = __double2hiint(exact) & 0x7ff00000;
  const int held = min(max(exponent, (MIN_EXPONENT + 1023) << 20), (MAX_EXPONENT + 1023) << 20);
  return __hiloint2double(((2046u + PRECISION - 1) << 20) - held, 0);
}

__device__ double rounded(double exact) {
  const double scale = steps_per_unit(exact), nearest = rint(exact * scale) / scale;
  return fabs(nearest) > LARGEST ? copysign(HUGE_VAL, exact) : nearest;
}

// Two buckets an octave, from 1/4 up.
__device__ int bucket_of(double error) {
  return max((__double2hiint(error) >> 19) - (HIGH_WORD_OF_HALF >> 19) + HALF_ULP_BUCKET, 0);
}

__device__ Key key_of(double error, unsigned position) {
  return (__double_as_longlong(error) | POSITION_MASK) - position;
}

struct Result {
  double x, y, z, exact;
  float got;
};

struct Chunk {
  const T *xs, *ys, *zs, *gots;
  const double* exacts;

  __device__ Result operator[](unsigned i) const {
    const float x = xs[i], y = ARITY > 1 ? ys[i] : T(), z = ARITY > 2 ? zs[i] : T(), got = gots[i];
    return {x, y, z, IS_GIVEN ? exacts[i] : reference(x, y, z), got};
  }
};

struct Screened {
  unsigned long long even_buckets, odd_buckets;  // of the first eight, in 16 bits each
  unsigned long long flagged;
  Key worst;
};

// One thread's share of a block.
struct Counts {
  unsigned long long histogram = 0;  // a byte a bucket
  unsigned flagged = 0;
  Key worst = 0;
};

// A block's results, and the place of this thread's first.
struct Stretch {
  Chunk chunk;
  bool* flags;
  unsigned first;
  int rounds;
  double fine_below;
};

__device__ Counts screen_each(Stretch s) {
  Counts counts;
#pragma unroll 1
  for (int round = 0; round < s.rounds; round++) {
    const unsigned i = s.first + round * WARP;
    const auto [x, y, z, exact, got] = s.chunk[i];
    if (isnan(got) && isnan(exact)) continue;

    const double error = fabs(got - exact) * steps_per_unit(exact);
    const unsigned high = __double2hiint(error), fine_below = __double2hiint(s.fine_below);
    const bool signs_agree = (__float_as_int(got) ^ __double2hiint(exact)) >= 0;
    const bool near_half = high - (HIGH_WORD_OF_HALF - 2) < 4;
    const bool near_overflow = fabsf(got) > float(LARGEST - 4 * LAST_STEP);
    if (high < fine_below && signs_agree && !near_half && !near_overflow) {
      counts.histogram += 1ull << 8 * bucket_of(error);
      counts.worst = max(counts.worst, key_of(error, i));
    } else if (!(isinf(got) && signs_agree && fabs(exact) >= OUT_OF_RANGE)) {
      s.flags[i] = true;
      counts.flagged++;
    }
  }
  return counts;
}

__device__ bool are_all_nan(Stretch s) {
  int least = INT_MAX;
#pragma unroll 8
  for (int round = 0; round < MAX_ROUNDS; round++) {
    least = min(least, __float_as_int(s.chunk.gots[s.first + round * WARP]) & INT_MAX);
  }
  return __all_sync(ALL_LANES, least > __float_as_int(INFINITY));
}

// Over a few thousand consecutive floats, most references are a cubic to within double's rounding.
struct Cubic {
  double a, b, c, d;

  __device__ double at(double t) const { return fma(fma(fma(d, t, c), t, b), t, a); }

  // Through the points of four lanes, by Newton's divided differences. Lane 0 has t = 0.
  __device__ static Cubic through(double t, double y) {
    const auto of = [](int lane, double value) { return __shfl_sync(ALL_LANES, value, lane); };
    const double t1 = of(8, t), t2 = of(23, t), t3 = of(31, t), y0 = of(0, y);
    const double slope = (y - y0) / t, b = of(8, slope);
    const double bend = (slope - b) / (t - t1), c = of(23, bend);
    const double d = (of(31, bend) - c) / (t3 - t2);
    return {y0, b - t1 * (c - t2 * d), c - (t1 + t2) * d, d};
  }
};

// `steps` is the reference in ULPs. Once an error is known, 32 bits are enough, and far cheaper.
// This flags nothing: `flagged` says only whether some result needs a closer look.
__device__ Counts screen_smooth(Stretch s, Cubic steps, double scale) {
  const int half = __float_as_int(0.5f), bucket_width = 1 << 22;
  constexpr int BURST = 8;  // rounds, whose counts fit in four bits a bucket
  unsigned even_buckets = 0, odd_buckets = 0, from_an_edge = UINT_MAX;  // a byte each
  int worst = -1, worst_round = 0;
  double t = threadIdx.x;
#pragma unroll 1
  for (int round = 0; round < MAX_ROUNDS;) {
    unsigned buckets = 0;
#pragma unroll 1
    for (const int end = round + BURST; round < end; round++, t += WARP) {
      const float got = s.chunk.gots[s.first + round * WARP];
      const int error = __float_as_int(fma(double(got), scale, -steps.at(t))) & INT_MAX;
      const int lowest = half - HALF_ULP_BUCKET * bucket_width;
      const unsigned held = max(error, lowest + bucket_width / 2) - lowest;
      buckets += 1u << (held / bucket_width * 4 & 31);  // an error past the eighth is not fine
      from_an_edge = min(from_an_edge, (held + NEAR_AN_EDGE) % bucket_width);
      worst_round = error > worst ? round : worst_round;
      worst = max(worst, error);
    }
    even_buckets += buckets & 0x0f0f0f0f;
    odd_buckets += buckets >> 4 & 0x0f0f0f0f;
  }
  const bool is_fine = __int_as_float(worst) < s.fine_below && from_an_edge > 2 * NEAR_AN_EDGE;
  const Key key = key_of(__int_as_float(worst), s.first + worst_round * WARP);
  const unsigned low = __byte_perm(even_buckets, odd_buckets, 0x5140);
  const unsigned high = __byte_perm(even_buckets, odd_buckets, 0x7362);
  return {(unsigned long long)high << 32 | low, !is_fine, key};
}

// The reference at 32 inputs, from the block's first to its last, shows what the rest needs.
__device__ Counts screen_block(Stretch s) {
  if (CONSECUTIVE && s.rounds == MAX_ROUNDS) {  // a known count makes a far tighter loop
    const int t = threadIdx.x * (MAX_ROUNDS * WARP - 1) / (WARP - 1);
    const double exact = reference(float(s.chunk.xs[s.first - threadIdx.x + t]), 0, 0);
    if (__all_sync(ALL_LANES, isnan(exact)) && are_all_nan(s)) return {};

    const double scale = steps_per_unit(__shfl_sync(ALL_LANES, exact, 0));
    const Cubic steps = Cubic::through(t, exact * scale);
    const bool is_ordinary = fabs(exact) >= SMALLEST_NORMAL && fabs(exact) < LARGEST / 2;
    const bool fits = scale == steps_per_unit(exact) && fabs(steps.at(t) - exact * scale) < 0x1p-24;
    if (__all_sync(ALL_LANES, is_ordinary && fits)) {
      const Counts counts = screen_smooth(s, steps, scale);
      if (!__any_sync(ALL_LANES, counts.flagged)) return counts;
    }
  }
  return screen_each(s);
}

// Nearly all the time goes here, so the loops are short and keep their totals in registers.
__global__ void screen(const T* xs, const T* ys, const T* zs, const T* gots, int rounds,
                       double budget, bool* flags, const double* exacts, Screened* rows) {
  const unsigned first = blockIdx.x * rounds * WARP + threadIdx.x;
  const double fine_below = fmin(budget, 3.0);  // where the eighth bucket ends
  const auto [histogram, flagged, worst] =
      screen_block({{xs, ys, zs, gots, exacts}, flags, first, rounds, fine_below});

  const unsigned long long even_bytes = 0x00ff00ff00ff00ff;
  Screened row = {histogram & even_bytes, (histogram >> 8) & even_bytes, flagged, worst};
  const bool has_counts = __any_sync(ALL_LANES, histogram || flagged);  // a block of NaN has none
#pragma unroll 1
  for (int distance = has_counts ? WARP / 2 : 0; distance > 0; distance /= 2) {
    row.even_buckets += __shfl_xor_sync(ALL_LANES, row.even_buckets, distance);
    row.odd_buckets += __shfl_xor_sync(ALL_LANES, row.odd_buckets, distance);
    row.flagged += __shfl_xor_sync(ALL_LANES, row.flagged, distance);
    row.worst = max(row.worst, __shfl_xor_sync(ALL_LANES, row.worst, distance));
  }
  if (threadIdx.x == 0) rows[blockIdx.x] = row;
}

__device__ bool is_subnormal(double x) { return x != 0 && fabs(x) < SMALLEST_NORMAL; }
__device__ double flushed(double x) { return is_subnormal(x) ? copysign(0.0, x) : x; }

__device__ bool same_value(double a, double b) {
  return __double_as_longlong(a) == __double_as_longlong(b) || (isnan(a) && isnan(b));
}

__device__ int kind_of(double got, double want, double error, double budget) {
  const bool within = error <= budget && budget != 0.5;
  if (same_value(got, want) || (within && got != 0)) return OK;
  if (isnan(got)) return SPURIOUS_NAN;
  if (isnan(want)) return LOST_NAN;
  if (got == 0 && want == 0) return ZERO_SIGN;
  if (within) return OK;
  if (isinf(got)) return SPURIOUS_INF;
  if (isinf(want)) return LOST_INF;
  return is_subnormal(want) && (got == 0 || fabs(got) == SMALLEST_NORMAL) ? FLUSHED : INACCURATE;
}

struct Verdict {
  int kind;
  double error;
  bool is_measured, is_misrounded, is_near_a_tie;
};

__device__ Verdict judge(Result result, double budget) {
  const auto [x, y, z, exact, got] = result;
  const double scale = steps_per_unit(exact), steps = exact * scale, want = rounded(exact);
  // Infinity is the step after the largest value.
  const double got_steps = isinf(got) ? copysign(LARGEST * scale + 1, double(got)) : got * scale;
  const double error = fabs(got_steps - steps);

  int kind = kind_of(got, want, error, budget);
  if (kind == INACCURATE && (is_subnormal(x) || is_subnormal(y) || is_subnormal(z))) {
    if (got == rounded(reference(flushed(x), flushed(y), flushed(z)))) kind = FLUSHED;
  }
  const bool is_measured = (kind == OK || kind == INACCURATE) && isfinite(got) && isfinite(want);
  const bool is_near_a_tie = error < 1 && fabs(fabs(steps - rint(steps)) - 0.5) < NEAR_A_TIE;
  return {kind, is_measured ? error : 0.0, is_measured, !same_value(got, want), is_near_a_tie};
}

struct Summary {
  unsigned counts[COLUMNS];
  Key witnesses[KINDS];
};

// One thread's consecutive results of one kind. Atomics are slow, so they wait for its end.
struct Streak {
  int kind = OK;
  unsigned count = 0;
  Key witness = 0;

  __device__ void add_to(Summary& summary) const {
    if (kind != OK) atomicAdd(&summary.counts[kind], count);
    if (witness) atomicMax(&summary.witnesses[kind], witness);
  }
};

__global__ void classify(const T* xs, const T* ys, const T* zs, const T* gots, int rounds,
                         double budget, bool* flags, bool faults_are_certain, unsigned* counts,
                         Key* witnesses) {
  __shared__ Summary summary;
  const unsigned lane = threadIdx.x;
  for (int i = lane; i < COLUMNS; i += WARP) summary.counts[i] = 0;
  if (lane < KINDS) summary.witnesses[lane] = 0;
  __syncwarp();

  Streak streak;
  unsigned misrounded = 0;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    const unsigned i = (blockIdx.x * rounds + round) * WARP + lane;
    if (!flags[i]) continue;
    const Verdict verdict = judge(Chunk{xs, ys, zs, gots}[i], budget);
    if (verdict.is_near_a_tie || (verdict.kind != OK && !faults_are_certain)) continue;
    flags[i] = false;

    if (verdict.kind != streak.kind) {
      streak.add_to(summary);
      streak = {verdict.kind};
    }
    streak.count++;
    misrounded += verdict.is_misrounded;
    if (verdict.is_measured || verdict.kind != OK) {
      streak.witness = max(streak.witness, key_of(verdict.error, i));
    }
    if (verdict.is_measured) {
      atomicAdd(&summary.counts[HISTOGRAM + min(bucket_of(verdict.error), BUCKETS - 1)], 1);
    }
  }
  streak.add_to(summary);
  if (misrounded) atomicAdd(&summary.counts[MISROUNDED], misrounded);
  __syncwarp();
  for (int i = lane; i < COLUMNS; i += WARP) counts[blockIdx.x * COLUMNS + i] = summary.counts[i];
  if (lane < KINDS) witnesses[blockIdx.x * KINDS + lane] = summary.witnesses[lane];
}
