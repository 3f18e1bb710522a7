// Pieces that the formulas of several elementwise loops share.
#pragma once

#include "kernels/vector_math.h"

namespace penlight::kernels {

// `value` in every lane. A bare double would not mix with a vector of floats.
template <class V>
PENLIGHT_INLINE V constant(double value) {
  return splat(static_cast<ElementOf<V>>(value));
}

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
PENLIGHT_INLINE V log_sigmoid(V x) {
  return at_most(x, V{}) - log1p(exp(-absolute(x)));
}

// 1 where the comparison that gave `mask` held, and 0 elsewhere.
template <class V, class Mask>
PENLIGHT_INLINE V truth(Mask mask) {
  return mask ? splat<ElementOf<V>>(1) : V{};
}

}  // namespace penlight::kernels
