// Exponentials, logarithms, and the error function and its inverse.
#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

// Halley's method, from Winitzki's approximation, which is good to 2e-3. Each step triples the digits.
double inverse_erf(double x) {
  using std::numbers::pi;
  const double size = std::abs(x);
  if (!(size < 1)) return size == 1 ? x * INFINITY : NAN;
  constexpr double kFit = 0.147;
  const double depth = -std::log1p(-size * size);
  const double offset = 2 / (pi * kFit) - depth / 2, scaled = depth / kFit;
  double y = std::sqrt(scaled / (std::sqrt(offset * offset + scaled) + offset));
  for (int step = 0; step < 3; ++step) {
    const double excess = size < 0.5 ? std::erf(y) - size : (1 - size) - std::erfc(y);
    const double newton = excess * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi);
    y -= newton / (1 + y * newton);
  }
  return std::copysign(y, x);
}

// Chebyshev interpolants of erfinv(x) / x in w = -log(1 - x^2), and from w = 4 on in its root. They are good
// to 1e-9 for every float32.
PENLIGHT_INLINE Doubles rough_inverse_erf(Doubles x) {
  const Doubles w = -log((1 - x) * (1 + x));
  Doubles ratio =
      polynomial(w - 2, 1.37721521151, 0.249768068923, -0.00196814354984, -0.0016921487341, 0.000215937845864,
                 7.58228096984e-06, -4.87458486829e-06, 3.16313611867e-07, 6.91616763682e-08,
                 -1.26315665783e-08, -2.99118007991e-10, 2.4011274477e-10, -1.21026313424e-11);
  if (any_lane((Ints)(w > 4))) {
    const Doubles tail =
        polynomial(square_root(w) - 3, 2.83297679873, 1.0016752767, 0.00944552176876, -0.00764380645217,
                   0.00568518792781, -0.003558775565, 0.00148368693625, -0.000149044727419,
                   -0.000282884038757, 0.000206085910321, -4.71265130315e-05, -2.40613759956e-05,
                   2.30526666201e-05, -4.6072477744e-06, -2.7825599318e-06, 1.27525709104e-06);
    ratio = w > 4 ? (w == INFINITY ? w : tail) : ratio;
  }
  return x * ratio;
}

// Exact for whole numbers. The whole part's power may be out of range, so it is applied in two halves.
template <class V>
PENLIGHT_INLINE V two_to_the(V x) {
  using namespace math_detail;
  const V rounder = splat(by_type<V>(kRounder, kWideRounder)), limit = splat(by_type<V>(160, 1100));
  const V bounded = x < -limit ? -limit : (x > limit ? limit : x);
  const V rounded = bounded + rounder, whole = rounded - rounder, half = whole * 0.5f + rounder;
  const V fraction = 1 + expm1_near_zero((bounded - whole) * constant<V>(std::numbers::ln2));
  return fraction * power_of_two(half) * (x < -limit ? V{} : power_of_two(rounded - (half - rounder)));
}

// Good to 3e-10 wherever the result is in float32's range.
PENLIGHT_INLINE Doubles rough_exp2(Doubles x) {
  using math_detail::kWideRounder;
  const Doubles bounded = at_most(at_least(x, splat(-160.)), splat(160.)), rounded = bounded + kWideRounder;
  const Doubles r = (bounded - (rounded - kWideRounder)) * std::numbers::ln2;
  return polynomial(r, 1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320) *
         math_detail::power_of_two(rounded);
}

[[gnu::constructor]] void define_functions() {
  using enum Promote;
  using std::numbers::log10e, std::numbers::log2e;
  define<kReals, 1>("exp", Float, [](auto x) { return exp(x); });
  define<kReals, 1>("expm1", Float, [](auto x) { return expm1(x); });
  define<kReals, 1>("log", Float, [](auto x) { return log(x); });
  define<kReals, 1>("log1p", Float, [](auto x) { return log1p(x); });
  define<kReals, 2>("xlogy", Float,
                    []<class V>(V x, V y) { return x == 0 ? (y != y ? y : V{}) : x * log(y); });
  define<kReals, 1>("sigmoid", Float, [](auto x) { return sigmoid(x); });
  define<kReals, 2>("_sigmoid_backward", Common, [](auto grad, auto y) { return grad * ((1 - y) * y); });
  define<kReals, 1>("erf", Float, [](auto x) { return erf(x); });
  define<kReals, 2>("_erf_backward", Common, []<class V>(V grad, V x) {
    return grad * (constant<V>(2 * std::numbers::inv_sqrtpi) * exp(-x * x));
  });
  define<kReals, 2>("logaddexp", Common, []<class V>(V a, V b) {
    return maximum(a, b) +
           log1p(exp(a == b ? V{} : -absolute(a - b)));  // equal infinities have no difference
  });
  define<kReals, 2>("logaddexp2", Common, []<class V>(V a, V b) {
    return a == b ? a + 1 : fma(log1p(two_to_the(-absolute(a - b))), constant<V>(log2e), maximum(a, b));
  });
  define_widened<1>(
      "exp2", Float, [](Doubles x) { return rough_exp2(x); }, [](double x) { return std::exp2(x); });
  define_widened<1>(
      "log2", Float, [](Doubles x) { return log(x) * log2e; }, [](double x) { return std::log2(x); });
  define_widened<1>(
      "log10", Float, [](Doubles x) { return log(x) * log10e; }, [](double x) { return std::log10(x); });
  define_widened<1>(
      "erfinv", Float, [](Doubles x) { return rough_inverse_erf(x); },
      [](double x) { return inverse_erf(x); });
}

}  // namespace
}  // namespace penlight::kernels
