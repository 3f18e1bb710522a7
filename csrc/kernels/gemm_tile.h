// The register tile under every product: matmul, convolution, recurrent layers and attention.
#pragma once

#include "kernels/simd.h"

namespace penlight::kernels {

// With kPaired each lane of `a` and `b` holds two bfloat16 numbers, neighbours along the depth. That needs
// has_bfloat16_dots().
template <bool kPaired, class V>
PENLIGHT_INLINE V multiply_add(V a, V b, V sum) {
  if constexpr (!kPaired) return fma(a, b, sum);
#if defined(__AVX512F__)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(PENLIGHT_EMULATES_BF16)
  if constexpr (kPaired) {
    const auto first = [](V pairs) { return (V)((Vec<uint32_t>)pairs << 16); };
    const auto second = [](V pairs) { return (V)((Vec<uint32_t>)pairs & 0xFFFF0000); };
    sum = fma(first(a), first(b), fma(second(a), second(b), sum));
  }
#endif
  return sum;
}

// Whether tiles of T are compiled for pairs too.
template <class T>
#ifdef PENLIGHT_EMULATES_BF16
constexpr bool kMayBePaired = std::is_same_v<T, float>;
#else
constexpr bool kMayBePaired = std::is_same_v<T, float> && kVectorBytes == 64;
#endif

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
  template <bool kPaired = false, class Left, class Right>
  PENLIGHT_INLINE void add_product(const Left& left, const Right& right) {
    Vec<T> columns[kVectors];
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector) columns[vector] = right(vector);
#pragma GCC unroll 32
    for (int row = 0; row < kRows; ++row) {
      const Vec<T> factor = splat<T>(left(row));
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = multiply_add<kPaired>(factor, columns[vector], sums[row][vector]);
      }
#ifdef __clang__
      // It would broadcast for all rows first, and then have too few registers for the sums.
#pragma GCC unroll 16
      for (Vec<T>& sum : sums[row]) sum = in_register(sum);
#endif
    }
  }
};

}  // namespace penlight::kernels
