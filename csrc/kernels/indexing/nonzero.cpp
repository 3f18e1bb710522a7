#include "kernels/indexing/nonzero.h"

#include <numeric>
#include <vector>

#include "core/thread_pool.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kChunk = 1 << 15;
constexpr int64_t kMostInByte = 255;  // marks are counted in bytes, many to a vector, before the counts widen
constexpr int64_t kColumns = 1024;

// Adds to `counts` the marks in each of the first `width` columns, at most kColumns, of rows `step` apart.
void count_columns(const char* marks, int64_t rows, int64_t step, int64_t width, int64_t* counts) {
  for (int64_t first = 0; first < rows; first += kMostInByte) {
    uint8_t some[kColumns];
    std::fill_n(some, width, 0);
    for (int64_t row = first; row < std::min(rows, first + kMostInByte); ++row) {
#pragma omp simd
      for (int64_t at = 0; at < width; ++at) some[at] += marks[row * step + at] != 0;
    }
#pragma omp simd
    for (int64_t at = 0; at < width; ++at) counts[at] += some[at];
  }
}

int64_t count_marks(const char* marks, int64_t count) {
  constexpr int64_t kFolded = 128;
  int64_t total = 0;
  if (count >= 4 * kFolded) {
    int64_t counts[kFolded] = {};
    count_columns(marks, count / kFolded, kFolded, kFolded, counts);
    total = std::reduce(counts, counts + kFolded);
    marks += count / kFolded * kFolded;
    count %= kFolded;
  }
  int32_t rest = 0;
#pragma omp simd reduction(+ : rest)
  for (int64_t at = 0; at < count; ++at) rest += marks[at] != 0;
  return total + rest;
}

// Fills the rows from `row` up to `last` with the marks from `begin` on. Every element's coordinate is
// written and only a mark's is kept, which spares a branch that nothing could predict.
void locate_marks(const Array& marks, int64_t begin, int64_t end, int64_t* row, const int64_t* last) {
  const int rank = marks.dim();
  const int64_t width = marks.size(-1);
  while (begin < end && row < last) {
    const int64_t line = begin / width, stop = std::min(width, end - line * width);
    const char* line_marks = marks.bytes + line * width;
    int64_t* const first = row;
    for (int64_t column = begin - line * width; column < stop && row < last; ++column) {
      row[rank - 1] = column;
      row += line_marks[column] ? rank : 0;
    }
    int64_t rest = line;
    for (int dim = rank - 2; dim >= 0 && row > first; rest /= marks.sizes[dim--]) {
      const int64_t coordinate = rest % marks.sizes[dim];
      for (int64_t* found = first; found < row; found += rank) found[dim] = coordinate;
    }
    begin = line * width + stop;
  }
}

}  // namespace

void count_nonzero(const Axis& axis, const char* marks, int64_t* counts) {
  const int64_t length = axis.length, inner = axis.inner, blocks = ceil_div(inner, kColumns);
  const int64_t grain = 8 * kChunk / (length * std::min(inner, kColumns));
  parallel_for(axis.outer * blocks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      if (inner == 1) {
        counts[block] = count_marks(marks + block * length, length);
        continue;
      }
      const int64_t outer = block / blocks, column = block % blocks * kColumns;
      const int64_t width = std::min(kColumns, inner - column);
      int64_t* to = counts + outer * inner + column;
      std::fill_n(to, width, 0);
      count_columns(marks + outer * length * inner + column, length, inner, width, to);
    }
  });
}

Array nonzero(const Array& marks) {
  std::vector<int64_t> starts(ceil_div(marks.numel(), kChunk) + 1);
  parallel_for(marks.numel(), kChunk, [&](int64_t begin, int64_t end) {
    starts[begin / kChunk + 1] = count_marks(marks.bytes + begin, end - begin);
  });
  for (size_t at = 1; at < starts.size(); ++at) starts[at] += starts[at - 1];
  const Array result = Array::empty({starts.back(), marks.dim()}, DType::Int64);
  if (result.numel() == 0) return result;
  const auto row = [&](int64_t chunk) { return result.data<int64_t>() + starts[chunk] * marks.dim(); };
  parallel_for(marks.numel(), kChunk, [&](int64_t begin, int64_t end) {
    locate_marks(marks, begin, end, row(begin / kChunk), row(begin / kChunk + 1));
  });
  return result;
}

}  // namespace penlight::kernels
