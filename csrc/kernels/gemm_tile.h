// The register tile under every product: matmul, convolution, recurrent layers and attention.
#pragma once

#include "kernels/simd.h"

namespace penlight::kernels {

// kRows by kVectors vectors of sums. Each element is one chain of multiply-adds in order of depth, so its
// bits do not depend on the tile's shape or on the element's place in it.
template <class T, int kRows, int kVectors>
struct Tile {
  Vec<T> sums[kRows][kVectors];

  // Calls `body(row, vector, sum)` on each sum, unrolled so that the sums stay in registers.
  template <class Body>
  PENLIGHT_INLINE void for_each(const Body& body) {
#pragma GCC unroll 32
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) body(row, vector, sums[row][vector]);
    }
  }

  // Adds one outer product: `left(row)` gives a scalar and `right(vector)` a vector.
  template <class Left, class Right>
  PENLIGHT_INLINE void add_product(const Left& left, const Right& right) {
    Vec<T> columns[kVectors];
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector) columns[vector] = right(vector);
#pragma GCC unroll 32
    for (int row = 0; row < kRows; ++row) {
      const Vec<T> factor = splat<T>(left(row));
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = fma(factor, columns[vector], sums[row][vector]);
      }
    }
  }
};

}  // namespace penlight::kernels
