// Elementary functions on vectors. A lane's result depends on that lane alone. They are within 2.5 units in
// the last place unless a comment says otherwise: by minimax polynomials in float32, and by series or
// interpolants in float64.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/simd.h"

namespace penlight::kernels {

// `value` in every lane. A bare double would not mix with a vector of floats.
template <class V>
PENLIGHT_INLINE V constant(double value) {
  return splat(static_cast<ElementOf<V>>(value));
}

// c0 + c1 x + c2 x^2 + ...
template <class V, class... Rest>
PENLIGHT_INLINE V polynomial(V x, ElementOf<V> c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return fma(polynomial(x, rest...), x, splat(c0));
  }
}

template <class V>
PENLIGHT_INLINE V absolute(V x) {
  using Bits = decltype(x < x);
  return (V)((Bits)x & ~(Bits)splat(ElementOf<V>{-0.0}));
}

// Whether a comparison held in any lane.
PENLIGHT_INLINE bool any_lane(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask) != 0;
#elif defined(__x86_64__)
  return _mm_movemask_ps((__m128)mask) != 0;
#else
  return vmaxvq_u32((uint32x4_t)mask) != 0;
#endif
}

template <class Function, class V, class... Others>
PENLIGHT_INLINE V map_lanes(const Function& function, V x, Others... others) {
  for (int lane = 0; lane < kLanesOf<V>; ++lane) x[lane] = function(x[lane], others[lane]...);
  return x;
}

namespace math_detail {

using Longs = Vec<int64_t>;

template <class V>
constexpr ElementOf<V> by_type(float narrow, double wide) {
  return std::is_same_v<V, Floats> ? narrow : wide;
}

// The high part is short enough that its product with any exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 1.42860682e-6f;
// Adding this rounds a small number to an integer, which then stands in the low bits of the sum.
constexpr float kRounder = 0x1.8p23f;
constexpr double kWideLn2High = 0x1.62e42feep-1, kWideLn2Low = 0x1.a39ef35793c76p-33, kWideRounder = 0x1.8p52;

// These pass a NaN in `x` on.
PENLIGHT_INLINE Floats at_most(Floats x, float limit) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(-1, splat(limit), x);
#elif defined(__AVX2__)
  return _mm256_min_ps(splat(limit), x);
#else
  return limit < x ? splat(limit) : x;
#endif
}
PENLIGHT_INLINE Floats at_least(Floats x, float limit) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(-1, splat(limit), x);
#elif defined(__AVX2__)
  return _mm256_max_ps(splat(limit), x);
#else
  return limit > x ? splat(limit) : x;
#endif
}

PENLIGHT_INLINE Doubles at_most(Doubles x, double limit) { return limit < x ? splat(limit) : x; }
PENLIGHT_INLINE Doubles at_least(Doubles x, double limit) { return limit > x ? splat(limit) : x; }

template <class V>
PENLIGHT_INLINE V with_sign_of(V magnitude, V x) {
  using Bits = decltype(x < x);
  return (V)((Bits)magnitude | ((Bits)x & (Bits)constant<V>(-0.0)));
}

// 2^n for -126 <= n <= 127, and zero for -127, given n + kRounder.
PENLIGHT_INLINE Floats power_of_two(Floats rounded) { return (Floats)(((Ints)rounded << 23) + (127 << 23)); }
PENLIGHT_INLINE Doubles power_of_two(Doubles rounded) { return (Doubles)(((Longs)rounded + 1023) << 52); }

// x = n ln 2 + r, with |r| <= ln 2 / 2.
template <class V>
struct Split {
  V rounded, n, r;
};
template <class V>
PENLIGHT_INLINE Split<V> split_by_ln2(V x) {
  const V rounder = splat(by_type<V>(kRounder, kWideRounder));
  const V rounded = fma(x, constant<V>(std::numbers::log2e), rounder), n = rounded - rounder;
  const V high = splat(by_type<V>(kLn2High, kWideLn2High)), low = splat(by_type<V>(kLn2Low, kWideLn2Low));
  return {rounded, n, fma(n, -low, fma(n, -high, x))};
}

// (e^r - 1 - r) / r^2
PENLIGHT_INLINE Floats exp_remainder(Floats r) {
  return polynomial(r, 0.49999997f, 0.16666545f, 0.041667435f, 0.008366447f, 0.0013870872f);
}
PENLIGHT_INLINE Doubles exp_remainder(Doubles r) {
  return polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                    1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
}
PENLIGHT_INLINE Floats exp_near_zero(Floats r) {
  return fma(fma(exp_remainder(r), r, splat(1.f)), r, splat(1.f));
}
template <class V>
PENLIGHT_INLINE V expm1_near_zero(V r) {
  return fma(exp_remainder(r), r * r, r);
}

// 2^x for -126 <= x <= 127.
PENLIGHT_INLINE Floats exp2_in_range(Floats x) {
  const Floats rounded = x + kRounder;
  const Floats r = x - (rounded - kRounder);
  return polynomial(r, 1.f, 0.6931472f, 0.24022648f, 0.055503596f, 0.009618499f, 0.001339097f,
                    0.0001532931f) *
         power_of_two(rounded);
}

// log(x 2^shift) + extra, for a positive normal x and a small extra.
PENLIGHT_INLINE Floats log_of_normal(Floats x, Floats shift, Floats extra) {
  constexpr int32_t kRootHalf = 0x3f3504f3;
  const Ints exponent = ((Ints)x - kRootHalf) >> 23;
  const Floats f = (Floats)((Ints)x - (exponent << 23)) - 1.f;
  const Floats n = __builtin_convertvector(exponent, Floats) + shift;
  const Floats remainder = polynomial(f, -0.4999999f, 0.33333948f, -0.25001785f, 0.19962157f, -0.1657003f,
                                      0.14916763f, -0.14309868f, 0.087405376f);
  return fma(n, splat(kLn2High), f + fma(remainder, f * f, fma(n, splat(kLn2Low), extra)));
}

// With s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
PENLIGHT_INLINE Doubles log_of_normal(Doubles x, Doubles shift, Doubles extra) {
  constexpr int64_t kRootHalf = 0x3fe6a09e667f3bcd;
  const Longs exponent = ((Longs)x - kRootHalf) >> 52;
  const Doubles f = (Doubles)((Longs)x - (exponent << 52)) - 1;
  const Doubles n = (Doubles)((Longs)splat(kWideRounder) + exponent) - kWideRounder + shift;
  const Doubles s = f / (2 + f), square = s * s;
  const Doubles series = polynomial(square, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15,
                                    2. / 17, 2. / 19, 2. / 21);
  const Doubles small = fma(s, fma(series, square, -f), fma(n, splat(kWideLn2Low), extra));
  return fma(n, splat(kWideLn2High), f + small);
}

// `result` where `x` is positive and finite, and what the logarithm of `x` is elsewhere.
template <class V>
PENLIGHT_INLINE V with_log_limits(V result, V x) {
  const V limit = x == 0 ? constant<V>(-INFINITY) : constant<V>(NAN);
  return x > 0 ? (x == INFINITY ? x : result) : limit;
}

// Past this, three floats no longer hold enough of pi, and libm takes over.
constexpr float kLargeAngle = 65536.f;

// sin(x - turns pi), negated where the low bit of `parity` is set.
PENLIGHT_INLINE Floats sin_after_turns(Floats x, Floats turns, Floats parity) {
#if defined(__FMA__) || defined(__aarch64__)
  Floats r = fma(turns, splat(-0x1.921fb6p+1f), x);
  r = fma(turns, splat(0x1.ee59dap-49f), fma(turns, splat(0x1.777a5cp-24f), r));
#else
  using Wide = Vec<double, kLanes<float>>;
  const Wide wide = __builtin_convertvector(turns, Wide);
  Floats r = __builtin_convertvector(
      __builtin_convertvector(x, Wide) - wide * 0x1.921fb6p+1 + wide * 0x1.777a5cf72cecep-24, Floats);
#endif
  r = (Floats)((Ints)r ^ ((Ints)parity << 31));
  const Floats square = r * r;
  return fma(polynomial(square, -0.16666658f, 0.00833303f, -0.00019806842f, 2.5994661e-06f) * square, r, r);
}

[[gnu::noinline, gnu::cold]] inline Floats with_large_angles(Floats result, Floats x,
                                                             float (*function)(float)) {
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    if (std::fabs(x[lane]) > kLargeAngle) result[lane] = function(x[lane]);
  }
  return result;
}

}  // namespace math_detail

PENLIGHT_INLINE Floats exp(Floats x) {
  using namespace math_detail;
  // Lanes that round to zero skip the scaling, because a product that underflows is slow.
  constexpr float kVanishes = -104.f, kOverflows = 89.f;
  const auto [rounded, n, r] = split_by_ln2(at_most(at_least(x, kVanishes), kOverflows));
#if defined(__AVX512F__)
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(kVanishes), _CMP_NLE_UQ), exp_near_zero(r), n);
#else
  // 2^n itself may be out of range, so half of it goes straight into the exponent field.
  const Ints half = (Ints)rounded >> 1 << 23;
  const Floats rest = (Floats)((Ints)power_of_two(rounded) - half);
  const Floats partial = exp_near_zero(r) * (Floats)(half + (127 << 23));
  return partial * (x <= kVanishes ? Floats{} : rest);
#endif
}

PENLIGHT_INLINE Doubles exp(Doubles x) {
  using namespace math_detail;
  constexpr double kVanishes = -746, kOverflows = 710;
  const auto [rounded, n, r] = split_by_ln2(at_most(at_least(x, kVanishes), kOverflows));
  const Doubles half = n * 0.5 + kWideRounder, rest = power_of_two(rounded - (half - kWideRounder));
  const Doubles linear = 1 + r, lost = 1 - linear + r;  // so that only the last addition rounds much
  return (linear + fma(exp_remainder(r), r * r, lost)) * power_of_two(half) *
         (x <= kVanishes ? Doubles{} : rest);
}

// A cheaper exp for x <= 0, as softmax needs. Results under 2e-38 become zero, so none is subnormal.
PENLIGHT_INLINE Floats exp_nonpositive(Floats x) {
  using namespace math_detail;
  constexpr float kVanishes = -86.9f;
#if defined(__AVX512F__)
  const Split split = split_by_ln2(x);
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(kVanishes), _CMP_NLE_UQ), exp_near_zero(split.r),
                                split.n);
#else
  const Split split = split_by_ln2(at_least(x, kVanishes));
  return x <= kVanishes ? Floats{} : exp_near_zero(split.r) * power_of_two(split.rounded);
#endif
}

PENLIGHT_INLINE Doubles exp_nonpositive(Doubles x) { return exp(x); }

template <class V>
PENLIGHT_INLINE V expm1(V x) {
  using namespace math_detail;
  const Split split = split_by_ln2(at_most(at_least(x, by_type<V>(-20, -40)), by_type<V>(89, 710)));
  // The largest results need a power of two that is out of range, so positive arguments work at half scale.
  const V scale = power_of_two(x > 1 ? split.rounded - 1 : split.rounded);
  const V result = fma(scale, expm1_near_zero(split.r), scale - (x > 1 ? constant<V>(0.5) : constant<V>(1)));
  return x > 1 ? result + result : (x == 0 ? x : result);
}

template <class V>
PENLIGHT_INLINE V log(V x) {
  using namespace math_detail;
  const auto subnormal = x < std::numeric_limits<ElementOf<V>>::min();
  const V normal = subnormal ? x * 0x1p52f : x;
  return with_log_limits(log_of_normal(normal, subnormal ? constant<V>(-52) : V{}, constant<V>(-0.0)), x);
}

template <class V>
PENLIGHT_INLINE V log1p(V x) {
  using namespace math_detail;
  const V sum = x + 1;
  const V lost = (x - (sum - 1)) / sum;  // what rounding the sum cost, to first order
  return x == 0 ? x : with_log_limits(log_of_normal(sum, constant<V>(-0.0), lost), sum);
}

template <class V>
PENLIGHT_INLINE V tanh(V x) {
  using namespace math_detail;
  const V magnitude = at_most(absolute(x), by_type<V>(10, 20));
  const Split split = split_by_ln2(magnitude + magnitude);
  const V scale = power_of_two(split.rounded);
  const V grown = fma(scale, expm1_near_zero(split.r), scale - 1);
  return with_sign_of(grown / (grown + 2), x);
}

template <class V>
PENLIGHT_INLINE V sigmoid(V x) {
  const V small = exp(-absolute(x));
  return (x < 0 ? small : constant<V>(1)) / (small + 1);
}

PENLIGHT_INLINE Floats erf(Floats x) {
  using namespace math_detail;
  const Floats magnitude = at_most(absolute(x), 4.f);
  const Floats inner = fma(polynomial(magnitude * magnitude, 0.12837917f, -0.37612626f, 0.11283579f,
                                      -0.026853347f, 0.005187162f, -0.0007997853f, 7.806903e-05f),
                           magnitude, magnitude);
  const Floats log2_erfc = polynomial(magnitude - 1.f, -2.6684172f, -3.8071847f, -1.2168081f, -0.05824465f,
                                      0.011879297f, -0.0012146845f);
  return with_sign_of(magnitude < 1.f ? inner : 1.f - exp2_in_range(log2_erfc), x);
}

// (1 + erf(x / sqrt 2)) / 2, to an absolute error of 1.2e-7. It is exactly zero below -6.
PENLIGHT_INLINE Floats normal_cdf(Floats x) {
  using namespace math_detail;
  constexpr float kVanishes = 6.f;
  const Floats tail = exp2_in_range(polynomial(at_most(absolute(x), kVanishes), -1.f, -1.1511099f,
                                               -0.45915484f, -0.052688427f, 0.007374458f, -0.00039246038f,
                                               -7.639577e-05f, 1.6057567e-05f, -9.1491387e-07f));
  return x < -kVanishes ? Floats{} : (x < 0.f ? tail : 1.f - tail);
}

PENLIGHT_INLINE Floats sin(Floats x) {
  using namespace math_detail;
  const Floats magnitude = absolute(x);
  const Floats rounded = fma(magnitude, splat(0.318309886f), splat(kRounder));
  const Floats result =
      (Floats)((Ints)sin_after_turns(magnitude, rounded - kRounder, rounded) ^ ((Ints)x & INT32_MIN));
  return any_lane(magnitude > kLargeAngle) ? with_large_angles(result, x, sinf) : result;
}

PENLIGHT_INLINE Floats cos(Floats x) {
  using namespace math_detail;
  const Floats magnitude = absolute(x);
  const Floats rounded = fma(magnitude, splat(0.318309886f), splat(0.5f)) + kRounder;
  const Floats result = sin_after_turns(magnitude, rounded - kRounder - 0.5f, rounded);
  return any_lane(magnitude > kLargeAngle) ? with_large_angles(result, x, cosf) : result;
}

// exp(x^2) erfc(x) for x >= 0, by a Chebyshev interpolant of its product with 1 + 2x. The rough one is good
// to 1e-8.
template <bool kRough = false>
PENLIGHT_INLINE Doubles scaled_erfc(Doubles x) {
  const Doubles bounded = math_detail::at_most(x, 1e300), t = (bounded - 4) / (bounded + 4);
  const Doubles product =
      kRough
          ? polynomial(t, 1.2329951186255526, -0.13962108431457343, 0.015379683653270457, 0.06809613205416176,
                       -0.10103995084812757, 0.09374044379277174, -0.06632325953594628, 0.037139916895707926,
                       -0.016222274556440326, 0.005082809154341805, -0.0007163394718890914,
                       -0.0002486322974476492, 0.00011660799658166694)
          : polynomial(t, 1.2329951186255526, -0.13962111684056228, 0.015379652102619974, 0.06809705425466839,
                       -0.10103906603631811, 0.09373283499911264, -0.06633036581186058, 0.037167515526338006,
                       -0.01619773406293477, 0.005031970069102256, -0.0007577732435942576,
                       -0.0001992571524726518, 0.00015062142608651945, -2.4397731143023292e-05,
                       -1.1221135665965907e-05, 5.70657829924074e-06, 2.9173425573089733e-07,
                       -8.210647933297337e-07, 7.771943241086912e-08, 1.0631817593818149e-07,
                       -2.0725802488181963e-08, -1.2338731403798444e-08, 3.2323973445082033e-09,
                       9.297625263709659e-10, -2.764120233734578e-10);
  return x == 0 ? splat(1.) : 0.5 * product / (x + 0.5);
}

// exp(scale x^2), for a scale that is a power of two. The square is split so that its rounding costs nothing.
PENLIGHT_INLINE Doubles exp_of_square(Doubles x, double scale) {
  const Doubles size = math_detail::at_most(absolute(x), 40.);
  const Doubles high = (Doubles)((math_detail::Longs)size & -(int64_t{1} << 27));
  const Doubles rest = (size - high) * (size + high) * scale;
  return exp(high * high * scale) * polynomial(rest, 1., 1., 1. / 2, 1. / 6);
}

// Within 6 units in the last place, as is normal_cdf().
template <bool kRough = false>
PENLIGHT_INLINE Doubles erfc(Doubles x) {
  const Doubles tail = scaled_erfc<kRough>(absolute(x)) * exp_of_square(x, -1);
  return x < 0 ? 2 - tail : tail;
}

PENLIGHT_INLINE Doubles erf(Doubles x) {
  const Doubles size = absolute(x);
  const Doubles inner = fma(
      polynomial(size * size, 0.1283791670955126, -0.3761263890318375, 0.11283791670954879,
                 -0.026866170645076792, 0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271,
                 -1.4925595266831182e-05, 1.6461000484121368e-06, -1.6350312701054695e-07,
                 1.4659775274047436e-08, -1.1372848856791674e-09, 5.957176147748911e-11),
      size, size);
  // A weighted fit, whose exponential is within 4e-17 of erfc. Its odd and even terms are summed side by
  // side.
  const Doubles t = math_detail::at_most(size, 6.) - 1, s = t * t;
  const Doubles even = polynomial(s, -0.8431072563621584, 0.010033824556036328, 0.00023730024618703863,
                                  -2.7286171163884697e-05, -2.255947320622408e-06, 7.92671457070574e-09,
                                  3.2062997908840146e-09, 1.7459330995387142e-11);
  const Doubles odd = polynomial(s, -0.04156109796724412, -0.0019778972531053402, 2.6341159154058304e-05,
                                 9.79324308843138e-06, 2.9712784803633543e-07, -1.3866850578591235e-08,
                                 -3.636031854130413e-10);
  const Doubles log_erfc =
      fma(fma(fma(odd, t, even), t, splat(-2.6389675142347255)), t, splat(-1.8496055099332485));
  const auto [rounded, n, r] = math_detail::split_by_ln2(log_erfc);
  const Doubles scale = math_detail::power_of_two(rounded);
  const Doubles outer = fma(-scale, math_detail::expm1_near_zero(r), 1 - scale);
  return math_detail::with_sign_of(size >= 1 ? outer : inner, x);
}

PENLIGHT_INLINE Doubles normal_cdf(Doubles x) {
  const Doubles tail = 0.5 * scaled_erfc(absolute(x) * M_SQRT1_2) * exp_of_square(x, -0.5);
  return x < 0 ? tail : 1 - tail;
}

namespace math_detail {

// sin(x + quarters pi / 2), for x >= 0. Three doubles hold enough of pi only if products are not rounded.
template <int kQuarters>
PENLIGHT_INLINE Doubles shifted_sine(Doubles x) {
  const auto by_libm = [](double angle) { return kQuarters ? std::cos(angle) : std::sin(angle); };
  if (!kFusesMultiplyAdd) return map_lanes(by_libm, x);
  const Doubles rounded = fma(x, splat(M_2_PI), splat(kWideRounder)), n = rounded - kWideRounder;
  Doubles r = fma(n, splat(-0x1.921fb54442d18p+0), x);
  r = fma(n, splat(0x1.f1976b7ed8fbcp-110), fma(n, splat(-0x1.1a62633145c07p-54), r));
  const Doubles s = r * r;
  const Doubles sine = fma(polynomial(s, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800,
                                      1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000) *
                               s,
                           r, r);
  const Doubles cosine = polynomial(s, 1., -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800,
                                    1. / 479001600, -1. / 87178291200, 1. / 20922789888000);
  const Longs quadrant = (Longs)rounded + kQuarters;
  const Doubles result = (Doubles)((Longs)((quadrant & 1) != 0 ? cosine : sine) ^ ((quadrant & 2) << 62));
  const auto is_large = x > 1e9;
  return any_lane((Ints)is_large) ? (is_large ? map_lanes(by_libm, x) : result) : result;
}

}  // namespace math_detail

PENLIGHT_INLINE Doubles sin(Doubles x) {
  using namespace math_detail;
  return (Doubles)((Longs)shifted_sine<0>(absolute(x)) ^ ((Longs)x & INT64_MIN));
}

PENLIGHT_INLINE Doubles cos(Doubles x) { return math_detail::shifted_sine<1>(absolute(x)); }

}  // namespace penlight::kernels
