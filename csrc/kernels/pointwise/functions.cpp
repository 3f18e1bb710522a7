// Exponentials, logarithms, and the error function.
#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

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

// Good to 2e-10, for |x| <= 160.
PENLIGHT_INLINE Doubles rough_exp2(Doubles x) {
  using math_detail::kWideRounder;
  const Doubles rounded = x + kWideRounder;
  return polynomial(x - (rounded - kWideRounder), 1., 0.6931471805599453, 0.24022650922288757,
                    0.055504108839096185, 0.009618056678524637, 0.001333350238616277, 0.0001546144469856913,
                    1.5297323760701075e-05) *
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
  define<kReals, 1>("logit", Float, [](auto x) { return log(x / (1 - x)); });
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
  define<kReals, 1>("exp2", Float, []<class V>(V x) {
    if constexpr (std::is_same_v<V, Floats>) {
      const Floats bounded = math_detail::at_most(math_detail::at_least(x, -160.f), 160.f);
      return in_doubles([](Doubles wide) { return rough_exp2(wide); }, bounded);
    } else {
      return two_to_the(x);
    }
  });
  define_widened<1>(
      "log2", Float, [](Doubles x) { return log(x) * log2e; }, [](double x) { return std::log2(x); });
  define_widened<1>(
      "log10", Float, [](Doubles x) { return log(x) * log10e; }, [](double x) { return std::log10(x); });
}

}  // namespace
}  // namespace penlight::kernels
