// Vectors as wide as the instruction set that this file is compiled for. Only kernel sources include it; the
// headers that they show to the rest of the library must not.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/half.h"

#define PENLIGHT_INLINE [[gnu::always_inline]] inline

namespace penlight::kernels {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, int Lanes = kLanes<T>>
using Vec = typename VectorOf<T, Lanes>::type;

template <class V>
using ElementOf = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(ElementOf<V>);

using Floats = Vec<float>;
using Doubles = Vec<double>;
using Ints = Vec<int32_t>;

template <class T>
PENLIGHT_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // subtracting keeps the sign of a negative zero
}

template <class T>
PENLIGHT_INLINE Vec<T> load(const T* from) {
  Vec<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
PENLIGHT_INLINE void store(T* to, Vec<T> vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// For a load with several uses. The compiler would repeat it as an operand of each, which is slow when it is
// unaligned.
template <class V>
PENLIGHT_INLINE V in_register(V values) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(values));
#endif
  return values;
}

// 0, 1, 2, ... in the integer type that comparisons of Vec<T> give.
template <class T>
PENLIGHT_INLINE auto lane_indices() {
  using Mask = decltype(Vec<T>{} < Vec<T>{});
  return []<int... lane>(std::integer_sequence<int, lane...>) {
    return Mask{lane...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// The first `count` elements, 0 <= count <= kLanes<T>, and zeros. Memory past them is not touched.
template <class T>
PENLIGHT_INLINE Vec<T> load_first(const T* from, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 1)
    return (Vec<T>)_mm512_maskz_loadu_epi8(count ? ~0ull >> (64 - count) : 0, from);
  if constexpr (sizeof(T) == 2) return (Vec<T>)_mm512_maskz_loadu_epi16((1ull << count) - 1, from);
  if constexpr (sizeof(T) == 4) return (Vec<T>)_mm512_maskz_loadu_epi32((1u << count) - 1, from);
  if constexpr (sizeof(T) == 8) return (Vec<T>)_mm512_maskz_loadu_epi64((1u << count) - 1, from);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) % 4 == 0) {
    const Ints mask = lane_indices<float>() < count * int{sizeof(T) / 4};
    return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), (__m256i)mask);
  }
#endif
  Vec<T> vector{};
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) vector[lane] = from[lane];
  }
  return vector;
}

template <class T>
PENLIGHT_INLINE void store_first(T* to, Vec<T> vector, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 1)
    return _mm512_mask_storeu_epi8(to, count ? ~0ull >> (64 - count) : 0, (__m512i)vector);
  if constexpr (sizeof(T) == 2) return _mm512_mask_storeu_epi16(to, (1ull << count) - 1, (__m512i)vector);
  if constexpr (sizeof(T) == 4) return _mm512_mask_storeu_epi32(to, (1u << count) - 1, (__m512i)vector);
  if constexpr (sizeof(T) == 8) return _mm512_mask_storeu_epi64(to, (1u << count) - 1, (__m512i)vector);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) % 4 == 0) {
    const Ints mask = lane_indices<float>() < count * int{sizeof(T) / 4};
    return _mm256_maskstore_ps(reinterpret_cast<float*>(to), (__m256i)mask, (__m256)vector);
  }
#endif
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) to[lane] = vector[lane];
  }
}

// Where one vector of a row lies. A body that takes `auto at` serves the whole vectors and the tail alike.
template <bool kWhole>
struct Position {
  int64_t index;
  int count;

  template <class T>
  PENLIGHT_INLINE Vec<T> load(const T* row) const {
    return kWhole ? kernels::load(row + index) : load_first(row + index, count);
  }
  template <class T>
  PENLIGHT_INLINE void store(T* row, Vec<T> vector) const {
    kWhole ? kernels::store(row + index, vector) : store_first(row + index, vector, count);
  }
  // `vector` with the lanes past the end of the row set to `filler`.
  template <class V>
  PENLIGHT_INLINE V padded(V vector, ElementOf<V> filler) const {
    return kWhole ? vector : (lane_indices<ElementOf<V>>() < count ? vector : splat(filler));
  }
};

template <class T, class Body>
PENLIGHT_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + kLanes<T> <= count; index += kLanes<T>) body(Position<true>{index, kLanes<T>});
  if (index < count) body(Position<false>{index, static_cast<int>(count - index)});
}

#if defined(__AVX2__) || defined(__aarch64__)
constexpr bool kFusesMultiplyAdd = true;
#else
constexpr bool kFusesMultiplyAdd = false;
#endif

// a * b + c, rounded once where the instruction set can.
template <class V>
PENLIGHT_INLINE V fma(V a, V b, V c) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>) return _mm512_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Doubles>) return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Floats>) return _mm256_fmadd_ps(a, b, c);
  if constexpr (std::is_same_v<V, Doubles>) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (std::is_same_v<V, Floats>) return vfmaq_f32(c, a, b);
  if constexpr (std::is_same_v<V, Doubles>) return vfmaq_f64(c, a, b);
#endif
  return a * b + c;
}

template <class V>
PENLIGHT_INLINE V square_root(V x) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Floats>)
    return _mm512_maskz_sqrt_ps(-1, x);
  else
    return _mm512_maskz_sqrt_pd(-1, x);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Floats>)
    return _mm256_sqrt_ps(x);
  else
    return _mm256_sqrt_pd(x);
#elif defined(__x86_64__)
  if constexpr (std::is_same_v<V, Floats>)
    return _mm_sqrt_ps(x);
  else
    return _mm_sqrt_pd(x);
#else
  if constexpr (std::is_same_v<V, Floats>)
    return vsqrtq_f32(x);
  else
    return vsqrtq_f64(x);
#endif
}

// Like PyTorch's, these give NaN if either side is NaN.
template <class V>
PENLIGHT_INLINE V maximum(V a, V b) {
  return a != a ? a : (a > b ? a : b);
}
template <class V>
PENLIGHT_INLINE V minimum(V a, V b) {
  return a != a ? a : (a < b ? a : b);
}

// Combines the lanes by halves, in a fixed order.
template <class V, class Combine>
PENLIGHT_INLINE ElementOf<V> fold_lanes(V vector, const Combine& combine) {
  constexpr int kHalf = kLanesOf<V> / 2;
  if constexpr (kHalf == 1) {
    return combine(vector[0], vector[1]);
  } else {
    return [&]<int... lane>(std::integer_sequence<int, lane...>) {
      return fold_lanes(combine(__builtin_shufflevector(vector, vector, lane...),
                                __builtin_shufflevector(vector, vector, (kHalf + lane)...)),
                        combine);
    }(std::make_integer_sequence<int, kHalf>{});
  }
}

template <class V>
PENLIGHT_INLINE ElementOf<V> sum_lanes(V vector) {
  return fold_lanes(vector, [](auto a, auto b) { return a + b; });
}

// Alternates the lanes of `a` and `b`, from lane `kFirst` of each.
template <int kFirst, class V>
PENLIGHT_INLINE V interleave(V a, V b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
    return __builtin_shufflevector(a, b, (kFirst + lane / 2 + lane % 2 * kLanesOf<V>)...);
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Lane i of the result is lane `Pick{}(i)` of `a` and `b` laid end to end.
template <class V, class Pick>
PENLIGHT_INLINE V shuffle(V a, V b, Pick) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
    return __builtin_shufflevector(a, b, Pick{}(lane)...);
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Transposes a square of vectors in registers. It first transposes small squares of 16 bytes a row, where
// they lie, and then swaps whole squares: either kind of step is one instruction on every instruction set.
template <int kStep = 1, class V, int kSide>
PENLIGHT_INLINE void transpose(V (&rows)[kSide]) {
  static_assert(kSide == kLanesOf<V>);
  constexpr int kSmall = std::min<int>(kSide, 16 / sizeof(ElementOf<V>));
  V mixed[kSide];
#pragma GCC unroll 32
  for (int row = 0; row < kSide; ++row) {
    if constexpr (kStep < kSmall) {
      const int from = row - row % kSmall + row % kSmall / 2;
      const V a = rows[from], b = rows[from + kSmall / 2];
      mixed[row] =
          row % 2 ? shuffle(a, b, [](int i) { return i - (i % kSmall + 1) / 2 + i % 2 * kSide + kSmall / 2; })
                  : shuffle(a, b, [](int i) { return i - (i % kSmall + 1) / 2 + i % 2 * kSide; });
    } else {
      const V a = rows[row & ~kStep], b = rows[row | kStep];
      mixed[row] = row & kStep ? shuffle(a, b, [](int i) { return i & kStep ? kSide + i : i + kStep; })
                               : shuffle(a, b, [](int i) { return i & kStep ? kSide + i - kStep : i; });
    }
  }
#pragma GCC unroll 32
  for (int row = 0; row < kSide; ++row) rows[row] = mixed[row];
  if constexpr (2 * kStep < kSide) transpose<2 * kStep>(rows);
}

// Rounds to bfloat16, ties to even, and keeps the width.
PENLIGHT_INLINE Floats nearest_bfloat16(Floats value) {
  const Ints bits = (Ints)value;
  return (Floats)(((bits & 0x10000) != 0 ? bits + 0x8000 : bits + 0x7FFF) & ~0xFFFF);
}

// The same for any value: every NaN becomes the one that BFloat16 makes.
PENLIGHT_INLINE Floats to_bfloat16(Floats value) {
  return value != value ? (Floats)splat(0x7FC00000) : nearest_bfloat16(value);
}

// One vector of floats from 16-bit storage.
PENLIGHT_INLINE Floats load_as_floats(const float* from) { return load(from); }

PENLIGHT_INLINE Floats load_as_floats(const BFloat16* from) {
#if defined(__AVX512F__)
  return (Floats)((Ints)_mm512_maskz_cvtepu16_epi32(-1, _mm256_loadu_si256((const __m256i*)from)) << 16);
#elif defined(__AVX2__)
  return (Floats)((Ints)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)) << 16);
#else
  Vec<uint16_t, kLanes<float>> narrow;
  std::memcpy(&narrow, from, sizeof narrow);
  return (Floats)(__builtin_convertvector(narrow, Ints) << 16);
#endif
}

PENLIGHT_INLINE Floats load_as_floats(const Half* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(-1, _mm256_loadu_si256((const __m256i*)from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
#else
  return Floats{float(from[0]), float(from[1]), float(from[2]), float(from[3])};
#endif
}

// `count` stored elements as a vector of sums, with zeros after them.
template <bool kWhole, class Stored>
PENLIGHT_INLINE auto load_widened(const Stored* row, Position<kWhole> at) {
  if constexpr (sizeof(Stored) > 2) {
    return at.load(row);
  } else if constexpr (kWhole) {
    return load_as_floats(row + at.index);
  } else {
    Stored padded[kLanes<float>];
#if defined(__AVX512F__)
    _mm256_storeu_epi16(padded, _mm256_maskz_loadu_epi16((1u << at.count) - 1, row + at.index));
#else
    // Written so that it becomes no call, around which the caller's vectors would have to be saved.
    for (int lane = 0; lane < kLanes<float>; ++lane)
      padded[lane].bits = lane < at.count ? row[at.index + lane].bits : 0;
#endif
    return load_as_floats(padded);
  }
}

// Packs two vectors of bfloat16 values that have been widened into one of pairs.
PENLIGHT_INLINE Floats as_pairs(Floats first, Floats second) {
  return (Floats)((Vec<uint32_t>)first >> 16 | (Vec<uint32_t>)second);
}

}  // namespace penlight::kernels
