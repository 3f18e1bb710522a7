#include "kernels/indexing/nonzero.h"

#include <vector>

#include "core/thread_pool.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kChunk = 1 << 15;

int32_t count_marks(const char* marks, int64_t count) {
  int32_t total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t at = 0; at < count; ++at) total += marks[at] != 0;
  return total;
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
