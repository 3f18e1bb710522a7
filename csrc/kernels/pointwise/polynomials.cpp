// The classical orthogonal polynomials. _ops/pointwise/polynomials.py is the definition.
#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

// `Step` gives the polynomial of degree k + 1 from (x, k, that of degree k, that of degree k - 1).
template <class Step>
[[gnu::noinline]] Doubles by_recurrence(Doubles x, Doubles n) {
  Doubles previous{}, current = splat(1.), result = n > -1 ? current : Doubles{};
  for (double k = 0; any_lane((Ints)((result == result ? n : Doubles{}) >= k + 1)); ++k) {
    previous = std::exchange(current, Step{}(x, k, current, previous));
    result = n >= k + 1 ? current : result;
  }
  return result;
}

template <class Step>
void define_polynomial(std::string_view name, Step) {
  define<kReals, 2>(name, Promote::Float, []<class V>(V x, V n) {
    if constexpr (std::is_same_v<V, Floats>) {
      return in_doubles(by_recurrence<Step>, x, n);
    } else {
      return by_recurrence<Step>(x, n);
    }
  });
}

template <int kSlope, int kOffset>
void define_chebyshev(std::string_view name, std::string_view shifted_name) {
  const auto step = [](Doubles x, double k, Doubles p, Doubles q) {
    return k > 0 ? 2 * x * p - q : kSlope * x + kOffset;
  };
  using Step = decltype(step);
  define_polynomial(name, step);
  define_polynomial(shifted_name,
                    [](Doubles x, double k, Doubles p, Doubles q) { return Step{}(2 * x - 1, k, p, q); });
}

[[gnu::constructor]] void define_polynomials() {
  define_chebyshev<1, 0>("chebyshev_polynomial_t", "shifted_chebyshev_polynomial_t");
  define_chebyshev<2, 0>("chebyshev_polynomial_u", "shifted_chebyshev_polynomial_u");
  define_chebyshev<2, -1>("chebyshev_polynomial_v", "shifted_chebyshev_polynomial_v");
  define_chebyshev<2, 1>("chebyshev_polynomial_w", "shifted_chebyshev_polynomial_w");
  define_polynomial("hermite_polynomial_h",
                    [](Doubles x, double k, Doubles p, Doubles q) { return 2 * (x * p - k * q); });
  define_polynomial("hermite_polynomial_he",
                    [](Doubles x, double k, Doubles p, Doubles q) { return x * p - k * q; });
  define_polynomial("laguerre_polynomial_l", [](Doubles x, double k, Doubles p, Doubles q) {
    return ((2 * k + 1 - x) * p - k * q) / (k + 1);
  });
  define_polynomial("legendre_polynomial_p", [](Doubles x, double k, Doubles p, Doubles q) {
    return ((2 * k + 1) * x * p - k * q) / (k + 1);
  });
}

}  // namespace
}  // namespace penlight::kernels
