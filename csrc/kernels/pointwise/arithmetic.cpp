#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

template <class V>
PENLIGHT_INLINE V sign(V x) {
  return truth<V>(x > 0) - truth<V>(x < 0);
}

// A number with twice the digits of a float64, as a sum.
struct Twofold {
  Doubles high, low;
};

// For a sum, `a` must be zero or else the larger.
PENLIGHT_INLINE Twofold exact_sum(Doubles a, Doubles b) { return {a + b, a - (a + b) + b}; }
PENLIGHT_INLINE Twofold exact_product(Doubles a, Doubles b) { return {a * b, fma(a, b, -(a * b))}; }

// Of a positive normal number 2^n m. With s = (m - 1) / (m + 1), log m = 2s + 2s^3 / 3 + 2s^5 / 5 + ...
PENLIGHT_INLINE Twofold twofold_log(Doubles x) {
  using namespace math_detail;
  constexpr double kTwoThirds = 2. / 3, kRestOfTwoThirds = 0x1p-53 / 3;
  const Longs exponent = ((Longs)x - (Longs)splat(M_SQRT1_2)) >> 52;
  const Doubles f = (Doubles)((Longs)x - (exponent << 52)) - 1;
  const Doubles n = (Doubles)((Longs)splat(kWideRounder) + exponent) - kWideRounder;
  const Doubles r = 1 / (2 + f), s = f * r, s_low = fma(-s, f, f - 2 * s) * r;
  const Twofold square = exact_product(s, s), cube = exact_product(square.high, s);
  const Twofold third = exact_product(cube.high, splat(kTwoThirds));
  const Doubles series = polynomial(square.high, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17,
                                    2. / 19, 2. / 21, 2. / 23, 2. / 25);
  const Doubles rest = 2 * s_low * (1 + square.high * (1 + square.high)) + third.low +
                       kTwoThirds * (cube.low + square.low * s) + n * kWideLn2Low +
                       kRestOfTwoThirds * cube.high;
  const Twofold near = exact_sum(2 * s, third.high), whole = exact_sum(n * kWideLn2High, near.high);
  return exact_sum(whole.high, fma(cube.high * square.high, series, rest + near.low + whole.low));
}

// Only the last sum rounds noticeably, so a power that a float64 can hold is exact. libm is left with bases
// that are not positive and normal, and with results near the ends of the range.
[[gnu::noinline]] Doubles any_power(Doubles x, Doubles exponent) {
  using namespace math_detail;
  const auto by_libm = [](double base, double times) { return std::pow(base, times); };
  if (!kFusesMultiplyAdd) return map_lanes(by_libm, x, exponent);
  const Twofold log_x = twofold_log(x), y = exact_product(log_x.high, exponent);
  const Split<Doubles> split = split_by_ln2(y.high);
  const Doubles high = fma(split.n, splat(-kWideLn2High), y.high);
  const Twofold r = exact_sum(high, fma(split.n, splat(-kWideLn2Low), fma(log_x.low, exponent, y.low)));
  const Twofold first = exact_sum(splat(1.), r.high);
  Doubles result =
      first.high + fma(r.high * r.high, exp_remainder(r.high), fma(r.low, first.high, first.low));
  result *= power_of_two(split.rounded);
  const auto is_left =
      ~((x >= std::numeric_limits<double>::min()) & (x < INFINITY) & (absolute(y.high) < 700));
  if (!any_lane((Ints)is_left)) return result;
  for (int lane = 0; lane < kLanes<double>; ++lane) {
    if (is_left[lane]) result[lane] = by_libm(x[lane], exponent[lane]);
  }
  return result;
}

// libm is left with negative bases, and with the cases such as 0^0 that the logarithm turns into NaN.
[[gnu::noinline]] Floats any_power(Floats x, Floats exponent) {
  Floats result = in_doubles([](Doubles base, Doubles times) { return exp(times * log(base)); }, x, exponent);
  const Ints is_left = (result != result) | ((Ints)x < 0);
  if (!any_lane(is_left)) return result;
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    if (is_left[lane]) result[lane] = std::pow(x[lane], exponent[lane]);
  }
  return result;
}

// The usual exponents, and those of their derivatives, need no logarithm.
template <class V>
PENLIGHT_INLINE V power(V x, ElementOf<V> exponent) {
  const auto size = std::abs(exponent);
  V grown;
  if (size == 2) {
    grown = x * x;
  } else if (size == 1) {
    grown = x;
  } else if (exponent == 3) {
    grown = x * x * x;
  } else if (size == 0.5f) {
    grown = square_root(x);
  } else if (size == 1.5f) {
    grown = x == -INFINITY ? -x : x * square_root(x);
  } else {
    return any_power(x, splat(exponent));
  }
  return exponent < 0 ? 1 / grown : grown;
}

[[gnu::constructor]] void define_arithmetic() {
  using enum Promote;
  define<kNumbers, 2, 1>("add", Common, [](auto a, auto b, auto alpha) { return fma(b, alpha, a); });
  define<kNumbers, 2, 1>("sub", Common, [](auto a, auto b, auto alpha) { return fma(b, -alpha, a); });
  define<kAllTypes, 2>("mul", Common, [](auto a, auto b) { return a * b; });
  define<kReals, 2>("true_divide", Float, [](auto a, auto b) { return a / b; });
  define<kNumbers, 1>("neg", Common, [](auto x) { return -x; });
  define<kReals, 3>("_divisor_backward", Common,
                    [](auto grad, auto a, auto b) { return -grad * (a / b / b); });
  define<kReals, 3, 1>("addcmul", Common,
                       [](auto x, auto a, auto b, auto value) { return fma(value * a, b, x); });
  define<kReals, 3, 1>("addcdiv", Common,
                       [](auto x, auto a, auto b, auto value) { return x + value * a / b; });
  define<kReals, 3>("_lerp", Common, [](auto start, auto end, auto weight) {
    const auto near_start = absolute(weight) < 0.5f;
    return fma(near_start ? weight : weight - 1, end - start, near_start ? start : end);
  });
}

// The steps that casts and BatchNorm add to a chain.
[[gnu::constructor]] void define_steps() {
  define<kFloat32, 1>("unchanged", Promote::Common, [](auto x) { return x; });
  define<kFloat32, 4>("normalised", Promote::Common,
                      [](auto x, auto mean, auto slope, auto shift) { return fma(x - mean, slope, shift); });
}

[[gnu::constructor]] void define_powers() {
  using enum Promote;
  define<kNumbers, 1>("square", Common, [](auto x) { return x * x; });
  define<kReals, 1>("sqrt", Float, [](auto x) { return square_root(x); });
  define<kReals, 2>("_sqrt_backward", Common, [](auto grad, auto y) { return grad / (y + y); });
  define<kReals, 1>("rsqrt", Float, [](auto x) { return 1 / square_root(x); });
  define<kReals, 2>("_rsqrt_backward", Common, [](auto grad, auto y) { return -0.5f * grad * (y * y * y); });
  define<kReals, 1>("reciprocal", Float, [](auto x) { return 1 / x; });
  define<kReals, 2>("_reciprocal_backward", Common, [](auto grad, auto y) { return -grad * (y * y); });
  define<kReals, 1, 1>("_fixed_power", Common, [](auto x, auto exponent) { return power(x, exponent[0]); });
  define<kReals, 2, 1>("_fixed_power_backward", Common, []<class V>(V grad, V x, V exponent) {
    return exponent[0] == 0 ? V{} : grad * (exponent * power(x, exponent[0] - 1));
  });
  define<kReals, 2>("_pow", Common, [](auto x, auto exponent) { return any_power(x, exponent); });
  static constexpr auto hypotenuse = [](Doubles a, Doubles b) {
    return (absolute(a) == INFINITY) | (absolute(b) == INFINITY) ? splat<double>(INFINITY)
                                                                 : square_root(a * a + b * b);
  };
  define<kReals, 2>("hypot", Common, []<class V>(V a, V b) {
    if constexpr (std::is_same_v<V, Floats>) {
      return in_doubles(hypotenuse, a, b);
    } else {
      const V plain = square_root(fma(a, a, b * b));
      const auto is_odd = ~(((plain > 1e-140) & (plain < 1e150)) | ((a == 0) & (b == 0)));
      if (!any_lane((Ints)is_odd)) return plain;
      return is_odd ? map_lanes([](double x, double y) { return std::hypot(x, y); }, a, b) : plain;
    }
  });
}

[[gnu::constructor]] void define_signs_and_rounding() {
  using enum Promote;
  define<kNumbers, 1>("abs", Common, []<class V>(V x) {
    if constexpr (std::is_integral_v<ElementOf<V>>) {
      return x < 0 ? -x : x;
    } else {
      return absolute(x);
    }
  });
  define<kReals, 2>("_abs_backward", Common, [](auto grad, auto x) { return grad * sign(x); });
  define<kNumbers, 1>("sign", Common, [](auto x) { return sign(x); });
  define<kReals, 2>("copysign", Float, [](auto x, auto other) { return copy_sign(x, other); });
  define<kReals, 1>("angle", Float,
                    []<class V>(V x) { return x != x ? x : (x < 0 ? constant<V>(std::numbers::pi) : V{}); });
  define<kReals, 2>("_nextafter", Common, []<class V>(V x, V goal) {
    using Bits = decltype(x < x);
    const V outwards = (V)((Bits)x + 1), inwards = (V)((Bits)x - 1);
    const V next =
        x == 0 ? copy_sign(outwards, goal) : ((x > 0 ? goal : -goal) > absolute(x) ? outwards : inwards);
    return x < goal ? next : (x > goal ? next : (x == goal ? goal : x + goal));
  });
  define<kReals, 1>("frac", Common, [](auto x) { return x - round_towards_zero(x); });
  define<kReals, 1>("_round", Common, [](auto x) { return nearest_integer(x); });
  define<kReals, 1>("floor", Common, [](auto x) { return round_down(x); });
  define<kReals, 1>("ceil", Common, [](auto x) { return -round_down(-x); });
  define<kReals, 1>("trunc", Common, [](auto x) { return round_towards_zero(x); });
}

}  // namespace
}  // namespace penlight::kernels
