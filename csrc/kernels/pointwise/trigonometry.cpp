// Circular and hyperbolic functions. Those that are built here from others are good to 6 units in the last
// place in float32, and call libm in float64.
#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

using math_detail::with_sign_of;

PENLIGHT_INLINE Floats angle_of(Floats y, Floats x) {
  constexpr float kPi = std::numbers::pi_v<float>;
  const Floats rise = absolute(y), run = absolute(x);
  const auto steep = rise > run;
  const Floats ratio = (steep ? run : rise) / (steep ? rise : run);
  const Floats slope = rise == run ? truth<Floats>(rise != 0.f) : ratio;  // two zeros, or two infinities
  const Floats square = slope * slope;
  const Floats octant = fma(polynomial(square, -0.33333153f, 0.19993773f, -0.14211056f, 0.10666004f,
                                       -0.07552212f, 0.043211825f, -0.016367905f, 0.002920686f) *
                                square,
                            slope, slope);
  const Floats quadrant = steep ? kPi / 2 - octant : octant;
  return with_sign_of((Ints)x < 0 ? kPi - quadrant : quadrant, y);
}

PENLIGHT_INLINE Floats other_side(Floats x) { return square_root((1.f - x) * (1.f + x)); }

// Squaring the root keeps it finite where exp(x) alone is not.
PENLIGHT_INLINE Floats half_of_exp(Floats x) {
  const Floats root = exp(x * 0.5f);
  return root * 0.5f * root;
}

PENLIGHT_INLINE Floats hyperbolic_sine(Floats x) {
  const Floats size = absolute(x), grown = expm1(size);
  return with_sign_of(size > 80.f ? half_of_exp(size) : 0.5f * (grown + grown / (grown + 1.f)), x);
}

PENLIGHT_INLINE Floats hyperbolic_cosine(Floats x) {
  const Floats size = absolute(x), grown = exp(size);
  return size > 80.f ? half_of_exp(size) : 0.5f * (grown + 1.f / grown);
}

template <int kOperands = 1, class Formula, class Exact>
void define_with_libm(std::string_view name, Formula, Exact) {
  add_pointwise({name, Promote::Float, kOperands, 0, loop_for<true, float, Formula, kOperands, 0>(),
                 run_by_element<double, Exact, kOperands>});
}

[[gnu::constructor]] void define_trigonometry() {
  using enum Promote;
  define<kReals, 1>("sin", Float, [](auto x) { return sin(x); });
  define<kReals, 1>("cos", Float, [](auto x) { return cos(x); });
  define<kReals, 1>("tanh", Float, [](auto x) { return tanh(x); });
  define<kReals, 2>("_tanh_backward", Common, [](auto grad, auto y) { return grad * (1 - y * y); });
  define_with_libm("tan", [](Floats x) { return sin(x) / cos(x); }, [](double x) { return std::tan(x); });
  define_with_libm(
      "asin", [](Floats x) { return angle_of(x, other_side(x)); }, [](double x) { return std::asin(x); });
  define_with_libm(
      "acos", [](Floats x) { return angle_of(other_side(x), x); }, [](double x) { return std::acos(x); });
  define_with_libm(
      "atan", [](Floats x) { return angle_of(x, splat(1.f)); }, [](double x) { return std::atan(x); });
  define_with_libm<2>(
      "atan2", [](Floats y, Floats x) { return angle_of(y, x); },
      [](double y, double x) { return std::atan2(y, x); });
  define_with_libm(
      "sinh", [](Floats x) { return hyperbolic_sine(x); }, [](double x) { return std::sinh(x); });
  define_with_libm(
      "cosh", [](Floats x) { return hyperbolic_cosine(x); }, [](double x) { return std::cosh(x); });
}

}  // namespace
}  // namespace penlight::kernels
