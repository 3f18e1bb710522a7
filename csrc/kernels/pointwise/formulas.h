// Pieces that the formulas of several elementwise loops share.
#pragma once

#include "kernels/vector_math.h"

namespace penlight::kernels {

// Both pass a NaN in `x` on, and are one instruction where there is a suitable one.
template <class V>
PENLIGHT_INLINE V at_least(V x, V limit) {
  return x < limit ? limit : x;
}
template <class V>
PENLIGHT_INLINE V at_most(V x, V limit) {
  return x > limit ? limit : x;
}

template <class V>
PENLIGHT_INLINE V copy_sign(V magnitude, V x) {
  return math_detail::with_sign_of(absolute(magnitude), x);
}

// Ties go to the even neighbour. Numbers from `whole` up have no fraction, so adding it rounds.
template <class V>
PENLIGHT_INLINE V nearest_integer(V x) {
  const V whole = constant<V>(1 / std::numeric_limits<ElementOf<V>>::epsilon());
  return absolute(x) < whole ? copy_sign(absolute(x) + whole - whole, x) : x;
}

template <class V>
PENLIGHT_INLINE V round_down(V x) {
  const V nearest = nearest_integer(x);
  return nearest > x ? nearest - 1 : nearest;
}

template <class V>
PENLIGHT_INLINE V round_towards_zero(V x) {
  return copy_sign(round_down(absolute(x)), x);
}

template <class V>
PENLIGHT_INLINE V log_sigmoid(V x) {
  return at_most(x, V{}) - log1p(exp(-absolute(x)));
}

template <int kFirst, int... lane>
PENLIGHT_INLINE Doubles widened_half(Floats x, std::integer_sequence<int, lane...>) {
  return __builtin_convertvector(__builtin_shufflevector(x, x, (kFirst + lane)...), Doubles);
}

template <int... lane>
PENLIGHT_INLINE Floats narrowed(Doubles low, Doubles high, std::integer_sequence<int, lane...>) {
  using Narrow = Vec<float, kLanes<double>>;
  return __builtin_shufflevector(__builtin_convertvector(low, Narrow), __builtin_convertvector(high, Narrow),
                                 lane...);
}

// `formula` of float32 vectors, computed in float64 and rounded once.
template <class Formula, class... V>
PENLIGHT_INLINE Floats in_doubles(const Formula& formula, V... x) {
  constexpr auto kHalf = std::make_integer_sequence<int, kLanes<double>>{};
  return narrowed(formula(widened_half<0>(x, kHalf)...), formula(widened_half<kLanes<double>>(x, kHalf)...),
                  std::make_integer_sequence<int, kLanes<float>>{});
}

// 1 where the comparison that gave `mask` held, and 0 elsewhere.
template <class V, class Mask>
PENLIGHT_INLINE V truth(Mask mask) {
  return mask ? splat<ElementOf<V>>(1) : V{};
}

}  // namespace penlight::kernels
