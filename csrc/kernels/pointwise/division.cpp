// Whole quotients and remainders.
#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

template <class V>
concept Integers = std::is_integral_v<ElementOf<V>>;

// The processor traps on a divisor of zero, which the driver keeps away unless another thread writes it, and
// on the lowest integer over -1.
template <Integers V>
PENLIGHT_INLINE V truncated_quotient(V a, V b) {
  return b == -1 ? -a : a / ((b == 0) | (b == -1) ? constant<V>(1) : b);
}

template <class V>
PENLIGHT_INLINE V truncated_quotient(V a, V b) {
  return round_towards_zero(a / b);
}

template <Integers V>
PENLIGHT_INLINE V truncated_remainder(V a, V b) {
  return a - truncated_quotient(a, b) * b;
}

template <class V>
[[gnu::noinline]] V remainder_by_lane(V a, V b) {
  return map_lanes([](auto x, auto y) { return std::fmod(x, y); }, a, b);
}

// Unless it is huge, the rounded quotient's whole part is the true one or one more. A fused multiply-add
// tells which, and gives the remainder exactly.
template <class V>
PENLIGHT_INLINE V truncated_remainder(V a, V b) {
  const V size = absolute(a), step = absolute(b), whole = round_down(size / step);
  const auto is_usual = (whole < 1 / std::numeric_limits<ElementOf<V>>::epsilon()) & (step < INFINITY);
  if (!kFusesMultiplyAdd || any_lane(~(Ints)is_usual)) return remainder_by_lane(a, b);
  const V rest = fma(-whole, step, size);
  return copy_sign(rest < 0 ? fma(1 - whole, step, size) : rest, a);
}

// Whether rounding the quotient down differs from rounding it towards zero.
template <class V>
PENLIGHT_INLINE auto overshoots(V rest, V b) {
  return (rest != 0) & ((rest < 0) ^ (b < 0));
}

template <class V>
PENLIGHT_INLINE V floored_remainder(V a, V b) {
  const V rest = truncated_remainder(a, b);
  return overshoots(rest, b) ? rest + b : rest;
}

template <Integers V>
PENLIGHT_INLINE V floored_quotient(V a, V b) {
  const V whole = truncated_quotient(a, b);
  return whole - truth<V>(overshoots(a - whole * b, b));
}

// Taking the remainder off first makes 1 // 0.1 come to 9, as it must, although 1 / 0.1 rounds to 10.
template <class V>
PENLIGHT_INLINE V floored_quotient(V a, V b) {
  const V rest = truncated_remainder(a, b), plain = a / b;
  const V nearly = (a - rest) / b - truth<V>(overshoots(rest, b)), below = round_down(nearly);
  const V whole = nearly - below > 0.5f ? below + 1 : below;
  return b == 0 ? plain : (nearly == 0 ? copy_sign(V{}, plain) : whole);
}

[[gnu::constructor]] void define_divisions() {
  using enum Promote;
  define<kWideNumbers, 2>("fmod", Divide, [](auto a, auto b) { return truncated_remainder(a, b); });
  define<kWideNumbers, 2>("remainder", Divide, [](auto a, auto b) { return floored_remainder(a, b); });
  define<kWideNumbers, 2>("floor_divide", Divide, [](auto a, auto b) { return floored_quotient(a, b); });
  define<kWideNumbers, 2>("truncated quotient", Divide,
                          [](auto a, auto b) { return truncated_quotient(a, b); });
}

}  // namespace
}  // namespace penlight::kernels
