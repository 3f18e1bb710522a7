// Winograd's F(kTile, 3) in one dimension: kTile outputs of a three-tap correlation from kTile + 2 products,
//
//   outputs = output(input(values) * weight(taps)).
//
// The weights' gradient is weight_adjoint(input(values) * output_adjoint(gradient)).
#pragma once

#include <array>

#include "kernels/simd.h"

namespace penlight::kernels::conv {

template <size_t kCount>
using Line = std::array<Floats, kCount>;

template <int kTile>
struct Transforms;

// Interpolates at 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
  PENLIGHT_INLINE static Line<4> input(const Line<4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }

  PENLIGHT_INLINE static Line<4> weight(const Line<3>& g) {
    const Floats even = g[0] + g[2];
    return {g[0], 0.5f * (even + g[1]), 0.5f * (even - g[1]), g[2]};
  }

  PENLIGHT_INLINE static Line<2> output(const Line<4>& m) { return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]}; }

  PENLIGHT_INLINE static Line<4> output_adjoint(const Line<2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], y[1]};
  }

  PENLIGHT_INLINE static Line<3> weight_adjoint(const Line<4>& u) {
    const Floats even = 0.5f * (u[1] + u[2]);
    return {u[0] + even, 0.5f * (u[1] - u[2]), even + u[3]};
  }
};

// Interpolates at 0, a, -a, b, -b and infinity. Points on either side of one keep the powers close together,
// which rounds less than the usual 1 and 2; these two have exact powers.
template <>
struct Transforms<4> {
  static constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
  // For each point, the reciprocal of the product of its distances to the others.
  static constexpr float kScale0 = 1 / (aa * bb), kScaleA = 1 / (2 * aa * (aa - bb)),
                         kScaleB = 1 / (2 * bb * (bb - aa));

  PENLIGHT_INLINE static Floats times_plus(float factor, Floats x, Floats y) {
    return fma(splat(factor), x, y);
  }

  PENLIGHT_INLINE static Line<6> input(const Line<6>& d) {
    const Floats even_a = times_plus(-bb, d[2], d[4]), odd_a = times_plus(-bb, d[1], d[3]);
    const Floats even_b = times_plus(-aa, d[2], d[4]), odd_b = times_plus(-aa, d[1], d[3]);
    return {times_plus(aa * bb, d[0], times_plus(-aa - bb, d[2], d[4])),
            times_plus(a, odd_a, even_a),
            times_plus(-a, odd_a, even_a),
            times_plus(b, odd_b, even_b),
            times_plus(-b, odd_b, even_b),
            times_plus(aa * bb, d[1], times_plus(-aa - bb, d[3], d[5]))};
  }

  PENLIGHT_INLINE static Line<6> weight(const Line<3>& g) {
    const Floats even_a = kScaleA * times_plus(aa, g[2], g[0]), even_b = kScaleB * times_plus(bb, g[2], g[0]);
    return {kScale0 * g[0],
            times_plus(kScaleA * a, g[1], even_a),
            times_plus(-kScaleA * a, g[1], even_a),
            times_plus(kScaleB * b, g[1], even_b),
            times_plus(-kScaleB * b, g[1], even_b),
            g[2]};
  }

  PENLIGHT_INLINE static Line<4> output(const Line<6>& m) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, times_plus(a, odd_a, b * odd_b), times_plus(aa, even_a, bb * even_b),
            times_plus(aa * a, odd_a, times_plus(bb * b, odd_b, m[5]))};
  }

  PENLIGHT_INLINE static Line<6> output_adjoint(const Line<4>& y) {
    const Floats even_a = times_plus(aa, y[2], y[0]), odd_a = times_plus(aa, y[3], y[1]);
    const Floats even_b = times_plus(bb, y[2], y[0]), odd_b = times_plus(bb, y[3], y[1]);
    return {y[0],
            times_plus(a, odd_a, even_a),
            times_plus(-a, odd_a, even_a),
            times_plus(b, odd_b, even_b),
            times_plus(-b, odd_b, even_b),
            y[3]};
  }

  PENLIGHT_INLINE static Line<3> weight_adjoint(const Line<6>& u) {
    const Floats even_a = kScaleA * (u[1] + u[2]), even_b = kScaleB * (u[3] + u[4]);
    return {times_plus(kScale0, u[0], even_a + even_b),
            times_plus(kScaleA * a, u[1] - u[2], kScaleB * b * (u[3] - u[4])),
            times_plus(aa, even_a, times_plus(bb, even_b, u[5]))};
  }
};

// A square of vectors in memory.
template <class Float>
struct Square {
  Float* corner;
  int64_t row_stride, column_stride;

  PENLIGHT_INLINE Floats operator()(int64_t row, int64_t column) const {
    return load(corner + row * row_stride + column * column_stride);
  }
};

// Applies `kTransform` down the columns of `from(row, column)` and then along the rows, and gives each vector
// to `emit(row, column, vector)`.
template <size_t kIn, auto kTransform, class From = Square<const float>, class Emit>
PENLIGHT_INLINE void transform_square(const From& from, const Emit& emit) {
  constexpr size_t kOut = std::tuple_size_v<decltype(kTransform(Line<kIn>{}))>;
  Line<kIn> rows[kOut];
#pragma GCC unroll 6
  for (size_t x = 0; x < kIn; ++x) {
    Line<kIn> column;
#pragma GCC unroll 6
    for (size_t y = 0; y < kIn; ++y) column[y] = from(y, x);
    const Line<kOut> transformed = kTransform(column);
#pragma GCC unroll 6
    for (size_t y = 0; y < kOut; ++y) rows[y][x] = transformed[y];
  }
#pragma GCC unroll 6
  for (size_t y = 0; y < kOut; ++y) {
    const Line<kOut> transformed = kTransform(rows[y]);
#pragma GCC unroll 6
    for (size_t x = 0; x < kOut; ++x) emit(y, x, transformed[x]);
  }
}

// The same, storing the vectors in row-major order, `stride` floats apart.
template <size_t kIn, auto kTransform, class From = Square<const float>>
PENLIGHT_INLINE void transform_square(const From& from, float* to, int64_t stride) {
  transform_square<kIn, kTransform>(from, [&](size_t, size_t, Floats vector) {
    store(to, vector);
    to += stride;
    asm("" : "+r"(to));  // one running pointer, in place of a spilled offset for each vector
  });
}

}  // namespace penlight::kernels::conv
