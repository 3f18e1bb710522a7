// Exponentials, logarithms and special functions.
#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

// Halley's method, from Winitzki's approximation, which is good to 2e-3. Each step triples the digits.
double inverse_erf(double x, int steps) {
  using std::numbers::pi;
  const double size = std::abs(x);
  if (!(size < 1)) return size == 1 ? x * INFINITY : NAN;
  constexpr double kFit = 0.147;
  const double depth = -std::log1p(-size * size);
  const double offset = 2 / (pi * kFit) - depth / 2, scaled = depth / kFit;
  double y = std::sqrt(scaled / (std::sqrt(offset * offset + scaled) + offset));
  for (int step = 0; step < steps; ++step) {
    const double excess = size < 0.5 ? std::erf(y) - size : (1 - size) - std::erfc(y);
    const double newton = excess * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi);
    y -= newton / (1 + y * newton);
  }
  return std::copysign(y, x);
}

// std::lgamma writes the sign to a global variable, which threads would race on.
double log_gamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

[[gnu::constructor]] void define_functions() {
  using enum Promote;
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
  define_by_element<1>("exp2", Float, [](auto x) { return std::exp2(x); });
  define_by_element<1>("log2", Float, [](auto x) { return std::log2(x); });
  define_by_element<1>("log10", Float, [](auto x) { return std::log10(x); });
  define_by_element<1>("erfc", Float, [](auto x) { return std::erfc(x); });
  define_by_element<1>("erfinv", Float,
                       [](auto x) { return inverse_erf(x, sizeof x == sizeof(float) ? 2 : 3); });
  define_by_element<1>("lgamma", Float, [](auto x) { return log_gamma(x); });
}

}  // namespace
}  // namespace penlight::kernels
