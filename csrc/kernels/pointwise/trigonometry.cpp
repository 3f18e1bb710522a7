// Circular and hyperbolic functions. Those that are built here from others are good to 6 units in the last
// place.
#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

using math_detail::with_sign_of;

// For a slope from 0 to 1.
PENLIGHT_INLINE Floats octant_angle(Floats slope) {
  const Floats square = slope * slope;
  return fma(polynomial(square, -0.33333153f, 0.19993773f, -0.14211056f, 0.10666004f, -0.07552212f,
                        0.043211825f, -0.016367905f, 0.002920686f) *
                 square,
             slope, slope);
}

// A slope over a half is measured from the diagonal.
PENLIGHT_INLINE Doubles octant_angle(Doubles slope) {
  const Doubles x = slope > 0.5 ? (slope - 1) / (slope + 1) : slope, square = x * x;
  const Doubles angle =
      fma(polynomial(square, -0.3333333333333333, 0.19999999999999488, -0.14285714285599188,
                     0.11111111100917376, -0.09090908620322523, 0.07692294712540285, -0.06666435677235948,
                     0.05879578429582425, -0.05240099507994713, 0.04628024868570153, -0.03806653672057366,
                     0.025006503566489507, -0.009215792047089858) *
              square,
          x, x);
  return slope > 0.5 ? angle + std::numbers::pi / 4 : angle;
}

template <class V>
[[gnu::noinline]] V angle_of(V y, V x) {
  constexpr auto kPi = std::numbers::pi_v<ElementOf<V>>;
  const V rise = absolute(y), run = absolute(x);
  const auto steep = rise > run;
  const V ratio = (steep ? run : rise) / (steep ? rise : run);
  const V octant = octant_angle(rise == run ? truth<V>(rise != 0) : ratio);  // two zeros, or two infinities
  const V quadrant = steep ? kPi / 2 - octant : octant;
  return with_sign_of((decltype(steep))x < 0 ? kPi - quadrant : quadrant, y);
}

template <class V>
PENLIGHT_INLINE V other_side(V x) {
  return square_root((1 - x) * (1 + x));
}

// `usual`, or half of exp(size) if that is huge. Squaring the root keeps it finite where exp(size) is not.
template <class V>
PENLIGHT_INLINE V or_half_of_exp(V usual, V size) {
  const auto is_huge = size > math_detail::by_type<V>(80, 700);
  if (!any_lane((Ints)is_huge)) return usual;
  const V root = exp(size * 0.5f);
  return is_huge ? root * 0.5f * root : usual;
}

template <class V>
[[gnu::noinline]] V hyperbolic_sine(V x) {
  const V size = absolute(x), grown = expm1(size);
  return with_sign_of(or_half_of_exp<V>(0.5f * (grown + grown / (grown + 1)), size), x);
}

template <class V>
[[gnu::noinline]] V hyperbolic_cosine(V x) {
  const V size = absolute(x), grown = exp(size);
  return or_half_of_exp<V>(0.5f * (grown + 1 / grown), size);
}

// From here on a square could overflow, and asinh and acosh are the logarithm of twice their argument.
constexpr float kHuge = 1e17f;

[[gnu::constructor]] void define_trigonometry() {
  using enum Promote;
  define<kReals, 1>("sin", Float, [](auto x) { return sin(x); });
  define<kReals, 1>("cos", Float, [](auto x) { return cos(x); });
  define<kReals, 1>("asinh", Float, []<class V>(V x) {
    const V size = absolute(x), square = size * size;
    const V excess = size > kHuge ? size : size + square / (1 + square_root(1 + square));
    return copy_sign(log1p(excess) + (size > kHuge ? constant<V>(std::numbers::ln2) : V{}), x);
  });
  define<kReals, 1>("acosh", Float, []<class V>(V x) {
    const V above = x - 1, excess = x > kHuge ? x : above + square_root(above * (x + 1));
    return log1p(excess) + (x > kHuge ? constant<V>(std::numbers::ln2) : x < 1 ? constant<V>(NAN) : V{});
  });
  define<kReals, 1>("atanh", Float, []<class V>(V x) {
    const V size = absolute(x);
    return copy_sign(log1p((size + size) / (1 - size)) / 2, x);
  });
  define<kReals, 1>("tanh", Float, [](auto x) { return tanh(x); });
  define<kReals, 2>("_tanh_backward", Common, [](auto grad, auto y) { return grad * (1 - y * y); });
  define<kReals, 1>("tan", Float, [](auto x) { return sin(x) / cos(x); });
  define<kReals, 1>("asin", Float, [](auto x) { return angle_of(x, other_side(x)); });
  define<kReals, 1>("acos", Float, [](auto x) { return angle_of(other_side(x), x); });
  define<kReals, 1>("atan", Float, []<class V>(V x) { return angle_of(x, constant<V>(1)); });
  define<kReals, 2>("atan2", Float, [](auto y, auto x) { return angle_of(y, x); });
  define<kReals, 1>("sinh", Float, [](auto x) { return hyperbolic_sine(x); });
  define<kReals, 1>("cosh", Float, [](auto x) { return hyperbolic_cosine(x); });
}

}  // namespace
}  // namespace penlight::kernels
