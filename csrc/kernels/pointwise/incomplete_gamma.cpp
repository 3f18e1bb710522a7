// The shares of a gamma distribution of shape `a` below and above `x`. The one that can be tiny is computed,
// and the other is its complement.
#include <numbers>

#include "kernels/pointwise/define.h"
#include "platform/math.h"

namespace penlight::kernels {
namespace {

using platform::log_gamma;

// From here on a quadrature is used, whose cost does not grow with the shape.
constexpr double kLargeShape = 30;

// exp(u) - 1 - u, which that formula would lose near zero.
[[gnu::noinline]] Doubles excess(Doubles u) {
  return absolute(u) < M_LN2 / 2 ? u * u * math_detail::exp_remainder(u) : exp(u) - 1 - u;
}

// The share on the side of `x` that lies away from `a`, as an integral over u = log(t / x). The nodes
// exp(s - exp(-s)) make the terms vanish doubly exponentially at both ends.
double tail_by_quadrature(double a, double x, bool rough) {
  const double gap = (x - a) / a, r = 1 / a, s = r * r;
  const double stirling = r * (1. / 12 - s * (1. / 360 - s * (1. / 1260 - s / 1680)));
  const double distance = excess(splat(gap > -0.5 ? std::log1p(gap) : std::log(x / a)))[0];
  const double density = std::exp(-a * distance - stirling) * std::sqrt(a / (2 * std::numbers::pi));
  if (!(density > 0)) return 0;
  const double width = 1 / (std::abs(x - a) + std::sqrt(a)), stride = x > a ? width : -width;
  constexpr double kFirst = -3.6, kSpan = 7.6;
  const int nodes = rough ? 48 : 96;
  const double step = kSpan / nodes;
  Doubles total{};
  for (int first = 0; first < nodes; first += kLanes<double>) {
    const Doubles place = kFirst + step * __builtin_convertvector(lane_indices<double>() + first, Doubles);
    const Doubles decay = exp(-place), log_node = place - decay, u = exp(log_node) * stride;
    total += (1 + decay) * exp(log_node + (a - x) * u - x * excess(u));
  }
  return density * width * step * sum_lanes(total);
}

double below_by_series(double a, double x, double tolerance) {
  double term = 1, total = 1;
  for (double n = a + 1; term > tolerance * total; ++n) total += term *= x / n;
  return total * std::exp(a * std::log(x) - x - log_gamma(a + 1));
}

// log_gamma(1 + a). That sum would round a small `a` away, and some C libraries lose digits near the root.
double log_gamma_after_one(double a) {
  if (a > 0.01) return log_gamma(1 + a) - (a - ((1 + a) - 1)) * std::numbers::egamma;
  constexpr double kZeta[] = {std::numbers::egamma, 1.6449340668482264, 1.2020569031595942,
                              1.0823232337111381,   1.03692775514337,   1.0173430619844492,
                              1.008349277381923,    1.0040773561979444};
  double total = 0;
  for (int n = std::ssize(kZeta); n > 0; --n) total = (total + kZeta[n - 1] / n) * -a;
  return total;
}

// For a small shape, nearly all lies below a small `x`.
double above_by_series(double a, double x, double tolerance) {
  const double exponent = a * std::log(x) - log_gamma_after_one(a);
  double term = 1, total = 0;
  for (double n = 1; std::abs(term) > tolerance; ++n) total += (term *= -x / n) / (a + n);
  return -std::expm1(exponent) - std::exp(exponent) * a * total;
}

// Legendre's continued fraction, from its far end, as a ratio so that no step divides.
double above_by_fraction(double a, double x, bool rough) {
  const double density = std::exp(a * std::log(x) - x - log_gamma(a));
  if (density == 0) return 0;
  double n = std::ceil(rough ? 5 + 30 / x + a / 3 : 9 + 100 / x + a / 2), top = x + 2 * n + 1 - a, bottom = 1;
  for (; n > 0; --n) bottom = std::exchange(top, (x + 2 * n - 1 - a) * top - n * (n - a) * bottom);
  return density * (bottom / top);
}

[[gnu::noinline]] double share(double a, double x, bool above, bool rough) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == INFINITY))) return NAN;
  if (x == 0 || a == INFINITY) return above;
  if (a == 0 || x == INFINITY) return !above;
  const auto given = [&](bool is_above, double value) { return is_above == above ? value : 1 - value; };
  const double tolerance = rough ? 1e-10 : 1e-17;
  if (a >= kLargeShape) return given(x > a, tail_by_quadrature(a, x, rough));
  if (x > a + 2) return given(true, above_by_fraction(a, x, rough));
  return above && a < 0.5 ? above_by_series(a, x, tolerance) : given(false, below_by_series(a, x, tolerance));
}

template <bool kAbove>
void define_share(std::string_view name) {
  const auto formula = []<class T>(T a, T x) -> T { return share(a, x, kAbove, std::is_same_v<T, float>); };
  add_pointwise({name, Promote::Common, 2, 0, run_by_element<float, decltype(formula), 2>,
                 run_by_element<double, decltype(formula), 2>});
}

[[gnu::constructor]] void define_incomplete_gamma() {
  define_share<false>("igamma");
  define_share<true>("igammac");
}

}  // namespace
}  // namespace penlight::kernels
