// Weighted sums of bytes. Vectors hold them four to a word, and take each out by a shift.
#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/indexing/sums_along.h"
#include "kernels/simd.h"

namespace penlight::kernels {
namespace {

using Matrix = Blend<int32_t>;
using Bytes = Vec<uint8_t>;

constexpr int64_t kGrain = 1 << 16;
constexpr int kWords = kLanes<int32_t>, kBytesPerWord = 4;
// Slices narrower than the first fill too little of a vector, and lines fewer than the second too few lanes.
constexpr int64_t kNarrowestSlice = 16, kFewestLines = 4;
constexpr int32_t kHalf = 1 << (kByteWeightBits - 1);

PENLIGHT_INLINE Ints byte_of(Ints words, int place) { return words >> 8 * place & 0xFF; }

PENLIGHT_INLINE Ints placed(Ints total, int place) {
  const Ints whole = total >> kByteWeightBits, positive = whole < 0 ? Ints{} : whole;
  return (positive > 0xFF ? splat(0xFF) : positive) << 8 * place;
}

void blend_slice(const Matrix& matrix, int64_t row, int64_t width, const uint8_t* input, uint8_t* result) {
  for_each_vector<uint8_t>(width, [&](auto at) {
    Ints totals[kBytesPerWord] = {splat(kHalf), splat(kHalf), splat(kHalf), splat(kHalf)};
    for (const auto [position, weight] : matrix[row]) {
      const Ints words = (Ints)at.load(input + position * width);
#pragma GCC unroll 4
      for (int place = 0; place < kBytesPerWord; ++place) totals[place] += byte_of(words, place) * weight;
    }
    at.store(result, (Bytes)(placed(totals[0], 0) | placed(totals[1], 1) | placed(totals[2], 2) |
                             placed(totals[3], 3)));
  });
}

// Each of `count` lines gets a lane. `words` has room for a line, rounded up to whole vectors.
void blend_lines(const Matrix& matrix, int64_t length, int64_t width, int count, const uint8_t* input,
                 uint8_t* result, Ints* words) {
  const int64_t given = length * width, made = matrix.rows() * width;
  for (int64_t first = 0; first < given; first += kVectorBytes) {
    const int bytes = std::min<int64_t>(kVectorBytes, given - first);
    Ints square[kWords];
    for (int lane = 0; lane < kWords; ++lane) {
      const uint8_t* from = input + std::min(lane, count - 1) * given + first;
      square[lane] = (Ints)(bytes == kVectorBytes ? load(from) : load_first(from, bytes));
    }
    transpose(square);
    std::copy_n(square, kWords, words + first / kBytesPerWord);
  }
  for (int64_t first = 0, row = 0, column = 0; first < made; first += kVectorBytes) {
    const int bytes = std::min<int64_t>(kVectorBytes, made - first);
    Ints square[kWords] = {};
    for (int byte = 0; byte < bytes; ++byte) {
      Ints total = splat(kHalf);
      for (const auto [position, weight] : matrix[row]) {
        const uint64_t at = position * width + column;
        total += byte_of(words[at / kBytesPerWord], at % kBytesPerWord) * weight;
      }
      square[byte / kBytesPerWord] |= placed(total, byte % kBytesPerWord);
      if (++column == width) column = 0, ++row;
    }
    transpose(square);
    for (int lane = 0; lane < count; ++lane) {
      uint8_t* to = result + lane * made + first;
      bytes == kVectorBytes ? store(to, (Bytes)square[lane]) : store_first(to, (Bytes)square[lane], bytes);
    }
  }
}

}  // namespace

void blend_bytes(const Axis& axis, const Matrix& matrix, const uint8_t* input, uint8_t* result) {
  const int64_t length = axis.length, inner = axis.inner, rows = matrix.rows();
  if (inner >= kNarrowestSlice || axis.outer < kFewestLines) {
    return parallel_for(axis.outer * rows, kGrain / inner, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at)
        blend_slice(matrix, at % rows, inner, input + at / rows * length * inner, result + at * inner);
    });
  }
  const int64_t grain = round_up(ceil_div(kGrain, (length + rows) * inner), kWords);
  parallel_for(axis.outer, grain, [&](int64_t line, int64_t end) {
    const Scratch<Ints> words(round_up(length * inner, kVectorBytes) / kBytesPerWord);
    for (; line < end; line += kWords) {
      blend_lines(matrix, length, inner, std::min<int64_t>(kWords, end - line), input + line * length * inner,
                  result + line * rows * inner, words.data());
    }
  });
}

}  // namespace penlight::kernels
