// Sums of four neighbouring products of bytes, as each kind of processor does them best.
//
// A method turns a vector of codes into `Weights`, and adds their products with a vector of signed bytes to
// `Ints`. If it `kTakesCodes` it multiplies the unsigned codes, and the caller takes their offset off:
// from the start if it `kStartsAnywhere`, and otherwise from the `total` of sums that start at zero.
#pragma once

#include "kernels/simd.h"

namespace penlight::kernels {

using Bytes = Vec<uint8_t>;
using Shorts = Vec<int16_t>;

// Adds each pair of neighbours.
PENLIGHT_INLINE Ints add_pairs(Shorts terms) {
#if defined(__AVX512F__)
  return (Ints)_mm512_madd_epi16((__m512i)terms, _mm512_set1_epi16(1));
#elif defined(__AVX2__)
  return (Ints)_mm256_madd_epi16((__m256i)terms, _mm256_set1_epi16(1));
#elif defined(__x86_64__)
  return (Ints)_mm_madd_epi16((__m128i)terms, _mm_set1_epi16(1));
#else
  return vpaddlq_s16(terms);
#endif
}

template <int kBits>
PENLIGHT_INLINE Bytes without_offset(Bytes codes) {
  return codes - uint8_t{1 << (kBits - 1)};
}

#if defined(__AVX2__)

// VNNI.
template <int kBits>
struct FusedDots {
  static constexpr bool kTakesCodes = true, kStartsAnywhere = true;
  using Weights = Bytes;
  PENLIGHT_INLINE static Weights prepare(Bytes codes) { return codes; }
  PENLIGHT_INLINE static Ints add(Ints sum, Weights codes, Bytes values) {
#if defined(__AVX512F__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(values));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(values));
#endif
    return sum;
  }
  PENLIGHT_INLINE static Ints total(Ints sum) { return sum; }
};

// Sums of two products, which saturate.
PENLIGHT_INLINE Shorts multiply_pairs(Bytes unsigned_bytes, Bytes signed_bytes) {
#if defined(__AVX512F__)
  return (Shorts)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
#else
  return (Shorts)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
#endif
}

template <int kBits>
struct PlainDots;

// Moving the weight's sign to the value keeps a pair's sum within 16 bits.
template <>
struct PlainDots<8> {
  static constexpr bool kTakesCodes = false, kStartsAnywhere = true;
  struct Weights {
    Bytes magnitudes, signs;
  };
  PENLIGHT_INLINE static Weights prepare(Bytes codes) {
    const auto weights = (Vec<int8_t>)without_offset<8>(codes);
    return {(Bytes)(weights < 0 ? -weights : weights), (Bytes)weights};
  }
  PENLIGHT_INLINE static Ints add(Ints sum, const Weights& weights, Bytes values) {
#if defined(__AVX512F__)
    values = (Vec<int8_t>)weights.signs < 0 ? -values : values;
#else
    values = (Bytes)_mm256_sign_epi8((__m256i)values, (__m256i)weights.signs);
#endif
    return sum + add_pairs(multiply_pairs(weights.magnitudes, values));
  }
  PENLIGHT_INLINE static Ints total(Ints sum) { return sum; }
};

// A whole group is summed in 16 bits.
template <>
struct PlainDots<4> {
  static constexpr bool kTakesCodes = true, kStartsAnywhere = false;
  using Weights = Bytes;
  PENLIGHT_INLINE static Weights prepare(Bytes codes) { return codes; }
  PENLIGHT_INLINE static Ints add(Ints sum, Weights codes, Bytes values) {
    return (Ints)((Shorts)sum + multiply_pairs(codes, values));
  }
  PENLIGHT_INLINE static Ints total(Ints sum) { return add_pairs((Shorts)sum); }
};

#else

template <int kBits>
struct PlainDots {
  static constexpr bool kTakesCodes = false, kStartsAnywhere = true;
  struct Weights {
    Shorts even, odd;
  };
  PENLIGHT_INLINE static Weights spread(Bytes bytes) {
    return {(Shorts)((Vec<uint16_t>)bytes << 8) >> 8, (Shorts)bytes >> 8};
  }
  PENLIGHT_INLINE static Weights prepare(Bytes codes) { return spread(without_offset<kBits>(codes)); }
  PENLIGHT_INLINE static Ints add(Ints sum, const Weights& weights, Bytes values) {
    const Weights factors = spread(values);
    return sum + add_pairs(weights.even * factors.even + weights.odd * factors.odd);
  }
  PENLIGHT_INLINE static Ints total(Ints sum) { return sum; }
};

#if defined(__aarch64__)

template <int kBits>
struct FusedDots {
  static constexpr bool kTakesCodes = false, kStartsAnywhere = true;
  using Weights = Bytes;
  PENLIGHT_INLINE static Weights prepare(Bytes codes) { return without_offset<kBits>(codes); }
  PENLIGHT_INLINE static Ints add(Ints sum, Weights weights, Bytes values) {
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(values));
    return sum;
  }
  PENLIGHT_INLINE static Ints total(Ints sum) { return sum; }
};

#else

template <int kBits>
using FusedDots = PlainDots<kBits>;

#endif
#endif

}  // namespace penlight::kernels
