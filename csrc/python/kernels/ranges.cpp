// Numbers that follow from their positions, for arange, linspace and the indices of triangles.
#include <numeric>

#include "core/thread_pool.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

constexpr int64_t kGrain = 1 << 15;

Array integer_progression(int64_t count, int64_t start, int64_t step) {
  const Array result = Array::empty({count}, DType::Int64);
  uint64_t* values =
      reinterpret_cast<uint64_t*>(result.bytes);  // a product may wrap, though its sum is in range
  parallel_for(count, kGrain, [=](int64_t begin, int64_t end) {
#pragma omp simd
    for (int64_t at = begin; at < end; ++at) values[at] = start + static_cast<uint64_t>(at) * step;
  });
  return result;
}

// Computed in float64. With `last`, the second half is measured back from it, so that both ends are exact.
Array real_progression(int64_t count, double start, double step, std::optional<double> last, DType dtype) {
  const Array result = Array::empty({count}, dtype);
  with_real_type(dtype, [&]<class T>(T) {
    T* values = result.data<T>();
    const auto fill = [=](int64_t first, int64_t stop, int64_t origin, double at_origin) {
      parallel_for(stop - first, kGrain, [=](int64_t begin, int64_t end) {
        const double distance = first + begin - origin;
        T* to = values + first + begin;
#pragma omp simd
        for (int at = 0; at < static_cast<int>(end - begin); ++at)
          to[at] = at_origin + (distance + at) * step;
      });
    };
    const int64_t turn = last && count > 1 ? count / 2 : count;
    fill(0, turn, 0, start);
    fill(turn, count, count - 1, last.value_or(0));
    if (turn > 0) values[0] = start;  // even if the step is infinite
  });
  return result;
}

// The rows, and under them the columns, of `lengths[r]` elements of row `top + r` from column `firsts[r]` on.
Array row_stretches(int64_t top, const Dense& firsts, const Dense& lengths) {
  if (firsts.dtype != DType::Int64 || lengths.dtype != DType::Int64 || firsts.sizes != lengths.sizes)
    fail("expected as many int64 lengths as columns");
  const int64_t rows = lengths.numel();
  std::vector<int64_t> places(rows + 1);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t length = lengths.data<int64_t>()[row];
    if (length < 0 || __builtin_add_overflow(places[row], length, &places[row + 1]))
      fail("a length is out of range");
  }
  const int64_t count = places.back();
  const Array result = Array::empty({2, count}, DType::Int64);
  parallel_for(rows, kGrain / (count / std::max<int64_t>(rows, 1) + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t *to = result.data<int64_t>() + places[row], length = places[row + 1] - places[row];
      std::fill_n(to, length, top + row);
      std::iota(to + count, to + count + length, firsts.data<int64_t>()[row]);
    }
  });
  return result;
}

const Bindings bindings{
    bind<integer_progression>("integer_progression"),
    bind<real_progression>("real_progression"),
    bind<row_stretches>("row_stretches"),
};

}  // namespace
}  // namespace penlight
