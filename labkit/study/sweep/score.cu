// Hold results in float32 or a narrower type against a reference in double.
//
// `screen` counts the results that are plainly fine, and flags the rest. `classify` settles those
// that double can decide, which leaves the near ties to the host. The rules are those of
// labkit.floats.judging, and the tests hold the two together. In both kernels a block is one warp,
// each thread takes `rounds` results (at most 255), and the block writes one row of totals.
//
// scorer.py defines T, PRECISION, MIN_EXPONENT, MAX_EXPONENT, ARITY, REFERENCE, the kinds and the
// bins' columns.

typedef unsigned long long Key;  // orders results by error, then by lower position

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;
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

__device__ Result result_at(unsigned i, const T* xs, const T* ys, const T* zs, const T* gots) {
  const float x = xs[i], y = ARITY > 1 ? ys[i] : T(), z = ARITY > 2 ? zs[i] : T(), got = gots[i];
  return {x, y, z, reference(x, y, z), got};
}

struct Screened {
  unsigned long long even_buckets, odd_buckets;  // of the first eight, in 16 bits each
  unsigned long long flagged;
  Key worst;
};

// Nearly all the time goes here, so the loop is short and keeps its totals in registers.
__global__ void screen(const T* xs, const T* ys, const T* zs, const T* gots, int rounds,
                       double budget, bool* flags, Screened* rows) {
  const unsigned fine_below = __double2hiint(fmin(budget, 3.0));  // where the eighth bucket ends
  unsigned long long histogram = 0;                               // a byte a bucket
  unsigned flagged = 0;
  Key worst = 0;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    const unsigned i = (blockIdx.x * rounds + round) * WARP + threadIdx.x;
    const auto [x, y, z, exact, got] = result_at(i, xs, ys, zs, gots);
    if (isnan(got) && isnan(exact)) continue;

    const double error = fabs(got - exact) * steps_per_unit(exact);
    const unsigned high = __double2hiint(error);
    const bool signs_agree = (__float_as_int(got) ^ __double2hiint(exact)) >= 0;
    const bool near_half = high - (HIGH_WORD_OF_HALF - 2) < 4;
    const bool near_overflow = fabsf(got) > float(LARGEST - 4 * LAST_STEP);
    if (high < fine_below && signs_agree && !near_half && !near_overflow) {
      histogram += 1ull << 8 * bucket_of(error);
      worst = max(worst, key_of(error, i));
    } else if (!(isinf(got) && signs_agree && fabs(exact) >= OUT_OF_RANGE)) {
      flags[i] = true;
      flagged++;
    }
  }

  const unsigned long long even_bytes = 0x00ff00ff00ff00ff;
  Screened row = {histogram & even_bytes, (histogram >> 8) & even_bytes, flagged, worst};
#pragma unroll 1
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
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
    const Verdict verdict = judge(result_at(i, xs, ys, zs, gots), budget);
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
