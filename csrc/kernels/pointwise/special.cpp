// The gamma, Bessel and normal families. All are computed in float64.
#include <numbers>

#include "kernels/pointwise/define.h"
#include "platform/math.h"

namespace penlight::kernels {
namespace {

using platform::log_gamma;
using std::numbers::pi;

// From here up, seven terms of Stirling's series fill a float64. Smaller arguments step up by the recurrence.
constexpr int kSeriesStart = 10;

// Its error near the roots at 1 and 2 is 1e-14, which is small enough for float32 only.
[[gnu::noinline]] Doubles rough_log_gamma(Doubles x) {
  Doubles product = x;
#pragma GCC unroll 16
  for (int step = 1; step < kSeriesStart; ++step) product *= x + double(step);
  const auto is_small = x < kSeriesStart;
  const Doubles far = is_small ? x + kSeriesStart : x, r = 1 / far;
  const Doubles series =
      r * polynomial(r * r, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188, -691. / 360360, 1. / 156);
  constexpr double kLogRootTwoPi = 0.9189385332046728;
  Doubles result =
      (far - 0.5) * log(far) - far + (kLogRootTwoPi + series) - log(is_small ? product : splat(1.));
  result = (x == 1) | (x == 2) ? Doubles{} : result;
  const auto is_odd = (x < 0) | (x == INFINITY);
  return any_lane((Ints)is_odd) ? (is_odd ? map_lanes(log_gamma, x) : result) : result;
}

// The digamma function for order 0, and its derivative for 1.
template <int kOrder>
[[gnu::noinline]] Doubles polygamma(Doubles x) {
  const Doubles y = x < 0 ? 1 - x : x;
  Doubles numerator{}, denominator = splat(1.);  // of the sum of the steps, which so takes one division
#pragma GCC unroll 16
  for (int step = 0; step < kSeriesStart; ++step) {
    const Doubles base = y + double(step), power = kOrder ? base * base : base;
    numerator = fma(numerator, power, denominator);
    denominator *= power;
  }
  const auto is_small = y < kSeriesStart;
  const Doubles steps = is_small ? numerator / denominator : Doubles{};
  const Doubles far = is_small ? y + kSeriesStart : y, r = 1 / far, s = r * r;
  Doubles result;
  if constexpr (kOrder == 0) {
    const Doubles series =
        polynomial(s, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
    result = x == 0 ? -1 / x : log(far) - fma(series, s, 0.5 * r) - steps;
  } else {
    const Doubles series = polynomial(s, 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6);
    result = r + s * fma(series, r, splat(0.5)) + steps;
  }
  if (!any_lane((Ints)(x < 0))) return result;
  const Doubles fraction = x - nearest_integer(x), sine = sin(pi * fraction);
  const Doubles reflected =
      kOrder ? pi * pi / (sine * sine) - result
             : (fraction == 0 ? constant<Doubles>(NAN) : result - pi * cos(pi * fraction) / sine);
  return x < 0 ? reflected : result;
}

// The modified Bessel function of the first kind, by its power series and then its asymptotic one. The
// options are the order, from 0 to 2, and whether to scale by exp(-|x|).
template <class T>
void modified_bessel(int64_t count, void* out, const void* const* in, const double* options) {
  constexpr bool kWide = std::is_same_v<T, double>;
  constexpr int kTerms = kWide ? 46 : 22;
  constexpr double kSwitch = kWide ? 25 : 12;
  const double order = options[0];
  const bool scaled = options[1] != 0;
  double rising[kTerms] = {order == 2 ? 0.5 : 1}, falling[kTerms] = {1};
  for (int k = 1; k < kTerms; ++k) {
    rising[k] = rising[k - 1] / (k * (k + order));
    falling[k] = falling[k - 1] * ((2 * k - 1) * (2 * k - 1) - 4 * order * order) / (8 * k);
  }
  const auto series = [](const double* terms, Doubles x) {
    const Doubles square = x * x;
    Doubles even{}, odd{};
    for (int k = kTerms - 2; k >= 0; k -= 2) {
      even = fma(even, square, splat(terms[k]));
      odd = fma(odd, square, splat(terms[k + 1]));
    }
    return fma(odd, x, even);
  };
  const auto formula = [&](Doubles x) __attribute__((noinline)) {
    const Doubles size = absolute(x), small = at_most(size, splat(kSwitch)), half = small / 2;
    Doubles result = series(rising, half * half) * (order == 0 ? splat(1.) : order == 1 ? half : half * half);
    if (scaled) result *= exp(-small);
    if (any_lane((Ints)(size >= kSwitch))) {
      const Doubles far = series(falling, 1 / size) / square_root(2 * pi * size);
      result = size >= kSwitch ? (scaled ? far : far * exp(size)) : result;
    }
    return order == 1 ? copy_sign(result, x) : result;
  };
  for_each_vector<T>(count, [&](auto at) {
    const Vec<T> x = at.load(static_cast<const T*>(in[0]));
    if constexpr (kWide) {
      at.store(static_cast<T*>(out), formula(x));
    } else {
      at.store(static_cast<T*>(out), in_doubles(formula, x));
    }
  });
}

template <bool kRough>
[[gnu::noinline]] Doubles complementary_error(Doubles x) {
  return erfc<kRough>(x);
}

[[gnu::noinline]] Doubles scaled_complementary_error(Doubles x) {
  const Doubles mirrored = scaled_erfc(absolute(x));
  return any_lane((Ints)(x < 0)) ? (x < 0 ? 2 * exp_of_square(x, 1) - mirrored : mirrored) : mirrored;
}

template <bool kRough>
[[gnu::noinline]] Doubles log_normal_cdf(Doubles x) {
  const Doubles scaled_tail = 0.5 * scaled_erfc<kRough>(absolute(x) * M_SQRT1_2);
  const Doubles tail = scaled_tail * exp_of_square(x, -0.5), rest = 1 - tail;
  // One logarithm serves both sides. On the right, what rounding `rest` lost is added to it.
  return log(x < 0 ? scaled_tail : rest) + (x < 0 ? -0.5 * x * x : (1 - rest - tail) / rest);
}

// Halley's method, from Winitzki's approximation, which is good to 2e-3. Each step triples the digits.
double inverse_erf(double x) {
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
[[gnu::noinline]] Doubles rough_inverse_erf(Doubles x) {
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

constexpr double kRoughReach = 1 - 0x1p-24;  // the last float32 under 1

[[gnu::noinline]] Doubles inverse_error(Doubles x) {
  const Doubles size = absolute(x), y = rough_inverse_erf(size), growth = exp(y * y);
  const Doubles excess =
      size < 0.8 ? erf(at_most(y, splat(0.99))) - size : (1 - size) - complementary_error<false>(y);
  const Doubles result = copy_sign(y - excess * growth / (2 * std::numbers::inv_sqrtpi), x);
  const auto is_far = size > kRoughReach;
  return any_lane((Ints)is_far) ? (is_far ? map_lanes(inverse_erf, x) : result) : result;
}

// Newton's method from formula 26.2.23 of Abramowitz and Stegun, which is good to 4.5e-4. In the tails it
// works on the logarithm of the probability.
template <int kSteps>
[[gnu::noinline]] Doubles normal_quantile(Doubles p) {
  constexpr double kRootHalfPi = 1.2533141373155003;
  const Doubles q = p < 0.5 ? p : 1 - p, log_q = log(q), t = square_root(-2 * log_q);
  Doubles z =
      t - polynomial(t, 2.515517, 0.802853, 0.010328) / polynomial(t, 1., 1.432788, 0.189269, 0.001308);
  for (int step = 0; step < kSteps; ++step) {
    const Doubles ratio = scaled_erfc(absolute(z) * M_SQRT1_2), half_square = 0.5 * z * z;
    const Doubles outer = (log(0.5 * ratio) - half_square - log_q) * ratio;
    const Doubles inner = (1 - 2 * q - erf(z * M_SQRT1_2)) * exp(half_square);
    z += kRootHalfPi * (q > 0.25 ? inner : outer);
  }
  z = q == 0 ? constant<Doubles>(INFINITY) : z;
  return p == 0.5 ? Doubles{} : (p < 0.5 ? -z : z);
}

Doubles rough_normal_quantile(Doubles p) {
  const Doubles x = 2 * p - 1, result = rough_inverse_erf(x) * M_SQRT2;
  const auto is_far = absolute(x) > kRoughReach;
  return any_lane((Ints)is_far) ? (is_far ? normal_quantile<2>(p) : result) : result;
}

// The power series of the incomplete gamma function, differentiated by the shape. Its terms cancel in the
// far right tail, and a large x needs many.
Doubles quantile_slope_by_series(Doubles shape, Doubles x, Doubles centred) {
  Doubles term = splat(1.), total{};
  for (; any_lane((Ints)(term > 0)); shape += 1) {
    const Doubles reciprocal = 1 / shape;
    term *= x * reciprocal, centred -= reciprocal;
    total -= term * centred;
    term = term > 1e-14 * absolute(total) ? term : Doubles{};
  }
  return total;
}

// `_gamma_quantile_slope` in _ops/random/rejection.py is the definition.
void gamma_quantile_slope(int64_t count, void* out, const void* const* in, const double*) {
  constexpr int kFirstNode = -17, kNodes = 43;
  constexpr double kStep = 1. / 6;
  double nodes[kNodes], weights[kNodes];
  for (int at = 0; at < kNodes; ++at) {
    const double t = kStep * (kFirstNode + at), decay = std::exp(-t);
    nodes[at] = std::exp(t - decay);
    weights[at] = nodes[at] * (1 + decay) * kStep;
  }
  const auto formula = [&](Doubles shape, Doubles log_x) __attribute__((noinline)) {
    const Doubles x = exp(log_x), centred = log_x - polygamma<0>(shape);
    const auto is_near = (shape >= 1) & (x < 100) & (x < shape + 8 * square_root(shape));
    const Doubles near = quantile_slope_by_series(shape, is_near ? x : Doubles{}, centred);
    if (!any_lane(~(Ints)is_near)) return near;
    const Doubles stride = (x > shape ? splat(1.) : splat(-1.)) / (absolute(x - shape) + square_root(shape));
    Doubles total{};
    for (int at = 0; at < kNodes; ++at) {
      const Doubles u = nodes[at] * stride;
      total += weights[at] * (centred + u) * exp(shape * u - x * expm1(u));
    }
    return is_near ? near : total * stride * x;
  };
  for_each_vector<double>(count, [&](auto at) {
    at.store(static_cast<double*>(out),
             formula(at.load(static_cast<const double*>(in[0])), at.load(static_cast<const double*>(in[1]))));
  });
}

template <Doubles (*kFormula)(Doubles)>
PointwiseLoop widened_loop() {
  const auto widened = [](Floats x) { return in_doubles(kFormula, x); };
  return loop_for<true, float, decltype(widened), 1, 0>();
}

template <Doubles (*kForFloat32)(Doubles), Doubles (*kForFloat64)(Doubles) = kForFloat32>
void define_special(std::string_view name) {
  const auto formula = [](Doubles x) { return kForFloat64(x); };
  add_pointwise({name, Promote::Float, 1, 0, widened_loop<kForFloat32>(),
                 loop_for<true, double, decltype(formula), 1, 0>()});
}

[[gnu::constructor]] void define_special_functions() {
  const auto exact_log_gamma = [](double x) { return log_gamma(x); };
  add_pointwise({"lgamma", Promote::Float, 1, 0, widened_loop<rough_log_gamma>(),
                 run_by_element<double, decltype(exact_log_gamma), 1>});
  define_special<polygamma<0>>("digamma");
  define_special<polygamma<1>>("trigamma");
  add_pointwise({"modified Bessel", Promote::Float, 1, 2, modified_bessel<float>, modified_bessel<double>});
  add_pointwise({"gamma quantile slope", Promote::Float, 2, 0, nullptr, gamma_quantile_slope});
  define_special<complementary_error<true>, complementary_error<false>>("erfc");
  define_special<scaled_complementary_error>("erfcx");
  define_special<log_normal_cdf<true>, log_normal_cdf<false>>("log_ndtr");
  define_special<rough_inverse_erf, inverse_error>("erfinv");
  define_special<rough_normal_quantile, normal_quantile<3>>("ndtri");
}

}  // namespace
}  // namespace penlight::kernels
