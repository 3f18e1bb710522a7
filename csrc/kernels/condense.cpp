#include "kernels/condense.h"

#include "kernels/accumulate.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kColumns = 1024;

// The bits of `flip` are flipped in each element, which can reverse the order and so find the smallest.
template <class T>
T largest_in_line(const T* line, int64_t length, T flip) {
  T best = line[0] ^ flip;
  if (length < kLanes<T>) {
    for (int64_t at = 1; at < length; ++at) best = std::max<T>(best, line[at] ^ flip);
    return best ^ flip;
  }
  Vec<T> lanes = load(line + length - kLanes<T>) ^ flip;
#pragma GCC unroll 4
  for (int64_t at = 0; at + kLanes<T> < length; at += kLanes<T>)
    lanes = Larger{}(lanes, load(line + at) ^ flip);
  return fold_lanes(lanes, Larger{}) ^ flip;
}

template <class T>
void largest_in_columns(const T* rows, int64_t count, int64_t step, int64_t width, T flip,
                        T* __restrict best) {
  std::copy_n(rows, width, best);
  for (const T* row = rows; --count > 0;) {
    row += step;
#pragma omp simd
    for (int64_t at = 0; at < width; ++at) best[at] = std::max<T>(best[at] ^ flip, row[at] ^ flip) ^ flip;
  }
}

}  // namespace

template <class T>
void integer_extremes(const Axis& axis, bool largest, const T* input, T* result) {
  const int64_t inner = axis.inner, spans = ceil_div(axis.length, kCondensedSpan);
  const int64_t strips = ceil_div(inner, kColumns);
  const int64_t bytes = std::min(axis.length, kCondensedSpan) * std::min(inner, kColumns) * sizeof(T);
  const T flip = largest ? 0 : -1;
  parallel_for(axis.outer * spans * strips, 8 * kChunkElements / bytes, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t piece = task / strips, column = task % strips * kColumns;
      const int64_t first = piece % spans * kCondensedSpan;
      const int64_t count = std::min(kCondensedSpan, axis.length - first);
      const T* from = input + (piece / spans * axis.length + first) * inner + column;
      if (inner == 1) {
        result[piece] = largest_in_line(from, count, flip);
      } else {
        largest_in_columns(from, count, inner, std::min(kColumns, inner - column), flip,
                           result + piece * inner + column);
      }
    }
  });
}

template <class T>
void pair_sums(int64_t lines, int64_t length, const T* input, T* result) {
  const int64_t spans = ceil_div(length, kCondensedSpan);
  parallel_for(
      lines * spans, kChunkElements / std::min(length, kCondensedSpan), [&](int64_t begin, int64_t end) {
        for (int64_t piece = begin; piece < end; ++piece) {
          const int64_t first = piece % spans * kCondensedSpan;
          const T* from = input + 2 * (piece / spans * length + first);
          Vec<T> lanes = accumulate_row<Add, T>(2 * std::min(kCondensedSpan, length - first),
                                                [&](auto at) PENLIGHT_LAMBDA { return at.load(from); });
#pragma GCC unroll 4
          for (int count = kLanes<T>; count > 2; count /= 2)
            lanes = shuffle(lanes, lanes, [](int i) { return i / 2 * 4 + i % 2; }) +
                    shuffle(lanes, lanes, [](int i) { return i / 2 * 4 + i % 2 + 2; });
          result[2 * piece] = lanes[0], result[2 * piece + 1] = lanes[1];
        }
      });
}

template void integer_extremes(const Axis&, bool, const uint8_t*, uint8_t*);
template void integer_extremes(const Axis&, bool, const int8_t*, int8_t*);
template void integer_extremes(const Axis&, bool, const int16_t*, int16_t*);
template void integer_extremes(const Axis&, bool, const int32_t*, int32_t*);
template void pair_sums(int64_t, int64_t, const float*, float*);
template void pair_sums(int64_t, int64_t, const double*, double*);

}  // namespace penlight::kernels
