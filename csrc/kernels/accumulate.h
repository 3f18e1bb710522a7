// Loops that add up, or take the largest of, the terms of rows and columns. Their order is fixed by the
// counts.
#pragma once

#include <algorithm>
#include <limits>

#include "core/thread_pool.h"
#include "kernels/simd.h"

// Lambdas in hot loops must not be left to the inliner's judgement.
#define PENLIGHT_LAMBDA __attribute__((always_inline))

namespace penlight::kernels {

// The work that is worth handing to a thread, in elements read once.
constexpr int64_t kChunkElements = 32 << 10;
// How many bytes of rows a kernel with several passes takes at a time, so that the later passes hit in L1.
constexpr int64_t kBatchBytes = 12 << 10;
// A long row is summed in blocks of this many vectors, which keeps rounding errors from piling up.
constexpr int64_t kBlockVectors = 128;

struct Add {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class V>
  PENLIGHT_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

// Gives `b` if either is NaN, in one instruction.
struct Larger {
  template <class T>
  static constexpr T kIdentity =
      std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
  template <class V>
  PENLIGHT_INLINE V operator()(V a, V b) const {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Floats>) return _mm512_maskz_max_ps(-1, a, b);
#elif defined(__AVX2__)
    if constexpr (std::is_same_v<V, Floats>) return _mm256_max_ps(a, b);
#endif
    return a > b ? a : b;
  }
};

struct LargerOrNaN : Larger {
  template <class V>
  PENLIGHT_INLINE V operator()(V a, V b) const {
    return a != a ? a : Larger{}(a, b);
  }
};

template <class Combine, class T>
PENLIGHT_INLINE Vec<T> identity() {
  return splat(Combine::template kIdentity<T>);
}

// Four terms make a tree before they join the total, so the total's latency does not bound the loop.
template <class Combine, class Term>
PENLIGHT_INLINE auto four_terms(const Term& term) {
  constexpr Combine combine;
  const auto first = term(0), second = term(1), third = term(2), fourth = term(3);
  return combine(combine(first, second), combine(third, fourth));
}

// Joins `term(at)` to `total` lane by lane, for the positions from `begin` to `end` of a row.
template <class Combine, class V, class Term>
PENLIGHT_INLINE V accumulate(V total, int64_t begin, int64_t end, const Term& term) {
  constexpr Combine combine;
  constexpr int kStep = kLanesOf<V>;
  int64_t index = begin;
  for (; index + 4 * kStep <= end; index += 4 * kStep) {
    total = combine(total, four_terms<Combine>([&](int next) PENLIGHT_LAMBDA {
                      return term(Position<true>{index + next * kStep, kStep});
                    }));
  }
  for (; index + kStep <= end; index += kStep) total = combine(total, term(Position<true>{index, kStep}));
  if (index == end) return total;
  const Position<false> tail{index, static_cast<int>(end - index)};
  return combine(total, tail.padded(term(tail), Combine::template kIdentity<ElementOf<V>>));
}

// The terms of a row of any length, combined lane by lane.
template <class Combine, class T, class Term>
PENLIGHT_INLINE Vec<T> accumulate_row(int64_t length, const Term& term) {
  constexpr int64_t kBlock = kBlockVectors * kLanes<T>;
  Vec<T> total = identity<Combine, T>();
  for (int64_t begin = 0; begin < length; begin += kBlock) {
    const int64_t end = std::min(length, begin + kBlock);
    total = Combine{}(total, accumulate<Combine>(identity<Combine, T>(), begin, end, term));
  }
  return total;
}

// Joins `term(row, at)` of every row to `totals`, which holds `width` columns in whole vectors. Each column
// meets its rows in the order in which a lane of accumulate() meets its vectors.
template <class Combine, class T, class Term>
PENLIGHT_INLINE void accumulate_columns(T* totals, int64_t rows, int64_t width, const Term& term) {
  constexpr Combine combine;
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA {
      const Vec<T> terms =
          four_terms<Combine>([&](int next) PENLIGHT_LAMBDA { return term(row + next, at); });
      store(totals + at.index, combine(load(totals + at.index), terms));
    });
  }
  for (; row < rows; ++row) {
    for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA {
      store(totals + at.index, combine(load(totals + at.index), term(row, at)));
    });
  }
}

// Starts the totals of accumulate_columns().
template <class Combine, class T>
PENLIGHT_INLINE void clear_columns(T* totals, int64_t width) {
  for (int64_t column = 0; column < width; column += kLanes<T>)
    store(totals + column, identity<Combine, T>());
}

// `a` and `b` hold groups of 2 * kHalf lanes. Combines the halves of each group: those of `a`, then those of
// `b`.
template <class Combine, int kHalf, class V>
PENLIGHT_INLINE V fold_groups(V a, V b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) PENLIGHT_LAMBDA {
    return Combine{}(__builtin_shufflevector(a, b, (lane / kHalf * 2 * kHalf + lane % kHalf)...),
                     __builtin_shufflevector(a, b, (lane / kHalf * 2 * kHalf + lane % kHalf + kHalf)...));
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <class Combine, int kCount, class V>
PENLIGHT_INLINE V fold_vectors(const V* vectors, int count) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    constexpr int kHalf = kCount / 2;
    const V low = fold_vectors<Combine, kHalf>(vectors, count);
    const V high = count > kHalf ? fold_vectors<Combine, kHalf>(vectors + kHalf, count - kHalf) : low;
    return fold_groups<Combine, kLanesOf<V> / kCount>(low, high);
  }
}

template <class Combine, class V>
[[gnu::noinline]] V fold_batch(const V* vectors, int count) {
  return fold_vectors<Combine, kLanesOf<V>>(vectors, count);
}

// A vector whose lane `row` is fold_lanes() of `lanes_of(row)`, for up to one row a lane. Folding the rows
// together takes a third of the instructions, and lets a division or a logarithm serve them all.
template <class Combine, class T, class Row>
PENLIGHT_INLINE Vec<T> fold_rows(int rows, const Row& lanes_of) {
  Vec<T> vectors[kLanes<T>];
  int row = 0;
  do {
    vectors[row] = lanes_of(row);
  } while (++row < rows);
  return fold_batch<Combine>(vectors, rows);
}

// How many rows of `length` a kernel with several passes takes at a time.
template <class T>
int batch_rows(int64_t length) {
  return std::clamp<int64_t>(kBatchBytes / (length * sizeof(T)), 1, kLanes<T>);
}

// Calls `body(first_row, rows)` for batches of rows on all threads. One element costs as much as `cost`
// reads.
template <class T, class Body>
void parallel_batches(int64_t rows, int64_t length, int cost, const Body& body) {
  const int batch = batch_rows<T>(length);
  const int64_t grain = round_up(ceil_div(kChunkElements, round_up(length, kLanes<T>) * cost), batch);
  parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += batch)
      body(row, static_cast<int>(std::min<int64_t>(batch, end - row)));
  });
}

}  // namespace penlight::kernels
