// Elementary functions on vectors. A lane's result depends on that lane alone. The float32 ones are minimax
// polynomials, within 2.5 units in the last place unless a comment says otherwise; the float64 ones call
// libm.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/simd.h"

namespace penlight::kernels {

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
PENLIGHT_INLINE Floats polynomial(Floats x, float c0, Rest... rest) {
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

template <class V, class Function>
PENLIGHT_INLINE V map_lanes(V x, const Function& function) {
  for (int lane = 0; lane < kLanesOf<V>; ++lane) x[lane] = function(x[lane]);
  return x;
}

namespace math_detail {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2E = 1.44269504f;
// The high part is short enough that its product with any exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 1.42860682e-6f;
// Adding this rounds a small number to an integer, which then stands in the low bits of the sum.
constexpr float kRounder = 0x1.8p23f;

// Both pass a NaN in `x` on.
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

PENLIGHT_INLINE Floats with_sign_of(Floats magnitude, Floats x) {
  return (Floats)((Ints)magnitude | ((Ints)x & INT32_MIN));
}

// 2^n for -126 <= n <= 127, and zero for -127, given n + kRounder.
PENLIGHT_INLINE Floats power_of_two(Floats rounded) { return (Floats)(((Ints)rounded << 23) + (127 << 23)); }

// x = n ln 2 + r, with |r| <= ln 2 / 2.
struct Split {
  Floats rounded, n, r;
};
PENLIGHT_INLINE Split split_by_ln2(Floats x) {
  const Floats rounded = fma(x, splat(kLog2E), splat(kRounder));
  const Floats n = rounded - kRounder;
  return {rounded, n, fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x))};
}

// (e^r - 1 - r) / r^2
PENLIGHT_INLINE Floats exp_remainder(Floats r) {
  return polynomial(r, 0.49999997f, 0.16666545f, 0.041667435f, 0.008366447f, 0.0013870872f);
}
PENLIGHT_INLINE Floats exp_near_zero(Floats r) {
  return fma(fma(exp_remainder(r), r, splat(1.f)), r, splat(1.f));
}
PENLIGHT_INLINE Floats expm1_near_zero(Floats r) { return fma(exp_remainder(r), r * r, r); }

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

// `result` where `x` is positive and finite, and what the logarithm of `x` is elsewhere.
PENLIGHT_INLINE Floats with_log_limits(Floats result, Floats x) {
  const Floats limit = x == 0.f ? splat(-kInfinity) : splat(std::numeric_limits<float>::quiet_NaN());
  return x > 0.f ? (x == kInfinity ? x : result) : limit;
}

// Past this, three floats no longer hold enough of pi, and libm takes over.
constexpr float kLargeAngle = 65536.f;

// sin(x - turns pi), negated where the low bit of `parity` is set.
PENLIGHT_INLINE Floats sin_after_turns(Floats x, Floats turns, Floats parity) {
#if defined(__FMA__) || defined(__aarch64__)
  Floats r = fma(turns, splat(-0x1.921fb6p+1f), x);
  r = fma(turns, splat(0x1.ee59dap-49f), fma(turns, splat(0x1.777a5cp-24f), r));
#else
  using Wide = Vec<double, kLanes<float> >;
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

PENLIGHT_INLINE Floats expm1(Floats x) {
  using namespace math_detail;
  const Split split = split_by_ln2(at_most(at_least(x, -20.f), 89.f));
  // The largest results need 2^128, so positive arguments work at half scale.
  const Floats scale = power_of_two(x > 1.f ? split.rounded - 1.f : split.rounded);
  const Floats result = fma(scale, expm1_near_zero(split.r), scale - (x > 1.f ? splat(0.5f) : splat(1.f)));
  return x > 1.f ? result + result : (x == 0.f ? x : result);
}

PENLIGHT_INLINE Floats log(Floats x) {
  using namespace math_detail;
  const auto subnormal = x < std::numeric_limits<float>::min();
  const Floats normal = subnormal ? x * 0x1p23f : x;
  return with_log_limits(log_of_normal(normal, subnormal ? splat(-23.f) : Floats{}, splat(-0.f)), x);
}

PENLIGHT_INLINE Floats log1p(Floats x) {
  using namespace math_detail;
  const Floats sum = x + 1.f;
  const Floats lost = (x - (sum - 1.f)) / sum;  // what rounding the sum cost, to first order
  return x == 0.f ? x : with_log_limits(log_of_normal(sum, splat(-0.f), lost), sum);
}

PENLIGHT_INLINE Floats tanh(Floats x) {
  using namespace math_detail;
  const Floats magnitude = at_most(absolute(x), 10.f);
  const Split split = split_by_ln2(magnitude + magnitude);
  const Floats scale = power_of_two(split.rounded);
  const Floats grown = fma(scale, expm1_near_zero(split.r), scale - 1.f);
  return with_sign_of(grown / (grown + 2.f), x);
}

PENLIGHT_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp(-absolute(x));
  return (x < 0.f ? small : splat(1.f)) / (small + 1.f);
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

#define PENLIGHT_BY_LANE(name, formula)                         \
  PENLIGHT_INLINE Doubles name(Doubles vector) {                \
    return map_lanes(vector, [](double x) { return formula; }); \
  }

PENLIGHT_BY_LANE(exp, std::exp(x))
PENLIGHT_BY_LANE(exp_nonpositive, std::exp(x))
PENLIGHT_BY_LANE(expm1, std::expm1(x))
PENLIGHT_BY_LANE(log, std::log(x))
PENLIGHT_BY_LANE(log1p, std::log1p(x))
PENLIGHT_BY_LANE(tanh, std::tanh(x))
PENLIGHT_BY_LANE(sigmoid, 1 / (1 + std::exp(-x)))
PENLIGHT_BY_LANE(erf, std::erf(x))
PENLIGHT_BY_LANE(normal_cdf, 0.5 * std::erfc(-x * M_SQRT1_2))
PENLIGHT_BY_LANE(sin, std::sin(x))
PENLIGHT_BY_LANE(cos, std::cos(x))

#undef PENLIGHT_BY_LANE

}  // namespace penlight::kernels
