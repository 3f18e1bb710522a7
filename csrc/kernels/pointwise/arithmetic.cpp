#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

template <class V>
PENLIGHT_INLINE V sign(V x) {
  return truth<V>(x > 0) - truth<V>(x < 0);
}

[[gnu::noinline]] Doubles any_power(Doubles x, Doubles exponent) {
  return map_lanes([](double base, double times) { return std::pow(base, times); }, x, exponent);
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
