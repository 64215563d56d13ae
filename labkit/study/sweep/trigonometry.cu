// sin, cos and tan of a float, in double. The library's reduce any double, by a loop over a table
// that is slow on the CPU. A float has few enough bits for three exact products to do.
//
// scorer.py defines QUARTER_TURNS: for each exponent of a float's last place from LEAST_EXPONENT up,
// 2^exponent * 2/pi modulo 4, in pieces of 29, 29 and 53 bits.

// 1 - s/(n+1)(n+2) + s^2/(n+1)...(n+4) - ..., which up to s = (pi/4)^2 is exact to 2^-58.
template <int n> __device__ double taylor(double square) {
  if constexpr (n < 16) {
    return fma(square * (-1.0 / ((n + 1) * (n + 2))), taylor<n + 2>(square), 1.0);
  }
  return 1;
}

__device__ double2 sine_and_cosine(double x) {
  const int exponent = min((__double2hiint(x) >> 20 & 0x7ff) - 1023 - 23, 104);
  const double* piece = QUARTER_TURNS[max(exponent, LEAST_EXPONENT) - LEAST_EXPONENT];
  const double whole = x * __hiloint2double((1023 - max(exponent, LEAST_EXPONENT)) << 20, 0);
  const double quarters = rint(fma(whole, piece[1], whole * piece[0]));
  const double rest = fma(whole, piece[2], fma(whole, piece[1], fma(whole, piece[0], -quarters)));
  const bool is_small = exponent < LEAST_EXPONENT;
  const double angle = is_small ? x : rest * (M_PI / 2);
  const double sine = angle * taylor<1>(angle * angle), cosine = taylor<0>(angle * angle);
  const int quadrant = is_small ? 0 : int(quarters);
  const double2 turned = quadrant & 1 ? double2{cosine, -sine} : double2{sine, cosine};
  return quadrant & 2 ? double2{-turned.x, -turned.y} : turned;
}

#define sin(x) sine_and_cosine(x).x
#define cos(x) sine_and_cosine(x).y
#define tan(x) (sin(x) / cos(x))
