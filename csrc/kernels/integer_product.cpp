#include "kernels/integer_product.h"

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/simd.h"

namespace penlight::kernels {

// A task takes a band of rows and one vector of columns, whose part of `right` it first gathers.
template <class T>
void integer_product(ProductShape shape, Matrix<const T> left, Matrix<const T> right, T* out) {
  constexpr int64_t kBand = 256, kAtOnce = 4, kGrain = 1 << 14;
  const int64_t depth = shape.depth, strips = ceil_div(shape.columns, kLanes<T>);
  const int64_t grain = kGrain / (std::min(shape.rows, kBand) * depth + 1);
  parallel_for(ceil_div(shape.rows, kBand) * strips, grain, [=](int64_t begin, int64_t end) {
    const Scratch<T> panel((depth + 1) * kLanes<T>);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * kLanes<T>, first = task / strips * kBand;
      const int64_t last = std::min(first + kBand, shape.rows) - 1;
      const int width = std::min<int64_t>(kLanes<T>, shape.columns - column);
      for (int64_t at = 0; at < depth; ++at) {
        for (int lane = 0; lane < width; ++lane) panel[at * kLanes<T> + lane] = right(at, column + lane);
      }
      for (int64_t row = first; row <= last; row += kAtOnce) {
        Vec<T> totals[kAtOnce] = {};
        for (int64_t at = 0; at < depth; ++at) {
          const Vec<T> factors = load(&panel[at * kLanes<T>]);
#pragma GCC unroll 4
          for (int part = 0; part < kAtOnce; ++part)
            totals[part] += left(std::min(row + part, last), at) * factors;
        }
#pragma GCC unroll 4
        for (int part = 0; part < kAtOnce; ++part)
          store_first(out + std::min(row + part, last) * shape.columns + column, totals[part], width);
      }
    }
  });
}

template void integer_product(ProductShape, Matrix<const int32_t>, Matrix<const int32_t>, int32_t*);
template void integer_product(ProductShape, Matrix<const int64_t>, Matrix<const int64_t>, int64_t*);

}  // namespace penlight::kernels
